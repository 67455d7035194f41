"""Prompts and correction points for a batch of masks, drawn on the training device."""

import math

import torch
from torch import Tensor

from tumorseg.liver.encoding import (
    EXCLUDE_CHANNEL,
    FOV_PER_EXTENT,
    FOV_RANGE_MM,
    INCLUDE_CHANNEL,
    POINT_FOVS_MM,
    PromptBatch,
    PromptKind,
    broadcast,
    compute_initial_fov,
    encode_point,
)
from tumorseg.study.liver.network.random_fields import (
    blur_volumes,
    draw_bernoulli,
    draw_indices,
    draw_uniform,
)

KIND_WEIGHTS = (0.3, 0.3, 0.07, 0.33)
PLANE_WEIGHTS = (0.92, 0.055, 0.025)
"""How often a line or flat box is drawn across each axis."""
_ANGLE_COUNT = 12
_FAR = 1e4


def draw_prompts(mask: Tensor, positions: Tensor) -> tuple[PromptBatch, Tensor, Tensor]:
    """Draw a prompt on each mask, and a view for it.

    Args:
        mask: (batch, n, n, n) non-empty boolean masks.
        positions: Their voxel centres, in cubes around the origin.

    Returns:
        The prompts, and each view's (batch, 3) centre and (batch,) field of view in mm.
    """
    count, axis = len(mask), positions[:, :, 0, 0, 0]
    rows, voxel_mm = torch.arange(count), (axis[:, 1] - axis[:, 0])[:, None]
    profiles = torch.stack([mask.any(others) for others in ((2, 3), (1, 3), (1, 2))], 1)
    low = torch.where(profiles, axis[:, None], _FAR).amin(-1) - voxel_mm / 2
    high = torch.where(profiles, axis[:, None], -_FAR).amax(-1) + voxel_mm / 2
    line, flat_box = _draw_planar_prompts(mask, axis, voxel_mm)
    depth = blur_volumes(mask.float(), torch.full((count,), 2.8)) * mask
    is_deep = depth >= depth.amax((1, 2, 3), keepdim=True) * broadcast(draw_uniform(0.6, 0.95, count))
    point = positions.flatten(1, 3)[rows, (is_deep * torch.rand_like(depth)).flatten(1).argmax(1)]
    kind = draw_indices(KIND_WEIGHTS, count)
    start, end = torch.stack([line, _draw_boxes(low, high), flat_box, torch.stack([point, point])])[
        kind, :, rows
    ].unbind(1)
    prompts = PromptBatch(kind, (start + end) / 2, (end - start) / 2, torch.eye(3).expand(count, 3, 3))
    return prompts, *_draw_views(prompts, (low + high) / 2, (high - low).amax(1))


def add_correction_point(inputs: Tensor, error: Tensor, truth: Tensor, positions: Tensor) -> Tensor:
    """Add an include or exclude point deep in each ``error`` mask to ``inputs``, in place.

    Returns:
        The error that lies away from the new point.
    """
    rows, voxel_mm = torch.arange(len(inputs)), positions[:, 1, 0, 0, 0] - positions[:, 0, 0, 0, 0]
    sigma = torch.full_like(voxel_mm, 1.2)
    depth = sum(blur_volumes(error * side, sigma) * error * side for side in (truth, ~truth))
    score, index = (depth * (1 + 0.3 * torch.rand_like(error))).flatten(1).max(1)
    peak = encode_point(positions, positions.flatten(1, 3)[rows, index], voxel_mm, torch) * broadcast(
        score > 0.05
    )
    is_include = broadcast(truth.flatten(1)[rows, index])
    for channel, is_used in ((INCLUDE_CHANNEL, is_include), (EXCLUDE_CHANNEL, ~is_include)):
        inputs[..., channel] = torch.maximum(inputs[..., channel], peak * is_used)
    return error * (1 - (8 * peak).clamp(max=1))


def _draw_boxes(low: Tensor, high: Tensor) -> Tensor:
    """Return (2, batch, 3) corners of usual, tight and loose boxes."""
    count = len(low)
    share = draw_uniform(0.1, 0.9, count, 3)
    loose = (
        torch.stack([share, 1 - share])
        * draw_uniform(0.9, 2.5, count, 1)
        * draw_uniform(0.85, 1.15, count, 3)
    )
    margins = torch.stack(
        [draw_uniform(0.08, 0.42, 2, count, 3), draw_uniform(-0.03, 0.2, 2, count, 3), loose]
    )
    margin = margins[draw_indices([0.55, 0.12, 0.33], count), :, torch.arange(count)].transpose(0, 1)
    margin_mm = torch.maximum(margin * (high - low), draw_uniform(1, 2.5, count, 1) * (margin > 0.08))
    return torch.stack([low - margin_mm[0], high + margin_mm[1]])


def _draw_planar_prompts(mask: Tensor, axis: Tensor, voxel_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (2, batch, 3) ends of a longest in-plane diameter, and the corners of a box on its plane."""
    count, rows = len(mask), torch.arange(len(mask))
    normal = draw_indices(PLANE_WEIGHTS, count)
    planar = torch.stack([mask, mask.transpose(1, 2), mask.transpose(1, 3)])[normal, rows]
    permutation = torch.tensor([[0, 1, 2], [1, 0, 2], [2, 1, 0]])[normal]
    angles = torch.arange(_ANGLE_COUNT) * math.pi / _ANGLE_COUNT
    direction = torch.stack([angles.cos(), angles.sin()], 1)
    row_low = torch.where(planar, axis[:, None, None], _FAR).amin(-1)
    row_high = torch.where(planar, axis[:, None, None], -_FAR).amax(-1)
    row_positions = axis[:, None].expand_as(row_low).repeat(1, 1, 2)
    rim = torch.stack([row_positions, torch.cat([row_low, row_high], -1)], -1)
    on_rim, projection = (rim[..., 1].abs() < _FAR / 2)[..., None], rim @ direction.T
    far, far_index = torch.where(on_rim, projection, -_FAR).max(2)
    near, near_index = torch.where(on_rim, projection, _FAR).min(2)
    best = ((far - near) * (1 + 0.015 * torch.randn_like(far))).flatten(1).argmax(1)
    plane, angle = best // _ANGLE_COUNT, best % _ANGLE_COUNT
    # A thick slice spans several equal planes, and prompts lie on its centre.
    is_same = (planar == planar[rows, plane][:, None]).flatten(2).all(2)
    plane_mm = (axis * is_same).sum(1, keepdim=True) / is_same.sum(1, keepdim=True)

    def lift(points: Tensor) -> Tensor:
        return torch.cat([plane_mm.expand(2, -1, -1), points], 2).gather(2, permutation.expand(2, -1, -1))

    outwards = torch.tensor([-1.0, 1.0])[:, None, None]
    ends = torch.stack([rim[rows, plane, index[rows, plane, angle]] for index in (near_index, far_index)])
    error_mm = (0.04 * (ends[1] - ends[0]).norm(dim=1, keepdim=True)).clamp(min=0.7)
    ends = ends + outwards * direction[angle] * draw_uniform(-0.4, 0.4, count, 1)
    ends = ends + error_mm * draw_uniform(0.6, 1.4, count, 1) * torch.randn(2, count, 2)
    section, section_rim = on_rim[rows, plane], rim[rows, plane]
    low, high = (
        torch.where(section, section_rim, _FAR).amin(1),
        torch.where(section, section_rim, -_FAR).amax(1),
    )
    margin_mm = (draw_uniform(0.03, 0.42, 2, count, 2) * (high - low)).clamp(min=1.5) + voxel_mm / 2
    return lift(ends), lift(torch.stack([low, high]) + outwards * margin_mm)


def _draw_views(prompts: PromptBatch, lesion_centre: Tensor, extent_mm: Tensor) -> tuple[Tensor, Tensor]:
    """Return first views, and refined views centred on an imperfect earlier mask."""
    count, is_point = len(extent_mm), prompts.kind == PromptKind.POINT
    is_wide = draw_bernoulli(torch.where(extent_mm > 40, 0.65, 0.25), count)
    first_fov = torch.where(
        is_point, torch.tensor(POINT_FOVS_MM)[is_wide.long()], compute_initial_fov(prompts, torch)
    )
    is_loose = (prompts.kind == PromptKind.BOX) & (first_fov > 2.4 * extent_mm)
    is_refined = draw_bernoulli(torch.tensor([0.15, 0.15, 0.15, 0.55])[prompts.kind] + 0.3 * is_loose, count)
    spread = torch.randn(count) * torch.where(is_point, 0.35, 0.2)
    fov = (FOV_PER_EXTENT * extent_mm * spread.exp()).clamp(*FOV_RANGE_MM)
    centre = lesion_centre + 0.09 * extent_mm[:, None] * torch.randn(count, 3)
    near_point = prompts.centre + (centre - prompts.centre).clamp(-0.3 * fov[:, None], 0.3 * fov[:, None])
    centre = torch.where(is_point[:, None], near_point, centre)
    return torch.where(is_refined[:, None], centre, prompts.centre), torch.where(is_refined, fov, first_fov)
