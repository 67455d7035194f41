"""How much a liver lesion has grown or shrunk, estimated from two CTs by matching its scaled mask."""

import numpy as np
from scipy import fft, ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal import visibility
from tumorseg.longitudinal.registration import transform_volume
from tumorseg.measure.matching import MIN_REMNANT_MM3, compute_voxel_centres_ras

SCALES = 1.1 ** np.arange(-14, 10)
"""From 0.26 to 2.4 times the earlier diameter."""
MAX_GROWTH_MM = 30.0
SPACING_MM = 1.0
MAX_VOXELS_ACROSS = 48
SHIFT_MM = 4.0
CONTRAST_THRESHOLD = 0.45
"""A voxel counts for the lesion from this share of the lesion's contrast."""
PEAK_PERCENTILE = 98
MIN_CONTRAST_SHARE = 0.5
"""The lesion's contrast in the later image is taken as at least this share of the earlier one."""


def estimate_scale_change(mask: Volume, source: Volume, other: Volume) -> Array | None:
    """Find the scaling and shift under which a lesion's mask fits a second CT as it fits the first.

    The same fit runs on both images and the two are compared, so a reader's generous or tight segmentation
    is carried over, and an unchanged image gives the identity.

    Args:
        mask: The lesion in ``source``, on its smallest crop.
        source: CT in HU.
        other: CT in HU, transformed into the coordinates of ``source``.

    Returns:
        A 4 x 4 similarity transform without rotation; None if ``other`` shows nothing like the lesion or is
        in another contrast phase, or if the lesion is too faint in ``source``.
    """
    centre_ras = compute_voxel_centres_ras(mask).mean(axis=0)
    radii_mm = (
        np.abs(mask.grid.compute_corners_ras() - centre_ras).max(axis=0) + mask.grid.spacing_mm[::-1] / 2
    )
    scales = SCALES[(SCALES - 1) * radii_mm.max() <= MAX_GROWTH_MM / 2]
    extent_mm = np.maximum(scales[-1] * radii_mm + SHIFT_MM, radii_mm + visibility.MARGIN_MM)
    spacing_mm = max(SPACING_MM, 2 * extent_mm.max() / MAX_VOXELS_ACROSS)
    shape = np.array([fft.next_fast_len(int(n), real=True) for n in np.ceil(2 * extent_mm / spacing_mm)])
    grid = Grid.from_steps(shape[::-1], [spacing_mm] * 3, centre_ras - shape // 2 * spacing_mm)
    evidence = _compute_evidence(mask, source, other, grid)
    if evidence is None:
        return None
    weights = Volume(mask.array.astype(np.float32), mask.grid).resample_to(grid, fill=0)
    spectra = fft.rfftn(evidence, axes=(1, 2, 3))
    distance_mm = np.linalg.norm(grid.compute_centres_ras() - centre_ras, axis=-1)
    scores = np.empty((2, len(scales)))
    positions_ras = np.empty((2, len(scales), 3))
    for index, scale in enumerate(scales):
        template = transform_volume(weights, _create_scaling(scale, centre_ras, centre_ras)).resample_to(grid)
        # Circular cross-correlation: the grid's margin keeps the allowed shifts from wrapping around.
        products = spectra * fft.rfftn(fft.ifftshift(template.array)).conj()
        sums = fft.irfftn(products, grid.shape, axes=(1, 2, 3))
        max_shift_mm = max(SHIFT_MM, spacing_mm) + abs(1 - scale) * radii_mm.min() / 2
        sums = np.where(distance_mm <= max_shift_mm, sums, -np.inf).reshape(2, -1)
        scores[:, index] = sums.max(axis=1) * grid.voxel_volume_mm3
        positions_ras[:, index] = grid.to_ras(np.transpose(np.unravel_index(sums.argmax(axis=1), grid.shape)))
    if scores.max(axis=1).min() < MIN_REMNANT_MM3 * (1 - CONTRAST_THRESHOLD) / 2:
        return None
    before, after = scores.argmax(axis=1)
    return _create_scaling(scales[after] / scales[before], positions_ras[0, before], positions_ras[1, after])


def _compute_evidence(mask: Volume, source: Volume, other: Volume, grid: Grid) -> Array | None:
    """Return (2, k, j, i): for each image, positive where a voxel looks like the lesion."""
    inside = mask.resample_mask(grid)
    images_hu = np.stack([visibility.resample_smoothed(image, grid) for image in (source, other)])
    distance_mm = ndimage.distance_transform_edt(~inside, grid.spacing_mm)
    is_far = distance_mm > visibility.TOLERANCE_MM
    is_liver = is_far & (images_hu.min(axis=0) > visibility.MIN_LIVER_HU)
    if not (inside.any() and is_liver.any()):
        return None
    levels = np.array([visibility.estimate_background(values[is_liver])[0] for values in images_hu])
    source_contrast = visibility.estimate_contrast(images_hu[0][inside], levels[0])
    if abs(source_contrast) < visibility.MIN_CONTRAST_HU or np.ptp(levels) > visibility.SAME_PHASE_HU:
        return None
    # Peaks are compared, since most of a shrunken lesion's old mask is liver.
    is_fat = (images_hu < visibility.FAT_HU) & (np.median(images_hu[0][inside]) > visibility.FAT_HU)
    differences = np.where(is_fat[:, inside], 0, images_hu[:, inside] - levels[:, None])
    source_peak, other_peak = np.percentile(np.sign(source_contrast) * differences, PEAK_PERCENTILE, axis=1)
    share = np.clip(
        other_peak / max(source_peak, abs(source_contrast)), MIN_CONTRAST_SHARE, 1 / MIN_CONTRAST_SHARE
    )
    contrasts = np.array([source_contrast, share * source_contrast])
    likeness = np.clip((images_hu.T - levels) / contrasts, 0, 1).T
    # Fat, and tissue beside the lesion that looked like it before, such as muscle, are not the lesion.
    excluded = is_fat.any(axis=0) | (is_far & (likeness[0] > CONTRAST_THRESHOLD))
    iterations = round(visibility.FAT_BLUR_MM / grid.spacing_mm[0]) or 1
    excluded = ndimage.binary_dilation(excluded, iterations=iterations)
    return np.where(excluded, np.where(inside, 0, -CONTRAST_THRESHOLD), likeness - CONTRAST_THRESHOLD).astype(
        np.float32
    )


def _create_scaling(scale: float, source_ras: Array, destination_ras: Array) -> Array:
    """Return the 4 x 4 isotropic scaling that maps ``source_ras`` to ``destination_ras``."""
    matrix = np.diag([scale, scale, scale, 1.0])
    matrix[:3, 3] = destination_ras - scale * source_ras
    return matrix
