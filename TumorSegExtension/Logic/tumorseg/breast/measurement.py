"""The kinetic measures inside a breast lesion's mask, and the functional tumour volume around it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumorseg.breast.anatomy import find_laterality
from tumorseg.breast.kinetics import curve_classes
from tumorseg.breast.kinetics.enhancement import (
    compute_enhancement,
    compute_kinetics,
    compute_signal_floor,
    select_early_and_late_phases,
)
from tumorseg.breast.kinetics.ftv import FTV_COLUMNS, FTV_MAP, classify_ftv_voxels, compute_ftv_row
from tumorseg.breast.kinetics.statistics import compute_kinetic_statistics
from tumorseg.breast.motion import align_for_measurement, align_phases
from tumorseg.breast.search import rasterize_box
from tumorseg.breast.settings import BreastSettings
from tumorseg.breast.validation import require_coverage
from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.intensity import measure_intensity
from tumorseg.measure.lesion import LATERALITY, Curves, Measurement
from tumorseg.measure.table import Column, Value

TTP_GROUPS = "ttp_groups"
MAX_UNCOVERED_LESION_FRACTION, MAX_UNCOVERED_BOX_FRACTION = 0.02, 0.1
"""Of a lesion with its neighbouring voxels, and of a box: how much a phase may lack."""
OUTSIDE_FTV_BOX_NOTE = (
    "its centre lies in none of the FTV boxes given, so its FTV is counted in a box of its own."
)
PEAK_PERCENT = Column("peak_enhancement_percent", "%", "Peak of the enhancement of the lesion's mean signal")
FTV_BOX = Column(
    "ftv_box", "", "Where FTV was counted: in a 'prompt' box of the user's, or around the 'outline'", str
)


def measure_lesion_kinetics(
    series: DynamicSeries, mask: Volume, settings: BreastSettings, ftv: Measurement
) -> Measurement:
    """Measure the kinetics in a mask. They depend on the mask alone, not on the prompt that gave it.

    Args:
        series: The exam, without motion correction.
        mask: A non-empty mask on the smallest crop of the exam's grid that holds it.
        settings: Whether to correct motion and to check the phases.
        ftv: From ``measure_ftv``; its values, map and regions are included.

    Raises:
        InputError: If a phase does not cover the lesion, or is not finite there.
    """
    if settings.check_phases:
        grid = series.grid.crop(
            series.grid.compute_window(mask.grid.compute_corners_ras(), series.grid.spacing_mm)
        )
        dilated = ndimage.binary_dilation(mask.resample_mask(grid))
        require_coverage(series, grid, dilated, "the lesion", MAX_UNCOVERED_LESION_FRACTION)
    aligned, motion = align_for_measurement(series, Box.from_grid(mask.grid), correct=settings.correct_motion)
    within, floor = mask.array != 0, compute_signal_floor(series)
    crop = aligned.resample_phases(mask.grid)
    signal = crop[:, within].astype(float)
    elapsed_s, post_phases = series.compute_elapsed_s(), len(signal) - 1
    voxels = compute_kinetics(compute_enhancement(signal, floor), elapsed_s)
    groups = np.zeros(within.shape, voxels.group.dtype)
    groups[within] = voxels.group

    curves = {"whole lesion": _compute_mean_curve_percent(signal, floor)}
    values: dict[Column, Value] = {
        **measure_intensity(signal[1], ""),
        PEAK_PERCENT: float(curves["whole lesion"][1:].max()),
        **dict.fromkeys(curve_classes.CURVE_COLUMNS),
    }
    if initial_count := curve_classes.count_initial_phases(post_phases, elapsed_s):
        classes = curve_classes.classify_curves(signal, initial_count, floor)
        roi_signal = curve_classes.average_in_rois(crop, within, mask.grid)
        values |= curve_classes.summarize_classes(
            classes,
            curve_classes.classify_curves(roi_signal, initial_count, floor),
            float(curves["whole lesion"][1 : initial_count + 1].max()),
        )
        for index, name in enumerate(curve_classes.CLASSES):
            if (classes == index).any():
                curves[f"{name} voxels"] = _compute_mean_curve_percent(signal[:, classes == index], floor)
    centroid_ras = mask.grid.to_ras(np.argwhere(within).mean(axis=0))
    values |= {**ftv.values, LATERALITY: find_laterality(series.grid, centroid_ras)}
    values |= {**motion.create_row(), **compute_kinetic_statistics(voxels, post_phases)}
    return replace(
        ftv,
        values=values,
        curves=Curves(None if elapsed_s is None else np.array([0, *elapsed_s]), curves),
        maps={TTP_GROUPS: Volume(groups, mask.grid), **ftv.maps},
        notes=(*ftv.notes, *motion.create_notes()),
    )


def measure_ftv(
    series: DynamicSeries, box: Box, settings: BreastSettings, *, is_fixed: bool, omit: Sequence[Box] = ()
) -> Measurement:
    """Measure the I-SPY functional tumour volume, with the phases aligned around ``box``.

    Args:
        series: The exam, without motion correction.
        box: Where voxels are counted.
        settings: The times and thresholds of FTV.
        is_fixed: Whether ``box`` is the user's, and so is kept when the mask changes.
        omit: Regions that are not counted.

    Returns:
        The FTV columns, the box's laterality and the map of SER classes. The FTV columns are empty if the
        early and late phases are unknown, or the image is one slice.

    Raises:
        InputError: If a phase does not cover the box, or is not finite there.
    """
    laterality = {LATERALITY: find_laterality(series.grid, np.array(box.centre_ras))}
    measurement = Measurement(ftv_box=box if is_fixed else None, ftv_omit=tuple(omit))
    pair = select_early_and_late_phases(series, settings)
    grid = series.grid.crop(series.grid.compute_window(box.get_extreme_points_ras(), series.grid.spacing_mm))
    in_box = rasterize_box(box, grid)
    if pair is None or 1 in series.grid.shape or not in_box.any():
        return replace(measurement, values={**dict.fromkeys((*FTV_COLUMNS, FTV_BOX)), **laterality})
    is_omitted = np.zeros_like(in_box)
    for omit_box in omit:
        is_omitted |= rasterize_box(omit_box, grid)
    if settings.check_phases:
        require_coverage(series, grid, in_box & ~is_omitted, "the FTV box", MAX_UNCOVERED_BOX_FRACTION)
    aligned = (align_phases if is_fixed else align_for_measurement)(
        series, box, correct=settings.correct_motion
    )[0]
    signal = DynamicSeries(tuple(aligned.phases[index] for index in (0, *pair))).resample_phases(grid)
    labels = classify_ftv_voxels(signal, in_box, is_omitted, settings)
    row = compute_ftv_row(labels, grid.voxel_volume_mm3 / 1000)
    values = {**row, FTV_BOX: "prompt" if is_fixed else "outline", **laterality}
    return replace(measurement, values=values, maps={FTV_MAP: Volume(labels, grid)})


def _compute_mean_curve_percent(signal: Array, floor: float) -> Array:
    return np.array([0, *(100 * compute_enhancement(signal.mean(axis=1), floor))])
