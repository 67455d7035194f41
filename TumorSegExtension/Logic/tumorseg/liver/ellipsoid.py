"""The ellipsoid that approximates a lesion's position, size and shape, and defines its local coordinates.

Every ``grid`` here is the CT's, with the slice axis first.
"""

from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line

BOX_PER_LESION = 1.45
"""A box is typically this much larger than its lesion."""
MIN_RADIUS_MM = 2.5
MIN_HALF_SLICES = 0.6
"""The least semi-axis across the slices, in multiples of their spacing."""
_CORNERS = np.array(list(product((-1, 1), repeat=3)))


class EllipsoidSource(IntEnum):
    """What an ellipsoid was derived from. The values index a one-hot input of the ray network."""

    LINE = 0
    BOX = 1
    FLAT_BOX = 2
    ESTIMATE = 3


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """An oriented ellipsoid in RAS millimetres."""

    centre_ras: Array
    axes_mm: Array
    """(3, 3): the rows are the semi-axes, the first one across the slices."""
    source: EllipsoidSource

    @classmethod
    def from_axes(
        cls,
        centre_ras: ArrayLike,
        directions: Array,
        radii_mm: ArrayLike,
        source: EllipsoidSource,
        grid: Grid,
    ) -> "Ellipsoid":
        """Create an ellipsoid that is no thinner than the voxels.

        Args:
            centre_ras: (3,) position in millimetres.
            directions: (3, 3) orthonormal rows, the first across the slices.
            radii_mm: One radius, or one for each direction.
            source: What it was derived from.
            grid: The CT's grid.
        """
        min_radii_mm = MIN_HALF_SLICES * np.abs(directions @ grid.steps_mm.T).max(axis=1)
        radii = np.maximum(np.maximum(radii_mm, min_radii_mm), MIN_RADIUS_MM)
        return cls(np.asarray(centre_ras, dtype=float), directions * radii[:, None], source)

    @property
    def radii_mm(self) -> Array:
        return np.linalg.norm(self.axes_mm, axis=1)

    @property
    def radius_mm(self) -> float:
        """The mean radius within the slices."""
        return float(np.sqrt(self.radii_mm[1:].prod()))

    def to_ras(self, local_points: Array) -> Array:
        """Convert (..., 3) local coordinates to RAS millimetres."""
        return local_points @ self.axes_mm + self.centre_ras

    def to_local(self, points_ras: ArrayLike) -> Array:
        """Convert (..., 3) RAS millimetres to coordinates in which the ellipsoid is the unit ball."""
        return (points_ras - self.centre_ras) @ np.linalg.inv(self.axes_mm)

    def compute_bounds_ras(self, scale: float) -> Array:
        """Return the (8, 3) corners of the RAS box around the ellipsoid enlarged by ``scale``."""
        return self.centre_ras + _CORNERS * scale * np.linalg.norm(self.axes_mm, axis=0)


def compute_slice_directions(grid: Grid, along: Array | None = None) -> Array:
    """Return (3, 3) orthonormal rows: across the slices, within them, and last the direction ``along``."""
    _, rows, columns = grid.steps_mm
    last = _normalize_vector(columns if along is None else along)
    middle = np.cross(np.cross(rows, columns), last)
    middle = _normalize_vector(middle if np.linalg.norm(middle) > 1e-6 else rows)
    return np.array([np.cross(last, middle), middle, last])


def create_sphere(centre_ras: ArrayLike, radius_mm: float, grid: Grid) -> Ellipsoid:
    """Return a sphere, elongated along any axis on which the voxels of ``grid`` are too coarse for it."""
    return Ellipsoid.from_axes(
        centre_ras, compute_slice_directions(grid), radius_mm, EllipsoidSource.ESTIMATE, grid
    )


def create_prompt_ellipsoid(prompt: Line | Box, grid: Grid) -> Ellipsoid:
    """Return the sphere whose diameter is a line, or the ellipsoid of the typical lesion in a box."""
    if isinstance(prompt, Line):
        start, end = sorted((prompt.start_ras, prompt.end_ras))
        directions = compute_slice_directions(grid, np.subtract(start, end))
        return Ellipsoid.from_axes(
            prompt.centre_ras, directions, prompt.length_mm / 2, EllipsoidSource.LINE, grid
        )
    directions, radii = np.array(prompt.axes_ras), np.array(prompt.size_mm) / 2 / BOX_PER_LESION
    flat_side = prompt.find_flat_side(grid)
    if flat_side is not None:
        radii[flat_side] = np.sqrt(np.delete(radii, flat_side).prod())
    first = int(np.abs(directions @ compute_slice_directions(grid)[0]).argmax())
    order = np.roll(range(3), -first)
    source = EllipsoidSource.BOX if flat_side is None else EllipsoidSource.FLAT_BOX
    return Ellipsoid.from_axes(prompt.centre_ras, directions[order], radii[order], source, grid)


def fit_ellipsoid(points_ras: Array, weights: Array, grid: Grid) -> Ellipsoid:
    """Fit an ellipsoid to weighted points by their moments, with its eccentricity reduced.

    Args:
        points_ras: (N, 3) positions in millimetres.
        weights: (N,) non-negative weights.
        grid: The CT's grid. One axis of the result is normal to its slices.
    """
    centre = weights @ points_ras / weights.sum()
    directions = compute_slice_directions(grid)
    offsets = (points_ras - centre) @ directions.T
    moments = (offsets.T * weights) @ offsets / weights.sum()
    in_plane_variances, rotation = np.linalg.eigh(moments[1:, 1:])
    directions[1:] = rotation.T @ directions[1:]
    radii = np.sqrt(
        5 * np.maximum([moments[0, 0], *in_plane_variances], 0.2)
    )  # a solid ellipsoid's variance is r^2 / 5
    mean_radius = np.sqrt(radii[1:].prod())
    return Ellipsoid.from_axes(
        centre, directions, mean_radius * (radii / mean_radius) ** 0.6, EllipsoidSource.ESTIMATE, grid
    )


def compute_box_membership(box: Box, points_ras: Array, grid: Grid) -> Array:
    """Return whether each of the (..., 3) points is in ``box``. A flat box is unbounded along its normal."""
    half_size_mm = np.array(box.size_mm) / 2 + 1e-3
    if (flat_side := box.find_flat_side(grid)) is not None:
        half_size_mm[flat_side] = np.inf
    return np.asarray(
        (np.abs((points_ras - box.centre_ras) @ np.linalg.inv(box.axes_ras)) <= half_size_mm).all(axis=-1)
    )


def _normalize_vector(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)
