"""Locate the aorta beside the liver without a network, as a round, homogeneous, craniocaudal tube."""

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume

SEARCH_SHAPE = (9, 100, 100)
"""Axial slices, rows and columns of the search region."""
SLICE_STEP_MM, PIXEL_MM = 8.0, 1.5
SEARCH_OFFSET_MM = (-65.0, -35.0, -5.0)
"""RAS offset from the liver's centroid to the centre of the search region."""
MIN_SLICE_COUNT = 3
RADII_MM = (8.0, 10.5, 13.0, 16.0)
DIRECTION_COUNT = 12
MAX_SHIFT_PIXELS = 2
"""Of the centre, from one slice to the next."""
MIN_BLOOD_HU, MAX_UNENHANCED_BLOOD_HU = 15.0, 70.0
MAX_EDGE_HU = 30.0
"""Edge contrast is clipped to this, so that roundness decides and enhancement does not."""
MIN_ENHANCED_SCORE = 20.0
"""Paths along the spine score less."""
MIN_UNENHANCED_SCORE = 6.0
"""In a thin patient, unenhanced blood has little edge against the crura of the diaphragm."""


def locate_aorta(ct: Volume, liver_centroid_ras: Array) -> tuple[Array, float] | None:
    """Find the aorta at the level of the liver, whether it is enhanced or not.

    Args:
        ct: A CT in HU, in any orientation.
        liver_centroid_ras: (3,) position in millimetres.

    Returns:
        Its (slice_count, 3) centres in RAS millimetres and its median attenuation in HU, or None if the
        search region holds no such tube.
    """
    steps_mm = np.array([[0, 0, SLICE_STEP_MM], [0, PIXEL_MM, 0], [PIXEL_MM, 0, 0]])
    origin_ras = liver_centroid_ras + SEARCH_OFFSET_MM - (np.array(SEARCH_SHAPE) - 1) / 2 @ steps_mm
    points_ras = Grid.from_steps(SEARCH_SHAPE, steps_mm, origin_ras).compute_centres_ras()
    is_scanned = ct.grid.contains(points_ras)
    coverage = is_scanned.sum(axis=(1, 2))
    is_used = coverage > coverage.max() / 2
    if is_used.sum() < MIN_SLICE_COUNT:
        return None
    points_ras, is_scanned = points_ras[is_used], is_scanned[is_used]
    slices = ndimage.uniform_filter(
        np.nan_to_num(ct.sample_points(points_ras), posinf=0, neginf=0), (1, 3, 3)
    )
    scores = np.max([_score_discs(slices, radius_mm / PIXEL_MM) for radius_mm in RADII_MM], axis=0)
    is_blood = is_scanned & (slices >= MIN_BLOOD_HU)
    is_enhanced = slices > MAX_UNENHANCED_BLOOD_HU
    for is_allowed, min_score in ((is_enhanced, MIN_ENHANCED_SCORE), (~is_enhanced, MIN_UNENHANCED_SCORE)):
        allowed_scores = np.where(is_blood & is_allowed, scores, -MAX_EDGE_HU)
        path = _trace_best_path(allowed_scores)
        if allowed_scores[path].mean() >= min_score:
            return points_ras[path], float(np.median(slices[path]))
    return None


def _score_discs(slices: Array, radius_pixels: float) -> Array:
    """Return, for a disc around each pixel, its mean edge contrast less its relative heterogeneity."""
    margin = int(radius_pixels) + 3
    padded = np.pad(slices, ((0, 0), (margin, margin), (margin, margin)), mode="edge")
    angles = np.linspace(0, 2 * np.pi, DIRECTION_COUNT, endpoint=False)
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    _, row_count, column_count = slices.shape

    def sample_circle(radius: float) -> Array:
        offsets = margin + np.rint(radius * directions).astype(int)
        return np.stack([padded[:, j : j + row_count, i : i + column_count] for j, i in offsets])

    inner, outer = sample_circle(radius_pixels - 2.5), sample_circle(radius_pixels + 1.5)
    edge_hu = np.clip(np.minimum(inner, slices) - outer, -MAX_EDGE_HU, MAX_EDGE_HU).mean(axis=0)
    heterogeneity = np.abs(inner - slices).mean(axis=0) / np.maximum(slices / 100, 1)
    return np.asarray(edge_hu - np.minimum(heterogeneity, MAX_EDGE_HU))


def _trace_best_path(scores: Array) -> tuple[Array, ...]:
    """Return the (k, j, i) indices of the path with the highest sum, by dynamic programming over slices."""
    totals = [scores[0]]
    for slice_scores in scores[1:]:
        totals.append(slice_scores + ndimage.maximum_filter(totals[-1], 2 * MAX_SHIFT_PIXELS + 1))
    pixels = np.indices(scores.shape[1:])
    is_reachable, centres = np.ones(scores.shape[1:], bool), []
    for total in reversed(totals):
        centres.append(np.unravel_index(np.where(is_reachable, total, -np.inf).argmax(), total.shape))
        is_reachable = np.abs(pixels - np.reshape(centres[-1], (2, 1, 1))).max(axis=0) <= MAX_SHIFT_PIXELS
    return (np.arange(len(scores)), *np.transpose(centres[::-1]))
