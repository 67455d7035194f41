"""However the same anatomy is stored, the lesion is the same."""

import numpy as np
import pytest

from support.dicom_files import create_slice_datasets, save_datasets
from tumorseg.analysis.breast import segment_breast
from tumorseg.analysis.liver import segment_liver
from tumorseg.files.images.reading import read_series, read_volume, write_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import compute_dice
from tumorseg.synthetic.samples import create_breast_sample, create_liver_sample


def reorder_axes(volume, order):
    array = volume.array.transpose(order)
    grid = Grid.from_steps(array.shape, volume.grid.steps_mm[list(order)], volume.grid.to_ras((0, 0, 0)))
    return Volume(array, grid).crop(np.s_[::-1, :, ::-1])


def assert_same_lesions(result, expected):
    for lesion, original in zip(result.lesions, expected.lesions, strict=True):
        masks = (candidate.outline.mask.resample_mask(expected.grid) for candidate in (lesion, original))
        assert compute_dice(*masks) >= 0.97
        for name in ("volume_ml", "longest_diameter_mm", "perpendicular_diameter_mm"):
            assert lesion[name] == pytest.approx(original[name], rel=0.02)


def test_liver_lesion_is_independent_of_storage_order(tmp_path):
    sample = create_liver_sample()
    ct = Volume(np.rint(sample.image.array).clip(-1024).astype(np.int16), sample.image.grid)
    save_datasets(tmp_path / "dicom", create_slice_datasets(reorder_axes(ct, (2, 0, 1)), modality="CT"))
    write_volume(reorder_axes(ct, (1, 0, 2)), tmp_path / "ct.nii")
    expected = segment_liver(ct, sample.prompts)
    for name in ("dicom", "ct.nii"):
        assert_same_lesions(segment_liver(read_volume(tmp_path / name), sample.prompts), expected)


def test_breast_lesion_is_independent_of_storage_order(tmp_path):
    sample = create_breast_sample()
    for n, order in enumerate([(2, 0, 1), (0, 1, 2), (1, 2, 0), (0, 2, 1)]):
        write_volume(reorder_axes(sample.image.phases[n], order), tmp_path / f"phase{n}.nii")
    series = read_series(
        tmp_path / "phase*", times_s=sample.image.times_s, injection_s=sample.image.injection_s
    )
    assert_same_lesions(segment_breast(series, sample.prompts), segment_breast(sample.image, sample.prompts))
