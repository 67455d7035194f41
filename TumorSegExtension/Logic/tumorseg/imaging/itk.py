"""Volumes to and from SimpleITK, whose world coordinates are LPS."""

import numpy as np
import SimpleITK as sitk

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume

LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])
"""Multiply a position or direction by this to go either way."""


class _ImageBuffer:
    """Exposes an image's buffer to numpy, and keeps the image alive as long as the array."""

    def __init__(self, image: sitk.Image) -> None:
        self.image = image
        self.__array_interface__ = sitk.GetArrayViewFromImage(image).__array_interface__


def get_voxel_view(image: sitk.Image) -> Array:
    """Return a read-only view of the image's voxels. Do not change the image afterwards."""
    return np.asarray(_ImageBuffer(image))


def get_sitk_grid(image: sitk.Image | sitk.ImageFileReader) -> Grid:
    """Return the grid of the first three axes. A 2D image is one slice of 1 mm, as in Slicer."""
    dimension = len(image.GetSize())
    spatial_dimension = min(dimension, 3)
    axes, origin, size = np.eye(3), np.zeros(3), np.ones(3, int)
    steps = np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing()
    axes[:spatial_dimension, :spatial_dimension] = steps[:spatial_dimension, :spatial_dimension]
    origin[:spatial_dimension] = image.GetOrigin()[:spatial_dimension]
    size[:spatial_dimension] = image.GetSize()[:spatial_dimension]
    return Grid.from_steps(size[::-1], axes.T[::-1] * LPS_TO_RAS, origin * LPS_TO_RAS)


def to_sitk(volume: Volume) -> sitk.Image:
    """Copy a volume to a SimpleITK image; booleans become 8-bit integers."""
    array, grid = volume.array, volume.grid
    image = sitk.GetImageFromArray(array.view(np.uint8) if array.dtype == bool else array, isVector=False)
    image.SetSpacing(grid.spacing_mm[::-1].tolist())
    image.SetOrigin((grid.to_ras((0, 0, 0)) * LPS_TO_RAS).tolist())
    image.SetDirection((grid.steps_mm / grid.spacing_mm[:, None] * LPS_TO_RAS)[::-1].T.ravel().tolist())
    return image
