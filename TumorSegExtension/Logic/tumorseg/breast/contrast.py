"""A patch's subtractions, normalised to the lesion's enhancement, and an initial mask by thresholding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from tumorseg.breast.search import (
    PhasePatch,
    blur_gaussian,
    compute_relative_offsets,
    enlarge_to_minimum,
    rasterize_box,
)
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box

EARLY_PHASE_FRACTION = 0.6
"""The early phase is the first to reach this share of the lesion's highest enhancement."""
FINE_BLUR_MM, COARSE_BLUR_MM = 0.8, 2.0
SEED_BLUR_MM, SEED_BLUR_FRACTION = 1.6, 0.04
"""The brightest spot is sought under a blur that dims vessels: this wide, or this share of a large box."""
BRIGHT_FRACTION = 0.7
"""The lesion's curve is that of the voxels that reach this share of the brightest."""
SCALE_PERCENTILE = 80
EDGE_PENALTY, MIN_PRIOR = 0.8, 1e-3
INITIAL_MASK_LEVEL = 0.5
BASE_PERCENTILE, MAX_BASE_FRACTION = 20, 0.3
"""The level of unenhanced tissue. Over this share of the brightest, the box lies within the lesion."""
MIN_SCALE = 1e-3
"""As a share of the signal floor, for a box in which nothing enhances."""
MIN_ENHANCEMENT = 0.3
"""Least relative enhancement of a lesion above the other tissue in its box."""
MAX_NOISE = 0.25
"""Greatest noise, as a share of the lesion's enhancement."""
DIRECTIONS, RIM_FRACTION = 16, 0.8
"""A rim lies in at least that share of the directions from a voxel in its core."""
GAP_MM = 3.0
"""A rim with gaps this narrow still encloses its core."""
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class LesionContrast:
    """Subtractions are 0 in the box's unenhanced tissue and 1 in the lesion's brighter part."""

    early: Array
    early_fine: Array
    """``early``, blurred by ``FINE_BLUR_MM``."""
    early_coarse: Array
    """``early_fine``, blurred by ``COARSE_BLUR_MM``, which suppresses vessels."""
    late: Array
    pre: Array
    """Pre-contrast signal in the same unit, no lower than the floor of eq. 8."""
    initial_mask: Array
    """The connected tissue around the seed that enhances at least half as much as the lesion."""
    seed: tuple[int, ...]
    early_fraction: float
    """The share of its peak that the lesion has reached a third of the way through the phases."""
    noise: float
    """Robust standard deviation of the difference between the two blurs."""

    @cached_property
    def relative_enhancement(self) -> float:
        return float(self.early[self.initial_mask].mean() / self.pre[self.initial_mask].mean())

    @property
    def is_enhancing(self) -> bool:
        """Whether the initial mask has the enhancement and the contrast-to-noise ratio of a lesion."""
        return self.relative_enhancement >= MIN_ENHANCEMENT and self.noise <= MAX_NOISE


def estimate_lesion_contrast(patch: PhasePatch, anchor: Box, floor: float) -> LesionContrast:
    """Estimate the lesion's level of enhancement, and segment it roughly at half that level.

    Args:
        patch: The phases around the lesion.
        anchor: The brightest blob in this box is the seed; its middle is preferred.
        floor: The minimum divisor of eq. 8, from ``compute_signal_floor``.

    Returns:
        The subtractions on the lesion's own scale, on the patch's grid.
    """
    grid, is_inside = patch.grid, rasterize_box(patch.box, patch.grid)
    prior = rasterize_box(anchor, grid).astype(np.float32)
    for offset in compute_relative_offsets(anchor, grid):
        prior *= 1 - EDGE_PENALTY * np.minimum(np.abs(offset), 1) ** 3
    prior[tuple(grid.find_nearest_voxel(anchor.centre_ras))] = 1
    is_inside |= prior > 0
    blur_mm = max(SEED_BLUR_MM, SEED_BLUR_FRACTION * float(np.median(patch.box.size_mm)))

    changes = patch.signal[1:] - patch.signal[0]
    seed_map = blur_gaussian(changes.mean(axis=0), blur_mm, grid) * prior
    curve = changes[:, seed_map >= min(BRIGHT_FRACTION * seed_map.max(), seed_map.max())].mean(axis=1)
    early_fraction = float(curve[(len(curve) - 1) // 3] / max(curve.max(), MIN_SCALE * floor))
    early, late = _select_subtractions(changes, curve)
    early_fine = blur_gaussian(early, FINE_BLUR_MM, grid)
    base, top = np.percentile(early_fine[is_inside], (BASE_PERCENTILE, 95)).tolist()
    base = base if 0 < base <= MAX_BASE_FRACTION * top else 0.0
    early_fine -= base
    blurred = blur_gaussian(early, blur_mm, grid) - base
    seed_score, initial_mask = blurred * np.maximum(prior, MIN_PRIOR), prior > 0
    seed = _find_maximum(seed_score, initial_mask)

    min_scale = max(float(blurred[seed]), MIN_SCALE * floor)
    # The seed's blur dims a small focus to the level of the gland beside it.
    scale = max(float(early_fine[seed]), min_scale)
    for _ in range(2):
        bright = (early_fine >= INITIAL_MASK_LEVEL * scale) & is_inside
        if not bright[seed]:
            on_rim = _find_maximum(seed_score, bright & initial_mask)
            if encloses_voxel(_select_component(bright, on_rim), seed):  # the seed lay in a dark core
                seed = on_rim
        bright[seed] = True
        initial_mask = _select_component(bright, seed)
        scale = max(float(np.percentile(early_fine[initial_mask], SCALE_PERCENTILE)), min_scale)
    early_fine /= scale
    early_coarse = blur_gaussian(early_fine, COARSE_BLUR_MM, grid)
    noise = 1.48 * float(
        np.median(np.abs(early_fine - early_coarse)[rasterize_box(enlarge_to_minimum(patch.box), grid)])
    )
    early, late = (early - base) / scale, (late - base) / scale
    pre = np.maximum(patch.signal[0], floor) / scale
    return LesionContrast(
        early, early_fine, early_coarse, late, pre, initial_mask, seed, early_fraction, noise
    )


def _find_maximum(values: Array, mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.where(mask, values, -np.inf).argmax(), values.shape)))


def _select_component(mask: Array, voxel: tuple[int, ...]) -> Array:
    labels = ndimage.label(mask)[0]
    return mask & (labels == labels[voxel])


def encloses_voxel(mask: Array, voxel: tuple[int, ...]) -> bool:
    """Test whether ``mask`` holds the (k, j, i) ``voxel``, or forms a rim around it on its slice."""
    rows, columns = (np.argwhere(mask[voxel[0]]) - voxel[1:]).T
    directions = np.rint(np.arctan2(rows, columns) / (2 * np.pi) * DIRECTIONS) % DIRECTIONS
    return bool(mask[voxel]) or len(np.unique(directions)) >= RIM_FRACTION * DIRECTIONS


def fill_holes(mask: Array, grid: Grid) -> Array:
    """Fill each slice's unenhanced cores, even where the rim has a gap of up to ``GAP_MM``.

    Args:
        mask: (k, j, i) boolean array with the slice axis first.
        grid: Supplies the spacing.

    Returns:
        A superset of ``mask``.
    """
    window = (1, *compute_window_shape(GAP_MM, grid)[1:])
    sealed = ndimage.maximum_filter(mask, window)
    cores = _find_holes(sealed)
    if cores.any():
        near_core = ndimage.maximum_filter(cores, (1, *np.add(window[1:], 2)))
        mask = mask | (near_core & ndimage.minimum_filter(sealed | cores, window))
    return mask | _find_holes(mask)


def _find_holes(mask: Array) -> Array:
    outside = ndimage.label(np.pad(~mask, ((0, 0), (1, 1), (1, 1)), constant_values=True), IN_PLANE)[0]
    return (outside[:, 1:-1, 1:-1] != outside[:, :1, :1]) & ~mask


def compute_window_shape(side_mm: float, grid: Grid) -> tuple[int, ...]:
    """Return the odd (k, j, i) filter size on ``grid`` that is nearest to a cube of ``side_mm``."""
    return tuple(int(n) for n in 2 * np.floor(side_mm / grid.spacing_mm / 2) + 1)


def _select_subtractions(changes: Array, curve: Array) -> tuple[Array, Array]:
    """Two subtractions from any number of phases, without their times; many phases are averaged."""
    first = int(np.argmax(curve >= EARLY_PHASE_FRACTION * curve.max()))
    count = max(len(changes) // 5, 1)
    return changes[first : first + count].mean(axis=0), changes[-count:].mean(axis=0)
