"""The candidate channels of the MRF, and the context that the default model also learns from."""

import numpy as np
from scipy import ndimage

from tumorseg.breast.contrast import FINE_BLUR_MM, LesionContrast, compute_window_shape, fill_holes
from tumorseg.breast.kinetics import enhancement as k
from tumorseg.breast.search import PhasePatch, blur_gaussian, compute_offsets_mm
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Line, Prompt

SCALE_FREE = ("early_subtraction", "late_subtraction", "late_change", "early_enhancement", "pre_contrast")
SLOPES = (k.WASH_IN.name, k.WASH_OUT.name)
CONTEXT_FEATURES = 22
MAX_FACE_DISTANCE_MM = 12.0
"""A face of the box that is further away than this tells nothing more."""
TISSUE_FRACTION, TISSUE_PERCENTILE = 0.6, 95


def compute_tissue_floor(pre: Array, floor: float) -> float:
    """Compute the minimum divisor of eq. 8 for segmentation: I-SPY's background level.

    Below it, the noise of air and suppressed fat would enhance more than the lesion does.

    Args:
        pre: Pre-contrast signal in the box.
        floor: A lower bound on the result.
    """
    return max(TISSUE_FRACTION * float(np.percentile(pre, TISSUE_PERCENTILE)), floor)


def list_paper_channels(post_phases: int) -> tuple[str, ...]:
    """Return the names of the paper's candidate channels for ``post_phases`` post-contrast phases."""
    return (*(k.create_enhancement_column(n).name for n in range(1, post_phases + 1)), k.PEAK.name, *SLOPES)


def compute_paper_channels(signal: Array, elapsed_s: Array | None, floor: float) -> dict[str, Array]:
    """Compute section III-C's candidate channels (eq. 8-12).

    Args:
        signal: (1 + phases, k, j, i) signal.
        elapsed_s: (phases,) seconds since t0, or None.
        floor: The minimum divisor of eq. 8.

    Returns:
        (k, j, i) arrays by name: each phase's enhancement, PE, and with times WIS and WOS.
    """
    relative = k.compute_enhancement(signal, floor)
    kinetics = k.compute_kinetics(relative, elapsed_s)
    maps = (*relative, kinetics.peak, kinetics.wash_in_per_s, kinetics.wash_out_per_s)
    return {
        name: values
        for name, values in zip(list_paper_channels(len(relative)), maps, strict=True)
        if values is not None
    }


def compute_scale_free_channels(contrast: LesionContrast, grid: Grid) -> dict[str, Array]:
    """Compute channels that depend on neither the intensity scale, the number of phases nor their times.

    Returns:
        (k, j, i) arrays on ``grid``, by the names in ``SCALE_FREE``.
    """
    early, late, pre = (
        contrast.early_fine,
        blur_gaussian(contrast.late, FINE_BLUR_MM, grid),
        blur_gaussian(contrast.pre, FINE_BLUR_MM, grid),
    )
    relative = np.clip(early / pre / max(contrast.relative_enhancement, 1e-3), -1, 3)
    brightness = np.clip(np.log(pre / pre[contrast.initial_mask].mean()), -2, 2)
    early, late = np.clip(early, -1, 2.5), np.clip(late, -1, 2.5)
    return dict(zip(SCALE_FREE, (early, late, late - early, relative, brightness), strict=True))


def compute_context_features(
    patch: PhasePatch, contrast: LesionContrast, channels: dict[str, Array], prompt: Prompt, image: Grid
) -> list[Array | float]:
    """Compute the perceptron's features of a voxel's neighbourhood, which the paper does not have.

    Args:
        patch: The phases around the lesion.
        contrast: The patch's normalised subtractions.
        channels: From ``compute_scale_free_channels``.
        prompt: The user's prompt.
        image: The whole image's grid.

    Returns:
        ``CONTEXT_FEATURES`` values, each of which broadcasts to the patch's shape.
    """
    grid = patch.grid
    early = channels[SCALE_FREE[0]]
    early_coarse = np.clip(contrast.early_coarse, -1, 2.5)
    opened = ndimage.grey_opening(early, compute_window_shape(4.0, grid), mode="nearest")
    filled_mask = fill_holes(contrast.initial_mask, grid).astype(np.float32)
    slopes = [np.gradient(early, grid.spacing_mm[a], axis=a) for a in (1, 2) if grid.shape[a] > 1]
    return [
        *channels.values(),
        np.clip(contrast.early, -1, 2.5),
        early_coarse,
        blur_gaussian(early_coarse, 4.0, grid),
        blur_gaussian(channels[SCALE_FREE[2]], 2.5, grid),
        opened,
        ndimage.grey_closing(early, (1, *compute_window_shape(7.0, grid)[1:]), mode="nearest"),
        ndimage.maximum_filter(early, compute_window_shape(6.0, grid), mode="nearest"),
        ndimage.maximum_filter(opened, compute_window_shape(7.0, grid), mode="nearest"),
        np.sqrt(sum(slope**2 for slope in slopes)),
        blur_gaussian(filled_mask, 1.0, grid),
        np.sqrt(blur_gaussian(filled_mask, 4.0, grid)),
        blur_gaussian(fill_holes(early > 0.35, grid).astype(np.float32), 1.0, grid),
        min(contrast.noise, 0.3),
        *_compute_position_features(patch, prompt, image),
    ]


def _compute_position_features(patch: PhasePatch, prompt: Prompt, image: Grid) -> list[Array | float]:
    """Depth below the box's faces and radius from its centre. A face at the image's edge says nothing."""
    box = patch.box
    offsets = compute_offsets_mm(box, patch.grid)
    depth_mm: Array = np.array(MAX_FACE_DISTANCE_MM, np.float32)
    squared: Array = np.zeros((), np.float32)
    for offset, size, axis in zip(offsets, box.size_mm, np.array(box.axes_ras), strict=True):
        for sign in (-1, 1):
            if image.contains(box.centre_ras + sign * (size / 2 + 0.1) * axis):
                depth_mm = np.minimum(depth_mm, size / 2 - sign * offset)
                squared = squared + np.maximum(2 * sign * offset / size, 0) ** 2
    if not isinstance(prompt, Line):
        return [depth_mm, np.sqrt(squared), 0.0, 0.0]
    radius = np.sqrt(sum(offset**2 for offset in offsets)) / (prompt.length_mm / 2)
    return [depth_mm, np.sqrt(squared), 1.0, np.minimum(radius, 2) - 1]
