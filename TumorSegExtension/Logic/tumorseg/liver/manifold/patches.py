"""Downsampled crops of the CT. Their resolution follows the lesion's size, which bounds the cost."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume

WINDOW_HU = (-40.0, 300.0)
"""Clipping makes fat equal to air, and all bone equal."""
MIN_RESOLUTION_MM = 0.8
SMOOTHING_SIGMA = 1.4
"""Of ``Patch.smooth``, in multiples of the resolution."""


@dataclass(frozen=True, eq=False)
class Patch:
    """A downsampled crop of the CT, with cached copies blurred at two scales."""

    fine: Volume
    """Windowed HU as float32."""
    resolution_mm: float

    def blur_gaussian(self, relative_sigma: float) -> Array:
        """Return the voxels blurred with a sigma of ``relative_sigma`` times ``resolution_mm``."""
        sigma = relative_sigma * self.resolution_mm / self.fine.grid.spacing_mm
        return ndimage.gaussian_filter(self.fine.array, sigma, mode="nearest", truncate=2.5)

    @cached_property
    def smooth(self) -> Volume:
        return Volume(self.blur_gaussian(SMOOTHING_SIGMA), self.fine.grid)

    @cached_property
    def soft(self) -> Volume:
        return Volume(self.blur_gaussian(SMOOTHING_SIGMA / 2), self.fine.grid)


def downsample_ct(ct: Volume, resolution_mm: float) -> Volume:
    """Clip a CT to ``WINDOW_HU`` and downsample it by a whole factor along each axis.

    Args:
        ct: In HU.
        resolution_mm: The approximate spacing of the result.

    Returns:
        float32 HU. Each voxel is the mean of at most eight voxels of its block.

    Raises:
        InputError: If a voxel that is read is NaN or infinite.
    """
    shape = np.array(ct.grid.shape)
    factors = np.clip(np.floor(resolution_mm / ct.grid.spacing_mm + 0.35).astype(int), 1, shape)
    output_shape = shape // factors
    tap_offsets = [sorted({f // 4, f - 1 - f // 4}) for f in factors]
    total = np.zeros(output_shape, np.float32)
    for offsets in product(*tap_offsets):
        subsampled = ct.crop(
            tuple(slice(o, n * f, f) for o, n, f in zip(offsets, output_shape, factors, strict=True))
        )
        total += np.clip(subsampled.require_finite_values("The CT").array.astype(np.float32), *WINDOW_HU)
    total /= np.prod([len(offsets) for offsets in tap_offsets])
    steps = ct.grid.steps_mm * factors[:, None]
    return Volume(total, Grid.from_steps(output_shape, steps, ct.grid.to_ras((factors - 1) / 2)))


def estimate_liver_hu(values_hu: Array) -> float:
    """Return the mode of the soft-tissue values, which around a lesion is the liver's attenuation."""
    tissue = np.sort(values_hu[values_hu > WINDOW_HU[0] + 35], axis=None)
    if len(tissue) < 8:
        return float(np.median(values_hu))
    third = len(tissue) // 3
    start = int(np.argmin(tissue[third:] - tissue[:-third]))
    return float(tissue[start + third // 2])
