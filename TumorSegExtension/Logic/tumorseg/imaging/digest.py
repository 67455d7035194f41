"""The one digest that tells whether a mask was edited, in a scene and in a result directory."""

import hashlib

import numpy as np

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume


def compute_mask_digest(mask: Volume | None, grid: Grid) -> str:
    """Compute a SHA-256 of which voxels of an image a mask covers. Saved results hold it: never change it.

    Args:
        mask: A boolean mask on the smallest crop that holds it, or None for an empty one.
        grid: The image's grid. Positions count in tenths of its voxels, which survives saving a scene.

    Returns:
        Hexadecimal digits, or "" for None.
    """
    if mask is None:
        return ""
    corners = np.rint(10 * grid.to_index(mask.grid.compute_corners_ras())).astype("<i8")
    shape = np.array(mask.array.shape, "<i8")
    return hashlib.sha256(shape.tobytes() + corners.tobytes() + np.packbits(mask.array).tobytes()).hexdigest()
