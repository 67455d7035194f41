"""Segments: numbered, named masks that may overlap, and their conversion to and from label maps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

MAX_LABEL = 65535
LABEL_TOLERANCE = 0.02
"""Labels that were stored with a scale slope differ from integers by up to this much."""


class Segment(NamedTuple):
    number: int
    """Its label; or its 1-based index in the file, where layers reuse labels."""
    name: str
    """Empty in a plain label map."""
    mask: Volume
    """Boolean, on the smallest crop that holds it; one false voxel if the segment is empty."""


def convert_to_labels(volume: Volume, name: object = "The segmentation") -> Volume:
    """Convert a label map of any data type to the smallest unsigned integer type that holds it.

    Args:
        volume: The label map or mask.
        name: What an error message calls it.

    Returns:
        The labels, with the grid and provenance of ``volume``.

    Raises:
        InputError: If a value is not within ``LABEL_TOLERANCE`` of an integer from 0 to ``MAX_LABEL``.
    """
    array = volume.array
    low, high = float(array.min()), float(array.max())
    if -LABEL_TOLERANCE <= low <= high <= MAX_LABEL:
        dtype = np.min_scalar_type(round(high))
        if array.dtype.kind != "f":
            return replace(volume, array=array.astype(dtype, copy=False))
        if all(np.abs(plane - np.rint(plane)).max() <= LABEL_TOLERANCE for plane in array):
            return replace(volume, array=np.rint(array, out=np.empty(array.shape, dtype), casting="unsafe"))
    raise InputError(
        f"{name} holds values from {low:g} to {high:g} that are not all integers from 0 to {MAX_LABEL}, "
        "so it is an image or a probability map; give a label map, a .seg.nrrd or a DICOM SEG."
    )


def split_labels(label_map: Volume) -> list[Segment]:
    """Create an unnamed segment for each non-zero label.

    Args:
        label_map: A label map or mask of any data type.

    Returns:
        The segments in order of label. Their masks keep the provenance of ``label_map``.

    Raises:
        InputError: If the values are not labels.
    """
    labels = convert_to_labels(label_map)
    crop = labels.crop_to_foreground()  # find_objects takes ten times as long over the background
    if crop is None:
        return []
    return [
        Segment(number, "", replace(labels, array=crop.array[window] == number, grid=crop.grid.crop(window)))
        for number, window in enumerate(ndimage.find_objects(crop.array), 1)
        if window
    ]


def merge_segments(segments: Sequence[Segment], grid: Grid) -> Volume:
    """Create a label map in which the smaller of two overlapping segments has priority.

    Args:
        segments: Segments whose masks are crops of ``grid``.
        grid: The grid of the label map.

    Returns:
        Unsigned integers: each segment's number, and 0 elsewhere.
    """
    labels = np.zeros(
        grid.shape, np.min_scalar_type(max((segment.number for segment in segments), default=1))
    )
    for segment in sorted(segments, key=lambda segment: -np.count_nonzero(segment.mask.array)):
        np.copyto(labels[grid.locate_crop(segment.mask.grid)], segment.number, where=segment.mask.array)
    return Volume(labels, grid)


def create_empty_mask(grid: Grid) -> Volume:
    """Return one false voxel at the origin of ``grid``: the mask of an empty segment."""
    return Volume(np.zeros((1, 1, 1), bool), grid.crop((slice(1),) * 3))


def choose_segments(segments: Sequence[Segment], names: Sequence[str]) -> list[Segment]:
    """Select segments by name or number.

    Args:
        segments: The segments of one file.
        names: Segment names, in any letter case, or numbers. Empty selects all segments.

    Returns:
        The selected segments in their original order.

    Raises:
        InputError: If a name matches no segment, or several.
    """
    selected_numbers = set()
    for name in names:
        matches = [
            segment.number
            for segment in segments
            if name.casefold() in (segment.name.casefold(), str(segment.number))
        ]
        if len(matches) != 1:
            raise InputError(
                f"{len(matches)} segments are called {name!r}; "
                f"give one label of these: {format_segment_list(segments)}."
            )
        selected_numbers.add(matches[0])
    return [segment for segment in segments if segment.number in selected_numbers or not names]


def format_segment_list(segments: Sequence[Segment]) -> str:
    """Return the numbers and names of ``segments``, such as "1 Liver, 2 Tumour", for error messages."""
    return ", ".join(f"{segment.number} {segment.name}".strip() for segment in segments)
