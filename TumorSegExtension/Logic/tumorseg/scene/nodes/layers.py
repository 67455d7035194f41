"""The layers of a segmentation: labelmaps that several segments share, each under its own label value."""

import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property

import numpy as np
import slicer
import vtk
from scipy import ndimage

from tumorseg.imaging.grid import Window
from tumorseg.imaging.volume import Volume
from tumorseg.scene.host import Node
from tumorseg.scene.nodes.volumes import from_oriented_image, has_voxels, to_vtk_array, view_voxels

LABELMAP = slicer.vtkSegmentationConverter.GetBinaryLabelmapRepresentationName()


class LabelmapLayer:
    """A snapshot of a labelmap's non-zero rows, so that one pass over it serves all of its segments.

    Use it only while the labelmap's geometry is unchanged.
    """

    def __init__(self, labelmap: slicer.vtkOrientedImageData) -> None:
        self._labelmap = labelmap
        labels = view_voxels(labelmap)[..., 0] if has_voxels(labelmap) else np.zeros((0, 0, 0), np.uint8)
        self._row_indices = np.argwhere(labels.any(axis=2))
        """(row count, 2): the (k, j) of each row."""
        self._rows = labels[tuple(self._row_indices.T)]

    @cached_property
    def checksum(self) -> Hashable:
        """Changes with the voxels and the geometry, whether or not Slicer was told of the change."""
        crc = zlib.crc32(self._rows, zlib.crc32(self._row_indices.tobytes()))
        return crc, self._labelmap.GetExtent(), get_lattice(self._labelmap)

    def extract_mask(self, label_value: int) -> Volume | None:
        """Return the voxels that have ``label_value`` as a boolean mask on its smallest crop, or None."""
        if (spans := self._spans.get(label_value)) is None:
            return None
        row_span, column_span = spans
        rows = self._rows[row_span, column_span] == label_value
        is_used = rows.any(axis=1)
        indices = self._row_indices[row_span][is_used]
        start, stop = indices.min(axis=0), indices.max(axis=0) + 1
        mask = np.zeros((*(stop - start), rows.shape[1]), bool)
        mask[tuple((indices - start).T)] = rows[is_used]
        return Volume(mask, self._labels.grid.crop((*map(slice, start.tolist(), stop.tolist()), column_span)))

    @cached_property
    def _labels(self) -> Volume:
        return from_oriented_image(self._labelmap)

    @cached_property
    def _spans(self) -> Mapping[int, Window | None]:
        """The bounding box in ``_rows`` of each label value."""
        rows = self._rows if self._rows.dtype.kind in "iu" else self._rows.astype(np.int32)
        return dict(enumerate(ndimage.find_objects(rows), 1)) if rows.size else {}


def get_lattice(labelmap: slicer.vtkOrientedImageData) -> tuple[float, ...]:
    """Return the 16 elements of the labelmap's IJK-to-RAS matrix, which does not depend on its extent."""
    matrix, elements = vtk.vtkMatrix4x4(), [0.0] * 16
    labelmap.GetImageToWorldMatrix(matrix)
    matrix.DeepCopy(elements, matrix)
    return tuple(elements)


@contextmanager
def merge_layers(node: Node) -> Iterator[None]:
    """Move the segments of a segmentation node into one layer, and back to their own layers on exit.

    Slicer merges them before it writes a file, with several passes over the merged layer for each segment.
    A node whose segments overlap, or lie on different lattices, is left to that.
    """
    segmentation = node.GetSegmentation()
    segments = [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]
    with ExitStack() as undo:
        if segmentation.GetSourceRepresentationName() == LABELMAP and (
            merged := _create_merged_layer(segments)
        ):
            undo.callback(node.EndModify, node.StartModify())
            for label_value, segment in enumerate(segments, 1):
                undo.callback(
                    _set_layer, segment, segment.GetRepresentation(LABELMAP), segment.GetLabelValue()
                )
                _set_layer(segment, merged, label_value)
        yield


def _set_layer(segment: slicer.vtkSegment, labelmap: slicer.vtkOrientedImageData, label_value: int) -> None:
    segment.SetLabelValue(label_value)
    segment.AddRepresentation(LABELMAP, labelmap)


def _create_merged_layer(segments: Sequence[slicer.vtkSegment]) -> slicer.vtkOrientedImageData | None:
    """Label each segment's voxels with its 1-based index. None if that is needless or would change a mask."""
    labelmaps = [segment.GetRepresentation(LABELMAP) for segment in segments]
    if None in labelmaps or len(set(labelmaps)) < 2:
        return None
    get_layer = cache(LabelmapLayer)
    masks = [
        get_layer(labelmap).extract_mask(segment.GetLabelValue())
        for segment, labelmap in zip(segments, labelmaps, strict=True)
    ]
    used_labelmaps = [labelmap for labelmap, mask in zip(labelmaps, masks, strict=True) if mask]
    if len(set(map(get_lattice, used_labelmaps))) != 1:
        return None
    extents = np.array([labelmap.GetExtent() for labelmap in used_labelmaps])
    merged = slicer.vtkOrientedImageData()
    merged.CopyStructure(used_labelmaps[0])
    merged.CopyDirections(used_labelmaps[0])
    merged.SetExtent(
        np.column_stack([extents[:, ::2].min(axis=0), extents[:, 1::2].max(axis=0)]).ravel().tolist()
    )
    labels = np.zeros(merged.GetDimensions()[::-1], np.min_scalar_type(len(segments)))
    merged.GetPointData().SetScalars(to_vtk_array(labels, copy=False))
    grid = from_oriented_image(merged).grid
    for label_value, mask in enumerate(masks, 1):
        if mask:
            crop = labels[grid.locate_crop(mask.grid)]
            if crop[mask.array].any():
                return None
            crop[mask.array] = label_value
    return merged
