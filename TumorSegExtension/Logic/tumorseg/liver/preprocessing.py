"""Checks and reorientation of a CT before the liver method reads it."""

from itertools import permutations

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

SAMPLES_PER_AXIS = 28


def require_hounsfield(ct: Volume) -> None:
    """Check that a CT is in HU. A crop wholly within the liver has no negative values, and passes.

    Raises:
        InputError: If the values are not finite, or look normalised, windowed or like those of an MR image.
    """
    sample = ct.array[tuple(slice(None, None, n // SAMPLES_PER_AXIS + 1) for n in ct.grid.shape)].astype(
        float
    )
    sample = sample[np.isfinite(sample)]
    if not sample.size:
        raise InputError("The CT holds NaN or infinite values where it is needed; replace them first.")
    low, high = sample.min(), sample.max()
    # A CT that was clipped to a window has its air at the window's lower bound.
    body = sample[sample > (low + 5 if -205 < low < -150 else -200)]
    if max(-low, high) < 20:
        cause = "it seems to be normalised, or a mask"
    elif not body.size or np.median(body) < -150:
        cause = "it holds no soft tissue"
    elif np.median(body) > 300:
        cause = "it seems to be an MR image, or a CT without its rescale intercept"
    elif low >= 0 and np.mean(sample <= 0.04 * high) > 0.05:
        cause = "it seems to be an MR image, or a CT saved with a display window"
    else:
        return
    raise InputError(
        f"The image's values run from {low:g} to {high:g}, which are not Hounsfield units: {cause}. "
        "The liver method needs the original contrast-enhanced CT."
    )


def reorient_to_anatomical(volume: Volume) -> Volume:
    """Return a view whose axes run as nearly as possible towards superior, anterior and right."""
    steps = volume.grid.steps_mm / volume.grid.spacing_mm[:, None]
    order = list(max(permutations(range(3)), key=lambda axes: np.abs(steps[axes, [2, 1, 0]]).sum()))
    signs = np.sign(steps[order, [2, 1, 0]])[:, None]
    return volume.reorient_like(Grid.from_steps((1, 1, 1), steps[order] * signs))
