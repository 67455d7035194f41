"""The inputs and outputs of the ray network, sampled along rays from the centre of a lesion's ellipsoid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.special import expit, softmax

from tumorseg.imaging.grid import Array, Grid
from tumorseg.liver.ellipsoid import Ellipsoid, EllipsoidSource, fit_ellipsoid
from tumorseg.liver.manifold.patches import WINDOW_HU, estimate_liver_hu
from tumorseg.liver.ray_model.patch_cache import PatchCache

RAY_LENGTH = 2.5
"""In radii of the ellipsoid."""
SAMPLE_COUNT = 32
_GROWTH = 1.6
_RING_SIZES = (1, 6, 12, 16, 19, 20, 19, 16, 12, 6, 1)
_TABLE_SHAPE = (21, 41)


def _convert_angles(polar: Array, azimuth: Array) -> Array:
    return np.stack(
        [np.cos(polar), np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth)], axis=-1
    )


def _compute_sample_radii(sample: Array) -> Array:
    return RAY_LENGTH * np.expm1(_GROWTH * (sample + 0.5) / SAMPLE_COUNT) / np.expm1(_GROWTH)


_POLAR = np.linspace(0, np.pi, len(_RING_SIZES))
DIRECTIONS = np.vstack([
    _convert_angles(np.full(size, _POLAR[ring]), 2 * np.pi * (np.arange(size) + ring % 2 / 2 - 0.5) / size)
    for ring, size in enumerate(_RING_SIZES)
])  # fmt: skip
"""(ray, 3), evenly spread in rings; one ring lies in the slice and holds both ends of a line."""
RADII = _compute_sample_radii(np.arange(SAMPLE_COUNT))
POINTS = RADII[:, None, None] * DIRECTIONS
"""(sample, ray, 3) in the ellipsoid's local coordinates."""
VOLUMES = (np.diff(_compute_sample_radii(np.arange(SAMPLE_COUNT + 1) - 0.5) ** 3) / len(DIRECTIONS))[:, None]
"""(sample, 1): the fraction of the ellipsoid's volume that each point represents."""
IS_SURROUNDING = (RADII > 1.2) & (RADII < 2.0)


def compute_ray_weights(directions: Array, degrees: float) -> Array:
    """Return (N, ray) weights that average the rays within about ``degrees`` of the (N, 3) directions."""
    weights = softmax((directions @ DIRECTIONS.T - 1) / np.radians(degrees) ** 2, axis=1)
    return np.where(weights > 1e-6, weights, 0).astype(np.float32)


_ANGLES = np.meshgrid(
    np.linspace(0, np.pi, _TABLE_SHAPE[0]), np.linspace(-np.pi, np.pi, _TABLE_SHAPE[1]), indexing="ij"
)
_TO_TABLE = compute_ray_weights(_convert_angles(*_ANGLES).reshape(-1, 3), 9)

CHANNEL_COUNT = 6
CONTEXT_SIZE = len(EllipsoidSource) + 7


@dataclass(frozen=True, eq=False)
class RayInputs:
    """The CT along the rays of one ellipsoid."""

    channels: Array
    """(sample, ray, CHANNEL_COUNT)."""
    context: Array
    """(CONTEXT_SIZE,): features of the whole ellipsoid."""
    smooth_hu: Array
    """(sample, ray)."""
    noise_hu: float


def sample_rays(patches: PatchCache, ellipsoid: Ellipsoid) -> RayInputs:
    """Sample the CT at ``POINTS`` of ``ellipsoid``, and normalise it by the surrounding liver and noise."""
    patch, grid = patches.get_patch(ellipsoid, RAY_LENGTH), patches.ct.grid
    points = ellipsoid.to_ras(POINTS)
    fine, smooth = patch.fine.sample_points(points), patch.smooth.sample_points(points)
    liver_hu = estimate_liver_hu(smooth[IS_SURROUNDING])
    contrast_hu = float(np.median(smooth[(RADII > 0.2) & (RADII < 0.7)])) - liver_hu
    noise_hu = float(np.median(np.abs(fine - smooth)[RADII < 1.6])) + 0.5
    indices = grid.to_index(points) + 0.5
    is_in_image = ((indices >= 0) & (indices <= grid.shape)).all(axis=-1)
    thickness = min(1.0, 2 * grid.spacing_mm[0] / ellipsoid.radii_mm[0])
    slice_distance = np.abs(2 * (indices[..., 0] % 1) - 1) * thickness
    channels = [
        np.arcsinh((fine - liver_hu) / 25),
        np.arcsinh((smooth - liver_hu) / (4 + noise_hu)) / 1.5,
        2 * np.tanh((smooth - liver_hu) * contrast_hu / (contrast_hu**2 + 16 + noise_hu**2) / 2),
        np.clip((WINDOW_HU[0] + 45 - fine) / 30, 0, None),
        slice_distance,
        ~is_in_image,
    ]
    context = [
        *np.eye(len(EllipsoidSource))[ellipsoid.source],
        np.log(ellipsoid.radius_mm / 12),
        np.log(ellipsoid.radii_mm[0] / ellipsoid.radius_mm) * 2,
        grid.spacing_mm[0] / ellipsoid.radii_mm[0] * 2,
        np.arcsinh(contrast_hu / 20),
        np.arcsinh(abs(contrast_hu) / noise_hu) / 2,
        np.log(noise_hu / 5),
        np.clip((liver_hu - 100) / 50, -2, 1),
    ]
    return RayInputs(
        np.stack(channels, axis=-1, dtype=np.float32),
        np.array(context, np.float32),
        smooth,
        noise_hu,
    )


@dataclass(frozen=True, eq=False)
class RayPrediction:
    """The network's (sample, ray) log-odds for one ellipsoid."""

    ellipsoid: Ellipsoid
    inputs: RayInputs
    lesion: Array
    """Of belonging to this ellipsoid's lesion, given that there is one."""
    tumour: Array
    """Of being any tumour."""

    @cached_property
    def weights(self) -> Array:
        """(sample, ray) expected lesion volume at each point; near 0 below a probability of 0.2."""
        return VOLUMES * np.clip(expit(self.lesion) - 0.2, 1e-6, 0.6) / 0.6

    def refit_ellipsoid(self, grid: Grid) -> Ellipsoid:
        """Return the ellipsoid that fits the predicted lesion."""
        return fit_ellipsoid(self.ellipsoid.to_ras(POINTS).reshape(-1, 3), self.weights.ravel(), grid)

    def sample_log_odds(self, points_ras: Array) -> Array:
        """Interpolate the lesion log-odds at (..., 3) points. They decrease beyond the rays' ends."""
        across, y, x = np.moveaxis(self.ellipsoid.to_local(points_ras).astype(np.float32), -1, 0)
        in_plane_radius = np.hypot(y, x)
        radius = np.hypot(across, in_plane_radius)
        table_coordinates = [
            np.log1p(radius * (np.expm1(_GROWTH) / RAY_LENGTH)) * (SAMPLE_COUNT / _GROWTH) - 0.5,
            np.arctan2(in_plane_radius, across) * ((_TABLE_SHAPE[0] - 1) / np.pi),
            (np.arctan2(y, x) + np.pi) * ((_TABLE_SHAPE[1] - 1) / (2 * np.pi)),
        ]
        table = (self.lesion @ _TO_TABLE.T).reshape(SAMPLE_COUNT, *_TABLE_SHAPE)
        return ndimage.map_coordinates(table, table_coordinates, order=1, mode="nearest") - 20 * np.maximum(
            radius - RAY_LENGTH, 0
        )
