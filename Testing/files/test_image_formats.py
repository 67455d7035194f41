"""NIfTI, Analyze and NRRD headers as other programs write them."""

import struct

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.dicom_files import GRIDS, OBLIQUE, assert_same_volume, create_noise_volume
from support.itk import from_sitk
from tumorseg.errors import InputError
from tumorseg.files.images.dependencies import list_image_files
from tumorseg.files.images.reading import read_series, read_volume, write_volume
from tumorseg.imaging.volume import Volume

IMAGE = create_noise_volume(grid=OBLIQUE, low=-1000)


def write_patched_nifti(path, offset, layout, *values):
    write_volume(IMAGE, path)
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


def write_nrrd(path, geometry):
    header = (
        f"NRRD0005\ntype: short\ndimension: 3\nsizes: 16 12 5\nendian: little\nencoding: raw\n{geometry}\n"
    )
    path.write_bytes(header.encode() + IMAGE.array.tobytes())
    return path


@pytest.mark.parametrize("sform_code", range(5))
@pytest.mark.parametrize("qform_code", range(3))
def test_choice_of_qform_or_sform_agrees_with_itk(tmp_path, qform_code, sform_code):
    image = nib.Nifti1Image(IMAGE.array.T, None)
    sform = OBLIQUE.ijk_to_ras.copy()
    sform[:3, 3] += 9, -7, 5
    image.header.set_qform(OBLIQUE.ijk_to_ras, qform_code)
    image.header.set_sform(sform, sform_code)
    image.to_filename(tmp_path / "a.nii")
    assert_same_volume(read_volume(tmp_path / "a.nii"), from_sitk(sitk.ReadImage(tmp_path / "a.nii")))


@pytest.mark.parametrize("name", ["axial", "sagittal", "oblique"])
def test_itk_reads_written_nifti(tmp_path, name):
    volume = create_noise_volume(grid=GRIDS[name])
    write_volume(volume, tmp_path / "a.nii.gz")
    assert_same_volume(from_sitk(sitk.ReadImage(tmp_path / "a.nii.gz")), volume)


def test_sform_spacing_overrides_default_pixdim(tmp_path):
    image = nib.Nifti1Image(IMAGE.array.T, None)
    image.header.set_sform(np.diag([2, 3, 4, 1]), 1)
    image.to_filename(tmp_path / "a.nii")
    assert nib.load(tmp_path / "a.nii").header.get_zooms() == (1, 1, 1)
    assert read_volume(tmp_path / "a.nii").grid.spacing_mm.tolist() == [4, 3, 2]


def test_slightly_skewed_sform_is_read(tmp_path):
    affine = np.eye(4)
    skew = np.eye(3) + np.triu(np.full((3, 3), 9e-5), 1)
    affine[:3, :3] = Rotation.from_euler("xyz", (10, -8, 12), degrees=True).as_matrix() @ skew * (1, 1, 2.5)
    nib.Nifti1Image(IMAGE.array.T, affine).to_filename(tmp_path / "a.nii.gz")
    assert_same_volume(read_volume(tmp_path / "a.nii.gz"), Volume.from_array(IMAGE.array, affine))


def test_nan_intercept_counts_as_zero(tmp_path):
    path = write_patched_nifti(tmp_path / "a.nii", 112, "<2f", 2, np.nan)
    np.testing.assert_array_equal(read_volume(path).array, 2 * IMAGE.array)


def test_zero_vox_offset_means_after_header(tmp_path):
    assert_same_volume(read_volume(write_patched_nifti(tmp_path / "a.nii", 108, "<f", 0)), IMAGE)


def test_zero_qfac_counts_as_one(tmp_path):
    image = nib.Nifti1Image(IMAGE.array.T, None)
    image.header.set_qform(np.diag([-2, -3, 4, 1]), 1)
    content = bytearray(image.to_bytes())
    struct.pack_into("<f", content, 76, 0)
    (tmp_path / "a.nii").write_bytes(content)
    np.testing.assert_allclose(read_volume(tmp_path / "a.nii").grid.ijk_to_ras, np.diag([-2, -3, 4, 1]))


@pytest.mark.parametrize(
    ("image_class", "name"),
    [
        (nib.Nifti2Image, "a.nii"),
        (nib.Nifti2Image, "a.nii.gz"),
        (nib.Nifti1Pair, "a.hdr"),
        (nib.Nifti1Pair, "a.img"),
        (nib.Nifti2Pair, "a.img.gz"),
    ],
)
def test_nifti_2_and_pairs_are_read(tmp_path, image_class, name):
    image_class(IMAGE.array.T, OBLIQUE.ijk_to_ras).to_filename(tmp_path / name)
    assert_same_volume(read_volume(tmp_path / name), IMAGE)


def test_analyze_agrees_with_itk(tmp_path):
    nib.AnalyzeImage(IMAGE.array.T, np.diag([2, 3, 4, 1])).to_filename(tmp_path / "a.hdr")
    assert_same_volume(read_volume(tmp_path / "a.img"), from_sitk(sitk.ReadImage(tmp_path / "a.hdr")))


def test_pattern_counts_each_analyze_pair_once(tmp_path):
    for index in range(3):
        nib.AnalyzeImage(create_noise_volume(index).array.T, np.eye(4)).to_filename(
            tmp_path / f"phase{index}.hdr"
        )
    assert len(read_series(tmp_path / "phase*").phases) == 3


def test_analyze_pair_depends_on_both_files(tmp_path):
    nib.AnalyzeImage(IMAGE.array.T, np.eye(4)).to_filename(tmp_path / "a.hdr")
    assert list_image_files(tmp_path / "a.hdr") == [tmp_path / "a.hdr", tmp_path / "a.img"]


def test_analyze_header_without_voxels_is_refused(tmp_path):
    nib.AnalyzeImage(IMAGE.array.T, np.eye(4)).to_filename(tmp_path / "a.hdr")
    (tmp_path / "a.img").unlink()
    with pytest.raises(InputError, match=r"\.img file"):
        read_volume(tmp_path / "a.hdr")


@pytest.mark.parametrize(("unit", "unit_mm"), [("mm", 1), ("cm", 10), ("microns", 0.001), ("", 1)])
def test_nrrd_space_units_are_converted(tmp_path, unit, unit_mm):
    x, y, z, origin = np.array([2, 3, 4, 50]) / unit_mm
    geometry = (
        f"space: RAS\nspace directions: ({x},0,0) (0,{y},0) (0,0,{z})\nspace origin: ({origin},0,0)\n"
        f'space units: "{unit}" "{unit}" "{unit}"\n'
    )
    grid = read_volume(write_nrrd(tmp_path / "a.nrrd", geometry)).grid
    np.testing.assert_allclose(grid.ijk_to_ras[:3], [[2, 0, 0, 50], [0, 3, 0, 0], [0, 0, 4, 0]], atol=1e-6)


def test_nrrd_axis_units_are_converted(tmp_path):
    path = write_nrrd(tmp_path / "a.nrrd", 'spacings: 0.2 0.3 0.4\nunits: "cm" "cm" "cm"\n')
    assert read_volume(path).grid.spacing_mm == pytest.approx([4, 3, 2])


@pytest.mark.parametrize("units", ['"inch" "inch" "inch"', '"mm" "mm" "cm"'])
def test_unknown_or_mixed_nrrd_units_are_refused(tmp_path, units):
    with pytest.raises(InputError, match="spatial units"):
        read_volume(write_nrrd(tmp_path / "a.nrrd", f"spacings: 1 1 1\nunits: {units}\n"))


@pytest.mark.parametrize("geometry", ["", "spacings: 0.7 0.7 nan\n"])
def test_nrrd_without_spacing_is_refused(tmp_path, geometry):
    with pytest.raises(InputError, match="no voxel spacing"):
        read_volume(write_nrrd(tmp_path / "a.nrrd", geometry))


def test_metaimage_without_spacing_is_refused(tmp_path):
    header = b"NDims = 3\nDimSize = 16 12 5\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_bytes(header + IMAGE.array.tobytes())
    with pytest.raises(InputError, match="no voxel spacing"):
        read_volume(tmp_path / "a.mha")
