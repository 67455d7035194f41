"""Simulated lesions, bodies without a liver, slice thickness and intensity changes, in batches."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tumorseg.liver.encoding import WINDOW_HU, broadcast, compute_norm
from tumorseg.study.liver.network.random_fields import (
    blur_volumes,
    draw_bernoulli,
    draw_indices,
    draw_log_uniform,
    draw_rotations,
    draw_smooth_noise,
    draw_uniform,
)
from tumorseg.study.liver.training_set import SHAPE_RADII, TrainingSet


class ShapeLibrary:
    """Lesion shapes as signed distance fields."""

    def __init__(self, training_set: TrainingSet) -> None:
        self._fields = torch.tensor(training_set.shape_fields).float()[:, None] / 100
        self._radii_mm = torch.tensor(training_set.shape_radii_mm)

    def draw_shapes(self, count: int, large_probability: float) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """Return a function from positions to signed distances in mm, and the (count,) radii in mm."""
        is_large = draw_bernoulli(large_probability, count)
        index = torch.where(
            is_large,
            draw_indices(self._radii_mm.clamp(max=25) ** 2, count),
            draw_indices(self._radii_mm.clamp(max=6) ** 2, count),
        )
        radius = (self._radii_mm[index] * draw_log_uniform(0.7, 1.5, count)).clamp(3, 70)
        radius = torch.where(is_large, draw_log_uniform(18, 70, count), radius)
        rotation, field = draw_rotations(count) / (SHAPE_RADII * radius[:, None, None]), self._fields[index]

        def compute_distance(positions: Tensor) -> Tensor:
            local = (positions.flatten(1, 3) @ rotation).view_as(positions)
            distance = functional.grid_sample(field, local, padding_mode="border", align_corners=True)[:, 0]
            return (distance - (compute_norm(local) - 1).clamp(min=0) * SHAPE_RADII) * broadcast(radius)

        return compute_distance, radius


@dataclass(frozen=True, eq=False)
class Slices:
    """Each sample's slices along the first axis; all fields are (batch,)."""

    spacing_mm: Tensor
    origin_mm: Tensor
    thickness: Tensor
    """As a share of the spacing."""
    label_threshold: Tensor
    """The share of a slice's thickness that a lesion must fill to be labelled in it."""

    def create_resampler(self, positions: Tensor, is_active: Tensor) -> Callable[..., Tensor]:
        """Return a function that averages volumes at ``positions`` into slices and interpolates them back."""
        size, first_mm = positions.shape[1], positions[:, 0, 0, 0, 0]
        voxel_mm, axis = positions[:, 1, 0, 0, 0] - first_mm, torch.arange(size, dtype=torch.float32)
        is_active = (is_active & (self.spacing_mm > 1.15 * voxel_mm))[:, None]
        step = torch.where(is_active, (self.spacing_mm / voxel_mm)[:, None], 1)
        shift = is_active * ((first_mm - self.origin_mm) / self.spacing_mm % 1)[:, None]
        centres = (torch.arange(size + 1) - shift) * step
        half_thickness = (step * self.thickness[:, None]).clamp(min=1)[..., None] / 2
        distance = (centres.clamp(0, size - 1)[..., None] - axis).abs()
        average = functional.normalize((half_thickness + 0.5 - distance).clamp(0, 1), 1, -1)
        linear = (1 - (axis[:, None] - centres[:, None]).abs() / step[..., None]).clamp(min=0)

        def resample(volumes: Tensor, *, is_label: bool = False, is_nearest: bool = False) -> Tensor:
            slices = average @ volumes.flatten(2)
            if is_label:
                sharpened = ((slices - self.label_threshold[:, None, None]) * 3.5 + 0.5).clamp(0, 1)
                slices = torch.where(is_active[..., None], sharpened, slices)
            return (((linear >= 0.5).float() if is_nearest else linear) @ slices).view_as(volumes)

        return resample


def simulate_lesion_change(
    hu: Tensor, liver_hu: Tensor, distance: Tensor, radius: Tensor, voxel_mm: Tensor, contrast_scale: Tensor
) -> Tensor:
    """Return the change in HU that inserts lesions with the signed ``distance`` and keeps the scan's noise.

    Lesions are dark or bright, and may have a necrotic core, a faint periphery, a rim and a texture.
    """
    count, size = hu.shape[:2]
    coarse, medium, fine = (draw_smooth_noise(count, size, cell_count) for cell_count in (4, 9, 17))
    is_bright = draw_bernoulli(0.12, count)
    darkness = torch.minimum(draw_uniform(18, 95, count), (liver_hu - 3).clamp(min=22))
    contrast = torch.where(is_bright, draw_log_uniform(18, 70, count), -darkness)
    blur_mm = draw_log_uniform(0.35, 1.3, count) + radius * draw_uniform(0, 0.07, count)
    # Conventions differ: some references lie well outside the visible edge, and only the prompt shows it.
    generous_mm = draw_bernoulli(0.3, count) * torch.rand(count) * (0.25 * radius).clamp(max=4)
    margin_mm = 0.25 + 0.35 * torch.randn(count) + 0.4 * blur_mm * torch.rand(count) + generous_mm
    visible = distance - broadcast(margin_mm)
    visible += medium * broadcast(draw_uniform(0, 0.06, count) * radius)
    visible += coarse * broadcast(draw_uniform(0, 0.05, count) * radius)
    edge_mm = (0.6 * blur_mm).maximum(0.2 * voxel_mm)
    opacity = torch.sigmoid(visible / (broadcast(edge_mm) * (0.35 * coarse.flip(1)).exp()))
    core_depth = (
        visible / broadcast(radius) + 0.12 * medium.flip(2) - broadcast(draw_uniform(0.12, 0.5, count))
    )
    core = torch.sigmoid(14 * core_depth)
    min_periphery = torch.where(radius > 16, 0.25, 0.45).maximum(16 / contrast.abs())
    periphery = broadcast(1 - draw_bernoulli(0.55, count) * torch.rand(count) * (1 - min_periphery))
    texture_hu = torch.rand(count) ** 2 * (radius / 1.2).clamp(3, 15)
    texture = (medium.flip(3) + 0.7 * fine + 0.7 * coarse.flip(2)) * broadcast(texture_hu)
    difference = broadcast(contrast) * (periphery + (1 - periphery) * core) + texture
    difference -= core * broadcast(is_bright * draw_bernoulli(0.4, count) * draw_uniform(20, 80, count))
    rim = torch.exp(-((visible / broadcast(draw_uniform(1, 2.5, count))) ** 2)) * (1 + 0.4 * coarse)
    rim *= broadcast(contrast_scale * draw_bernoulli(0.15, count) * draw_uniform(5, 25, count))
    smoothed = blur_volumes(hu, (1.3 / voxel_mm).clamp(min=0.7))
    return opacity * (broadcast(liver_hu) + broadcast(contrast_scale) * difference - smoothed) + rim


def simulate_other_body(positions: Tensor) -> Tensor:
    """Return HU of body parts without a liver: heads, limbs, and chests or pelvises with a central organ."""
    count, size = positions.shape[:2]
    kind = broadcast(draw_indices([0.45, 0.3, 0.25], count))
    is_head, is_limb = kind == 0, kind == 1
    texture = draw_smooth_noise(count, size, 14)
    offset = positions - positions.mean((1, 2, 3), keepdim=True) + broadcast(draw_uniform(-60, 60, count, 3))
    offset = offset + 3 * draw_smooth_noise(count, size, 4)[..., None]

    def draw_value(low: float, high: float) -> Tensor:
        return broadcast(draw_uniform(low, high, count))

    semi_axes = broadcast(draw_uniform(55, 100, count, 3))
    outer_axes = torch.where(is_head[..., None], semi_axes, semi_axes * torch.tensor([30.0, 1, 1]))
    radius = compute_norm(offset / (outer_axes * torch.where(kind == 2, 1.8, 1)[..., None]))
    air, bone = WINDOW_HU
    brain = torch.where(
        radius + 0.06 * texture < draw_value(0, 0.3), 8, draw_value(22, 50) + draw_value(0, 5) * texture
    )
    head = torch.where(radius < draw_value(0.86, 0.95), brain, torch.where(radius < 1, bone, 10))
    muscle = torch.where(texture > draw_value(1, 4), air, draw_value(35, 80))
    shaft = compute_norm(offset / outer_axes - broadcast(draw_uniform(-0.3, 0.3, count, 3)))
    limb = torch.where(shaft < draw_value(0.13, 0.3), bone, muscle)
    organ = compute_norm(offset / semi_axes) < draw_value(0.5, 0.9)
    blood = draw_value(5, 220) - (texture.flip(1) > draw_value(0, 2)) * draw_value(0, 60)
    wall = torch.where((radius < 0.9) & (texture.flip(2) > 0.8), bone, muscle)
    trunk = torch.where(organ, blood, torch.where(radius > draw_value(0.65, 0.88), wall, air))
    hu = torch.where(radius < 1.05, torch.where(is_head, head, torch.where(is_limb, limb, trunk)), air)
    return blur_volumes(hu, draw_uniform(0.3, 0.6, count))


def augment_intensity(
    hu: Tensor, liver: Tensor, liver_hu: Tensor, voxel_mm: Tensor, strength: Tensor, *, min_gain: float
) -> tuple[Tensor, Tensor]:
    """Vary enhancement, steatosis, sharpness, noise and the stored window.

    Args:
        hu: (batch, k, j, i) CT values.
        liver: Each voxel's share of liver.
        liver_hu: (batch,) parenchymal HU.
        voxel_mm: (batch,) voxel size.
        strength: (batch,) factor on noise and shading.
        min_gain: The least enhancement, relative to the scan's own.

    Returns:
        The new ``hu`` and ``liver_hu``.
    """
    count, size = hu.shape[:2]
    inversion = broadcast(1.6 * draw_bernoulli(0.03, count))
    hu = hu + inversion * liver * (broadcast(liver_hu) - hu)
    steatosis_hu = draw_bernoulli(0.12, count) * draw_uniform(-35, 10, count)
    gain = torch.where(
        draw_bernoulli(0.2, count), draw_uniform(min_gain, 1, count), draw_log_uniform(0.7, 1.35, count)
    )
    offset_hu = 10 * torch.randn(count)
    shading = draw_smooth_noise(count, size, 4) * broadcast(strength * draw_uniform(0, 5, count))
    soft_tissue = ((hu + 40) / 60).clamp(0, 1)
    hu = hu + soft_tissue * ((hu - 45) * broadcast(gain - 1) + broadcast(offset_hu) + shading)
    hu = hu + liver * soft_tissue * broadcast(steatosis_hu)
    liver_hu = 45 + (liver_hu - 45) * gain + offset_hu + steatosis_hu
    hu = blur_volumes(hu, draw_bernoulli(0.25, count) * draw_uniform(0.3, 0.9, count) / voxel_mm)
    noise = blur_volumes(torch.randn_like(hu), draw_uniform(0.2, 0.7, count) / voxel_mm)
    noise_hu = (
        strength * draw_bernoulli(0.7, count) * draw_uniform(0, 20, count) / voxel_mm.clamp(min=1) ** 0.7
    )
    hu = hu + soft_tissue * noise * broadcast(noise_hu / noise.std((1, 2, 3)))
    ceiling = torch.where(draw_bernoulli(0.2, count), (liver_hu + 30).clamp(min=160), WINDOW_HU[1])
    return torch.minimum(hu, broadcast(ceiling)), liver_hu
