"""Where the liver is: the organ network on a whole scan, or on the neighbourhood of some prompts."""

import numpy as np
from scipy import ndimage
from scipy.special import expit

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.resampling import resample_by_averaging
from tumorseg.imaging.volume import Volume
from tumorseg.inference.unet import SIZE_MULTIPLE, UNet
from tumorseg.liver import encoding
from tumorseg.liver.preprocessing import reorient_to_anatomical
from tumorseg.liver.views import LesionView

CONTEXT_MM = 64.0
"""How much of the scan around the prompts the organ network sees."""
READ_SPACING_MM = 1.4
"""Finer voxels are skipped when reading, since they add nothing at the organ network's resolution."""
MIN_LIVER_ML = 100.0
MAX_LIVER_ML = 8000.0
MIN_MEAN_PROBABILITY = 0.85
MIN_CERTAINTY = 0.91
"""Below this, the scan is also tried in ``FLIPPED_AXES``, in case its header misstates the orientation."""
FLIPPED_AXES = ((2,), (1, 2), (0, 2))
"""Mirrored, prone, and feet first."""
CAPSULE_MARGIN_MM = 5.0


def create_network_grid(grid: Grid, points_ras: Array, margin_mm: float, voxel_mm: float) -> Grid:
    """Return an isotropic grid for a U-Net, parallel to ``grid``, over its part around the (N, 3) points."""
    crop = grid.crop(grid.compute_window(points_ras, margin_mm))
    shape = np.ceil(crop.spacing_mm * crop.shape / voxel_mm / SIZE_MULTIPLE).astype(int) * SIZE_MULTIPLE
    steps = crop.steps_mm * (voxel_mm / crop.spacing_mm)[:, None]
    return Grid.from_steps(shape, steps, crop.compute_corners_ras().mean(axis=0) - (shape - 1) / 2 @ steps)


def predict_liver(network: UNet, ct: Volume, around_ras: Array) -> Volume:
    """Return the liver's log-odds at 4 mm, within ``CONTEXT_MM`` of the (N, 3) points ``around_ras``."""
    return _predict_log_odds(network, _downsample_ct(ct, around_ras), ct.grid)


def segment_organ(network: UNet, ct: Volume) -> Volume:
    """Return the liver's log-odds at 4 mm, which are positive in one component only.

    Raises:
        InputError: If the largest component is too small or too uncertain to be a liver.
    """
    log_odds = predict_liver(network, ct, ct.grid.compute_corners_ras())
    mask = select_largest_component(log_odds.array > 0)
    is_large = mask.sum() * log_odds.grid.voxel_volume_mm3 >= 1000 * MIN_LIVER_ML
    if is_large and _compute_certainty(log_odds) < MIN_CERTAINTY:
        hu = _downsample_ct(ct, log_odds.grid.to_ras(np.argwhere(mask)))
        flipped = [_predict_log_odds(network, hu, ct.grid, axes) for axes in FLIPPED_AXES]
        log_odds = max(log_odds, *flipped, key=_compute_certainty)
        mask = select_largest_component(log_odds.array > 0)
    if not is_large or expit(log_odds.array[mask]).mean() < MIN_MEAN_PROBABILITY:
        raise InputError(
            f"No liver was found in the CT; at least {MIN_LIVER_ML:g} mL of liver is needed. "
            "Check that it is a CT of the upper abdomen, or give a liver mask (--liver-mask)."
        )
    return Volume(np.where(mask, log_odds.array, -np.abs(log_odds.array)), log_odds.grid)


def _downsample_ct(ct: Volume, around_ras: Array) -> Volume:
    ct = reorient_to_anatomical(ct)
    grid = create_network_grid(ct.grid, around_ras, CONTEXT_MM, encoding.ORGAN_VOXEL_MM)
    strides = np.maximum(READ_SPACING_MM // ct.grid.spacing_mm, 1).astype(int)
    sparse = ct.crop(tuple(slice(None, None, stride) for stride in strides))
    return Volume(resample_by_averaging(sparse, grid, encoding.ORGAN_WINDOW_HU), grid)


def _predict_log_odds(
    network: UNet, hu: Volume, image_grid: Grid, flipped_axes: tuple[int, ...] = ()
) -> Volume:
    logits = network.compute_logits(encoding.encode_organ_inputs(np.flip(hu.array, flipped_axes)))
    log_odds = Volume(np.flip(logits[..., encoding.LIVER], flipped_axes), hu.grid)
    return log_odds.crop(hu.grid.compute_window(image_grid.compute_corners_ras()))


def _compute_certainty(log_odds: Volume) -> float:
    """Return the largest component's expected Dice times its mean probability."""
    probability, mask = expit(log_odds.array), select_largest_component(log_odds.array > 0)
    overlap, count = probability[mask].sum(), max(1, mask.sum())
    return float(2 * overlap / (probability[probability > 0.05].sum() + count) * overlap / count)


def convert_liver_mask(mask: Volume, ct: Volume) -> Volume:
    """Return a user's liver mask, from any grid, as a boolean crop of the grid of ``ct``.

    Raises:
        InputError: If the mask is empty within the CT, or too large or too small to be a liver.
    """
    extent = (mask.crop_to_foreground() or mask).grid.pad(1)
    grid = ct.grid.crop(ct.grid.compute_window(extent.compute_corners_ras()))
    liver = Volume(mask.resample_mask(grid), grid).crop_to_foreground()
    if liver is None:
        raise InputError("The liver mask is empty within the CT; check that it was made for this scan.")
    volume_ml = np.count_nonzero(liver.array) * grid.voxel_volume_mm3 / 1000
    if volume_ml > MAX_LIVER_ML:
        raise InputError(
            f"The liver mask holds {volume_ml / 1000:.1f} L; at most {MAX_LIVER_ML / 1000:g} L can be "
            "a liver. If it labels other organs too, give the liver's segment alone."
        )
    if volume_ml < MIN_LIVER_ML and not _is_truncated(liver, ct.grid):
        raise InputError(
            f"The liver mask holds {volume_ml:.3g} mL; a liver within the scan has at least "
            f"{MIN_LIVER_ML:g} mL. If it is a mask of the tumours, give the liver's instead, or none."
        )
    return liver


def _is_truncated(mask: Volume, image_grid: Grid) -> bool:
    """Whether the largest component of ``mask``, a crop of ``image_grid``, reaches the image's edge."""
    window = image_grid.locate_crop(mask.grid)
    indices = np.argwhere(select_largest_component(mask.array)) + [span.start for span in window]
    return bool(((indices == 0) | (indices + 1 == image_grid.shape)).any())


def is_in_liver(view: LesionView, liver: Volume) -> bool:
    """Whether a prompt's mask lies in the liver, or is a convincing lesion that touches it.

    Args:
        view: The lesion network's outputs.
        liver: A boolean mask on any grid.
    """
    inside = liver.resample_mask(view.grid)
    if inside[view.mask].mean() >= 0.4:
        return True
    # The organ network does not recognise a tight crop, a few slices or a masked liver; the view may.
    liver_ml = np.count_nonzero(liver.array) * liver.grid.voxel_volume_mm3 / 1000
    if liver_ml < MIN_LIVER_ML or (view.ct.grid.spacing_mm * view.ct.grid.shape).min() < CONTEXT_MM:
        return view.is_present and view.liver_probability >= MIN_MEAN_PROBABILITY
    reach = ndimage.maximum_filter(
        view.mask, 1 + 2 * int(np.ceil(CAPSULE_MARGIN_MM / view.grid.spacing_mm[0]))
    )
    return view.is_present and bool(inside[reach].any())


def select_largest_component(mask: Array) -> Array:
    """Return the largest face-connected component of a boolean array."""
    labels, count = ndimage.label(mask)
    return labels == np.bincount(labels[mask]).argmax() if count > 1 else mask
