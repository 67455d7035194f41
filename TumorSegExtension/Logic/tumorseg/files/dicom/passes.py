"""Separates the contrast passes that some CT scanners store in one series."""

from collections.abc import Sequence

import numpy as np

from tumorseg.files.dicom.slices import Slice
from tumorseg.files.dicom.stacks import SAME_POSITION_MM, group_by, group_by_position
from tumorseg.files.dicom.timing import get_acquisition_time_s, sort_by_phase

MIN_PAUSE_S = 3.0
"""A longer interval between consecutive slices ends a block."""


def split_passes(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Split a CT series wherever the table returns to a range that it has already scanned.

    A block is a run of slices with one acquisition number and no pause. Blocks that continue one another, as
    in a step-and-shoot scan, are one pass.

    Args:
        slices: The parallel slices of one CT series.

    Returns:
        The slices of each pass, in order of acquisition.
    """
    normal = slices[0].normal
    passes: list[list[Slice]] = []
    pass_range = block_range = (0.0, 0.0)
    for block in _split_blocks(slices):
        heights = np.array([image.position_ras for image in block]) @ normal
        low, high = heights.min(), heights.max()
        continues_up = low > pass_range[1] + SAME_POSITION_MM and block_range[1] == pass_range[1]
        continues_down = high < pass_range[0] - SAME_POSITION_MM and block_range[0] == pass_range[0]
        if passes and (continues_up or continues_down):
            passes[-1] += block
            pass_range = min(low, pass_range[0]), max(high, pass_range[1])
        else:
            passes.append(block)
            pass_range = low, high
        block_range = low, high
    if len(group_by_position(slices)) == len(slices) and min(map(len, passes)) < 3:
        return [list(slices)]  # The numbers or times are in no order, as after some anonymisers.
    return [part for part_slices in passes for part in _split_repeated_positions(part_slices)]


def _split_blocks(slices: Sequence[Slice]) -> list[list[Slice]]:
    def get_acquisition_number(image: Slice) -> float:
        return image.get_number("FrameAcquisitionNumber", "AcquisitionNumber") or 0

    blocks = []
    for acquisition in group_by(sorted(slices, key=get_acquisition_number), get_acquisition_number):
        times_s = np.array([get_acquisition_time_s(image) for image in acquisition], float)
        times_s = (times_s - times_s[0] + 43200) % 86400  # The scan may cross midnight.
        order = np.argsort(times_s, kind="stable")
        runs = np.split(order, np.flatnonzero(np.diff(times_s[order]) > MIN_PAUSE_S) + 1)
        blocks += [[acquisition[index] for index in run] for run in runs]
    return blocks


def _split_repeated_positions(slices: list[Slice]) -> list[list[Slice]]:
    """Passes with one acquisition number and time differ in their instance numbers."""
    positions = group_by_position(slices)
    counts = {len({image.get_text("InstanceNumber") for image in images}) for images in positions}
    if len(positions) == len(slices) or counts != {len(slices) / len(positions)}:
        return [slices]
    return [list(part) for part in zip(*sort_by_phase("The CT series", positions), strict=True)]
