"""Features that distinguish a lesion from a vessel, an edge or noise, for many blobs at once."""

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.liver.ellipsoid import create_sphere
from tumorseg.liver.manifold.patches import MIN_RESOLUTION_MM, WINDOW_HU, Patch
from tumorseg.liver.ray_model.patch_cache import PatchCache

SHELL_RADII = np.array([0.35, 0.7, 1.05, 1.45, 1.9, 2.5])
"""In radii of the blob."""
MIN_TISSUE_HU = WINDOW_HU[0] + 30
FEATURE_COUNT = 81
_IN_PLANE_COUNT = 6
_AZIMUTHS = np.r_[np.arange(_IN_PLANE_COUNT) / 12, np.arange(6) / 6, 0] * 2 * np.pi
_ELEVATIONS = np.r_[np.zeros(_IN_PLANE_COUNT), np.full(6, 0.25), 0.5] * np.pi
_AXES = np.column_stack(
    [np.sin(_ELEVATIONS), np.cos(_ELEVATIONS) * np.sin(_AZIMUTHS), np.cos(_ELEVATIONS) * np.cos(_AZIMUTHS)]
)
_OFFSETS = SHELL_RADII[:, None, None, None] * np.stack([_AXES, -_AXES], axis=1)
"""(shell, axis, 2, 3): both ways along 13 axes, the first six within the slice."""


def get_blob_patch(patches: PatchCache, points_ras: Array, radius_mm: float) -> Patch:
    """Return the CT around the (N, 3) points, at the coarsest resolution for blobs of ``radius_mm``."""
    resolution = MIN_RESOLUTION_MM * 2 ** max(0, round(np.log2(radius_mm / 2.6 / MIN_RESOLUTION_MM)))
    margin_mm = SHELL_RADII[-1] * max(radius_mm, patches.ct.grid.spacing_mm[0])
    return patches.get_patch_around(np.vstack([points_ras - margin_mm, points_ras + margin_mm]), resolution)


def compute_blob_features(patches: PatchCache, centres_ras: Array, radius_mm: float) -> Array:
    """Compute order statistics on spherical shells, which are nearly invariant to in-plane rotation.

    Args:
        patches: The CT.
        centres_ras: (N, 3) blob centres in millimetres.
        radius_mm: The radius of all N blobs.

    Returns:
        (N, FEATURE_COUNT) float32 inputs of ``Proposer.spotter``.
    """
    grid, count = patches.ct.grid, len(centres_ras)
    if not count:
        return np.empty((0, FEATURE_COUNT), np.float32)
    soft = get_blob_patch(patches, centres_ras, radius_mm).soft
    hu = soft.sample_points(
        centres_ras[:, None, None, None] + _OFFSETS @ create_sphere((0, 0, 0), radius_mm, grid).axes_mm
    )
    outer_hu = hu[:, 3:].reshape(count, -1)
    liver_hu = _compute_masked_median(outer_hu, outer_hu > MIN_TISSUE_HU)
    background_spread = (
        _compute_masked_median(np.abs(outer_hu - liver_hu[:, None]), outer_hu > MIN_TISSUE_HU) + 1
    )
    relative_hu = hu - liver_hu[:, None, None, None]
    contrast = relative_hu[:, :2, :_IN_PLANE_COUNT].mean(axis=(1, 2, 3))
    # 1 where a point has the blob's attenuation, 0 where it has the surrounding liver's.
    normalized = (
        np.tanh(relative_hu * (contrast / (contrast**2 + background_spread**2))[:, None, None, None] / 2) * 2
    )
    running_minimum = np.minimum.accumulate(normalized, axis=1)[:, 2:]
    axis_minimum = running_minimum.min(axis=3)
    columns = [
        _select_order_statistics(normalized[:, :, :_IN_PLANE_COUNT], (0, 2, 6, 9, 11)),
        _select_order_statistics(normalized[:, :, _IN_PLANE_COUNT:], (1, 7, 12)),
        _select_order_statistics(running_minimum[:, ::2], (19, 23, 25)),
        axis_minimum[:, ::2].max(axis=2),
        (hu < MIN_TISSUE_HU)[:, 1:, :_IN_PLANE_COUNT].mean(axis=(2, 3)),
        (hu < MIN_TISSUE_HU)[:, 1:, _IN_PLANE_COUNT:].mean(axis=(2, 3)),
        normalized[:, 2::2, -1].max(axis=2),
        normalized[:, 2::2, -1].min(axis=2),
        np.arcsinh(relative_hu[:, :3].mean(axis=(2, 3)) / background_spread[:, None]),
        np.arcsinh(contrast / 10),
        np.arcsinh(np.abs(contrast) / background_spread),
        np.log(background_spread),
        np.clip(liver_hu, 40, 150) / 50,
        np.clip(liver_hu + contrast, -20, 60) / 30,
        np.arcsinh((soft.sample_points(centres_ras) - liver_hu) / background_spread),
        np.full(count, np.log(radius_mm)),
        np.full(count, min(grid.spacing_mm[0] / radius_mm, 1.5)),
    ]
    return np.hstack([np.reshape(column, (count, -1)) for column in columns], dtype=np.float32)


def _select_order_statistics(values: Array, ranks: tuple[int, ...]) -> Array:
    """Return (N, shell, rank) order statistics of (N, shell, ...) values."""
    return np.sort(values.reshape(*values.shape[:2], -1), axis=2)[..., ranks]


def _compute_masked_median(values: Array, mask: Array) -> Array:
    """Return each row's median within ``mask``, or of the whole row if its mask is empty."""
    mask = mask | ~mask.any(axis=1, keepdims=True)
    ordered = np.sort(np.where(mask, values, np.inf), axis=1)
    return ordered[np.arange(len(values)), mask.sum(axis=1) // 2]
