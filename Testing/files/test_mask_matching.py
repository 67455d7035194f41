"""A mask from a file must belong to the image, whichever analysis uses it."""

import nibabel as nib
import numpy as np
import pytest

from support.dicom_files import create_slice_datasets, save_datasets
from support.runs import read_csv_rows
from tumorseg.analysis.comparison import compare
from tumorseg.analysis.liver import segment_liver
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.cli.main import main
from tumorseg.errors import InputError
from tumorseg.files.dicom.export import write_dicom
from tumorseg.files.images.reading import read_labels, read_segments, read_volume, write_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume

GRID = Grid.from_steps((12, 20, 24), (2.5, 1, 1), (-10, -12, 30))
MASK = np.zeros(GRID.shape, bool)
MASK[4:8, 5:11, 6:14] = True
CT = Volume(np.where(MASK, 45, 110).astype(np.int16), GRID)
SHIFTED = Grid.from_steps(GRID.shape, GRID.steps_mm, (-6, -15, 35))
WRONG_GRIDS = {
    "spacing": Grid.from_steps(GRID.shape, (1.5, 1.5, 1.5), (-10, -12, 30)),
    "origin": SHIFTED,
    "direction": Grid.from_steps(GRID.shape, (2.5, -1, -1), (-10, -12, 30)),
}


def write_mask(directory, grid=GRID, array=MASK, name="mask.nii.gz"):
    write_volume(Volume(array, grid), directory / name)
    return directory / name


def write_forms(path, array, qform_grid, sform_grid):
    image = nib.Nifti1Image(array.T.astype(np.int16), sform_grid.ijk_to_ras)
    if qform_grid:
        image.set_qform(qform_grid.ijk_to_ras, 1)
    image.to_filename(path)
    return path


def write_foreign_seg(directory, **identity):
    """Return the CT's directory, and a SEG of a copy of the CT with another identity."""
    save_datasets(directory / "ct", create_slice_datasets(CT, modality="CT"))
    save_datasets(directory / "other", create_slice_datasets(CT, modality="CT", **identity))
    result = measure_segmentation(read_volume(directory / "other"), Volume(MASK, GRID), organ="liver")
    return directory / "ct", write_dicom(result, directory / "other", directory / "seg")[0]


@pytest.mark.parametrize("read_mask", [read_labels, read_segments])
@pytest.mark.parametrize("difference", WRONG_GRIDS)
def test_same_matrix_with_other_header_is_not_measured(tmp_path, difference, read_mask):
    with pytest.raises(InputError, match=r"same matrix size \(24 x 20 x 12\) but different headers"):
        measure_segmentation(CT, read_mask(write_mask(tmp_path, WRONG_GRIDS[difference])))


def test_liver_mask_with_other_header_is_not_searched(tmp_path):
    with pytest.raises(InputError, match="different headers"):
        segment_liver(CT, liver_mask=read_labels(write_mask(tmp_path, WRONG_GRIDS["spacing"])))


def test_reference_with_other_header_is_not_compared(tmp_path):
    reference = read_segments(write_mask(tmp_path, SHIFTED, name="reference.nrrd"))
    with pytest.raises(InputError, match="different headers"):
        compare(read_segments(write_mask(tmp_path)), reference)


def test_trusted_mask_keeps_its_own_position(tmp_path):
    mask = read_labels(write_mask(tmp_path, SHIFTED), trust_mask=True)
    assert match_mask_to_image(mask, CT).grid.matches(SHIFTED)


def test_flipped_and_transposed_mask_is_accepted(tmp_path):
    grid = Grid.from_steps(GRID.shape[::-1], GRID.steps_mm[::-1], GRID.to_ras((0, 0, 0)))
    mask = Volume(MASK.T, grid).crop(np.s_[::-1, :, ::-1])
    result = measure_segmentation(CT, read_labels(write_mask(tmp_path, mask.grid, mask.array)))
    assert result.lesions[0]["intensity_mean"] == 45


def test_mask_may_match_any_phase(tmp_path):
    series = DynamicSeries((CT, Volume(CT.array, SHIFTED), CT))
    assert match_mask_to_image(read_labels(write_mask(tmp_path, SHIFTED)), series).grid.matches(SHIFTED)


@pytest.mark.parametrize(("image_qform", "mask_qform"), [(GRID, None), (None, GRID), (GRID, GRID)])
def test_files_with_equal_sforms_are_aligned(tmp_path, image_qform, mask_qform):
    ct = read_volume(write_forms(tmp_path / "ct.nii", CT.array, image_qform, SHIFTED))
    segments = read_segments(write_forms(tmp_path / "mask.nii", MASK, mask_qform, SHIFTED))
    (lesion,) = measure_segmentation(ct, segments).lesions
    assert (lesion["intensity_mean"], lesion["volume_ml"]) == pytest.approx((45, 0.48))


@pytest.mark.parametrize(
    ("identity", "message"),
    [
        ({"PatientID": "B"}, "another patient"),
        ({"FrameOfReferenceUID": "1.2.3"}, "another frame of reference"),
    ],
)
def test_foreign_dicom_seg_is_refused(tmp_path, identity, message):
    ct_directory, seg_path = write_foreign_seg(tmp_path, **identity)
    with pytest.raises(InputError, match=message):
        measure_segmentation(read_volume(ct_directory), read_segments(seg_path))


def test_command_measures_foreign_seg_only_if_trusted(tmp_path):
    ct_directory, seg_path = write_foreign_seg(tmp_path, PatientID="B")
    arguments = ["measure", str(ct_directory), "--segmentation", str(seg_path), "-o", str(tmp_path / "out")]
    assert main(arguments) != 0
    assert main([*arguments, "--trust-mask"]) == 0
    assert float(read_csv_rows(tmp_path / "out" / "lesions.csv")[0]["intensity_mean"]) == 45


def test_windowed_8_bit_ct_is_not_measured_as_hounsfield():
    array = np.pad(CT.array + 100, 6).astype(np.uint8)
    with pytest.raises(InputError, match="not Hounsfield units"):
        measure_segmentation(Volume(array, GRID.pad(6)), Volume(MASK, GRID), organ="liver")


def test_ct_with_air_clipped_to_window_is_hounsfield():
    ct = Volume(np.pad(CT.array, 12, constant_values=-160), GRID.pad(12))
    assert measure_segmentation(ct, Volume(MASK, GRID), organ="liver").lesions[0]["intensity_mean"] == 45
