"""Random values and volume filters on PyTorch's default device. Volumes are (batch, k, j, i) cubes."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tumorseg.liver.encoding import broadcast


def draw_uniform(low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * torch.rand(*shape)


def draw_log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return draw_uniform(math.log(low), math.log(high), *shape).exp()


def draw_bernoulli(probability: float | Tensor, *shape: int) -> Tensor:
    return torch.rand(*shape) < probability


def draw_indices(weights: Sequence[float] | Tensor, count: int) -> Tensor:
    return torch.multinomial(torch.as_tensor(weights), count, replacement=True)


def draw_rotations(count: int) -> Tensor:
    """Return (count, 3, 3) uniformly distributed rotations."""
    first, second = functional.normalize(torch.randn(count, 3), dim=1), torch.randn(count, 3)
    second = functional.normalize(second - (first * second).sum(1, keepdim=True) * first, dim=1)
    return torch.stack([first, second, torch.linalg.cross(first, second)], 1)


def draw_smooth_noise(count: int, size: int, cell_count: int) -> Tensor:
    """Return cubes of about unit variance, interpolated from ``cell_count`` values a side."""
    weights = functional.interpolate(torch.eye(cell_count)[None], size=size, mode="linear")[0].T
    return 1.7 * _apply_separable(weights, torch.randn(count, cell_count, cell_count, cell_count))


def blur_volumes(volumes: Tensor, sigma_voxels: Tensor) -> Tensor:
    """Apply a Gaussian with each volume's own (batch,) ``sigma_voxels``."""
    axis = torch.arange(volumes.shape[1], dtype=torch.float32)
    offsets = (axis[:, None] - axis) / sigma_voxels.clamp(min=0.05)[:, None, None]
    return _apply_separable(torch.softmax(-0.5 * offsets**2, -1), volumes)


def create_positions(centre: Tensor, fov_mm: Tensor, size: int) -> Tensor:
    """Return the (batch, size, size, size, 3) voxel centres of cubes with (batch,) sides ``fov_mm``."""
    axis = (torch.arange(size) + 0.5) / size - 0.5
    unit_cube = torch.stack(torch.meshgrid(axis, axis, axis, indexing="ij"), -1)
    return broadcast(centre) + unit_cube * broadcast(fov_mm)[..., None]


def _apply_separable(matrix: Tensor, volumes: Tensor) -> Tensor:
    for _ in range(3):  # each product moves the filtered axis to the end
        count, _, rows, columns = volumes.shape
        volumes = (volumes.flatten(2).mT @ matrix.mT).view(count, rows, columns, -1)
    return volumes
