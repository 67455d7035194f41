"""What SimpleITK, the tests' independent reader, gives as a volume."""

import SimpleITK as sitk

from tumorseg.imaging.itk import get_sitk_grid, get_voxel_view
from tumorseg.imaging.volume import Volume


def from_sitk(image: sitk.Image) -> Volume:
    """A scalar 2D or 3D image as a volume that shares its voxels."""
    voxels = get_voxel_view(image)
    return Volume(voxels[None] if image.GetDimension() == 2 else voxels, get_sitk_grid(image))
