"""Non-contrast and arterial scans, simulated from a portal venous one. No real non-contrast scan is used."""

import numpy as np
from scipy import ndimage

from tumorseg.imaging.volume import Volume
from tumorseg.liver.aorta import locate_aorta


def simulate_phase(ct, liver_mask, *, liver_hu, aorta_hu=None, noise_hu=8):
    """Remove the enhancement, but keep the spine's density; then set the liver and, if given, the aorta."""
    liver = liver_mask.resample_mask(ct.grid)
    centres_ras, _ = locate_aorta(ct, ct.grid.to_ras(np.argwhere(liver).mean(axis=0)))
    x, y, z = np.moveaxis(ct.grid.compute_centres_ras().astype(np.float32), -1, 0)
    x, y = (
        position - np.interp(z, centres_ras[:, 2], centres_ras[:, axis])
        for axis, position in enumerate((x, y))
    )
    original = ct.array.astype(np.float32)
    is_spine = (y < -13) & (np.abs(x - 10) < 30) & ~liver
    voxels = np.where((original < 42) | is_spine, original, 42 + 0.03 * (original - 42))
    voxels[ndimage.binary_erosion(liver)] = liver_hu
    if aorta_hu:
        voxels[(np.hypot(x, y) < 11) & (original > 80)] = aorta_hu
    voxels += np.random.default_rng(0).normal(0, noise_hu, voxels.shape)
    return Volume(np.rint(voxels).astype(np.int16), ct.grid)
