"""Antialiased resampling between parallel grids, as three matrix products."""

import numpy as np

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume

_CHUNK_VOXELS = 500_000


def compute_averaging_matrix(positions: Array, step: float, size: int) -> Array:
    """Compute the weights of a box filter along one axis. Outside it, the edge values are repeated.

    Args:
        positions: (n,) continuous indices of the output samples.
        step: The box's width in voxels. For 1 or less the weights interpolate linearly.
        size: The axis length in voxels.

    Returns:
        (n, size) float32 weights; each row sums to 1.
    """
    distance = np.abs(np.clip(positions, 0, size - 1)[:, None] - np.arange(size))
    weights = np.clip(max(step, 1) / 2 + 0.5 - distance, 0, 1).astype(np.float32)
    return weights / weights.sum(axis=1, keepdims=True)


def resample_by_averaging(volume: Volume, grid: Grid, window: tuple[float, float]) -> Array:
    """Average a volume over each voxel of ``grid``.

    Args:
        volume: The source. Only the part under ``grid`` is read, a few slices at a time.
        grid: The target, whose axes are parallel to those of ``volume``, in the same order.
        window: Values are clipped to this range before they are averaged.

    Returns:
        A float32 array of ``grid.shape``.

    Raises:
        InputError: If the part that is read holds NaN or infinity.
    """
    source = volume.crop(
        volume.grid.compute_window(grid.compute_corners_ras(), grid.spacing_mm + volume.grid.spacing_mm)
    )
    start = source.grid.to_index(grid.to_ras((0, 0, 0)))
    steps = (grid.steps_mm @ source.grid.inverse_steps).diagonal()
    along_k, along_j, along_i = (
        compute_averaging_matrix(start[axis] + steps[axis] * np.arange(count), abs(steps[axis]), size)
        for axis, (count, size) in enumerate(zip(grid.shape, source.grid.shape, strict=True))
    )
    slices = np.empty((source.grid.shape[0], *grid.shape[1:]), np.float32)
    chunk_size = _CHUNK_VOXELS // source.array[0].size + 1
    for first in range(0, len(slices), chunk_size):
        chunk = source.crop((slice(first, first + chunk_size), slice(None), slice(None)))
        chunk.require_finite_values("The CT")
        values = chunk.array.astype(np.float32, order="C")
        slices[first : first + chunk_size] = along_j @ (np.clip(values, *window, out=values) @ along_i.T)
    return (along_k @ slices.reshape(len(slices), -1)).reshape(grid.shape)
