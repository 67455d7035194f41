"""One prompt of a breast exam, with its MRF solved."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from tumorseg.breast.contrast import MAX_NOISE
from tumorseg.breast.corrections import Voxel, apply_exclude_points, apply_include_points, select_lesion
from tumorseg.breast.ftv_regions import FtvRegions, extend_flat_box
from tumorseg.breast.kinetics.enhancement import compute_signal_floor
from tumorseg.breast.measurement import (
    MAX_UNCOVERED_BOX_FRACTION,
    OUTSIDE_FTV_BOX_NOTE,
    measure_ftv,
    measure_lesion_kinetics,
)
from tumorseg.breast.model import BreastModel
from tumorseg.breast.motion import align_phases
from tumorseg.breast.mrf.field import build_field
from tumorseg.breast.mrf.observation import (
    ChannelObservation,
    SearchTarget,
    add_margin,
    locate_target,
    observe_target,
)
from tumorseg.breast.presence import (
    CERTAIN_LOG_ODDS,
    MIN_LOG_ODDS,
    compute_presence_log_odds,
    describe_normal_structure,
)
from tumorseg.breast.search import FINEST_MM, compute_offsets_mm, create_working_grid, rasterize_box
from tumorseg.breast.settings import BreastSettings
from tumorseg.breast.validation import require_coverage
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Corrections, Point, Prompt, Vector, to_vector
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import LesionSegmentation, Measurement, NoLesion

SMALL_LESION_VOXELS = 1000
"""A lesion smaller than this on a coarsened grid is outlined again, in a closer box."""
FACE_MM, CUT_OFF_FRACTION = 3.0, 0.4
"""A lesion is cut off if this near a face it still has that share of its mean cross-section."""
MAX_EXTENSIONS = 2
MIN_COVERED_MM, COVERAGE_VOXELS = 4.0, 30_000
EDITED_MARGIN = 0.5
"""Voxels that join or leave the lesion move this share of the way from the threshold to 1 or 0."""


@dataclass(frozen=True, eq=False)
class BreastCandidate:
    series: DynamicSeries
    floor: float
    model: BreastModel
    settings: BreastSettings
    observation: ChannelObservation
    probability: Array
    converged: bool
    ftv_regions: FtvRegions = field(default_factory=FtvRegions)
    rejection: str = ""
    """Why the segmentation is no lesion, if it is a normal structure."""
    _distant: dict[Vector, "BreastCandidate"] = field(default_factory=dict)
    """For include points beyond the patch, each of which is outlined as a point prompt."""

    @property
    def prompt(self) -> Prompt:
        return self.observation.target.prompt

    @cached_property
    def lesion(self) -> Array:
        """On the working grid, before any correction."""
        initial_mask, scale_free = self.observation.contrast.initial_mask, self.model.post_phases is None
        log_odds = compute_presence_log_odds(self.observation, self.model.presence)
        if self.rejection or (log_odds < MIN_LOG_ODDS and not self.settings.always_outline):
            return np.zeros_like(initial_mask)
        mask = select_lesion(
            self.probability >= self.settings.threshold, self.observation, postprocess=scale_free
        )
        is_required = self.settings.always_outline or (scale_free and log_odds >= CERTAIN_LOG_ODDS)
        return initial_mask if is_required and not mask.any() else mask

    def compute_confidence_features(self) -> Array:
        """Return a constant, the Dice expected from the probabilities, the noise and the lesion's size."""
        size = np.count_nonzero(self.lesion)
        expected = 2 * self.probability[self.lesion].sum() / (size + self.probability.sum() + 1)
        pixels = (
            max(self.lesion.sum(axis=(1, 2)).max(), 1) * self.observation.patch.grid.spacing_mm[1:].prod()
        )
        return np.array([1, expected, min(self.observation.contrast.noise, MAX_NOISE), np.log(pixels)])

    def segment(self, corrections: Corrections) -> LesionSegmentation | NoLesion:
        """Return the segmentation under ``corrections``, or the reason that there is none."""
        probability = self._compute_probability(corrections)
        native = probability.grid
        parts = [probability]
        for point in corrections.include_ras:
            if not native.contains(point):
                parts.append(
                    self._solve_distant_point(point)._compute_probability(
                        Corrections((point,), corrections.exclude_ras)
                    )
                )
        if len(parts) > 1:
            corners = np.concatenate([part.grid.compute_corners_ras() for part in parts])
            native = self.series.grid.crop(self.series.grid.compute_window(corners))
            probability = Volume(np.zeros(native.shape, np.float32), native)
            for part in parts:
                view = probability.array[native.locate_crop(part.grid)]
                np.maximum(view, part.array, out=view)
        for points, value in ((corrections.include_ras, 1), (corrections.exclude_ras, 0)):
            for voxel in _find_voxels(points, native):
                probability.array[voxel] = value
        mask = probability.array >= self.settings.threshold
        if not mask.any():
            ftv = self._fixed_box_ftv or Measurement()
            return NoLesion(measurement=replace(ftv, notes=(self.rejection,) if self.rejection else ()))
        coefficients = self.model.confidence
        confidence = (
            None
            if coefficients is None
            else float(np.clip(self.compute_confidence_features() @ coefficients, 0, 1))
        )
        return LesionSegmentation(Volume(mask, native), probability, confidence)

    def measure(self, mask: Volume) -> Measurement:
        """Measure the kinetics in a non-empty, trimmed ``mask``, and FTV in the user's box or around it."""
        ftv = self._fixed_box_ftv or measure_ftv(
            self.series, Box.from_grid(mask.grid), self.settings, is_fixed=False, omit=self.ftv_regions.omit
        )
        measurement = measure_lesion_kinetics(self.series, mask, self.settings, ftv)
        notes: tuple[str, ...] = () if self.converged else ("Belief propagation did not converge.",)
        if self.ftv_regions.boxes and not self.ftv_regions.find_box(self.prompt.centre_ras):
            notes += (OUTSIDE_FTV_BOX_NOTE,)
        return replace(measurement, notes=(*measurement.notes, *notes))

    @cached_property
    def _fixed_box_ftv(self) -> Measurement | None:
        """FTV in the FTV box that contains the prompt, or else in the prompt if that is a box."""
        box = self.ftv_regions.find_box(self.prompt.centre_ras)
        if box is None and isinstance(self.prompt, Box):
            box, flat_side = self.prompt, self.prompt.find_flat_side(self.series.grid)
            if flat_side is not None:
                box = extend_flat_box(box, flat_side, Volume(self.lesion, self.observation.patch.grid))
        if box is None:
            return None
        return measure_ftv(self.series, box, self.settings, is_fixed=True, omit=self.ftv_regions.omit)

    def _compute_probability(self, corrections: Corrections) -> Volume:
        """Compute the probability on the image's grid; thresholding it gives the corrected lesion."""
        patch, threshold = self.observation.patch, self.settings.threshold
        included = _find_voxels(corrections.include_ras, patch.grid)
        mask = apply_include_points(self.lesion, included, self.observation)
        mask = apply_exclude_points(
            mask, _find_voxels(corrections.exclude_ras, patch.grid), included, patch.grid
        )
        probability = self.probability.copy()
        thresholded = probability >= threshold
        probability[mask & ~thresholded] = threshold + EDITED_MARGIN * (1 - threshold)
        probability[thresholded & ~mask] *= EDITED_MARGIN * threshold
        return patch.resample_to_native(probability)

    def _solve_distant_point(self, point: Vector) -> "BreastCandidate":
        if point not in self._distant:
            self._distant[point] = solve_prompt(
                self.series, Point(point), self.floor, self.model, self.settings
            )
        return self._distant[point]


def create_candidate(
    series: DynamicSeries,
    prompt: Prompt,
    model: BreastModel,
    settings: BreastSettings,
    ftv_regions: FtvRegions,
) -> BreastCandidate:
    """Segment one prompt, and reject the result if it is the heart or a vessel.

    Args:
        series: The exam.
        prompt: A line, box or point inside the image.
        model: The trained MRF.
        settings: ``always_outline`` turns the rejection off.
        ftv_regions: The user's FTV boxes and omit regions, for all prompts.

    Raises:
        InputError: If a phase does not cover the prompt, or is not finite around it.
    """
    if settings.check_phases:
        box = Box(
            prompt.centre_ras,
            to_vector(np.maximum(np.ptp(prompt.get_extreme_points_ras(), axis=0), MIN_COVERED_MM)),
        )
        grid = create_working_grid(series, box, COVERAGE_VOXELS)
        require_coverage(
            series, grid, rasterize_box(box, grid), "the prompt's region", MAX_UNCOVERED_BOX_FRACTION
        )
    candidate = solve_prompt(series, prompt, compute_signal_floor(series), model, settings)
    rejection = ""
    if not settings.always_outline and candidate.lesion.any():
        rejection = describe_normal_structure(
            series, prompt, Volume(candidate.lesion, candidate.observation.patch.grid)
        )
    return replace(candidate, ftv_regions=ftv_regions, rejection=rejection)


def solve_prompt(
    series: DynamicSeries, prompt: Prompt, floor: float, model: BreastModel, settings: BreastSettings
) -> BreastCandidate:
    """Align the phases around a prompt, observe its channels and run belief propagation (eq. 6-7).

    Args:
        series: The exam.
        prompt: A line, box or point inside the image.
        floor: The minimum divisor of eq. 8, from ``compute_signal_floor``.
        model: The trained MRF. With scale-free channels, the search box adapts to the lesion.
        settings: The threshold and the options of the search.

    Returns:
        The solved candidate, before normal structures are rejected.
    """

    def solve_target(target: SearchTarget, settings: BreastSettings) -> BreastCandidate:
        aligned = align_phases(series, target.box, correct=settings.correct_motion)[0]
        observation = observe_target(
            aligned, target, floor, post_phases=model.post_phases, single_slice=settings.single_slice
        )
        log_odds, converged = build_field(observation, model).infer_log_odds(model.weights)
        probability = special.expit(log_odds) * observation.search_mask
        return BreastCandidate(series, floor, model, settings, observation, probability, converged)

    candidate = solve_target(locate_target(series, prompt, floor), settings)
    if model.post_phases:
        return candidate
    forced_settings = replace(settings, always_outline=True)
    for _ in range(MAX_EXTENSIONS):
        if not (extended := _extend_target(candidate)):
            break
        candidate = solve_target(extended, forced_settings)
    closer = _shrink_target(candidate)
    return solve_target(closer, forced_settings) if closer else candidate


def _extend_target(candidate: BreastCandidate) -> SearchTarget | None:
    """Return a larger box if the lesion is cut off at a face that the user did not draw."""
    target, grid, image = (
        candidate.observation.target,
        candidate.observation.patch.grid,
        candidate.series.grid,
    )
    if not candidate.lesion.any():
        return None
    box, axes = target.box, np.array(target.box.axes_ras)
    gains_mm = np.zeros((2, 3))
    for side, offset in enumerate(compute_offsets_mm(box, grid)):
        if isinstance(target.prompt, Box) and side != target.prompt.find_flat_side(image):
            continue
        along, half = np.broadcast_to(offset, grid.shape)[candidate.lesion], box.size_mm[side] / 2
        band_mm = max(FACE_MM, np.abs(grid.steps_mm @ axes[side]).max())
        for gain, sign in zip(gains_mm, (-1, 1), strict=True):
            section = np.mean(sign * along > half - band_mm) * max(np.ptp(along) / band_mm, 1)
            if section >= CUT_OFF_FRACTION and image.contains(box.centre_ras + sign * half * axes[side]):
                gain[side] = half
    if not gains_mm.any():
        return None
    centre = box.centre_ras + (gains_mm[1] - gains_mm[0]) / 2 @ axes
    return replace(
        target, box=Box(to_vector(centre), to_vector(box.size_mm + gains_mm.sum(axis=0)), box.axes_ras)
    )


def _shrink_target(candidate: BreastCandidate) -> SearchTarget | None:
    """Return a smaller box if the lesion is small and its box so large that the image was downsampled."""
    patch, target = candidate.observation.patch, candidate.observation.target
    lesion_crop = Volume(candidate.lesion, patch.grid).crop_to_foreground()
    coarse = patch.grid.voxel_volume_mm3 > 2 * max(patch.native.voxel_volume_mm3, FINEST_MM**3)
    if not (lesion_crop and coarse and lesion_crop.array.sum() < SMALL_LESION_VOXELS):
        return None
    anchor = Box.from_grid(lesion_crop.grid)
    box = add_margin(anchor)
    return (
        SearchTarget(target.prompt, box, anchor)
        if np.prod(box.size_mm) < np.prod(target.box.size_mm) / 2
        else None
    )


def _find_voxels(points: tuple[Vector, ...], grid: Grid) -> list[Voxel]:
    return [tuple(grid.find_nearest_voxel(point)) for point in points if grid.contains(point)]
