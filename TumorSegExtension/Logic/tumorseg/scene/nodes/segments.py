"""Segments to and from masks. A segment is read and written as a crop, never as a whole volume."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache

import numpy as np
import slicer
import vtk

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import match_mask_to_image, require_same_subject, select_organ_segments
from tumorseg.imaging.segments import split_labels
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.terminology import (
    LIVER_COLOUR,
    LIVER_TERMINOLOGY_ENTRY,
    format_terminology_entry,
    get_segment_colour,
)
from tumorseg.scene.host import Node, Scene, add_node, is_a, require_node_class
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.nodes.image_source import get_segmentation_source
from tumorseg.scene.nodes.layers import LABELMAP, LabelmapLayer
from tumorseg.scene.nodes.transforms import (
    from_vtk_matrix,
    get_parent_transform,
    get_transform_between,
    set_parent_transform,
)
from tumorseg.scene.nodes.volumes import (
    create_oriented_geometry,
    get_channels,
    to_oriented_image,
    transform_volume,
)

SEGMENTATION = "vtkMRMLSegmentationNode"
SURFACE = slicer.vtkSegmentationConverter.GetClosedSurfaceRepresentationName()
GEOMETRY = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
Statuses = slicer.vtkSlicerSegmentationsModuleLogic


def get_segment_ids(node: Node, ids_or_names: Sequence[str] | None = None) -> list[str]:
    """Return the IDs of all segments, or of those ``ids_or_names`` by ID or name.

    Raises:
        InputError: If ``node`` is no segmentation, or lacks a chosen segment.
    """
    require_node_class(node, SEGMENTATION, "The segmentation", "a segmentation node")
    segmentation = node.GetSegmentation()
    present = list(segmentation.GetSegmentIDs())
    if ids_or_names is None:
        return present
    segment_ids = []
    for requested in [ids_or_names] if isinstance(ids_or_names, str) else ids_or_names:
        segment_ids.append(
            requested if requested in present else segmentation.GetSegmentIdBySegmentName(requested)
        )
        if not segment_ids[-1]:
            raise InputError(
                f"'{node.GetName()}' has no segment '{requested}'; it has {_describe_segments(node)}."
            )
    return list(dict.fromkeys(segment_ids))


def read_segment(
    node: Node,
    segment_id: str,
    frame: Node,
    grid: Grid | None,
    get_layer: Callable[[slicer.vtkOrientedImageData], LabelmapLayer] = LabelmapLayer,
) -> Volume | None:
    """Read a segment without changing its node.

    Args:
        node: The segmentation node.
        segment_id: The segment.
        frame: The transform node whose coordinates to return; None for the world.
        grid: The grid on which a surface is rasterised or a warp resampled; None for the segmentation's.
        get_layer: Gives a labelmap's layer. Calls that share a cached one read each labelmap once.

    Returns:
        A boolean copy on the smallest crop that holds it, or None if the segment is empty.
    """
    segment = node.GetSegmentation().GetSegment(segment_id)
    if segment.GetRepresentation(LABELMAP) is None:
        segment = _rasterize_segment(node, segment_id, grid if frame is get_parent_transform(node) else None)
    labelmap = segment.GetRepresentation(LABELMAP)
    mask = labelmap and get_layer(labelmap).extract_mask(segment.GetLabelValue())
    if mask is None or get_parent_transform(node) is frame:
        return mask
    transformed = transform_volume(mask, get_parent_transform(node), frame, grid)
    return Volume(transformed.array != 0, transformed.grid).crop_to_foreground()


def read_segments(
    node: Node, segment_ids: Sequence[str], frame: Node, grid: Grid | None
) -> dict[str, Volume]:
    """Read segments as ``read_segment`` does, and return the masks that are not empty by segment ID."""
    get_layer = cache(LabelmapLayer)
    masks = {segment_id: read_segment(node, segment_id, frame, grid, get_layer) for segment_id in segment_ids}
    return {segment_id: mask for segment_id, mask in masks.items() if mask}


def get_segment_stamp(node: Node, segment_id: str) -> Hashable:
    """Return a value that changes whenever Slicer is told that the segment's voxels did."""
    segmentation = node.GetSegmentation()
    segment = segmentation.GetSegment(segment_id)
    source = segment.GetRepresentation(segmentation.GetSourceRepresentationName())
    return source and source.GetMTime(), segment.GetLabelValue()


def read_liver_mask(node: Node, segment_id: str | None, exam: Exam) -> tuple[Volume, str | None]:
    """Read the liver from a label map, or from the segment that is named, alone or called 'liver'.

    Returns:
        The mask in the frame of ``exam``, and the segment's ID; None for a label map.

    Raises:
        InputError: If the segment is ambiguous or the mask is empty.
    """
    if is_a(node, "vtkMRMLScalarVolumeNode"):
        labels = get_channels(node)[0]
        _require_matching_grid(node, labels.grid, exam)
        select_organ_segments(split_labels(labels), labels.grid, "liver")  # refuses several organs
        labels = transform_volume(labels, get_parent_transform(node), exam.frame, exam.grid)
        mask, segment_id = Volume(labels.array != 0, labels.grid).crop_to_foreground(), None
    else:
        require_node_class(node, SEGMENTATION, "The liver mask", "a segmentation or a label map")
        segment_id = _find_liver_segment(node, segment_id)
        require_matching_image(node, exam)
        mask = read_segment(node, segment_id, exam.frame, exam.grid)
    if mask is None:
        raise InputError(f"The liver mask '{node.GetName()}' is empty; outline the liver first.")
    return mask, segment_id


def require_matching_subject(node: Node, source: ImageSource | None, frame: Node) -> None:
    """Refuse a segmentation from DICOM whose patient or frame of reference is not that of ``source``.

    Args:
        node: The segmentation node.
        source: The source of the image or of a reference segmentation.
        frame: Their parent transform. A ``node`` under another one has been registered, and passes.

    Raises:
        InputError: As ``require_same_subject`` does.
    """
    if get_parent_transform(node) is frame:
        require_same_subject(get_segmentation_source(node), source, override=_describe_override(node))


def require_matching_image(node: Node, exam: Exam) -> None:
    """Refuse a segmentation of another subject, or with the matrix size of ``exam`` but another header.

    The header of one that has a source volume was set or confirmed in Slicer, and is not checked.

    Raises:
        InputError: As ``match_mask_to_image`` does.
    """
    require_matching_subject(node, exam.source, exam.frame)
    if node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is not None:
        return
    geometry = node.GetSegmentation().GetConversionParameter(GEOMETRY)
    matrix, extent = vtk.vtkMatrix4x4(), [0] * 6
    if slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, matrix, extent):
        shape = np.subtract(extent[1::2], extent[::2])[::-1] + 1
        ijk_to_ras = from_vtk_matrix(matrix)
        ijk_to_ras[:, 3] = ijk_to_ras @ (*extent[::2], 1)
        if shape.min() > 0:
            _require_matching_grid(node, Grid(tuple(shape), ijk_to_ras), exam)


def _require_matching_grid(node: Node, grid: Grid, exam: Exam) -> None:
    """A node under a transform of its own has been registered, and passes."""
    if get_parent_transform(node) is exam.frame:
        header_only = Volume(np.broadcast_to(False, grid.shape), grid, header_grids=(grid,))
        match_mask_to_image(header_only, exam.read(), override=_describe_override(node))


def _describe_override(node: Node) -> str:
    return f"put '{node.GetName()}' under a transform of its own, which may be the identity"


def is_liver(node: Node, segment_id: str) -> bool:
    """Return whether the segment is called 'liver', in any letter case."""
    return node.GetSegmentation().GetSegment(segment_id).GetName().strip().casefold() == "liver"


def _find_liver_segment(node: Node, segment_id: str | None) -> str:
    options = get_segment_ids(node, segment_id or None)
    if len(options) > 1:
        options = [segment_id for segment_id in options if is_liver(node, segment_id)]
    if len(options) != 1:
        raise InputError(
            f"'{node.GetName()}' has {_describe_segments(node)}; say which is the liver with liverSegmentId."
        )
    return options[0]


def add_segmentation(scene: Scene, exam: Exam, name: str) -> Node:
    """Add an empty segmentation with the geometry and parent transform of ``exam``, and return it."""
    node = add_node(scene, SEGMENTATION, name)
    node.CreateDefaultDisplayNodes()
    set_parent_transform(exam.frame, node)
    node.GetSegmentation().SetConversionParameter(GEOMETRY, _serialize_geometry(exam.grid))
    if exam.volumeNode is not None:
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), exam.volumeNode.GetID())
    return node


def create_segment(mask: Volume, exam: Exam, frame: Node) -> slicer.vtkSegment:
    """Create a segment for a segmentation in ``frame`` from a mask on a crop of the image."""
    segment = slicer.vtkSegment()
    segment.AddRepresentation(LABELMAP, create_labelmap(frame, mask, exam))
    return segment


def create_labelmap(frame: Node, mask: Volume, exam: Exam) -> slicer.vtkOrientedImageData:
    """Convert a mask on a crop of the image to a labelmap in ``frame``."""
    image = to_oriented_image(mask, exam.grid)
    if frame is not exam.frame:
        slicer.vtkOrientedImageDataResample.TransformOrientedImage(
            image, get_transform_between(exam.frame, frame)
        )
    return image


def label_as_lesion(segment: slicer.vtkSegment, lesion: Lesion, organ: str | None) -> None:
    """Give a segment the name, colour, codes and acceptance of ``lesion``."""
    segment.SetName(lesion.segment_name)
    segment.SetColor(*get_segment_colour(lesion.number))
    segment.SetTag(segment.GetTerminologyEntryTagName(), format_terminology_entry(organ, lesion))
    segment.SetNameAutoGenerated(False)
    segment.SetColorAutoGenerated(False)
    if lesion.accepted:
        set_accepted(segment, True)


def label_as_liver(segment: slicer.vtkSegment) -> None:
    """Give a segment the liver's name, colour and codes."""
    segment.SetName("Liver")
    segment.SetColor(*LIVER_COLOUR)
    segment.SetTag(segment.GetTerminologyEntryTagName(), LIVER_TERMINOLOGY_ENTRY)


def put_segment(node: Node, segment: slicer.vtkSegment, segment_id: str = "") -> str:
    """Add a segment to a segmentation node.

    Args:
        node: The segmentation node.
        segment: The new segment.
        segment_id: A segment to replace, whose position and metadata the new one takes over.

    Returns:
        The segment's ID.
    """
    segmentation = node.GetSegmentation()
    old = segmentation.GetSegment(segment_id) if segment_id else None
    following, surfaces = "", segmentation.ContainsRepresentation(SURFACE)
    if old is not None:
        segment.DeepCopyMetadata(old)
        segment.SetLabelValue(1)
        following = [*get_segment_ids(node), ""][segmentation.GetSegmentIndex(segment_id) + 1]
        segmentation.RemoveSegment(segment_id)
    segmentation.AddSegment(segment, segment_id, following)
    if surfaces:  # they are forgotten when the only segment goes
        segmentation.CreateRepresentation(SURFACE)
    return segmentation.GetSegmentIdBySegment(segment)


def create_segment_restorer(node: Node) -> Callable[[], None]:
    """Return a function that restores the current segments, provided that none is changed in place."""
    segmentation = node.GetSegmentation()
    earlier = {segment_id: segmentation.GetSegment(segment_id) for segment_id in get_segment_ids(node)}
    surfaces = segmentation.ContainsRepresentation(SURFACE)

    def restore() -> None:
        for segment_id in get_segment_ids(node):
            if segmentation.GetSegment(segment_id) is not earlier.get(segment_id):
                segmentation.RemoveSegment(segment_id)
        following = ""
        for segment_id, segment in reversed(earlier.items()):
            if segmentation.GetSegment(segment_id) is None:
                segmentation.AddSegment(segment, segment_id, following)
            following = segment_id
        if surfaces:
            segmentation.CreateRepresentation(SURFACE)
        else:
            segmentation.RemoveRepresentation(SURFACE)

    return restore


def is_accepted(segment: slicer.vtkSegment) -> bool:
    """Return whether the segment has the Segment Editor's status 'Completed'."""
    return Statuses.GetSegmentStatus(segment) == Statuses.Completed


def set_accepted(segment: slicer.vtkSegment, accepted: bool) -> None:
    """Set the Segment Editor's status to 'Completed', or else to 'In progress'."""
    Statuses.SetSegmentStatus(segment, Statuses.Completed if accepted else Statuses.InProgress)


def _rasterize_segment(node: Node, segment_id: str, grid: Grid | None) -> slicer.vtkSegment:
    """A copy of a segment that is only a surface, with a labelmap."""
    copy = slicer.vtkSegmentation()
    copy.SetSourceRepresentationName(node.GetSegmentation().GetSourceRepresentationName())
    copy.CopyConversionParameters(node.GetSegmentation())
    if grid is not None:
        copy.SetConversionParameter(GEOMETRY, _serialize_geometry(grid))
    copy.CopySegmentFromSegmentation(node.GetSegmentation(), segment_id)
    copy.CreateRepresentation(LABELMAP)
    return copy.GetNthSegment(0)


def _serialize_geometry(grid: Grid) -> str:
    return slicer.vtkSegmentationConverter.SerializeImageGeometry(create_oriented_geometry(grid, grid))


def _describe_segments(node: Node) -> str:
    names = [node.GetSegmentation().GetSegment(segment_id).GetName() for segment_id in get_segment_ids(node)]
    return f"the segments {', '.join(names)}" if names else "no segments"
