"""Saving a scene with all its data as one ``.mrb`` file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

import slicer

from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_file
from tumorseg.scene.host import Node, Scene, get_nodes, is_a
from tumorseg.scene.nodes.layers import merge_layers
from tumorseg.scene.nodes.segments import SEGMENTATION

MIN_CROPPED_SEGMENT_COUNT = 20
"""Slicer's writer pads a layer to the whole image once for each segment, unless it crops the file."""


def write_bundle(scene: Scene, path: str | PathLike[str], *, overwrite: bool) -> Path:
    """Save a scene with all its data as one file, atomically.

    Args:
        scene: The scene.
        path: A file name that ends in ``.mrb``.
        overwrite: Whether to replace an existing file.

    Returns:
        ``path``.

    Raises:
        InputError: If ``path`` has another suffix, may not be replaced, or cannot be written.
    """
    target = Path(path)
    if target.suffix.lower() != ".mrb":
        raise InputError(f"{target} does not end in .mrb; a scene is saved as a Slicer bundle of that name.")
    messages = slicer.vtkMRMLMessageCollection()
    with stage_file(target, overwrite=overwrite) as staged, ExitStack() as stack:
        for node in get_nodes(scene, SEGMENTATION):
            stack.enter_context(merge_layers(node))
            if node.GetSegmentation().GetNumberOfSegments() >= MIN_CROPPED_SEGMENT_COUNT:
                stack.enter_context(_crop_on_write(node))
        if not scene.WriteToMRB(str(staged.resolve()), None, messages):
            raise InputError(f"The scene cannot be saved as {target}. {messages.GetAllMessagesAsString()}")
    return target


@contextmanager
def _crop_on_write(node: Node) -> Iterator[None]:
    """Write only the segments' bounding box. The file's header still holds the image's geometry."""
    node.AddDefaultStorageNode()
    storage = node.GetStorageNode()
    with ExitStack() as undo:
        if is_a(storage, "vtkMRMLSegmentationStorageNode"):
            undo.callback(storage.SetCropToMinimumExtent, storage.GetCropToMinimumExtent())
            storage.SetCropToMinimumExtent(True)
        yield
