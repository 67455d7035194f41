"""Training scans on the training device, sampled through random warps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from tumorseg.imaging.resampling import compute_averaging_matrix
from tumorseg.liver.encoding import WINDOW_HU, broadcast
from tumorseg.study.liver.network.random_fields import draw_bernoulli, draw_log_uniform, draw_uniform
from tumorseg.study.liver.training_set import HU_STEP, TrainingScan

PYRAMID_MM = (0.9, 1.35, 2.0, 3.0, 4.5)
"""Voxel sizes at which each CT is kept, so that a coarse view is antialiased as it is in inference."""
MIN_LESION_MM = 5.0


@dataclass(frozen=True, eq=False)
class Warp:
    """From augmented space to a scan: an affine map plus three sinusoidal displacements within the slices."""

    centre: Tensor
    matrix: Tensor
    frequency: Tensor
    phase: Tensor
    amplitude: Tensor
    scale: Tensor
    """(batch, 3) millimetres of the scan for each augmented millimetre."""

    def map_positions(self, positions: Tensor) -> Tensor:
        rows = positions.flatten(1, 3)
        displacement = torch.sin(rows @ self.frequency.mT + self.phase[:, None]) @ self.amplitude
        return (self.centre[:, None] + rows @ self.matrix.mT + displacement).view_as(positions)


def draw_warp(centre: Tensor, extent_mm: Tensor, *, is_anatomical: bool) -> Warp:
    """Draw a warp around each (batch, 3) ``centre``; ``is_anatomical`` keeps most bodies the right way up."""
    count, zero = len(centre), torch.zeros(len(centre))
    max_angle, max_scale, flip_probability = (0.4, 1.2, 0.12) if is_anatomical else (math.pi, 1.35, 0.5)
    angle = draw_uniform(-max_angle, max_angle, count)
    scale = draw_log_uniform(1 / max_scale, max_scale, count, 1) * draw_log_uniform(0.85, 1.18, count, 3)
    flip = 1 - 2 * draw_bernoulli(flip_probability, count, 3).float()
    cos, sin = angle.cos(), angle.sin()
    rotation = torch.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], 1).view(count, 3, 3)
    wavelength = (zero + 150 if is_anatomical else extent_mm.clamp(min=12))[:, None, None]
    wavelength = wavelength * draw_uniform(1, 3, count, 3, 1)
    frequency = functional.normalize(torch.randn(count, 3, 3), dim=-1) * 2 * math.pi / wavelength
    amplitude = torch.randn(count, 3, 3) * wavelength * draw_uniform(0, 0.035, count, 1, 1)
    amplitude[..., 0] = 0
    phase = draw_uniform(0, 2 * math.pi, count, 3)
    centre = centre - (phase.sin()[..., None] * amplitude).sum(1)
    return Warp(centre, rotation * (scale * flip)[:, None], frequency, phase, amplitude, scale)


class ScanStore:
    """Scans as tensors, with a table of their lesions."""

    def __init__(self, scans: Sequence[TrainingScan]) -> None:
        def stack(values: Sequence[object]) -> Tensor:
            return torch.tensor(np.array(values, np.float32))

        self.spacing_mm = stack([scan.spacing_mm for scan in scans])
        self.shapes = stack([scan.ct.shape for scan in scans])
        self.sites = stack([scan.sites for scan in scans])
        self.liver_hu = stack([scan.liver_hu for scan in scans])
        self.has_lesion_labels = stack([scan.has_lesion_labels for scan in scans]) > 0
        self.lesions = stack([(n, *row) for n, scan in enumerate(scans) for row in _list_lesions(scan)]).view(
            -1, 7
        )
        """Rows of scan index, label, centre (3), longest extent, and longest extent within the slices."""
        self._pyramids = [_build_pyramid(scan) for scan in scans]
        self._masks, self._labels = [], []
        for scan in scans:
            labels = torch.tensor(scan.labels)[None, None].float()
            self._masks.append(torch.cat([labels > 1, labels > 0], 1).float())
            self._labels.append(torch.where(labels > 1, labels, functional.max_pool3d(labels, 3, 1, 1)))

    def normalize_positions(self, scan_index: Tensor, positions_mm: Tensor) -> Tensor:
        """Convert to the coordinates of ``grid_sample``, in which a scan spans -1 to 1."""
        spacing, shape = broadcast(self.spacing_mm[scan_index]), broadcast(self.shapes[scan_index])
        return (positions_mm * (2 / spacing / shape) + (1 / shape - 1)).flip(-1)

    def sample_hu(self, scan_index: Tensor, coordinates: Tensor, voxel_mm: Tensor) -> Tensor:
        """Return (batch, k, j, i) HU, with about the blur of an average over ``voxel_mm``."""
        level_mm = voxel_mm * draw_log_uniform(0.5, 0.8, len(voxel_mm))
        level = (torch.tensor(PYRAMID_MM) / level_mm[:, None]).log().abs().argmin(1)
        volumes = [volume for pyramid in self._pyramids for volume in pyramid]
        return _sample_volumes(volumes, scan_index * len(PYRAMID_MM) + level, coordinates, "bilinear")[0]

    def sample_masks(self, scan_index: Tensor, coordinates: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        """Return each voxel's share of the lesion ``label``, of any tumour, and of the liver."""
        tumor, liver = _sample_volumes(self._masks, scan_index, coordinates, "bilinear")
        labels = _sample_volumes(self._labels, scan_index, coordinates, "nearest")[0]
        return tumor * (labels == broadcast(label)), tumor, liver


def _sample_volumes(volumes: Sequence[Tensor], index: Tensor, coordinates: Tensor, mode: str) -> Tensor:
    rows_by_volume = defaultdict(list)
    for row, volume_index in enumerate(index.tolist()):
        rows_by_volume[volume_index].append(row)
    order = torch.tensor([row for rows in rows_by_volume.values() for row in rows])
    groups = coordinates[order].split([len(rows) for rows in rows_by_volume.values()])
    values = [
        functional.grid_sample(volumes[n], group.flatten(0, 1)[None], mode, "border", align_corners=False)[0]
        for n, group in zip(rows_by_volume, groups, strict=True)
    ]
    return torch.cat(values, 1).unflatten(1, coordinates.shape[:2])[:, order.argsort()]


def _build_pyramid(scan: TrainingScan) -> list[Tensor]:
    hu, levels = torch.tensor(scan.ct).float() * HU_STEP + WINDOW_HU[0], []
    for level_mm in PYRAMID_MM:
        level = hu
        for size, spacing in zip(scan.ct.shape, scan.spacing_mm, strict=True):
            count = max(1, min(size, round(size * spacing / level_mm)))
            weights = compute_averaging_matrix(
                (np.arange(count) + 0.5) * size / count - 0.5, size / count, size
            )
            level = torch.tensordot(level, torch.tensor(weights), ([0], [1]))
        levels.append(level[None, None])
    return levels


def _list_lesions(scan: TrainingScan) -> list[tuple[float, ...]]:
    rows = []
    for label, window in enumerate(ndimage.find_objects(scan.labels), 1):
        if window and label > 1:
            low, high = np.array([(part.start, part.stop) for part in window]).T
            extent = (high - low) * scan.spacing_mm
            rows.append((label, *(low + high - 1) / 2 * scan.spacing_mm, extent.max(), extent[1:].max()))
    return [row for row in rows if row[-1] >= MIN_LESION_MM]
