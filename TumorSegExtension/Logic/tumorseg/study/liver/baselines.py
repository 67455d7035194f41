"""Baselines for the liver method: an ellipsoid, and active contours.

Each takes a CT in HU and a prompt, and returns a boolean mask on a crop of the CT's grid.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Prompt
from tumorseg.imaging.volume import Volume

LESION_PER_BOX = 0.65
"""A lesion spans about this fraction of a coarse box."""
LESION_PER_LINE = 0.9
"""A lesion is narrower in other directions than along its longest diameter."""
POINT_RADIUS_MM = 10.0
"""A point gives no size, so this typical radius is assumed."""

REGION_RADII = 1.7
REGION_SIZE = 36
SOFT_TISSUE_HU = (-50.0, 250.0)

CONTOUR_START = 0.9
CONTOUR_WINDOW_VOXELS = 3.0
CONTOUR_LENGTH_WEIGHT = 0.5
CONTOUR_DISTANCE_WEIGHT = 1.0
CONTOUR_TIME_STEP = 0.1
CONTOUR_STEPS = 100
CONTOUR_STEPS_PER_FIT = 5
CONTOUR_MIN_VARIANCE_HU2 = 1.0


@dataclass(frozen=True, eq=False)
class PromptEllipsoid:
    """The baselines' reading of a prompt, which is independent of the method under test."""

    centre_ras: Array
    half_axes_mm: Array
    """(3, 3): the rows are the semi-axes."""

    @classmethod
    def from_prompt_extent(cls, prompt: Prompt, grid: Grid) -> "PromptEllipsoid":
        """Return the sphere on a line, or the ellipsoid in a box. A flat box is as deep as it is wide."""
        if not isinstance(prompt, Box):
            radius = prompt.length_mm / 2 if isinstance(prompt, Line) else POINT_RADIUS_MM
            return cls(np.array(prompt.centre_ras), radius * np.eye(3))
        size = np.array(prompt.size_mm)
        if (flat := prompt.find_flat_side(grid)) is not None:
            size[flat] = np.delete(size, flat).mean()
        return cls(np.array(prompt.centre_ras), size[:, None] / 2 * np.array(prompt.axes_ras))

    @classmethod
    def estimate_lesion(cls, prompt: Prompt, grid: Grid) -> "PromptEllipsoid":
        """Return the ellipsoid of the typical lesion for ``prompt``."""
        extent = cls.from_prompt_extent(prompt, grid)
        fraction = LESION_PER_BOX if isinstance(prompt, Box) else LESION_PER_LINE
        return cls(extent.centre_ras, fraction * extent.half_axes_mm)

    def compute_relative_radii(self, grid: Grid) -> Array:
        """Return each voxel's (k, j, i) distance from the centre; 1 on the surface."""
        offsets = grid.compute_centres_ras() - self.centre_ras
        return np.linalg.norm(offsets @ np.linalg.inv(self.half_axes_mm), axis=-1)

    def crop_ct(self, ct: Volume, scale: float, margin_mm: float = 0.0) -> Volume:
        """Return the crop that holds this ellipsoid enlarged by ``scale``, plus ``margin_mm``."""
        return ct.crop(ct.grid.compute_window(self.create_grid(scale, 2).compute_corners_ras(), margin_mm))

    def create_grid(self, scale: float, size: int) -> Grid:
        """Return a grid of ``size`` cubed voxels over ``scale`` radii, on which the ellipsoid is a sphere."""
        corner = self.centre_ras - scale * self.half_axes_mm.sum(axis=0)
        return Grid.from_steps((size,) * 3, self.half_axes_mm * 2 * scale / (size - 1), corner)


def segment_ellipsoid(ct: Volume, prompt: Prompt) -> Volume:
    """Return the typical lesion for ``prompt``, without reading the voxels of ``ct``."""
    ellipsoid = PromptEllipsoid.estimate_lesion(prompt, ct.grid)
    grid = ellipsoid.crop_ct(ct, 1).grid
    return Volume(ellipsoid.compute_relative_radii(grid) <= 1, grid)


def resample_lesion_region(ct: Volume, ellipsoid: PromptEllipsoid) -> Volume:
    """Return the soft tissue around a lesion in HU, smoothed, on ``REGION_SIZE`` cubed voxels."""
    region_grid = ellipsoid.create_grid(REGION_RADII, REGION_SIZE)
    crop = ellipsoid.crop_ct(ct, REGION_RADII).require_finite_values("The CT")
    sigma_mm = max(region_grid.spacing_mm.min() / 2, 0.7)
    tissue = np.clip(crop.array.astype(np.float32), *SOFT_TISSUE_HU)
    smooth = ndimage.gaussian_filter(tissue, sigma_mm / crop.grid.spacing_mm)
    return Volume(smooth, crop.grid).resample_to(region_grid)


def select_central_component(mask: Volume, ct: Volume, ellipsoid: PromptEllipsoid) -> Volume:
    """Return the component of ``mask`` that overlaps ``ellipsoid`` most, filled, on a crop of the CT."""
    components, count = ndimage.label(mask.array)
    overlap_sizes = np.bincount(
        components[ellipsoid.compute_relative_radii(mask.grid) <= 1], minlength=count + 1
    )
    overlap_sizes[0] = 0
    kept = ndimage.binary_fill_holes((components == overlap_sizes.argmax()) & mask.array)
    grid = ellipsoid.crop_ct(ct, REGION_RADII).grid
    return Volume(Volume(kept.astype(np.float32), mask.grid).resample_to(grid, fill=0).array > 0.5, grid)


def segment_active_contours(ct: Volume, prompt: Prompt) -> Volume:
    """Active contours driven by local Gaussian distribution fitting (Wang et al., 2009), in 3D.

    A level set, positive inside, descends ``d phi / dt = -delta(phi) (e_in - e_out) + nu delta(phi) kappa
    + mu (laplacian(phi) - kappa)``. The local means and variances are fitted anew every few steps, not at
    each one. It starts from the prompt's ellipsoid, a little shrunk.
    """
    ellipsoid = PromptEllipsoid.estimate_lesion(prompt, ct.grid)
    image = resample_lesion_region(ct, ellipsoid)
    values = image.array - image.array.mean()
    level_set = np.where(
        ellipsoid.compute_relative_radii(image.grid) <= CONTOUR_START, np.float32(2), np.float32(-2)
    )
    for _ in range(CONTOUR_STEPS // CONTOUR_STEPS_PER_FIT):
        inside = 0.5 + np.arctan(level_set) / np.pi
        cost_difference = _compute_fitting_cost(values, inside) - _compute_fitting_cost(values, 1 - inside)
        for _ in range(CONTOUR_STEPS_PER_FIT):
            curvature = _compute_curvature(level_set)
            speed = (CONTOUR_LENGTH_WEIGHT * curvature - cost_difference) / (np.pi * (1 + level_set**2))
            speed += CONTOUR_DISTANCE_WEIGHT * (ndimage.laplace(level_set) - curvature)
            level_set += CONTOUR_TIME_STEP * speed
    return select_central_component(Volume(level_set > 0, image.grid), ct, ellipsoid)


def _compute_fitting_cost(values: Array, membership: Array) -> Array:
    """``e(x) = sum_y w(y - x) (log sigma(y) + (u(y) - I(x))^2 / (2 sigma(y)^2))`` for one region."""

    def average_locally(array: Array) -> Array:
        return ndimage.gaussian_filter(array, CONTOUR_WINDOW_VOXELS, truncate=2)

    weight = average_locally(membership)
    mean = average_locally(membership * values) / weight
    variance = np.maximum(
        average_locally(membership * values**2) / weight - mean**2, CONTOUR_MIN_VARIANCE_HU2
    )
    constant = average_locally(np.log(variance) + mean**2 / variance)
    return (
        constant - 2 * values * average_locally(mean / variance) + values**2 * average_locally(1 / variance)
    ) / 2


def _compute_curvature(level_set: Array) -> Array:
    gradients = np.gradient(level_set)
    magnitude = np.sqrt(sum(gradient**2 for gradient in gradients)) + 1e-6
    return np.asarray(
        sum(np.gradient(gradient / magnitude, axis=axis) for axis, gradient in enumerate(gradients))
    )
