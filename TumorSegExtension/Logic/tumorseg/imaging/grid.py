"""Where voxels lie in the patient. Indices are (k, j, i); world coordinates are RAS millimetres."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumorseg.errors import InputError

Array = NDArray[Any]
Window = tuple[slice, ...]

SAME_POSITION_VOXELS = 0.01
"""Grids whose corners agree this closely are the same grid: headers round their numbers."""
SAME_SPACING = 0.01
"""Relative difference below which two spacings count as equal."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres, which may be anisotropic, oblique, flipped or sheared."""

    shape: tuple[int, ...]
    """Voxels along (k, j, i)."""
    ijk_to_ras: Array
    """4 x 4, as in Slicer: it takes (i, j, k, 1)."""

    def __post_init__(self) -> None:
        matrix = np.array(self.ijk_to_ras, dtype=float)
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"The image has shape {tuple(self.shape)}; one 3D volume is needed.")
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or abs(np.linalg.det(matrix)) < 1e-12:
            raise InputError(
                f"The image's spacing or axes are zero or not numbers: ijk_to_ras is {matrix.tolist()}; "
                "expected a finite, invertible 4 x 4 matrix. Correct its geometry."
            )
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        # Readers differ in the last bits of the same geometry, which must not change a result.
        object.__setattr__(self, "ijk_to_ras", np.rint(matrix * 2**32) / 2**32)

    @classmethod
    def from_steps(cls, shape: ArrayLike, steps_mm: ArrayLike, origin_ras: ArrayLike = (0, 0, 0)) -> "Grid":
        """Create a grid from its axis vectors.

        Args:
            shape: Voxels along (k, j, i).
            steps_mm: (3, 3) RAS displacements of one step along k, j and i; or (3,) spacings along S, A, R.
            origin_ras: The centre of voxel (0, 0, 0).

        Raises:
            InputError: If ``shape`` is not 3D, or the steps are singular or not finite.
        """
        steps = np.asarray(steps_mm, dtype=float)
        matrix = np.eye(4)
        matrix[:3, :3] = (steps if steps.ndim == 2 else np.diag(steps)[:, ::-1])[::-1].T
        matrix[:3, 3] = origin_ras
        return cls(tuple(np.asarray(shape)), matrix)

    @cached_property
    def steps_mm(self) -> Array:
        """(3, 3): the rows are the RAS displacements of one step along k, j and i."""
        return self.ijk_to_ras[:3, 2::-1].T.copy()

    @cached_property
    def inverse_steps(self) -> Array:
        """(3, 3): takes RAS displacements, as rows, to (k, j, i) steps."""
        return np.linalg.inv(self.steps_mm)

    @cached_property
    def spacing_mm(self) -> Array:
        """(3,) along (k, j, i)."""
        return np.linalg.norm(self.steps_mm, axis=1)

    @property
    def voxel_volume_mm3(self) -> float:
        return float(abs(np.linalg.det(self.steps_mm)))

    @cached_property
    def slice_axis(self) -> int:
        """The array axis across the acquired plane, whatever order the file stores the axes in.

        That is the axis of a single slice; else the one whose spacing differs from two equal others;
        else, of those with the largest spacing, the one nearest to head-foot. A crop may answer
        differently, so ask the whole image's grid.
        """
        if self.shape.count(1) == 1:
            return self.shape.index(1)
        spacing = self.spacing_mm
        has_square_pixels = np.isclose(np.roll(spacing, 1), np.roll(spacing, 2), rtol=SAME_SPACING)
        is_candidate_axis = (
            has_square_pixels
            if has_square_pixels.any()
            else np.isclose(spacing, spacing.max(), rtol=SAME_SPACING)
        )
        return int(np.argmax(np.where(is_candidate_axis, np.abs(self.steps_mm[:, 2]) / spacing, -1)))

    def to_ras(self, indices: ArrayLike) -> Array:
        """Convert (..., 3) continuous (k, j, i) indices to RAS millimetres."""
        return np.asarray(indices) @ self.steps_mm + self.ijk_to_ras[:3, 3]

    def to_index(self, points_ras: ArrayLike) -> Array:
        """Convert (..., 3) RAS points to continuous (k, j, i) indices."""
        return (np.asarray(points_ras) - self.ijk_to_ras[:3, 3]) @ self.inverse_steps

    def find_nearest_voxel(self, points_ras: ArrayLike) -> Array:
        """Return the integer (k, j, i) indices of (..., 3) RAS points, clamped to the grid."""
        return np.clip(np.rint(self.to_index(points_ras)), 0, np.subtract(self.shape, 1)).astype(int)

    def contains(self, points_ras: ArrayLike) -> Array:
        """Return whether each of the (..., 3) RAS points lies within a voxel."""
        half = np.divide(self.shape, 2)
        is_inside = np.abs(self.to_index(points_ras) + 0.5 - half) <= half + SAME_POSITION_VOXELS
        return np.asarray(is_inside.all(axis=-1))

    def compute_centres_ras(self) -> Array:
        """Return the (k, j, i, 3) RAS positions of all voxel centres."""
        return self.to_ras(np.moveaxis(np.indices(self.shape), 0, -1))

    def compute_corners_ras(self) -> Array:
        """Return the (8, 3) RAS positions of the corner voxels' centres."""
        return self.to_ras(list(product(*((0, n - 1) for n in self.shape))))

    def matches(self, other: "Grid") -> bool:
        """Return whether ``other`` has this shape, and its corners are within ``SAME_POSITION_VOXELS``."""
        if self.shape != other.shape:
            return False
        offsets = self.to_index(other.compute_corners_ras()) - self.to_index(self.compute_corners_ras())
        return bool(np.abs(offsets).max() <= SAME_POSITION_VOXELS)

    def compute_window(self, points_ras: ArrayLike, margin_mm: ArrayLike = 0.0) -> Window:
        """Find the voxels that a bounding box touches.

        Args:
            points_ras: (..., 3) points to enclose.
            margin_mm: Added on every side: one value, or (3,) along (k, j, i).

        Returns:
            A slice for each axis, clipped to the grid and never empty.
        """
        indices = self.to_index(np.reshape(points_ras, (-1, 3)))
        margin = np.asarray(margin_mm) / self.spacing_mm + 0.5 - SAME_POSITION_VOXELS
        last = np.subtract(self.shape, 1)
        low = np.clip(np.ceil(indices.min(axis=0) - margin), 0, last)
        high = np.clip(np.floor(indices.max(axis=0) + margin), low, last)
        return tuple(slice(int(a), int(b) + 1) for a, b in zip(low, high, strict=True))

    def locate_crop(self, crop: "Grid") -> Window:
        """Return the window of this grid that ``crop`` covers."""
        return self.compute_window(crop.compute_corners_ras())

    def crop(self, window: Window) -> "Grid":
        """Return the grid of ``array[window]``. The slices may have steps, negative ones too."""
        ranges = [range(*axis_slice.indices(n)) for axis_slice, n in zip(window, self.shape, strict=True)]
        steps = self.steps_mm * np.array([[r.step] for r in ranges])
        return Grid.from_steps([len(r) for r in ranges], steps, self.to_ras([r.start for r in ranges]))

    def pad(self, voxels: int) -> "Grid":
        """Return the grid of ``np.pad(array, voxels)``."""
        return Grid.from_steps(np.add(self.shape, 2 * voxels), self.steps_mm, self.to_ras([-voxels] * 3))
