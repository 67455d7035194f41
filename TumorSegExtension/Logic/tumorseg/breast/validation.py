"""Checks that the phases of an exam belong together: one scale, each phase once, pre-contrast first.

The limits lie outside the range of 151 real exams; ``docs/validation/breast.md`` gives the margins.
"""

from itertools import combinations
from weakref import WeakSet

import numpy as np

from tumorseg.breast.kinetics.enhancement import compute_signal_floor, subsample_volume
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.series import DynamicSeries

SAMPLES_PER_AXIS = 40
MIN_SAMPLE_COUNT = 500
"""With fewer samples of tissue, an image has no background to compare the phases on."""
MIN_DISTINCT_VALUES = 32
"""An acquired image has noise. Drawn images with fewer grey levels may have equal phases."""
TISSUE_FRACTION = 0.25
"""Tissue has at least this fraction of the 99th percentile of the pre-contrast signal."""
MIN_MEDIAN_RATIO, MIN_NORMALIZED_RATIO = 0.85, 0.95
"""Of a phase's tissue signal to the pre-contrast one; the second applies if all phases have one maximum."""
MAX_PEAK_VOXELS = 8
LOW_RATIO_RANGE = (0.1, 1.8)
"""Of the 10th percentile of that ratio, which belongs to the tissue that does not enhance."""
STRONGEST_FRACTION = 0.005
MIN_CONTRAST_FRACTION = 0.1
"""A post-contrast phase has this fraction of the peak enhancement in the most enhancing tissue."""
MIN_RISE_OVER_FALL = 1.5
"""Noise and motion darken as much as they brighten; contrast agent only brightens."""
BOLUS_ARRIVAL_S = 60.0
FAST_PROTOCOL_PHASES = 10
"""Phases before the bolus arrives, and the leading ones of at least this many, need not enhance."""
BACKGROUND_PERCENTILES = (40, 85)
MIN_BACKGROUND_RATIO = 0.92
"""Of the weakly enhancing tissue's signal in the last phase to that in the first post-contrast phase."""
OVERRIDE_HINT = "If the phases are right as given, turn off check_phases (--no-check-phases)."

_validated_series: WeakSet[DynamicSeries] = WeakSet()


def validate_phases(series: DynamicSeries) -> None:
    """Compare the phases with each other on an even sample of the tissue that they all cover.

    Args:
        series: The exam. One that has passed is not sampled again.

    Raises:
        InputError: If a phase is repeated, is a subtraction, has another intensity scale or holds no
            contrast agent, or if the post-contrast phases are in reverse order.
    """
    if series in _validated_series:
        return
    compute_signal_floor(series)  # refuses a first phase that is not a magnitude image
    signal = _sample_tissue(series)
    if signal.shape[1] >= MIN_SAMPLE_COUNT:
        _require_distinct_phases(signal)
        _require_common_scale(signal, series)
        _require_contrast_agent(signal, series.compute_elapsed_s())
        if not series.times_source.startswith("DICOM"):
            _require_forward_order(signal)
    _validated_series.add(series)


def require_coverage(series: DynamicSeries, grid: Grid, mask: Array, name: str, tolerance: float) -> None:
    """Refuse a region that a phase does not reach, because its grid ends or it is padded with zeros.

    Args:
        series: The exam.
        grid: A crop of the exam's grid, or a coarser grid over one.
        mask: (k, j, i) boolean array on ``grid``: the region.
        name: The region's name in the error message.
        tolerance: Fraction of the region that a phase may lack.

    Raises:
        InputError: If a phase lacks more than ``tolerance`` of the region.
    """
    signal = series.resample_phases(grid)
    has_signal = np.median(signal, axis=0) > 0 if not signal.all() else None
    for index, phase in enumerate(series.phases):
        is_missing = np.zeros(grid.shape, bool)
        if not phase.grid.contains(grid.compute_corners_ras()).all():
            is_missing |= ~phase.grid.contains(grid.compute_centres_ras())
        if has_signal is not None:
            for axes in ((1, 2), (0, 2), (0, 1)):
                is_empty_plane = ~signal[index].any(axis=axes, keepdims=True)
                is_missing |= is_empty_plane & (has_signal.mean(axis=axes, keepdims=True) > 0.5)
        missing_fraction = float(is_missing[mask].mean()) if mask.any() else 0.0
        if missing_fraction > tolerance:
            raise InputError(
                f"{_name_phase(index)} has no data in {missing_fraction:.0%} of {name}; expected every phase "
                "to cover it. Export that phase again with all its slices, or leave it out."
            )


def _name_phase(index: int) -> str:
    return f"Post-contrast phase {index} (image {index + 1})" if index else "The pre-contrast phase"


def _sample_tissue(series: DynamicSeries) -> Array:
    """Return (phase, sample) signal. Samples lie between voxels, so each is the mean of eight."""
    upright_grid = series.phases[0].reorient_to_canonical().grid
    points = subsample_volume(series.phases[0], SAMPLES_PER_AXIS).grid.compute_centres_ras().reshape(-1, 3)
    points += 0.499 * upright_grid.steps_mm.sum(axis=0)
    for phase in series.phases:
        if not phase.grid.matches(series.grid):
            points = points[phase.grid.contains(points)]
    signal = np.stack([phase.sample_points(points) for phase in series.phases])
    signal = signal[:, np.isfinite(signal).all(axis=0) & signal.all(axis=0)]  # zeros are padding
    if not signal.size:
        return signal
    return signal[:, signal[0] > max(TISSUE_FRACTION * np.percentile(signal[0], 99), 0)]


def _require_distinct_phases(signal: Array) -> None:
    for first, second in combinations(range(len(signal)), 2):
        if (
            np.array_equal(signal[first], signal[second])
            and np.unique(signal[first]).size >= MIN_DISTINCT_VALUES
        ):
            raise InputError(
                f"Images {first + 1} and {second + 1} of the exam have the same voxel values; expected a "
                "separate acquisition for each phase. Give each phase once."
            )


def _require_common_scale(signal: Array, series: DynamicSeries) -> None:
    low_ratios, median_ratios = np.percentile(signal[1:] / signal[0], (10, 50), axis=1)
    maximum = series.phases[0].array.max()
    if all(np.isclose(phase.array.max(), maximum, rtol=1e-6, atol=0) for phase in series.phases[1:]):
        # Clipping or a bright marker also gives equal maxima, but in many voxels.
        peak_counts = (np.count_nonzero(phase.array >= maximum * (1 - 1e-6)) for phase in series.phases)
        if median_ratios.min() < MIN_NORMALIZED_RATIO or max(peak_counts) <= MAX_PEAK_VOXELS:
            raise InputError(
                f"Every phase has the maximum {maximum:g}, so each was normalised separately; expected one "
                f"intensity scale. Give the phases in the scanner's own units. {OVERRIDE_HINT}"
            )
    for index, (low, median) in enumerate(zip(low_ratios, median_ratios, strict=True), 1):
        if median < MIN_MEDIAN_RATIO or not LOW_RATIO_RANGE[0] <= low <= LOW_RATIO_RANGE[1]:
            ratio = median if median < MIN_MEDIAN_RATIO else low
            cause = "has another intensity scale"
            if ratio < 1:
                cause = f"is a subtraction, {cause}, or is itself the pre-contrast phase"
            raise InputError(
                f"{_name_phase(index)} has {ratio:.0%} of the first image's signal in tissue that does not "
                f"enhance; expected about 100%. It {cause}. Give the original phases in the scanner's own "
                f"units, pre-contrast first. {OVERRIDE_HINT}"
            )


def _require_contrast_agent(signal: Array, elapsed_s: Array | None) -> None:
    changes = signal[1:] - signal[0]
    count = max(round(STRONGEST_FRACTION * changes.shape[1]), 1)
    curve = changes[:, np.argsort(changes.max(axis=0))[-count:]].mean(axis=1)
    ordered = np.sort(changes, axis=1)
    enhances = ordered[:, -count:].mean(axis=1) > -MIN_RISE_OVER_FALL * ordered[:, :count].mean(axis=1)
    is_unenhanced = (curve < MIN_CONTRAST_FRACTION * curve.max()) & ~enhances
    is_early = np.full(len(curve), len(curve) >= FAST_PROTOCOL_PHASES)
    if elapsed_s is not None:
        is_early |= elapsed_s < BOLUS_ARRIVAL_S
    is_unenhanced &= ~(is_early & (np.arange(len(curve)) < curve.argmax()))
    for index in (np.flatnonzero(is_unenhanced) + 1).tolist():
        raise InputError(
            f"{_name_phase(index)} shows no enhancement over the first image, so it is a pre-contrast scan; "
            f"expected exactly one, in first position. Reorder the phases or leave one out. {OVERRIDE_HINT}"
        )


def _require_forward_order(signal: Array) -> None:
    """Normal parenchyma takes up contrast agent throughout an exam, whatever the lesion does."""
    mean_change = (signal[1] + signal[-1]) / 2 - signal[0]
    low, high, strongest = np.percentile(mean_change, (*BACKGROUND_PERCENTILES, 99.5))
    is_background = (mean_change > low) & (mean_change < min(high, strongest / 2))
    if np.count_nonzero(is_background) < MIN_SAMPLE_COUNT / 5:
        return
    ratio = signal[-1, is_background].mean() / signal[1, is_background].mean()
    if ratio < MIN_BACKGROUND_RATIO:
        raise InputError(
            f"Background tissue loses {1 - ratio:.0%} of its signal from the first post-contrast phase to "
            "the last; expected it to rise. The post-contrast phases are in reverse order, or the last is "
            f"a subtraction or on another scale. Give the original phases in order of time. {OVERRIDE_HINT}"
        )
