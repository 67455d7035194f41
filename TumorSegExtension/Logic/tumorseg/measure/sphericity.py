"""Sphericity from boundary crossings, without a mesh."""

from itertools import product

import numpy as np
from scipy.spatial import SphericalVoronoi

from tumorseg.imaging.grid import Array
from tumorseg.imaging.volume import Volume

_NEIGHBOURS = np.array(list(product((-1, 0, 1), repeat=3)))[14:]
"""One of each opposite pair among a voxel's 26 neighbours."""


def compute_sphericity(mask: Volume) -> float:
    """Compute the surface area of the ball of equal volume over the mask's own.

    By Crofton's formula, area is proportional to the mean rate at which straight steps leave the shape.
    Steps of finite length miss some crossings, so the ball's rate is taken for the very same steps. Unlike
    a mesh of the voxels, this does not count the staircase between thick slices as surface.

    Args:
        mask: Non-empty and boolean.

    Returns:
        1 for a ball, and less for every other shape.
    """
    grid = mask.grid
    offsets = _NEIGHBOURS * np.rint(grid.spacing_mm.max() / grid.spacing_mm + 0.01).astype(int)
    offsets //= np.gcd.reduce(offsets, axis=1)[:, None]
    steps = offsets @ grid.steps_mm
    lengths = np.linalg.norm(steps, axis=1)
    directions = steps / lengths[:, None]
    solid_angles = SphericalVoronoi(np.vstack([directions, -directions])).calculate_areas()[: len(steps)]

    voxel_count = np.count_nonzero(mask.array)
    crossing_rates = 1 - np.array([_count_overlap(mask.array, offset) for offset in offsets]) / voxel_count
    relative_lengths = np.minimum(lengths / np.cbrt(6 / np.pi * voxel_count * grid.voxel_volume_mm3), 1)
    ball_crossing_rates = 1.5 * relative_lengths - 0.5 * relative_lengths**3
    weights = solid_angles / lengths
    return min(float(weights @ ball_crossing_rates / (weights @ crossing_rates)), 1.0)


def _count_overlap(mask: Array, offset: Array) -> int:
    """Count the voxels that ``mask`` shares with its copy shifted by ``offset``."""
    shifted_window = tuple(slice(shift, None) if shift >= 0 else slice(shift) for shift in offset)
    window = tuple(slice(-shift) if shift > 0 else slice(-shift, None) for shift in offset)
    return int(np.count_nonzero(mask[shifted_window] & mask[window]))
