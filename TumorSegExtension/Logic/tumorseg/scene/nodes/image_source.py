"""The DICOM source of image and segmentation nodes, stored on them so that a saved scene keeps it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import slicer

from tumorseg.imaging.source import ImageSource
from tumorseg.scene.host import Node
from tumorseg.scene.nodes.dicom_acquisition import find_frame_paths
from tumorseg.scene.nodes.dicom_hierarchy import get_series_uid, read_hierarchy_source

SOURCE_ATTRIBUTE = "TumorSegExtension.ImageSource"


def set_image_source(node: Node, source: ImageSource | None) -> None:
    """Store ``source`` on a volume, sequence or segmentation node; None stores nothing."""
    if source is not None:
        node.SetAttribute(SOURCE_ATTRIBUTE, json.dumps(source.to_json()))


def get_image_source(nodes: Sequence[Node], proxy: Node = None) -> ImageSource | None:
    """Return the source of an image, reading it from Slicer's DICOM database on first use.

    If the files have left the database by then, the subject hierarchy gives the patient, study and series.

    Args:
        nodes: One volume, sequence or multivolume node, or a volume node for each phase.
        proxy: The volume that shows a sequence. It has the sequence's subject hierarchy item.

    Returns:
        The first node's study with the series of all; None unless every node came from DICOM.
    """
    sources = [
        source for node in nodes if (source := _get_node_source(node) or read_hierarchy_source(proxy or node))
    ]
    if len(sources) < len(nodes):
        return None
    series = {
        pair: None
        for source in sources
        for pair in zip(source.series_numbers, source.series_uids, strict=True)
    }
    return replace(
        sources[0],
        series_numbers=tuple(number for number, _ in series),
        series_uids=tuple(uid for _, uid in series),
    )


def get_segmentation_source(node: Node) -> ImageSource | None:
    """Return the patient digest and frame of reference of a DICOM SEG or RT Structure Set that Slicer loaded.

    They are read from Slicer's DICOM database on first use. If the file has left the database by then, the
    subject hierarchy gives the patient alone.

    Returns:
        None if the node did not come from DICOM.

    Raises:
        InputError: If the file is damaged.
    """
    if stored := _get_stored_source(node):
        return stored
    database, series_uid = getattr(slicer, "dicomDatabase", None), get_series_uid(node)
    file_names = database.filesForSeries(series_uid) if database is not None and series_uid else ()
    if (path := next(filter(Path.is_file, map(Path, file_names)), None)) is None:
        return read_hierarchy_source(node)
    from tumorseg.files.dicom.provenance import read_mask_source

    source = read_mask_source(path)
    set_image_source(node, source)
    return source


def _get_stored_source(node: Node) -> ImageSource | None:
    stored = node.GetAttribute(SOURCE_ATTRIBUTE)
    return ImageSource.from_json(json.loads(stored)) if stored else None


def _get_node_source(node: Node) -> ImageSource | None:
    if stored := _get_stored_source(node):
        return stored
    is_sequence = node.IsA("vtkMRMLSequenceNode")
    frame_count = (
        node.GetNumberOfDataNodes()
        if is_sequence
        else int(node.GetAttribute("MultiVolume.NumberOfFrames") or 1)
    )
    if not (frame_paths := find_frame_paths([node], frame_count)):
        return None
    from tumorseg.files.dicom.discovery import scan_dicom_files
    from tumorseg.files.dicom.provenance import create_image_source
    from tumorseg.files.dicom.series import group_series

    series_list = group_series(scan_dicom_files([path for paths in frame_paths for path in paths]).slices)
    source = create_image_source(series_list) if series_list else None
    set_image_source(node, source)
    return source
