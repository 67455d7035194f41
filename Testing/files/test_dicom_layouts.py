"""Series as scanners, archives and interrupted copies really leave them."""

import shutil
from copy import deepcopy
from pathlib import Path

import numpy as np
import pydicom
import pytest

from support.dicom_files import (
    AXIAL,
    assert_same_volume,
    create_enhanced_dataset,
    create_noise_volume,
    create_slice_datasets,
    format_clock,
    save_datasets,
)
from tumorseg.errors import InputError
from tumorseg.files.dicom.sources import find_source
from tumorseg.files.images.reading import read_series, read_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

CT = create_noise_volume(low=-1000)
PHASES = [create_noise_volume(seed) for seed in range(3)]


def create_ct_slices(volume=CT, **attributes):
    return create_slice_datasets(volume, 2, "Abdomen", "CT", **attributes)


def create_shifted_ct(shift_mm):
    return create_noise_volume(
        1, Grid.from_steps(AXIAL.shape, AXIAL.steps_mm, AXIAL.to_ras((shift_mm / 2.5, 0, 0)))
    )


def create_exam(phases=PHASES, first_number=5, description="dyn", **attributes):
    return [
        create_slice_datasets(
            phase,
            first_number + 10 * index,
            description,
            AcquisitionTime=format_clock(100 * index),
            **attributes,
        )
        for index, phase in enumerate(phases)
    ]


def save_numbered(directory, datasets):
    directory.mkdir(exist_ok=True)
    paths = [directory / f"1-{number:03}.dcm" for number in range(1, len(datasets) + 1)]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def save_ramp(directory, heights_mm):
    """A CT whose value is ten times the height, which linear interpolation reproduces."""
    array = np.rint(10 * np.array(heights_mm))[:, None, None] * np.ones((1, 4, 4))
    volume = Volume(array.astype(np.int16), Grid(array.shape, AXIAL.ijk_to_ras))
    save_datasets(directory, create_ct_slices(volume, ImagePositionPatient=lambda k: [0, 0, heights_mm[k]]))


def assert_phases(series):
    for phase, expected in zip(series.phases, PHASES, strict=True):
        assert_same_volume(phase, expected)


PASS_MARKERS = {
    "acquisition number": ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}),
    "acquisition time": ({"AcquisitionTime": "100035"}, {"AcquisitionTime": "100120"}),
    "midnight": ({"AcquisitionTime": "235950"}, {"AcquisitionTime": "000030"}),
    "time per slice": tuple(
        {"AcquisitionTime": lambda k, t=t: format_clock(t + 0.2 * k)} for t in (36000, 36040)
    ),
    "number per slice": tuple({"AcquisitionNumber": lambda k, n=n: n + k} for n in (1, 6)),
}


@pytest.mark.parametrize("shift_mm", [0, 0.5, 1.25, -1.15])
@pytest.mark.parametrize("marker", PASS_MARKERS)
def test_each_ct_pass_can_be_selected(tmp_path, marker, shift_mm):
    first, second = PASS_MARKERS[marker]
    portal = create_shifted_ct(shift_mm)
    save_datasets(tmp_path, [*create_ct_slices(**first), *create_ct_slices(portal, **second)])
    assert_same_volume(read_volume(tmp_path, series="2.1"), CT)
    assert_same_volume(read_volume(tmp_path, series="2.2"), portal)


def test_interleaved_ct_passes_are_listed_with_times(tmp_path):
    portal = create_ct_slices(create_shifted_ct(1.15), AcquisitionTime="100110")
    save_datasets(tmp_path, [*create_ct_slices(AcquisitionTime="100030"), *portal])
    with pytest.raises(InputError, match=r"(?s)2\.1 .*10:00:30.*2\.2 .*10:01:10"):
        read_volume(tmp_path)


def test_ct_passes_are_separated_by_instance_number(tmp_path):
    save_datasets(
        tmp_path,
        [*create_ct_slices(), *create_ct_slices(create_noise_volume(1), InstanceNumber=lambda k: k + 6)],
    )
    assert_same_volume(read_volume(tmp_path, series="2.2"), create_noise_volume(1))


@pytest.mark.parametrize("order", [(0, 0, 1, 1, 2), (4, 3, 2, 1, 0), (0, 3, 1, 4, 2)])
def test_step_and_shoot_ct_is_one_pass(tmp_path, order):
    numbers = {
        "AcquisitionNumber": lambda k: order[k],
        "AcquisitionTime": lambda k: format_clock(8 * order[k]),
    }
    save_datasets(tmp_path, create_ct_slices(**numbers))
    assert_same_volume(read_volume(tmp_path), CT)


def test_series_are_listed_in_order_of_time(tmp_path):
    for number, date, time in [
        (1, "20200301", "080000"),
        (2, "20200101", "120000"),
        (3, "20200101", "090000"),
    ]:
        save_datasets(tmp_path, create_slice_datasets(CT, number, "", "CT", StudyDate=date, SeriesTime=time))
    with pytest.raises(InputError) as error:
        read_volume(tmp_path)
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        "3  '': CT, 5 slices, 2020-01-01 09:00:00",
        "2  '': CT, 5 slices, 2020-01-01 12:00:00",
        "1  '': CT, 5 slices, 2020-03-01 08:00:00",
    ]


@pytest.mark.parametrize("instance_number", [4, 99])
def test_slice_exported_twice_is_read_once(tmp_path, instance_number):
    datasets = create_ct_slices()
    duplicate = deepcopy(datasets[3])
    duplicate.SOPInstanceUID, duplicate.InstanceNumber = pydicom.uid.generate_uid(), instance_number
    save_datasets(tmp_path, [*datasets, duplicate])
    assert_same_volume(read_volume(tmp_path), CT)


def test_different_pixels_at_one_position_are_refused(tmp_path):
    save_datasets(tmp_path, [*create_ct_slices(), create_ct_slices(create_noise_volume(1))[3]])
    with pytest.raises(InputError, match="2 volumes at one position"):
        read_volume(tmp_path)


@pytest.mark.parametrize(
    "heights_mm",
    [
        [0, 2.5, 5, 7.5, 12.5, 17.5, 22.5],
        [-15, -10, -5, 0, 2.5, 5, 7.5, 12.5, 17.5, 22.5],
        [0, 2, 4, 6, 9.5, 14.5, 19.5, 24.5],
    ],
    ids=["fine then coarse", "fine in the middle", "odd gap between sections"],
)
def test_varying_slice_spacing_is_resampled_to_finest(tmp_path, heights_mm):
    save_ramp(tmp_path, heights_mm)
    volume = read_volume(tmp_path)
    expected_mm = np.arange(heights_mm[0], heights_mm[-1] + 0.1, min(np.diff(heights_mm)))
    np.testing.assert_allclose(volume.grid.compute_centres_ras()[:, 0, 0, 2], expected_mm)
    np.testing.assert_allclose(volume.array[:, 0, 0], 10 * expected_mm, atol=1e-3)


@pytest.mark.parametrize(
    "heights_mm",
    [
        [0, 1, 2, 3, 5, 6, 7, 8],
        [0, 1, 2, 3, 5, 7, 8, 9, 10],
        [0, 1, 2, 3, 23, 25, 27, 29],
        [0, 1, 5, 6, 10, 11],
    ],
    ids=["one missing", "two missing", "gap between sections", "alternating"],
)
def test_missing_slices_are_not_varying_spacing(tmp_path, heights_mm):
    save_ramp(tmp_path, heights_mm)
    with pytest.raises(InputError, match="missing slice"):
        read_volume(tmp_path)


def test_resampled_series_is_no_source_for_dicom_output(tmp_path):
    save_ramp(tmp_path, [0, 2.5, 5, 7.5, 12.5, 17.5, 22.5])
    with pytest.raises(InputError, match=r"slice spacing of Series 2 .* varies"):
        find_source(read_volume(tmp_path), tmp_path, None)


@pytest.mark.parametrize(
    "content", [b"", bytes(4000), bytes(128) + b"DICM"], ids=["empty", "zeros", "prefix"]
)
@pytest.mark.parametrize("save_files", [save_datasets, save_numbered])
def test_empty_last_files_are_refused(tmp_path, save_files, content):
    paths = save_files(tmp_path, create_ct_slices())
    for path in paths[3:]:
        path.write_bytes(content)
    for given in (tmp_path, paths[0]):
        with pytest.raises(InputError, match=r"truncated or damaged.*: 2"):
            read_volume(given)


def test_unrelated_empty_files_are_skipped(tmp_path):
    save_numbered(tmp_path / "ct", create_ct_slices())
    for name in ("ct/LOCKFILE", "ct/.done", "ct/notes1.txt", "1-001.dcm"):
        (tmp_path / name).touch()
    assert_same_volume(read_volume(tmp_path), CT)


@pytest.mark.parametrize("multiframe", [False, True])
def test_zip_archive_is_read(tmp_path, multiframe):
    save_datasets(
        tmp_path / "ct" / "série 2",
        [create_enhanced_dataset(create_ct_slices())] if multiframe else create_ct_slices(),
    )
    (tmp_path / "ct" / "LICENSE").write_text("CC BY")
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path / "ct")
    assert_same_volume(read_volume(archive), CT)
    assert find_source(CT, archive, None).grid.matches(CT.grid)


def test_truncated_zip_archive_is_refused(tmp_path):
    save_datasets(tmp_path / "ct", create_ct_slices())
    archive = Path(shutil.make_archive(tmp_path / "download", "zip", tmp_path / "ct"))
    archive.write_bytes(archive.read_bytes()[:-500])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_volume(archive)


@pytest.mark.parametrize(
    ("water_type", "in_phase_type"),
    [(["DIXON", "WATER"], ["M", "IN_PHASE"]), (["M"], ["M"])],
    ids=["typed", "named"],
)
def test_dixon_water_is_preferred_to_original_in_phase(tmp_path, water_type, in_phase_type):
    water = create_exam(description="dixon_dyn_W", ImageType=["DERIVED", "PRIMARY", *water_type])
    in_phase = create_exam(
        [create_noise_volume(9)] * 3, 4, "dixon_dyn_in", ImageType=["ORIGINAL", "PRIMARY", *in_phase_type]
    )
    for datasets in water + in_phase:
        save_datasets(tmp_path, datasets)
    assert_phases(read_series(tmp_path))


def test_dixon_water_does_not_hide_another_exam(tmp_path):
    for datasets in create_exam(description="dixon_W", ImageType=["DERIVED", "PRIMARY", "W"]):
        save_datasets(tmp_path, datasets)
    for index in range(3):
        save_datasets(
            tmp_path,
            create_slice_datasets(
                create_noise_volume(9), 50 + index, "flash", AcquisitionTime=format_clock(900 + 90 * index)
            ),
        )
    with pytest.raises(InputError, match="several dynamic exams"):
        read_series(tmp_path)


@pytest.mark.parametrize("other_type", [1, 2, 3])
def test_ge_private_image_type_selects_magnitude(tmp_path, other_type):
    for image_type, exam in ((0, create_exam()), (other_type, create_exam([create_noise_volume(9)] * 3))):
        for datasets in exam:
            for dataset in datasets:
                dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", image_type)
            save_datasets(tmp_path, datasets)
    assert_phases(read_series(tmp_path))


def test_philips_enhanced_phases_share_one_scale(tmp_path):
    scales = [8.0, 4.0, 5.0]
    for datasets, scale in zip(create_exam(RescaleSlope=1.2, RescaleIntercept=0), scales, strict=True):
        dataset = create_enhanced_dataset(datasets)
        for groups in dataset.PerFrameFunctionalGroupsSequence:
            item = pydicom.Dataset()
            item.ImagePositionPatient = [0, 0, 0]
            item.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", scale)
            groups.private_block(0x2005, "Philips MR Imaging DD 005", create=True).add_new(0x0F, "SQ", [item])
        save_datasets(tmp_path, [dataset])
    for phase, stored, scale in zip(read_series(tmp_path).phases, PHASES, scales, strict=True):
        np.testing.assert_allclose(phase.array, stored.array / scale * (8 * 1.2), rtol=1e-6)
