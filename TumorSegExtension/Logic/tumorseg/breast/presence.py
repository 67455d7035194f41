"""Whether a prompt contains a lesion. The normalised channels alone would segment the brightest noise."""

import numpy as np
from scipy import ndimage

from tumorseg.breast.anatomy import is_in_thorax
from tumorseg.breast.contrast import BASE_PERCENTILE, INITIAL_MASK_LEVEL, fill_holes
from tumorseg.breast.mrf.observation import ChannelObservation
from tumorseg.breast.search import blur_gaussian, compute_relative_offsets, create_cube, read_patch
from tumorseg.breast.validation import FAST_PROTOCOL_PHASES
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Line, Point, Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume

CLEAR_ENHANCEMENT, CLEAR_NOISE, CLEAR_THICKNESS_SCORE = 0.8, 0.07, 0.65
"""A blob with this enhancement and thickness score, and at most this noise, is always a lesion."""
THICKNESS_BLUR_MM = 1.5
MIN_LOG_ODDS = -2.5
"""A prompt is rejected below this; a false negative costs more than a false positive."""
LINE_LOG_ODDS = 2.0
"""Prior log odds of a line prompt, which implies that the user saw both edges of a lesion."""
CERTAIN_LOG_ODDS = 2.5
"""From these log odds, the initial mask replaces an empty MRF result, as for a tiny focus."""
VESSEL_PATCH_MM, MIN_VESSEL_LENGTH_MM = 24.0, 12.0
VESSEL_BLUR_MM, MAX_VESSEL_THICKNESS_SCORE, MIN_MASS_THICKNESS_SCORE = 2.0, 0.43, 0.8
"""A tube up to 4 mm across scores below the vessel maximum; a mass scores above the mass minimum."""


def describe_normal_structure(series: DynamicSeries, prompt: Prompt, lesion: Volume) -> str:
    """Test whether a segmentation is the heart or a vessel, which enhance like a tumour.

    Args:
        series: The exam.
        prompt: The user's prompt. Only a point can be taken for a vessel.
        lesion: The non-empty mask segmented from it.

    Returns:
        A note that names the structure, or "" if it is neither.
    """
    positions = lesion.grid.to_ras(np.argwhere(lesion.array))
    if is_in_thorax(series, positions.mean(axis=0)):
        early, late = (series.phases[index].sample_points(positions).mean() for index in (1, -1))
        if late < early or len(series.phases) > FAST_PROTOCOL_PHASES:  # blood washes out after its first pass
            return "the prompt lies behind the chest wall, on the heart or another organ."
    if isinstance(prompt, Point) and _is_on_vessel(series, prompt, lesion):
        return "the point lies on a thin, long structure such as a vessel; for a lesion, draw a line or box."
    return ""


def _is_on_vessel(series: DynamicSeries, point: Point, lesion: Volume) -> bool:
    """Test whether the tissue that enhances like the point is thin there and long, with no mass beside it."""
    near_lesion = _select_near(lesion.grid, point, 2 * VESSEL_BLUR_MM)
    if (
        blur_gaussian(lesion.array, VESSEL_BLUR_MM, lesion.grid)[near_lesion].max()
        >= MIN_MASS_THICKNESS_SCORE
    ):
        return False
    patch = read_patch(series, create_cube(point, VESSEL_PATCH_MM, series.grid))
    grid, changes = patch.grid, patch.signal[1:] - patch.signal[0]
    near = _select_near(grid, point, 1.5)
    subtraction = blur_gaussian(changes[changes[:, near].mean(axis=1).argmax()], 0.6, grid)
    subtraction -= max(float(np.percentile(subtraction, BASE_PERCENTILE)), 0)
    peak = np.unravel_index(np.where(near, subtraction, -np.inf).argmax(), grid.shape)
    labels = ndimage.label(subtraction >= INITIAL_MASK_LEVEL * subtraction[peak], np.ones((3, 3, 3)))[0]
    structure = labels == labels[peak]
    thickness_score = blur_gaussian(fill_holes(structure, grid), VESSEL_BLUR_MM, grid)[
        _select_near(grid, point, 3.0)
    ].max()
    return bool(
        thickness_score < MAX_VESSEL_THICKNESS_SCORE
        and (structure & ~_select_near(grid, point, MIN_VESSEL_LENGTH_MM)).any()
    )


def _select_near(grid: Grid, point: Point, radius_mm: float) -> Array:
    """Return the voxels within ``radius_mm`` of the point, or else the nearest one."""
    distances_mm = np.linalg.norm(grid.compute_centres_ras() - point.centre_ras, axis=-1)
    return distances_mm <= max(radius_mm, distances_mm.min())


def compute_presence_log_odds(observation: ChannelObservation, coefficients: Array | None) -> float:
    """Compute the log odds that a prompt holds a lesion. The paper has no such test.

    Args:
        observation: The prompt's observation.
        coefficients: The model's logistic regression on ``compute_presence_features``, if it has one.

    Returns:
        Infinite in clear cases; otherwise the regression's value, or 0 without ``coefficients``.
    """
    contrast = observation.contrast
    if not contrast.is_enhancing:
        return -np.inf
    clear = contrast.relative_enhancement >= CLEAR_ENHANCEMENT and contrast.noise <= CLEAR_NOISE
    if clear and _compute_thickness_score(observation) >= CLEAR_THICKNESS_SCORE:
        return np.inf
    if coefficients is None:
        return 0.0
    prompt_log_odds = LINE_LOG_ODDS if isinstance(observation.target.prompt, Line) else 0.0
    return float(compute_presence_features(observation) @ coefficients) + prompt_log_odds


def compute_presence_features(observation: ChannelObservation) -> Array:
    """Compute what tells a lesion from noise, vessels, skin and glands on any intensity scale.

    Returns:
        (PRESENCE_TERMS,) array that starts with a constant.
    """
    contrast, grid, box = observation.contrast, observation.patch.grid, observation.patch.box
    initial_mask = contrast.initial_mask
    off_centre = [
        np.broadcast_to(offset, grid.shape)[initial_mask].mean()
        for offset in compute_relative_offsets(box, grid)
    ]
    rim = initial_mask & ~ndimage.minimum_filter(observation.search_mask, (1, 3, 3), mode="constant")
    return np.array(
        [
            1,
            np.log(np.clip(contrast.relative_enhancement, 0.1, 1.5)),
            np.log(np.clip(contrast.noise, 0.02, 0.5)),
            np.log(np.clip(np.percentile(contrast.pre[observation.search_mask], 90), 0.5, 4)),
            _compute_thickness_score(observation),
            np.linalg.norm(off_centre),
            np.sqrt(rim.sum() / initial_mask.sum()),
            np.clip(contrast.early_fraction, 0.4, 0.85),
            np.clip(contrast.early_coarse[contrast.seed], 0, 1.2),
            np.log(np.clip(contrast.early_coarse.max(), 0.5, 4)),  # high if something nearby is brighter
            np.clip(np.median(contrast.early_fine[observation.search_mask]), 0, 0.5),
        ]
    )


def _compute_thickness_score(observation: ChannelObservation) -> float:
    """Return the mean of the blurred initial mask inside it: near 1 for a mass, low for vessels and skin."""
    filled_mask = fill_holes(observation.contrast.initial_mask, observation.patch.grid)
    return float(blur_gaussian(filled_mask, THICKNESS_BLUR_MM, observation.patch.grid)[filled_mask].mean())
