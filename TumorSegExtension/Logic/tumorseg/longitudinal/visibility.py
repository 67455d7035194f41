"""What two registered images show at a lesion: whether it is visible in both, and whether it changed."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume

SPACING_MM = 1.5
MAX_VOXELS_ACROSS = 64
SMOOTHING_MM = 1.5
TOLERANCE_MM = 4.0
"""How far from its mask the lesion may lie in the other image."""
MARGIN_MM = 14.0
FAT_HU = -25.0
FAT_BLUR_MM = 3.0
MAX_FAT_SHARE = 0.5
"""With more fat or air at the lesion's position, the other image does not show that part of the liver."""
MIN_LIVER_HU = 20.0
MIN_CONTRAST_HU = 8.0
CONTRAST_SHARE = 1 / 3
"""A smaller remnant is fainter too, through partial volume."""
NOISE_MULTIPLE = 2.5
SAME_PHASE_HU = 35.0
"""Liver that differs by more than this is in another contrast phase, in which a lesion may not show."""
MAD_TO_SD = 1.4826

MIN_UNCHANGED_CORRELATION = 0.9
MAX_UNCHANGED_EVIDENCE = 0.25
"""The share of the intensity change that two different masks imply, below which the images refute it."""


@dataclass(frozen=True)
class VisibilityResult:
    """The largest connected region that differs from the liver as the lesion does, in each image."""

    source_mm3: float
    other_mm3: float
    is_reliable: bool
    """False if the lesion is too faint, or the images too different, for an absence to mean anything."""


def measure_visibility(mask: Volume, source: Volume, other: Volume) -> VisibilityResult:
    """Search a second CT for a lesion that was segmented in the first.

    Args:
        mask: The lesion in ``source``, on its smallest crop; not empty.
        source: CT in HU.
        other: CT in HU, transformed into the coordinates of ``source``.

    Returns:
        The volume that looks like the lesion in each image.
    """
    grid = _create_neighbourhood_grid([mask])
    spacing_mm = float(grid.spacing_mm[0])
    inside = mask.resample_mask(grid)
    if not inside.any():
        return VisibilityResult(0.0, 0.0, is_reliable=False)
    source_hu, other_hu = resample_smoothed(source, grid), resample_smoothed(other, grid)
    distance_mm = ndimage.distance_transform_edt(~inside, spacing_mm)
    is_near = distance_mm <= TOLERANCE_MM
    is_liver = ~is_near & (distance_mm <= MARGIN_MM) & (np.minimum(source_hu, other_hu) > MIN_LIVER_HU)
    if not is_liver.any():
        return VisibilityResult(0.0, 0.0, is_reliable=False)
    source_level, _ = estimate_background(source_hu[is_liver])
    other_level, other_noise = estimate_background(other_hu[is_liver])
    contrast = estimate_contrast(source_hu[inside], source_level)
    threshold = max(CONTRAST_SHARE * abs(contrast), NOISE_MULTIPLE * other_noise, MIN_CONTRAST_HU)
    in_source = np.sign(contrast) * (source_hu - source_level) > threshold
    in_other = np.sign(contrast) * (other_hu - other_level) > threshold

    # Fat, and what borders the lesion in the source image too, such as the gallbladder, are not the lesion.
    is_fat = (other_hu < FAT_HU) & (np.median(source_hu[inside]) > FAT_HU)
    excluded = ndimage.binary_dilation(
        is_fat | (in_source & ~is_near), iterations=round(FAT_BLUR_MM / spacing_mm) or 1
    )
    source_mm3, other_mm3 = (
        _count_largest_component(regions & is_near & ~excluded) * grid.voxel_volume_mm3
        for regions in (in_source, in_other)
    )
    is_comparable = abs(source_level - other_level) <= SAME_PHASE_HU and is_fat[inside].mean() < MAX_FAT_SHARE
    return VisibilityResult(source_mm3, other_mm3, is_reliable=bool(source_mm3 > 0 and is_comparable))


def is_lesion_unchanged(
    source_masks: list[Volume], source: Volume, other_masks: list[Volume], other: Volume
) -> bool:
    """Test whether two different segmentations are of one unchanged lesion.

    A true change of size turns lesion into background, or the reverse, where the masks differ. The lesion
    is unchanged if the images are nearly identical around it and show almost none of that change.

    Args:
        source_masks: The lesion's masks in ``source``.
        source: CT in HU, or an enhancement map in percent.
        other_masks: Its masks in ``other``; none if it was not segmented there.
        other: The other image. It and its masks are in the coordinates of ``source``.
    """
    grid = _create_neighbourhood_grid([*source_masks, *other_masks])
    source_inside, other_inside = (
        np.any([np.zeros(grid.shape, bool), *(mask.resample_mask(grid) for mask in masks)], axis=0)
        for masks in (source_masks, other_masks)
    )
    source_values, other_values = resample_smoothed(source, grid), resample_smoothed(other, grid)
    if not (source_values.std() > 0 and other_values.std() > 0 and (source_inside != other_inside).any()):
        return False
    if np.corrcoef(source_values.ravel(), other_values.ravel())[0, 1] < MIN_UNCHANGED_CORRELATION:
        return False
    outside = ~(source_inside | other_inside)
    larger = max((source_inside, source_values), (other_inside, other_values), key=lambda pair: pair[0].sum())
    contrast = estimate_contrast(larger[1][larger[0]], estimate_background(larger[1][outside])[0])
    difference = other_values - source_values
    difference -= np.median(difference[outside])
    implied = ndimage.gaussian_filter(
        other_inside - source_inside.astype(float), SMOOTHING_MM / grid.spacing_mm
    )
    observed_contrast = (difference * implied).sum() / (implied**2).sum()
    return bool(abs(observed_contrast) < MAX_UNCHANGED_EVIDENCE * abs(contrast))


def _create_neighbourhood_grid(masks: list[Volume]) -> Grid:
    """Return an isotropic grid that holds the masks and ``MARGIN_MM`` around them."""
    corners_ras = np.concatenate(
        [mask.grid.to_ras(list(product(*((-0.5, n - 0.5) for n in mask.grid.shape)))) for mask in masks]
    )
    size_mm = np.ptp(corners_ras, axis=0) + 2 * MARGIN_MM
    spacing_mm = max(SPACING_MM, size_mm.max() / MAX_VOXELS_ACROSS)
    shape = (size_mm[::-1] // spacing_mm + 1).astype(int)
    return Grid.from_steps(shape, [spacing_mm] * 3, corners_ras.min(axis=0) - MARGIN_MM)


def resample_smoothed(image: Volume, grid: Grid) -> Array:
    """Smooth ``image`` by ``SMOOTHING_MM`` and return its float32 values on ``grid``."""
    crop = image.crop(image.grid.compute_window(grid.compute_corners_ras()))
    smoothed = ndimage.gaussian_filter(
        crop.array, SMOOTHING_MM / crop.grid.spacing_mm, output=np.float32, truncate=2
    )
    return Volume(smoothed, crop.grid).resample_to(grid).array


def estimate_background(values: Array) -> tuple[float, float]:
    """Return the level and noise of the commonest tissue, from the shortest half of the values."""
    ordered = np.sort(values)
    half_count = len(ordered) // 2
    widths = ordered[half_count:] - ordered[: len(ordered) - half_count]
    start = int(widths.argmin())
    return float(ordered[start + half_count // 2]), float(MAD_TO_SD * widths[start] / 2)


def estimate_contrast(lesion_values: Array, background_level: float) -> float:
    """Return the signed difference from the background of the lesion's more distant quartile."""
    differences = np.percentile(lesion_values, (25, 75)) - background_level
    return float(differences[np.abs(differences).argmax()])


def _count_largest_component(mask: Array) -> int:
    return int(np.bincount(ndimage.label(mask)[0].ravel())[1:].max(initial=0))
