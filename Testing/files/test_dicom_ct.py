import shutil
import tracemalloc

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from support.dicom_files import (
    AXIAL,
    GRIDS,
    PATIENT_ID,
    SAGITTAL,
    STUDY,
    assert_same_volume,
    create_enhanced_dataset,
    create_noise_volume,
    create_slice_datasets,
    save_datasets,
)
from support.itk import from_sitk
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_image, read_series, read_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

CT = create_noise_volume(low=-1000)


def create_ct_slices(volume=CT, number=2, description="portal", **attributes):
    return create_slice_datasets(volume, number, description, "CT", **attributes)


@pytest.mark.parametrize("multiframe", [False, True])
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_every_orientation_keeps_hu_and_position(tmp_path, grid, multiframe):
    ct = create_noise_volume(grid=grid, low=-1000)
    datasets = create_ct_slices(ct, InstanceNumber=lambda k: (3 * k) % 5)
    directory = tmp_path / "Peña, examen é [1]"
    save_datasets(directory / "0000", [create_enhanced_dataset(datasets[::-1])] if multiframe else datasets)
    volume = read_volume(directory, modality="CT")
    assert_same_volume(volume, ct)
    assert volume.array.dtype == np.int16
    assert volume.grid.voxel_volume_mm3 == pytest.approx(grid.voxel_volume_mm3)


def test_agrees_with_itk(tmp_path):
    save_datasets(tmp_path, create_ct_slices(create_noise_volume(grid=GRIDS["oblique"], low=-1000)))
    itk_image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    assert_same_volume(read_volume(tmp_path), from_sitk(itk_image))


@pytest.mark.parametrize("multiframe", [False, True])
def test_each_slice_has_its_own_rescale(tmp_path, multiframe):
    slopes = np.array([1, 1, 0.5, 40, 1])
    datasets = create_ct_slices(RescaleSlope=lambda k: float(slopes[k]))
    save_datasets(tmp_path, [create_enhanced_dataset(datasets)] if multiframe else datasets)
    np.testing.assert_allclose(read_volume(tmp_path).array, (CT.array + 1024) * slopes[:, None, None] - 1024)


@pytest.mark.parametrize("multiframe", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [uid.RLELossless, uid.JPEGLSLossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian],
)
def test_transfer_syntaxes(tmp_path, syntax, multiframe):
    datasets = [create_enhanced_dataset(create_ct_slices())] if multiframe else create_ct_slices()
    for dataset in datasets:
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID = syntax
    save_datasets(tmp_path, datasets)
    assert_same_volume(read_volume(tmp_path), CT)


def compress_with_gdcm(datasets, compressor, scratch_directory):
    for dataset in datasets:
        image = sitk.GetImageFromArray(dataset.pixel_array)
        sitk.WriteImage(image, str(scratch_directory / "one.dcm"), useCompression=True, compressor=compressor)
        encoded = pydicom.dcmread(scratch_directory / "one.dcm")
        dataset["PixelData"] = encoded["PixelData"]
        dataset.file_meta.TransferSyntaxUID = encoded.file_meta.TransferSyntaxUID
    return datasets


@pytest.mark.parametrize(
    ("compressor", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)]
)
def test_jpeg(tmp_path, compressor, syntax):
    ct = create_noise_volume(grid=Grid((2, 64, 64), AXIAL.ijk_to_ras), low=-1000)
    datasets = compress_with_gdcm(create_ct_slices(ct), compressor, tmp_path)
    assert datasets[0].file_meta.TransferSyntaxUID == syntax
    paths = save_datasets(tmp_path / "ct", datasets)
    assert_same_volume(read_volume(tmp_path / "ct"), ct)
    original = paths[0].read_bytes()
    corrupted = original.replace(b"\xff\xc3\x00\x0b\x10", b"\xff\xc3\x00\x0b\x40")  # 64 bits a sample
    for content in {original[:-500], corrupted} - {original}:
        paths[0].write_bytes(content)
        with pytest.raises(InputError, match="truncated or damaged"):
            read_volume(tmp_path / "ct")


def test_files_without_a_preamble(tmp_path):
    for k, dataset in enumerate(create_ct_slices()):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(k), implicit_vr=True)
    assert_same_volume(read_volume(tmp_path), CT)


def test_auxiliary_files_and_copies_are_skipped(tmp_path):
    save_datasets(tmp_path / "ct", create_ct_slices())
    shutil.copytree(tmp_path / "ct", tmp_path / "ct - Copy")
    scout = create_ct_slices(
        create_noise_volume(1, SAGITTAL), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )[:2]
    reformat = create_ct_slices(
        create_noise_volume(2, SAGITTAL), 601, "sag", ImageType=["DERIVED", "SECONDARY", "REFORMATTED"]
    )
    dose = create_ct_slices(
        create_noise_volume(3), 999, "Dose Report", SOPClassUID=uid.SecondaryCaptureImageStorage
    )[0]
    del dose.ImagePositionPatient
    save_datasets(
        tmp_path / "ct",
        [
            *scout,
            *reformat,
            dose,
            *create_ct_slices(create_noise_volume(4), 5, "MIP thick"),
            *create_slice_datasets(create_noise_volume(5), 6),
        ],
    )
    for name, content in {
        "notes.txt": b"x" * 500,
        "empty": b"",
        "junk.dcm": bytes(128) + b"DICM" + b"\xff" * 99,
    }.items():
        (tmp_path / "ct" / name).write_bytes(content)
    assert_same_volume(read_volume(tmp_path, modality="CT"), CT)


def test_one_file_selects_its_series(tmp_path):
    paths = save_datasets(
        tmp_path, [*create_ct_slices(), *create_ct_slices(create_noise_volume(1), 3, "arterial")]
    )
    assert_same_volume(read_volume(paths[2]), CT)
    assert_same_volume(read_volume(paths[:5]), CT)


@pytest.fixture
def two_series(tmp_path):
    save_datasets(tmp_path, [*create_ct_slices(), *create_ct_slices(create_noise_volume(1), 10, "arterial")])
    return tmp_path


def test_series_list_names_no_patient(two_series):
    listing = r"(?s)2 series.*--series.* 2 +'portal': CT, 5 slices.* 10 +'arterial'"
    with pytest.raises(InputError, match=listing) as error:
        read_image(two_series)
    assert PATIENT_ID not in str(error.value) and "Inés" not in str(error.value)


@pytest.mark.parametrize("choice", ["2", 2, " 02 ", "PORT", f"{STUDY}.2"])
def test_series_is_selected_by_number_description_or_uid(two_series, choice):
    assert_same_volume(read_volume(two_series, series=choice), CT)


@pytest.mark.parametrize(
    ("choice", "message"), [("7", "No series is called '7'"), ("2,10", "names 2 series"), (",", "No series")]
)
def test_invalid_series_choice_is_refused(two_series, choice, message):
    with pytest.raises(InputError, match=message):
        read_volume(two_series, series=choice)


def test_passes_of_unequal_length_are_separated(tmp_path):
    save_datasets(
        tmp_path,
        [
            *create_ct_slices(create_noise_volume(1), AcquisitionNumber=1)[:3],
            *create_ct_slices(AcquisitionNumber=2),
        ],
    )
    with pytest.raises(InputError, match=r"(?s)2\.1 .*3 slices.*2\.2 .*5 slices"):
        read_volume(tmp_path)
    assert_same_volume(read_volume(tmp_path, series="2.2"), CT)


def test_wrong_modality_is_refused(tmp_path):
    save_datasets(tmp_path / "mr", create_slice_datasets(create_noise_volume(), 4, "t1 vibe"))
    save_datasets(tmp_path / "ct", create_ct_slices())
    for options in ({}, {"series": "4"}):
        with pytest.raises(InputError, match=r"Series 4 \('t1 vibe'\) is MR, but CT is needed"):
            read_volume(tmp_path / "mr", modality="CT", **options)
    with pytest.raises(InputError, match="is CT, but MR is needed"):
        read_series(tmp_path / "ct")


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_missing_slice_is_refused(tmp_path, lost):
    save_datasets(tmp_path, create_ct_slices())[lost].unlink()
    with pytest.raises(InputError, match=rf"missing slice.* 2.5 mm apart, but 5 mm after slice {lost}"):
        read_volume(tmp_path)


def test_rounded_positions_are_not_a_gap(tmp_path):
    grid = Grid.from_steps((12, 4, 4), [[0, 0, 0.625], [0, -1, 0], [-1, 0, 0]])
    save_datasets(
        tmp_path,
        create_ct_slices(
            create_noise_volume(grid=grid), ImagePositionPatient=lambda k: [0, 0, round(0.625 * k, 1)]
        ),
    )
    assert read_volume(tmp_path).grid.spacing_mm[0] == pytest.approx(0.625, abs=0.005)


@pytest.mark.parametrize("multiframe", [False, True])
def test_truncated_last_slice_is_refused(tmp_path, multiframe):
    last = save_datasets(
        tmp_path, [create_enhanced_dataset(create_ct_slices())] if multiframe else create_ct_slices()
    )[-1]
    original = last.read_bytes()
    for length in range(200, len(original), len(original) // 40):
        last.write_bytes(original[:length])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_volume(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"Rows": 65535, "Columns": 65535}, "the limit is"),
        ({"Rows": 20000, "Columns": 20000}, "more than the file holds"),
        ({"PixelSpacing": [0, 0]}, "valid position, orientation and spacing"),
        ({"PixelSpacing": [1e6, 1e6]}, "each side must be"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "valid position, orientation and spacing"),
        ({"NumberOfFrames": 2_000_000_000}, "damaged"),
    ],
)
def test_invalid_header_is_refused(tmp_path, attributes, message):
    datasets = create_ct_slices()
    for dataset in datasets:
        dataset.update(attributes)
    save_datasets(tmp_path, datasets)
    with pytest.raises(InputError, match=message):
        read_volume(tmp_path)


def test_directory_without_dicom_is_refused(tmp_path):
    (tmp_path / "scan.png").write_bytes(b"\x89PNG" + bytes(200))
    for path in (tmp_path, tmp_path / "scan.png"):
        with pytest.raises(InputError, match="no readable DICOM images"):
            read_volume(path)


@pytest.mark.parametrize("multiframe", [False, True])
def test_peak_memory_is_one_copy(tmp_path, multiframe):
    ct = Volume(np.zeros((60, 256, 256), np.int16), Grid((60, 256, 256), AXIAL.ijk_to_ras))
    save_datasets(
        tmp_path, [create_enhanced_dataset(create_ct_slices(ct))] if multiframe else create_ct_slices(ct)
    )
    read_volume(tmp_path)  # imports
    tracemalloc.start()
    read_volume(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * ct.array.nbytes
