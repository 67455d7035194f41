"""Segments from a DICOM Segmentation: binary, fractional or label map.

highdicom's own volumes cannot be sheared, as those of a tilted gantry are, so the frames are positioned here.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pydicom

from tumorseg.errors import InputError
from tumorseg.files.dicom.pixels import iterate_stored_pixels
from tumorseg.files.dicom.provenance import create_mask_source
from tumorseg.files.dicom.slices import DicomPath, Slice, extract_slices, translate_parse_errors
from tumorseg.files.dicom.stacks import SAME_STEP_MM, create_stack_grid, group_by_position, is_on_lattice
from tumorseg.files.images.limits import check_extent, create_corrupt_file_error
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.segments import Segment, create_empty_mask, split_labels
from tumorseg.imaging.volume import Volume

BIT_FLAG_LEGEND_TAG = 0x011710D3
"""A private attribute of the I-SPY 2 masks, whose pixels are bit flags with zero for the tumour."""
MAX_GAP_ERROR_STEPS = 0.1
"""How far a gap between frames may be from a whole number of slices."""


def read_segmentation(path: DicomPath, dataset: pydicom.Dataset) -> tuple[list[Segment], Grid]:
    """Decode a DICOM SEG. Fractional values are thresholded at one half.

    Args:
        path: The file.
        dataset: Its header.

    Returns:
        segments: In order of segment number, including those without a frame.
        grid: The grid that the masks are crops of.

    Raises:
        InputError: If the file is damaged, holds bit flags, or its frames are not on one grid.
    """
    with translate_parse_errors(path):
        frames = extract_slices(path, dataset)
        if not frames:
            raise create_corrupt_file_error(path, "its frames lack pixels or positions")
        is_label_map = dataset.SegmentationType == "LABELMAP"
        full_scale = int(dataset.get("MaximumFractionalValue") or 1)
        names = {
            int(item.SegmentNumber): str(item.get("SegmentLabel", "")) for item in dataset.SegmentSequence
        }
    grid = _compute_grid(path, frames)
    check_extent(path, grid)
    planes, max_value = defaultdict(list), 0
    for index, pixels in iterate_stored_pixels(frames):
        k = grid.find_nearest_voxel(frames[index].position_ras)[0]
        if not is_label_map:
            number = int(frames[index].get_number("ReferencedSegmentNumber") or min(names, default=1))
            max_value = max(max_value, int(pixels.max()))
            pixels = (pixels >= full_scale / 2) * np.uint16(number)
        for segment in split_labels(Volume(pixels[None], grid.crop(np.s_[k : k + 1, :, :]))):
            planes[segment.number].append(segment.mask)
    if BIT_FLAG_LEGEND_TAG in dataset or (max_value and not full_scale / 2 <= max_value <= full_scale):
        raise InputError(
            f"{path} holds coded values rather than a mask, as the analysis masks of I-SPY 2 do; "
            "make a label map from the codes that you mean."
        )
    source = create_mask_source(dataset, frames[0].get_text("FrameOfReferenceUID"))
    return [
        Segment(number, names.get(number, ""), replace(_merge_planes(planes[number], grid), source=source))
        for number in sorted((names.keys() | planes.keys()) - {0})
    ], grid


def _compute_grid(path: DicomPath, frames: Sequence[Slice]) -> Grid:
    """Empty frames are usually left out, so gaps are whole slices. An empty slice is added at each end."""
    first = frames[0]
    positions = group_by_position(frames)
    gaps_mm = np.diff([images[0].position_ras @ first.normal for images in positions])
    points = np.array([frame.position_ras for images in positions for frame in images])
    are_parallel = (
        np.abs(np.array([frame.steps_mm for frame in frames]) - first.steps_mm).max() < SAME_STEP_MM
    )
    spacings_mm = first.get_number("SpacingBetweenSlices"), min(gaps_mm, default=None), first.thickness_mm
    for spacing_mm in map(abs, filter(None, spacings_mm)):
        step_counts = np.maximum(np.rint(gaps_mm / spacing_mm), 1)
        indices = np.append(0, step_counts.cumsum()).repeat(list(map(len, positions)))
        step = (points[-1] - points[0]) / indices[-1] if gaps_mm.size else spacing_mm * first.normal
        are_whole_steps = (np.abs(gaps_mm / spacing_mm - step_counts) <= MAX_GAP_ERROR_STEPS).all()
        if are_parallel and are_whole_steps and is_on_lattice(points, indices, step):
            return create_stack_grid(first, int(indices[-1]) + 3, step, points[0] - step)
    raise InputError(f"The frames of {path} do not lie on one even grid; export it as a label map.")


def _merge_planes(planes: Sequence[Volume], grid: Grid) -> Volume:
    if not planes:
        return create_empty_mask(grid)
    crop = grid.crop(grid.compute_window([plane.grid.compute_corners_ras() for plane in planes]))
    mask = np.zeros(crop.shape, bool)
    for plane in planes:
        mask[crop.locate_crop(plane.grid)] |= plane.array
    return Volume(mask, crop)
