"""Shapes in RAS millimetres on a grid, from which the sample images are painted."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid, Window

Tube = tuple[Array, Array, float]
"""Start, end and radius."""


class Canvas:
    """An axial grid around the origin, stored as scanners store it: left, posterior and superior."""

    def __init__(
        self, shape: tuple[int, int, int], spacing_mm: tuple[float, float, float], seed: int
    ) -> None:
        steps = np.diag(np.multiply(spacing_mm, (1, -1, -1)))[:, ::-1]
        self.grid = Grid.from_steps(shape, steps, -(np.subtract(shape, 1) / 2) @ steps)
        self.rng = np.random.default_rng(seed)
        lines = [
            (np.arange(n) - (n - 1) / 2) * step for n, step in zip(shape, steps.sum(axis=1), strict=True)
        ]
        self.s, self.a, self.r = (line.astype(np.float32) for line in np.ix_(*lines))

    def compute_squared_radius(self, centre: ArrayLike, radii: ArrayLike) -> Array:
        """Return each voxel's squared relative distance from an ellipsoid's centre; 1 on its surface.

        ``centre`` and ``radii`` are RAS millimetres. With two coordinates, the shape is a cylinder along S.
        """
        centres = np.asarray(centre).tolist()
        axes = zip(
            (self.r, self.a, self.s), centres, np.broadcast_to(radii, len(centres)).tolist(), strict=False
        )
        return np.asarray(sum(((axis - axis_centre) / radius) ** 2 for axis, axis_centre, radius in axes))

    def sample_texture(self, size_mm: float) -> Array:
        """Return a smooth (k, j, i) random field of unit variance, with blobs of about ``size_mm``."""
        field = self.rng.standard_normal(
            np.ceil(self.grid.spacing_mm * self.grid.shape / size_mm * 2).astype(int) + 1, dtype=np.float32
        )
        field = ndimage.gaussian_filter(field, 1.0, mode="wrap")
        for axis, count in enumerate(self.grid.shape):
            low, fraction = np.divmod(np.linspace(0, field.shape[axis] - 1.001, count, dtype=np.float32), 1)
            below, above = (field.take(low.astype(int) + step, axis) for step in (0, 1))
            field = below + (above - below) * fraction.reshape([-1 if n == axis else 1 for n in range(3)])
        return field / field.std()

    def sample_noise(self, deviation: float) -> Array:
        """Return (k, j, i) white Gaussian noise with the standard deviation ``deviation``."""
        return self.rng.standard_normal(self.grid.shape, dtype=np.float32) * deviation

    def sample_lesion_shape(self, centre: ArrayLike, radii: ArrayLike) -> tuple[Window, Array]:
        """Return a window around a lobulated ellipsoid, and in it the relative radius; 1 on the surface."""
        window = self.grid.compute_window(centre, 1.6 * np.max(radii))
        offsets = (self.grid.crop(window).compute_centres_ras() - centre) / np.asarray(radii)
        waves = np.cos(offsets @ self.rng.normal(0, 2.2, (3, 6)) + self.rng.uniform(0, 2 * np.pi, 6))
        return window, np.linalg.norm(offsets, axis=-1) * (1 + 0.04 * waves.sum(axis=-1))

    def sample_vessel_tree(self, start: ArrayLike, step_mm: ArrayLike, radius_mm: float) -> Array:
        """Return the mask of a binary tree of tubes, whose trunk runs from ``start`` by ``step_mm``."""
        mask = np.zeros(self.grid.shape, bool)
        for begin, end, radius in self._sample_branches(
            np.array(start, float), np.array(step_mm, float), radius_mm
        ):
            window = self.grid.compute_window([begin, end], radius)
            offsets, along = self.grid.crop(window).compute_centres_ras() - begin, end - begin
            nearest = np.clip(offsets @ along / (along @ along), 0, 1)[..., None] * along
            mask[window] |= np.linalg.norm(offsets - nearest, axis=-1) < radius
        return mask

    def _sample_branches(self, start: Array, step: Array, radius_mm: float) -> Iterator[Tube]:
        yield start, start + step, radius_mm
        if radius_mm > 1.5:
            branch_offset = np.cross(step, self.rng.normal(0, (0.5, 0.5, 1)))
            branch_offset *= 0.5 * np.linalg.norm(step) / np.linalg.norm(branch_offset)
            for sign in (-1, 1):
                yield from self._sample_branches(
                    start + step, 0.72 * (step + sign * branch_offset), 0.72 * radius_mm
                )
