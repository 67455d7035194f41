"""Results from outside the scene put into one, and the scene file of ``--scene``."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import slicer

from tumorseg.analysis.cache import SegmentationCache
from tumorseg.analysis.incremental import ResultUpdate
from tumorseg.analysis.organs import ORGANS
from tumorseg.analysis.record import ResultRecord
from tumorseg.measure.result import Result
from tumorseg.scene.host import Scene, get_application_logic
from tumorseg.scene.jobs.updates import get_image_key
from tumorseg.scene.nodes.bundle import write_bundle
from tumorseg.scene.nodes.exam import Exam, add_image
from tumorseg.scene.results.result import SceneResult
from tumorseg.scene.results.writer import create_result_nodes, write_result_nodes

SLICE_VIEWS = ("Red", "Yellow", "Green")


def add_result(scene: Scene, result: Result, name: str) -> SceneResult:
    """Add a result with its image. Its outlines count as made elsewhere, so no later run replaces them."""
    exam = add_image(scene, result.image, name)
    record = ResultRecord(
        organ=result.organ,
        settings=result.settings,
        corrections=result.corrections,
        run_notes=result.run_notes,
    )
    return add_external_result(scene, exam, result, record)


def add_external_result(scene: Scene, exam: Exam, result: Result, record: ResultRecord) -> SceneResult:
    """Write a finished result into new nodes, without its candidates, so that no later run replaces it."""
    cache = SegmentationCache(get_image_key(exam, record))
    update = ResultUpdate(replace(result, candidates={}), record, cache)
    return write_result_nodes(create_result_nodes(scene, exam, record), exam, update)


def save_scene(result: Result, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
    """Save a result's image, segmentation, table and plot as a scene. The open scene is not changed.

    Args:
        result: The result, with its image.
        path: A file name that ends in ``.mrb``.
        overwrite: Whether to replace an existing file.

    Returns:
        ``path``.

    Raises:
        InputError: If ``path`` has another suffix, may not be replaced, or cannot be written.
    """
    scene = get_application_logic("export").GetMRMLScene()
    try:
        added = add_result(scene, result, ORGANS[result.organ].image_name if result.organ else "Image")
        _show_in_slice_views(scene, added)
        return write_bundle(scene, path, overwrite=overwrite)
    finally:
        scene.Clear()


def _show_in_slice_views(scene: Scene, result: SceneResult) -> None:
    """Make the slice views show the image when the scene is loaded."""
    for view in SLICE_VIEWS:
        layers = slicer.vtkMRMLSliceCompositeNode()
        layers.SetLayoutName(view)
        layers.SetBackgroundVolumeID(result.volumeNode.GetID())
        scene.AddNode(layers)
