"""Segment and measure breast lesions in a dynamic contrast-enhanced exam."""

from collections.abc import Sequence
from os import PathLike
from time import perf_counter

import numpy as np
from scipy import ndimage

from tumorseg.analysis.lesions import check_prompts, finalize_lesions
from tumorseg.breast.candidate import create_candidate
from tumorseg.breast.ftv_regions import FtvRegions, extend_flat_box
from tumorseg.breast.kinetics.curve_classes import INITIAL_RANGE_S, count_initial_phases
from tumorseg.breast.kinetics.enhancement import select_early_and_late_phases, subsample_volume
from tumorseg.breast.kinetics.maps import compute_kinetic_maps
from tumorseg.breast.measurement import measure_ftv, measure_lesion_kinetics
from tumorseg.breast.model import BreastModel
from tumorseg.breast.mrf.observation import check_model
from tumorseg.breast.settings import BreastSettings
from tumorseg.breast.validation import validate_phases
from tumorseg.errors import InputError
from tumorseg.files.models import resolve_model
from tumorseg.imaging.prompts import NO_CORRECTIONS, Box, Corrections, Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Measurement
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress

MIN_MEAN_RISE = 0.02
MIN_RISE_OVER_FALL = 1.3
"""An exam enhances if its relative mean rise, or its largest rise over its largest fall, exceeds these."""


def segment_breast(
    series: DynamicSeries,
    prompts: Sequence[Prompt],
    *,
    corrections: Corrections = NO_CORRECTIONS,
    settings: BreastSettings | None = None,
    model: BreastModel | str | PathLike[str] | None = None,
    ftv_boxes: Sequence[Box] = (),
    ftv_omit: Sequence[Box] = (),
    progress: Progress = ignore_progress,
) -> Result:
    """Segment and measure the lesion at each prompt.

    Args:
        series: The exam: a pre-contrast phase and at least two post-contrast phases.
        prompts: Lines, boxes and points in RAS millimetres. Lesions are numbered in this order.
        corrections: Points that the segmentations must include or exclude.
        settings: None for the defaults.
        model: A trained model or its path; None for the shipped one of ``settings.preset``.
        ftv_boxes: 3D boxes for functional tumour volume. A lesion takes the one that contains its prompt's
            centre; otherwise its prompt if that is a box; otherwise its mask's bounding box.
        ftv_omit: 3D boxes that are left out of every lesion's functional tumour volume.
        progress: Progress callback.

    Returns:
        A lesion for each prompt. One with a box has an FTV even if nothing was segmented.

    Raises:
        InputError: If a prompt or region is invalid, the phases contradict each other or do not cover a
            prompt, or the model does not suit the exam.
    """
    start_time_s = perf_counter()
    settings = settings or BreastSettings()
    if not isinstance(series, DynamicSeries):
        raise InputError(
            "The breast method needs a pre-contrast phase and at least two post-contrast phases."
        )
    if not prompts:
        raise InputError(
            "There is no prompt; draw a line across each lesion, a box around it or a point in it."
        )
    check_prompts(series.grid, prompts)
    resolved_model = resolve_model(BreastModel, model, settings.preset)
    notes = (*create_series_notes(series, settings), *check_model(series, resolved_model))
    ftv_regions = FtvRegions(tuple(ftv_boxes), tuple(ftv_omit))
    ftv_regions.validate(series.grid)
    _check_phases(series, settings)
    candidates = {
        number: create_candidate(series, prompt, resolved_model, settings, ftv_regions)
        for number, prompt in enumerate(
            track_progress(prompts, scale_progress(progress, 0, 0.8), "Prompt"), 1
        )
    }
    if not settings.always_outline and not any(
        candidate.lesion.any() or candidate.rejection for candidate in candidates.values()
    ):
        _require_enhancement(series)
        notes += ("If you can see a lesion there, check that the first phase is the pre-contrast one.",)
    result = Result("breast", series, settings, resolved_model.metadata, notes)
    return finalize_lesions(
        result, candidates, corrections, start_time_s=start_time_s, progress=scale_progress(progress, 0.8, 1)
    )


def kinetic_maps(
    series: DynamicSeries, *, settings: BreastSettings | None = None, progress: Progress = ignore_progress
) -> dict[str, Volume]:
    """Compute the kinetic maps of a whole exam (eq. 8-12), without motion correction.

    Args:
        series: The exam.
        settings: The times of the early and late phase; None for the defaults.
        progress: Progress callback.

    Returns:
        float32 maps by name; ``describe_map`` gives their units. Ratios are 0 in air.

    Raises:
        InputError: If the phases contradict each other or are not finite.
    """
    settings = settings or BreastSettings()
    _check_phases(series, settings)
    return compute_kinetic_maps(series, settings, progress)


def measure_kinetics(
    series: DynamicSeries,
    mask: Volume | None,
    settings: BreastSettings | None = None,
    *,
    box: Box | None = None,
    omit: Sequence[Box] = (),
) -> Measurement:
    """Measure the kinetics in any mask, and the functional tumour volume (FTV).

    Args:
        series: The exam.
        mask: The lesion, on any grid. With ``box`` it may be empty or None; then only FTV is measured.
        settings: None for the defaults.
        box: Where FTV is counted; by default the mask's bounding box. One drawn on a slice gains depth.
        omit: 3D boxes that are left out of FTV.

    Raises:
        InputError: If there is neither a voxel of ``mask`` in the exam nor a ``box``, or the phases
            contradict each other or do not cover the lesion.
    """
    settings = settings or BreastSettings()
    _check_phases(series, settings)
    lesion = None
    if mask is not None:
        grid = series.grid.crop(series.grid.compute_window(Box.from_grid(mask.grid).get_extreme_points_ras()))
        lesion = Volume(mask.resample_mask(grid), grid).crop_to_foreground()
    if box and (flat_side := box.find_flat_side(series.grid)) is not None:
        box = extend_flat_box(box, flat_side, lesion)
    counted_box = box or (Box.from_grid(lesion.grid) if lesion else None)
    if counted_box is None:
        raise InputError(
            "mask holds no voxel of the exam and box is None; check that it was drawn on this exam."
        )
    ftv = measure_ftv(series, counted_box, settings, is_fixed=box is not None, omit=omit)
    return measure_lesion_kinetics(series, lesion, settings, ftv) if lesion else ftv


def create_series_notes(series: DynamicSeries, settings: BreastSettings | None = None) -> tuple[str, ...]:
    """Describe the start of enhancement and the phases that the measures rest on.

    Args:
        series: The exam.
        settings: None for the defaults.

    Returns:
        Notes for the user, which also say why measures stay empty.
    """
    start = series.get_enhancement_start()
    early_and_late = select_early_and_late_phases(series, settings or BreastSettings())
    if start is None:
        measures = (
            "slopes and times to peak"
            if early_and_late
            else "slopes, times to peak, SER, FTV and curve classes"
        )
        return (f"The phase times are unknown, so {measures} are left empty. Give the times to get them.",)
    assert early_and_late is not None
    early, late = early_and_late
    notes: tuple[str, ...] = (
        f"Enhancement is timed from {start[0]:g} s: {start[1]}.",
        f"FTV and SER take post-contrast phase {early} as early and phase {late} as late.",
    )
    if count_initial_phases(len(series.phases) - 1, series.compute_elapsed_s()) is None:
        notes += (
            "No phase before the last lies {:g} to {:g} s after the start of enhancement, so the initial "
            "enhancement and the curve classes are left empty.".format(*INITIAL_RANGE_S),
        )
    return notes


def _check_phases(series: DynamicSeries, settings: BreastSettings) -> None:
    if settings.check_phases:
        validate_phases(series)


def _require_enhancement(series: DynamicSeries) -> None:
    pre = subsample_volume(series.phases[0], 128)
    rise = fall = mean_rise = 0.0
    for phase in series.phases[1:]:
        change = np.nan_to_num(phase.resample_to(pre.grid).array - pre.array)
        change = ndimage.uniform_filter(change, 3, mode="constant")  # or noise would hide a small lesion
        rise = max(rise, change.max())
        fall = max(fall, -change.min())
        mean_rise = max(mean_rise, change.mean())
    if rise <= MIN_RISE_OVER_FALL * fall and mean_rise <= MIN_MEAN_RISE * np.nanmean(pre.array):
        raise InputError(
            "The exam shows no enhancement: no later phase is brighter than the first. "
            "Give the pre-contrast phase first, then the post-contrast phases in order."
        )
