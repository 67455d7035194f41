"""A voxel array with its geometry."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid, Window
from tumorseg.imaging.source import ImageSource


@dataclass(frozen=True, eq=False)
class Volume:
    """A scalar image, mask or map. The array is indexed (k, j, i), keeps its type and is never written to."""

    array: Array
    grid: Grid
    source: ImageSource | None = None
    """Set by the DICOM readers. Crops and resampled copies have none."""
    header_grids: tuple[Grid, ...] = field(default=(), repr=False)
    """The whole grid of a mask's file; for any NIfTI file whose qform and sform differ, both, the used one
    first. See ``match_mask_to_image``."""

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise InputError(f"The array has shape {self.array.shape}, but its grid has {self.grid.shape}.")
        if self.array.dtype.kind not in "biuf":
            raise InputError(f"The image holds {self.array.dtype} values; real numbers are needed.")

    @classmethod
    def from_array(cls, array: ArrayLike, ijk_to_ras: ArrayLike) -> "Volume":
        """Create a volume without copying the voxels.

        Args:
            array: (k, j, i) real numbers or booleans.
            ijk_to_ras: (4, 4) matrix from (i, j, k, 1) to RAS millimetres, as in Slicer.

        Raises:
            InputError: If ``array`` is not 3D and real, or ``ijk_to_ras`` is singular or not finite.
        """
        voxels = np.asarray(array)
        return cls(voxels, Grid(voxels.shape, np.asarray(ijk_to_ras)))

    def crop(self, window: Window) -> "Volume":
        """Return a view of ``array[window]`` with its grid."""
        return Volume(self.array[window], self.grid.crop(window))

    def crop_to_foreground(self) -> "Volume | None":
        """Return a copy of the bounding box of the non-zero voxels, or None if there are none."""
        window: list[slice] = []
        for other_axes in ((1, 2), (0, 2), (0, 1)):
            indices = np.flatnonzero(self.array[tuple(window)].any(axis=other_axes))
            if not indices.size:
                return None
            window.append(slice(indices[0], indices[-1] + 1))
        crop = self.crop(tuple(window))
        return Volume(crop.array.copy(), crop.grid)

    def require_finite_values(self, name: str) -> "Volume":
        """Check for NaN and infinity. Call it on the crop that is used, not on the whole image.

        Args:
            name: What the error message calls the volume.

        Returns:
            This volume.

        Raises:
            InputError: If a value is not finite.
        """
        if self.array.dtype.kind == "f" and not np.isfinite(self.array).all():
            raise InputError(f"{name} holds NaN or infinite values where it is needed; replace them first.")
        return self

    def reorient_to_canonical(self) -> "Volume":
        """Return a view with the slice axis first, independent of the file's axis order and directions."""
        slice_axis = self.grid.slice_axis
        directions = self.grid.steps_mm / self.grid.spacing_mm[:, None]
        dominant_ras_axes = np.abs(directions).argmax(axis=1)
        order = [slice_axis, *sorted({0, 1, 2} - {slice_axis}, key=lambda axis: -dominant_ras_axes[axis])]
        return self._permute_axes(order, np.sign(directions[order, dominant_ras_axes[order]]))

    def reorient_like(self, grid: Grid) -> "Volume":
        """Return a view in the axis order and directions of ``grid``; inverts ``reorient_to_canonical``."""
        steps = grid.steps_mm @ self.grid.inverse_steps
        order = np.abs(steps).argmax(axis=1)
        return self._permute_axes(list(order), np.sign(steps[range(3), order]))

    def _permute_axes(self, order: list[int], signs: Array) -> "Volume":
        array = self.array.transpose(order)
        grid = Grid.from_steps(array.shape, self.grid.steps_mm[order], self.grid.to_ras((0, 0, 0)))
        return Volume(array, grid).crop(tuple(slice(None, None, int(sign)) for sign in signs))

    def sample_points(self, points_ras: ArrayLike, *, order: int = 1) -> Array:
        """Interpolate at points. Outside the volume, the edge values are repeated.

        Args:
            points_ras: (..., 3) positions.
            order: 1 for linear interpolation, 0 for nearest neighbour.

        Returns:
            (...) float32 values.
        """
        indices = self.grid.to_index(points_ras)
        values = ndimage.map_coordinates(
            self.array, indices.reshape(-1, 3).T, output=np.float32, order=order, mode="nearest"
        )
        return values.reshape(indices.shape[:-1])

    def resample_to(self, grid: Grid, *, order: int = 1, fill: float | None = None) -> "Volume":
        """Resample onto another grid. For a crop of its own grid the values are exact.

        Args:
            grid: The target grid.
            order: 1 for linear interpolation, 0 for nearest neighbour.
            fill: The value outside the volume; None repeats the edge values.

        Returns:
            A volume on ``grid``: float32 for ``order`` 1, else of this volume's type. It may share memory.
        """
        dtype = np.dtype(np.float32) if order else self.array.dtype
        crop = self.crop(self.grid.locate_crop(grid))
        if crop.grid.matches(grid):
            return Volume(crop.array.astype(dtype, copy=False), grid)
        steps = grid.steps_mm @ self.grid.inverse_steps
        start = self.grid.to_index(grid.to_ras((0, 0, 0)))
        shift = np.rint(start).astype(int)
        if order == 0 and fill is not None and self._create_shifted_grid(shift, grid.shape).matches(grid):
            return Volume(_crop_with_padding(self.array, shift, grid.shape, fill), grid)
        if order == 1 and fill is None and np.allclose(steps, np.diag(steps.diagonal()), atol=1e-7):
            coordinates = [
                first + step * np.arange(size)
                for first, step, size in zip(start, steps.diagonal(), grid.shape, strict=True)
            ]
            return Volume(_interpolate_separably(self.array, coordinates), grid)
        array = ndimage.affine_transform(
            self.array,
            steps.T,
            start,
            output_shape=grid.shape,
            output=dtype,
            order=order,
            mode="nearest" if fill is None else "grid-constant",
            cval=fill or 0,
        )
        return Volume(array, grid)

    def _create_shifted_grid(self, start: Array, shape: tuple[int, ...]) -> Grid:
        return Grid.from_steps(shape, self.grid.steps_mm, self.grid.to_ras(start))

    def resample_mask(self, grid: Grid) -> Array:
        """Return a boolean array of ``grid.shape``: whether each voxel centre lies in a non-zero voxel."""
        return self.resample_to(grid, order=0, fill=0).array != 0


def _crop_with_padding(array: Array, start: Array, shape: tuple[int, ...], fill: float) -> Array:
    """Return ``shape`` voxels from the index ``start``, with ``fill`` outside ``array``."""
    window = np.full(shape, fill, array.dtype)
    low = np.maximum(start, 0)
    high = np.maximum(np.minimum(start + shape, array.shape), low)
    window[tuple(map(slice, low - start, high - start))] = array[tuple(map(slice, low, high))]
    return window


def _interpolate_separably(array: Array, coordinates: list[Array]) -> Array:
    """Interpolate linearly at each axis's ``coordinates``; many times faster than an affine transform."""
    clipped = [
        np.clip(positions, 0, size - 1) for positions, size in zip(coordinates, array.shape, strict=True)
    ]
    array = array[
        tuple(slice(int(positions.min()), int(positions.max()) + 2) for positions in clipped)
    ].astype(np.float32)
    for axis in (2, 1, 0):
        positions = clipped[axis] - int(clipped[axis].min())
        below, above = (
            array.take(positions.astype(int), axis),
            array.take(np.ceil(positions).astype(int), axis),
        )
        above -= below
        above *= (positions % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        array = np.add(below, above, out=below)
    return array
