"""How include and exclude points act on the voxels around them."""

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Corrections, Vector
from tumorseg.imaging.volume import Volume
from tumorseg.liver.manifold.features import RegionOfInterest
from tumorseg.liver.manifold.segmenter import RandomField

RAY_WIDTH = 0.3
"""Sigma of a point's influence across its ray, in lesion radii."""
MARGIN_LOG_ODDS = 1.5
"""The log-odds by which a corrected voxel passes the threshold."""


def compute_correction_terms(
    field: RandomField, log_odds: Volume, corrections: Corrections
) -> tuple[Array, Array]:
    """Convert correction points to unary offsets and hard constraints for the CRF. The paper has neither.

    An offset is only as large as the point needs, so a point that is already satisfied adds none.

    Args:
        field: The lesion's CRF.
        log_odds: Its uncorrected log-odds, relative to the threshold.
        corrections: Points in RAS millimetres. Those outside the region of interest are ignored.

    Returns:
        log_odds_offset: (k, j, i) array. Positive between the lesion's centre and each include point;
            negative from each exclude point outwards.
        fixed_labels: (N,) array: 1 for tumour, -1 for background, 0 for unconstrained.
    """
    grid = field.roi.grid
    log_odds_offset, fixed_labels = np.zeros(grid.shape), np.zeros(field.regions.count, int)
    for sign, points_ras in ((1, corrections.include_ras), (-1, corrections.exclude_ras)):
        magnitude, has_point = np.zeros(grid.shape), np.zeros(field.regions.count, bool)
        deficit = MARGIN_LOG_ODDS - sign * log_odds.array
        for point in filter(grid.contains, points_ras):
            voxel = tuple(grid.find_nearest_voxel(point))
            has_point[field.regions.labels[voxel]] = True
            if deficit[voxel] > MARGIN_LOG_ODDS / 2:
                falloff = _compute_ray_falloff(field.roi, point, is_include=sign > 0)
                magnitude = np.maximum(magnitude, np.maximum(deficit[voxel], deficit) * 1.3 * falloff)
        log_odds_offset += sign * magnitude
        fixed_labels += sign * has_point
    return log_odds_offset, fixed_labels


def _compute_ray_falloff(roi: RegionOfInterest, point_ras: Vector, *, is_include: bool) -> Array:
    """Return a (k, j, i) Gaussian of the distance to the part of the radial ray that a point acts on."""
    ellipsoid = roi.ellipsoid
    offsets_mm, ray_mm = roi.centres_ras - ellipsoid.centre_ras, point_ras - ellipsoid.centre_ras
    is_central = np.linalg.norm(ellipsoid.to_local(point_ras)) < 0.4  # no outward direction is defined
    start, stop = (0, 1) if is_include else (1, 1 if is_central else np.inf)
    fractions = np.clip(offsets_mm @ ray_mm / (ray_mm @ ray_mm + 1e-6), start, stop)
    distances_mm = np.linalg.norm(offsets_mm - fractions[..., None] * ray_mm, axis=-1)
    return np.exp(-((distances_mm / max(RAY_WIDTH * ellipsoid.radius_mm, 1.5)) ** 2) / 2)
