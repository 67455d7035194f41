"""The input and output channels of the liver networks, shared by training and inference.

Functions take batches of NumPy arrays or PyTorch tensors; ``xp`` is the matching library. Positions are
millimetres along the image's (k, j, i) axes, with the slice axis first.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

WINDOW_HU = (-40.0, 240.0)
"""The range that most training scans were stored with. Fat and air are therefore one value."""
ORGAN_WINDOW_HU = (-40.0, 160.0)
ORGAN_VOXEL_MM = 4.0
DETECTOR_VOXEL_MM = 2.0
VIEW_SIZE = 32
"""Voxels along each side of the cube that the lesion network sees."""
FOV_RANGE_MM = (28.0, 400.0)
FOV_PER_EXTENT = 1.8
"""The field of view around a line or an earlier mask, relative to its longest extent."""
POINT_FOVS_MM = (56.0, 150.0)
"""The first fields of view around a point."""

LESION, TUMOR, LIVER, PRESENCE, QUALITY = range(5)
"""Output channels: the prompted lesion, any tumour, and the liver. The last two count only as means over the
prompted lesion: the log-odds that it exists, and the logit of its Dice."""
OUTPUT_CHANNELS = 5
INCLUDE_CHANNEL, EXCLUDE_CHANNEL = 10, 11
INPUT_CHANNELS = {"organ": 1, "detector": 2, "lesion": 12}


class PromptKind(IntEnum):
    LINE = 0
    BOX = 1
    FLAT_BOX = 2
    POINT = 3


@dataclass(frozen=True, eq=False)
class PromptBatch:
    kind: Any
    """(batch,) values of ``PromptKind``."""
    centre: Any
    """(batch, 3)."""
    half_size: Any
    """(batch, 3): from a line's centre to one end, or half of each side of a box; 0 across a flat box."""
    axes: Any
    """(batch, 3, 3): the rows are the directions of a box's sides; otherwise the identity."""


def broadcast(values: Any) -> Any:
    """Insert three spatial axes after the batch axis."""
    return values[:, None, None, None]


def compute_norm(vectors: Any) -> Any:
    """Return the length along the last axis."""
    return (vectors[..., 0] ** 2 + vectors[..., 1] ** 2 + vectors[..., 2] ** 2) ** 0.5


def compute_initial_fov(prompts: PromptBatch, xp: Any) -> Any:
    """Return the (batch,) field of view in mm around each line or box."""
    side = 2 * xp.amax((abs(prompts.half_size)[..., None] * abs(prompts.axes)).sum(1), 1)
    box_fov = side * xp.where(prompts.kind == PromptKind.FLAT_BOX, 1.4, 1.2)
    line_fov = FOV_PER_EXTENT * 2 * compute_norm(prompts.half_size)
    return xp.where(prompts.kind == PromptKind.LINE, line_fov, box_fov).clip(*FOV_RANGE_MM)


def encode_organ_inputs(hu: Any) -> Any:
    """Return the (..., 1) inputs of the organ network."""
    return (hu.clip(*ORGAN_WINDOW_HU)[..., None] - 90) / 50


def encode_detector_inputs(hu: Any, liver_hu: Any, xp: Any) -> Any:
    """Return the (..., 2) inputs of the detector: absolute HU, and HU relative to the parenchyma's."""
    hu = hu.clip(*WINDOW_HU)
    return xp.stack([(hu - 90) / 50, 2 * xp.tanh((hu - liver_hu) / 50)], -1)


def encode_point(positions: Any, point: Any, voxel_mm: Any, xp: Any) -> Any:
    """Return a (batch, k, j, i) peak at each (batch, 3) ``point``."""
    return xp.exp(-compute_norm(positions - broadcast(point)) / broadcast(2 * voxel_mm))


def encode_lesion_inputs(
    hu: Any, positions: Any, prompts: PromptBatch, voxel_mm: Any, slice_mm: Any, slice_origin_mm: Any, xp: Any
) -> Any:
    """Return the (batch, k, j, i, 12) inputs of the lesion network, with empty correction channels.

    Args:
        hu: (batch, k, j, i) CT values of the view.
        positions: (batch, k, j, i, 3) centres of its voxels.
        prompts: One prompt for each view.
        voxel_mm: (batch,) voxel size of the view.
        slice_mm: (batch,) slice spacing of the CT.
        slice_origin_mm: (batch,) position of any slice of the CT along k.
        xp: ``numpy`` or ``torch``.
    """
    voxel, ones = broadcast(voxel_mm), xp.ones_like(hu)
    is_line, is_box, is_flat, is_point = (broadcast(prompts.kind == kind) for kind in PromptKind)
    offset = ((positions - broadcast(prompts.centre)).reshape(len(hu), -1, 3) @ prompts.axes.mT).reshape(
        positions.shape
    )
    distance, half = compute_norm(offset), broadcast(prompts.half_size)
    half_length = compute_norm(half).clip(min=0.1)
    along = (sum(offset[..., axis] * half[..., axis] for axis in range(3)) / half_length**2).clip(-1, 1)
    is_normal = abs(half) < 1e-3
    depth = xp.where(is_normal, 1e3, abs(half)) - abs(offset)
    box_depth = xp.minimum(xp.minimum(depth[..., 0], depth[..., 1]), depth[..., 2])
    box_radius = compute_norm(offset / xp.where(is_normal, half_length[..., None], half))
    slice_voxels = broadcast(slice_mm) / voxel
    slice_phase = (positions[:, :, :1, :1, 0] - broadcast(slice_origin_mm)) / broadcast(slice_mm)
    channels = [
        (hu.clip(*WINDOW_HU) - 90) / 50,
        ones * xp.log(voxel),
        ones * (slice_voxels.clip(max=9) / 3),
        ones * (xp.cos(6.283185 * slice_phase) * (slice_voxels - 1.5).clip(0, 1)),
        is_line * xp.tanh((half_length - distance) / (4 * voxel)),
        is_line * xp.exp(-compute_norm(offset - along[..., None] * half) / (2 * voxel)),
        (is_box | is_flat) * xp.tanh(box_depth / (4 * voxel)),
        (is_box | is_flat) * xp.tanh(2 * (0.7 - box_radius)),
        is_flat * xp.exp(-compute_norm(offset * is_normal) / (3 * voxel)),
        is_point * xp.exp(-distance / (3 * voxel)),
        ones * 0,
        ones * 0,
    ]
    return xp.stack(channels, -1)
