"""The segments of a label map, or of the layers of Slicer's .seg.nrrd."""

import re
from dataclasses import replace
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.limits import create_corrupt_file_error
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.segments import Segment, convert_to_labels, create_empty_mask, split_labels


def extract_segments(path: Path, frames: Frames) -> tuple[list[Segment], Grid]:
    """Split the contents of an image file into segments.

    Args:
        path: The file, for error messages.
        frames: Its contents.

    Returns:
        segments: Named as the .seg.nrrd metadata or the NIfTI label table names them.
        grid: The grid of the file, which the masks are crops of.

    Raises:
        InputError: If the file is an image rather than labels, or its metadata name a missing layer.
    """
    prefixes, grid = _find_segment_prefixes(frames), frames.volumes[0].grid
    if len(frames.volumes) > 1 and not prefixes:
        raise InputError(
            f"{path} holds {len(frames.volumes)} volumes; a 3D label map or a .seg.nrrd is needed."
        )
    layers = [
        replace(convert_to_labels(volume, path), header_grids=volume.header_grids or (grid,))
        for volume in frames.volumes
    ]
    masks = [{segment.number: segment.mask for segment in split_labels(layer)} for layer in layers]
    if not prefixes:
        return [
            Segment(label, frames.label_names.get(label, ""), mask) for label, mask in masks[0].items()
        ], grid
    segments = []
    for index, prefix in enumerate(prefixes):
        try:  # Before Slicer 4.11, each segment had a layer to itself and no label value.
            layer_index = int(frames.metadata.get(f"{prefix}_Layer", index if len(layers) > 1 else 0))
            label = int(frames.metadata.get(f"{prefix}_LabelValue", max(masks[layer_index], default=1)))
            mask = masks[layer_index].get(label) or create_empty_mask(grid)
        except (IndexError, ValueError):
            raise create_corrupt_file_error(path, f"the layer or label of {prefix} does not exist") from None
        segments.append(Segment(label, frames.metadata.get(f"{prefix}_Name", ""), mask))
    if len({segment.number for segment in segments}) < len(segments):
        segments = [segment._replace(number=number) for number, segment in enumerate(segments, 1)]
    return segments, grid


def _find_segment_prefixes(frames: Frames) -> list[str]:
    matches = filter(None, (re.match(r"Segment(\d+)_", key) for key in frames.metadata))
    return [f"Segment{number}" for number in sorted({int(match[1]) for match in matches})]
