"""What the speed benchmark's parts share to build large inputs from real scans."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumorseg import Grid, Volume
from tumorseg.imaging.itk import to_sitk

CT_CASE = "ircad-01"
"""A CT with its full range of HU."""


def pad_volume(volume: Volume, shape: tuple[int, ...], mode: str = "symmetric") -> Volume:
    """Pad to the (k, j, i) ``shape``; by default with mirror images, which cost as much as real voxels."""
    padding = [(0, target - size) for target, size in zip(shape, volume.grid.shape, strict=True)]
    return Volume(np.pad(volume.array, padding, mode), Grid(shape, volume.grid.ijk_to_ras))


def write_uncompressed(volume: Volume, path: Path) -> Path:
    """Write an uncompressed NRRD file, and return ``path``."""
    sitk.WriteImage(to_sitk(volume), path)
    return path


def format_shape(shape: tuple[int, ...]) -> str:
    """Return a (k, j, i) shape as columns x rows x slices."""
    return " x ".join(map(str, shape[::-1]))
