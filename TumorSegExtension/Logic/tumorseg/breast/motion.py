"""Motion between phases around one lesion, as a translation of each phase from the first post-contrast one.

That phase is the reference because lesions are seen, prompted and outlined on it. Phases are compared by
their locally normalised texture, in which enhancement counts for little. A cross-correlation screens every
phase, and SimpleITK refines only those that seem to have moved.
"""

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import fft, ndimage

from tumorseg.breast.search import blur_gaussian, create_working_grid, read_patch
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, to_vector
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import Column, Row

REFERENCE = 1
REGION_MM = (56.0, 90.0)
"""Least and greatest side of the region compared."""
SCREEN_VOXELS, REFINE_VOXELS, REFINE_SAMPLES = 33_000, 80_000, 9_000
MAX_SHIFT_MM = 8.0
MIN_SHIFT_MM = 0.5
"""Below this, interpolation would blur more than alignment gains."""
MIN_SLICES, MAX_SPACING_MM = 12, 5.0
"""Motion along an axis is sought only if it has this many samples, this close together."""
DETAIL_MM, SURROUND_MM = 0.8, 3.5
MIN_CORRELATION = 0.2
MAX_REMAINING = 0.9
"""A shift must leave no more than this share of the two-sided difference."""

LATTICE_MM = 8.0
"""The region of a measurement is rounded to this, so that nearly equal masks share one region."""

_shift_cache: WeakKeyDictionary[DynamicSeries, dict[Box, Array]] = WeakKeyDictionary()

MOTION = Column(
    "motion_mm", "mm", "Largest shift of a phase around the lesion; 0 if none of 0.5 mm was found"
)
CORRECTED = Column("motion_corrected", "", "Whether the phases were aligned first: yes or no", str)


@dataclass(frozen=True, eq=False)
class Motion:
    shifts_ras: Array
    """(phase, 3): how far the tissue lies from its place in the reference phase."""
    corrected: bool

    @property
    def largest_mm(self) -> float:
        return float(np.linalg.norm(self.shifts_ras, axis=1).max())

    def create_row(self) -> Row:
        """Return the largest shift, and whether it was corrected, as table cells."""
        return {MOTION: self.largest_mm, CORRECTED: "yes" if self.corrected else "no"}

    def create_notes(self) -> tuple[str, ...]:
        """Return a note for the user if the tissue moved."""
        if not self.largest_mm:
            return ()
        outcome = (
            "the phases were aligned to the first post-contrast one"
            if self.corrected
            else "this was not corrected, so wash-out may be false"
        )
        return (f"The tissue moved by up to {self.largest_mm:.1f} mm between phases; {outcome}.",)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Aligned(DynamicSeries):
    """Results stay on the exam's grid, even if the first phase is one that moved."""

    frame: Grid

    @property
    def grid(self) -> Grid:
        return self.frame


def align_phases(series: DynamicSeries, box: Box, *, correct: bool) -> tuple[DynamicSeries, Motion]:
    """Measure the motion around a box, and undo it by moving each phase's grid.

    Args:
        series: The exam.
        box: The region of interest.
        correct: Whether to undo the motion, or only to measure it.

    Returns:
        The aligned series, or ``series`` itself if nothing is corrected; and the motion.
    """
    return _apply_shifts(series, find_shifts(series, box), correct=correct)


def align_for_measurement(series: DynamicSeries, box: Box, *, correct: bool) -> tuple[DynamicSeries, Motion]:
    """Align the phases as ``align_phases`` does, in a region that is stable under small changes of ``box``.

    Args:
        series: The exam.
        box: The lesion's box.
        correct: Whether to apply the shifts, or only to measure them.

    Returns:
        The exam to measure, and its motion.
    """
    origin, axes = series.grid.compute_corners_ras().mean(axis=0), Box.from_grid(series.grid).axes_ras
    centre = origin + LATTICE_MM * np.rint((box.centre_ras - origin) / LATTICE_MM)
    extent_mm = np.ptp(box.get_extreme_points_ras() @ np.array(axes).T, axis=0)
    region = Box(
        to_vector(centre), to_vector(np.clip(LATTICE_MM * np.ceil(extent_mm / LATTICE_MM), *REGION_MM)), axes
    )
    known_shifts = _shift_cache.setdefault(series, {})
    if region not in known_shifts:
        known_shifts[region] = find_shifts(series, region)
    return _apply_shifts(series, known_shifts[region], correct=correct)


def _apply_shifts(series: DynamicSeries, shifts: Array, *, correct: bool) -> tuple[DynamicSeries, Motion]:
    if not (correct and shifts.any()):
        return series, Motion(shifts, False)
    phases = tuple(_shift_grid(phase, -shift) for phase, shift in zip(series.phases, shifts, strict=True))
    return _Aligned(phases, series.times_s, series.injection_s, frame=series.grid), Motion(shifts, True)


def find_shifts(series: DynamicSeries, box: Box) -> Array:
    """Estimate each phase's translation from the first post-contrast phase.

    Args:
        series: The exam.
        box: The region to compare; its sides are clipped to ``REGION_MM``.

    Returns:
        (phase, 3) RAS millimetres; exactly 0 for a phase that is still, or whose shift is unreliable.

    Raises:
        InputError: If a phase is not finite in the region.
    """
    region = replace(box, size_mm=to_vector(np.clip(box.size_mm, *REGION_MM)))
    coarse = read_patch(series, region, voxels=SCREEN_VOXELS)
    free = (np.array(coarse.grid.shape) >= MIN_SLICES) & (coarse.grid.spacing_mm <= MAX_SPACING_MM)
    shifts = np.zeros((len(series.phases), 3))
    if not free.any():
        return shifts
    reference = _compute_texture(coarse.signal[REFERENCE], coarse.grid)
    guesses = {
        n: _find_correlation_peak_mm(reference, _compute_texture(phase, coarse.grid), coarse.grid, free)
        for n, phase in enumerate(coarse.signal)
        if n != REFERENCE
    }
    moved_indices = [n for n, guess in guesses.items() if np.linalg.norm(guess) >= 0.8 * MIN_SHIFT_MM]
    if not moved_indices:
        return shifts
    grid = create_working_grid(series, region, REFINE_VOXELS)
    fixed = series.phases[REFERENCE].resample_to(grid).require_finite_values("The exam").array
    reference = _compute_texture(fixed, grid)
    for n in moved_indices:
        moving = series.phases[n].resample_to(grid).require_finite_values("The exam").array
        shift_mm = _refine_shift_mm(reference, _compute_texture(moving, grid), grid, guesses[n], free)
        plausible = MIN_SHIFT_MM <= np.linalg.norm(shift_mm) <= 2 * MAX_SHIFT_MM
        if plausible and _explains_difference(fixed, moving, grid, shift_mm):
            shifts[n] = (shift_mm / grid.spacing_mm) @ grid.steps_mm
    return shifts


def _shift_grid(phase: Volume, shift_ras: Array) -> Volume:
    grid = phase.grid
    return Volume(phase.array, Grid.from_steps(grid.shape, grid.steps_mm, grid.to_ras((0, 0, 0)) + shift_ras))


def _compute_texture(phase: Array, grid: Grid) -> Array:
    detail = blur_gaussian(phase, DETAIL_MM, grid) - blur_gaussian(phase, SURROUND_MM, grid)
    energy = blur_gaussian(detail**2, SURROUND_MM, grid)
    return detail / np.sqrt(energy + np.median(energy) + 0.01 * energy.mean() + np.finfo(np.float32).tiny)


def _find_correlation_peak_mm(fixed: Array, moving: Array, grid: Grid, free: Array) -> Array:
    """Return the best (k, j, i) shift, refined by a parabola; zero if nothing correlates."""
    max_shift_voxels = (
        np.minimum(np.ceil(MAX_SHIFT_MM / grid.spacing_mm), np.array(grid.shape) // 3).astype(int) * free
    )
    padded = [fft.next_fast_len(int(n), real=True) for n in grid.shape + max_shift_voxels]
    circular = fft.irfftn(fft.rfftn(moving, padded) * fft.rfftn(fixed, padded).conj(), padded)
    scores = circular[np.ix_(*(np.arange(-n, n + 1) for n in max_shift_voxels))]
    peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
    if scores.max() <= MIN_CORRELATION * np.linalg.norm(fixed) * np.linalg.norm(moving):
        return np.zeros(3)
    shift = (peak - max_shift_voxels).astype(float)
    for axis in np.flatnonzero(np.abs(shift) < max_shift_voxels):
        low, top, high = (scores[tuple(peak + step * np.eye(3, dtype=int)[axis])] for step in (-1, 0, 1))
        shift[axis] += (high - low) / (2 * (2 * top - low - high) or 1)
    return shift * grid.spacing_mm


def _refine_shift_mm(fixed: Array, moving: Array, grid: Grid, start_mm: Array, free: Array) -> Array:
    import SimpleITK as sitk

    def image(array: Array) -> Any:
        result = sitk.GetImageFromArray(array)
        result.SetSpacing(grid.spacing_mm[::-1].tolist())
        return result

    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(min(REFINE_SAMPLES / fixed.size, 1.0), seed=1)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetSmoothingSigmasPerLevel([0])
    method.SetOptimizerAsRegularStepGradientDescent(0.3, 0.03, 15, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerWeights(free[::-1].astype(float).tolist())
    method.SetInitialTransform(sitk.TranslationTransform(3, start_mm[::-1].tolist()))
    method.SetNumberOfWorkUnits(1)  # sums in one order, so that results repeat
    return np.array(method.Execute(image(fixed), image(moving)).GetParameters())[::-1] * free


def _explains_difference(fixed: Array, moving: Array, grid: Grid, shift_mm: Array) -> bool:
    """Motion darkens as much as it brightens, while enhancement goes one way: the lesser side must shrink."""
    steps = shift_mm / grid.spacing_mm
    fixed, moving = blur_gaussian(fixed, 1.5, grid), blur_gaussian(moving, 1.5, grid)
    valid = tuple(slice(n, -n or None) for n in np.ceil(np.abs(steps)).astype(int))
    before, after = (
        min(np.square(np.minimum(sign * (image - fixed)[valid], 0)).sum() for sign in (1, -1))
        for image in (moving, ndimage.shift(moving, -steps, order=1, mode="nearest"))
    )
    return bool(after < MAX_REMAINING * before)
