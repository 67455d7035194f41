"""Scan-level volumes: the liver, its lesions, and the tumour burden."""

from collections.abc import Sequence

import numpy as np

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.contrast_phase import CONTRAST_PHASE, get_phase_limitation
from tumorseg.measure.lesion import NOT_EVALUABLE
from tumorseg.measure.table import Column, Row, format_cell

LESION_COUNT = Column("lesion_count", "", "Number of segmented lesions", int)
LIVER_VOLUME = Column("liver_volume_ml", "mL", "Volume of the liver, its lesions included")
TUMOUR_VOLUME = Column("tumour_volume_ml", "mL", "Total volume of the segmented lesions")
TUMOUR_BURDEN = Column("tumour_burden_percent", "%", "Total lesion volume over liver volume")

MIN_TRUNCATED_AREA_MM2 = 2000.0
"""A smaller section of the liver at the image's edge is only its tip."""
TRUNCATED_LIVER_NOTE = (
    "The scan ends within the liver, so its volume and the tumour burden are those of the scanned part."
)


def create_scan_row(values: Row, liver_mask: Volume, lesion_masks: Sequence[Volume], grid: Grid) -> Row:
    """Add ``measure_tumour_burden`` of the other arguments to a scan's ``values``.

    Returns:
        The row. If there is no lesion and the contrast phase can hide one, count and burden are None, not 0.
    """
    row = {**values, **measure_tumour_burden(liver_mask, lesion_masks, grid)}
    if not lesion_masks and get_phase_limitation(values):
        row |= dict.fromkeys((LESION_COUNT, TUMOUR_VOLUME, TUMOUR_BURDEN))
    return row


def create_truncation_notes(liver_mask: Volume, grid: Grid) -> list[str]:
    """Return a note if the image's edge cuts through ``liver_mask``, a boolean crop of ``grid``."""
    if 1 in grid.shape:
        return []
    for axis, span in enumerate(grid.locate_crop(liver_mask.grid)):
        sections = np.moveaxis(liver_mask.array, axis, 0)
        pixel_mm2 = grid.voxel_volume_mm3 / grid.spacing_mm[axis]
        for index, is_at_edge in ((0, span.start == 0), (-1, span.stop == grid.shape[axis])):
            if is_at_edge and np.count_nonzero(sections[index]) * pixel_mm2 >= MIN_TRUNCATED_AREA_MM2:
                return [TRUNCATED_LIVER_NOTE]
    return []


def summarize_scan(scan_row: Row) -> dict[str, str]:
    """Return the phase, liver volume and tumour burden of ``scan_row`` as text by label, where known."""
    summary = {}
    if phase := scan_row.get(CONTRAST_PHASE):
        summary["Contrast phase"] = str(phase)
    if liver_ml := scan_row.get(LIVER_VOLUME):
        summary["Liver volume"] = f"{format_cell(liver_ml)} mL"
    if (percent := scan_row.get(TUMOUR_BURDEN)) is not None:
        count, tumour_ml = scan_row[LESION_COUNT], format_cell(scan_row[TUMOUR_VOLUME])
        lesions = f"{count} lesion{'' if count == 1 else 's'}"
        summary["Tumour burden"] = f"{format_cell(percent)}% ({lesions}, {tumour_ml} mL)"
    elif LESION_COUNT in scan_row and scan_row[LESION_COUNT] is None:
        summary["Tumour burden"] = NOT_EVALUABLE
    return summary


def measure_tumour_burden(liver_mask: Volume, lesion_masks: Sequence[Volume], grid: Grid) -> Row:
    """Measure the liver and its lesions. A voxel in several masks counts once.

    Args:
        liver_mask: Boolean crop of ``grid``. Lesion voxels outside it count as liver too.
        lesion_masks: Boolean crops of ``grid``.
        grid: The image's grid.

    Returns:
        The four columns of this module. Volumes and burden are None for a single-slice image.
    """
    if 1 in grid.shape:
        return {LESION_COUNT: len(lesion_masks), LIVER_VOLUME: None, TUMOUR_VOLUME: None, TUMOUR_BURDEN: None}
    covered = np.zeros(grid.shape, bool)

    def add_mask(mask: Volume) -> int:
        view = covered[grid.locate_crop(mask.grid)]
        count_before = np.count_nonzero(view)
        view |= mask.array != 0
        return int(np.count_nonzero(view) - count_before)

    tumour_count = sum(map(add_mask, lesion_masks))
    liver_count = tumour_count + add_mask(liver_mask)
    voxel_ml = grid.voxel_volume_mm3 / 1000
    return {
        LESION_COUNT: len(lesion_masks),
        LIVER_VOLUME: liver_count * voxel_ml,
        TUMOUR_VOLUME: tumour_count * voxel_ml,
        TUMOUR_BURDEN: 100 * tumour_count / liver_count if liver_count else None,
    }
