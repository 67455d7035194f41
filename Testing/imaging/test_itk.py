import gc

import numpy as np
import pytest
import SimpleITK as sitk

from support.dicom_files import GRIDS, assert_same_volume, create_noise_volume
from support.itk import from_sitk
from tumorseg.imaging.itk import to_sitk
from tumorseg.imaging.volume import Volume


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_conversion_preserves_voxel_positions(grid):
    volume = create_noise_volume(grid=grid).crop((slice(1, 4), slice(None, None, -1), slice(2, 5)))
    image = to_sitk(volume)
    left, posterior, superior = image.TransformIndexToPhysicalPoint((1, 7, 2))
    np.testing.assert_allclose((-left, -posterior, superior), volume.grid.to_ras((2, 7, 1)))
    assert image[1, 7, 2] == volume.array[2, 7, 1]
    assert_same_volume(from_sitk(image), volume)


def test_the_voxels_outlive_the_image():
    mask = Volume(create_noise_volume().array > 500, GRIDS["axial"])
    array = from_sitk(to_sitk(mask)).array[1:]
    gc.collect()
    others = [sitk.Image(16, 12, 5, sitk.sitkUInt8) + 7 for _ in range(20)]
    assert others[0][0, 0, 0] == 7
    np.testing.assert_array_equal(array, mask.array[1:])
