"""Candidate lesion positions: the extrema of a difference of Gaussians, with their features."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume
from tumorseg.liver.ellipsoid import Ellipsoid, create_sphere
from tumorseg.liver.manifold.patches import estimate_liver_hu
from tumorseg.liver.ray_model.blob_features import MIN_TISSUE_HU, compute_blob_features, get_blob_patch
from tumorseg.liver.ray_model.patch_cache import PatchCache

BRIGHT_LIMIT_HU = 40.0
"""Vessels count as no brighter than this, so that they do not make dark blobs beside them."""
MIN_STRENGTH_HU = 0.5


@dataclass(frozen=True, eq=False)
class Blobs:
    """N spheres, in RAS millimetres."""

    centres_ras: Array
    radii_mm: Array
    features: Array
    """(N, blob_features.FEATURE_COUNT)."""

    def select_ellipsoids(self, scores: Array, count: int, grid: Grid) -> list[Ellipsoid]:
        """Return up to ``count`` blobs with finite (N,) ``scores``, after non-maximum suppression."""
        ellipsoids: list[Ellipsoid] = []
        remaining = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        while len(remaining) and len(ellipsoids) < count:
            centres, radii = self.centres_ras[remaining], self.radii_mm[remaining]
            ellipsoids.append(create_sphere(centres[0], radii[0], grid))
            is_near = np.linalg.norm(centres - centres[0], axis=1) < 0.8 * np.minimum(radii, radii[0])
            remaining = remaining[~(is_near & (np.abs(np.log(radii / radii[0])) < np.log(2)))]
        return ellipsoids


def find_blobs(
    patches: PatchCache,
    bounds_ras: Array,
    radii_mm: Iterable[float],
    count_per_radius: int,
    liver: Volume | None = None,
) -> Blobs:
    """Find the strongest dark and bright blobs at several scales.

    Args:
        patches: The CT.
        bounds_ras: (N, 3) points whose bounding box is searched.
        radii_mm: The scales.
        count_per_radius: The most blobs to keep at each.
        liver: If given, a mask to which the search is confined.
    """
    peaks = {
        radius: _find_peaks(patches, bounds_ras, radius, liver)[:count_per_radius] for radius in radii_mm
    }
    return Blobs(
        np.vstack(list(peaks.values())),
        np.concatenate([np.full(len(centres), radius) for radius, centres in peaks.items()]),
        np.vstack([compute_blob_features(patches, centres, radius) for radius, centres in peaks.items()]),
    )


def _find_peaks(patches: PatchCache, bounds_ras: Array, radius_mm: float, liver: Volume | None) -> Array:
    """Return the (N, 3) RAS positions of the extrema at one scale, strongest first."""
    patch = get_blob_patch(patches, bounds_ras, radius_mm).fine
    ct = patch.crop(patch.grid.compute_window(bounds_ras, radius_mm))
    is_tissue = ct.array > MIN_TISSUE_HU - 10
    if liver is not None:
        is_tissue &= liver.resample_mask(ct.grid)
    if not is_tissue.any():
        return np.empty((0, 3))
    # Voxels outside the liver and on its edge are set to its attenuation, so that the edge gives no blob.
    is_interior = ndimage.minimum_filter(ct.array, (1, 3, 3)) > MIN_TISSUE_HU - 25
    liver_hu = estimate_liver_hu(ct.array[is_tissue][:: is_tissue.size // 20_000 + 1])
    relative_hu = np.minimum(ct.array - liver_hu, BRIGHT_LIMIT_HU) * (is_tissue & is_interior)
    sigma = 0.45 * radius_mm / ct.grid.spacing_mm
    inner = ndimage.gaussian_filter(relative_hu, sigma, truncate=2.5, mode="nearest")
    darkness = ndimage.gaussian_filter(inner, 1.5 * sigma, truncate=2.5, mode="nearest") - inner
    strength = np.maximum(darkness, -0.5 * darkness * (inner > 0)) * is_tissue
    has_thick_slices = ct.grid.spacing_mm[0] > 0.7 * radius_mm  # then each slice may hold a blob of its own
    peaks = strength == ndimage.maximum_filter(strength, (1 if has_thick_slices else 3, 3, 3))
    peaks &= strength > MIN_STRENGTH_HU
    centres = ct.grid.to_ras(np.argwhere(peaks))[np.argsort(-strength[peaks], kind="stable")]
    return centres[((centres >= bounds_ras.min(axis=0)) & (centres <= bounds_ras.max(axis=0))).all(axis=1)]
