"""The order and times of phases, from file names and from DICOM headers."""

import pytest

from support.dicom_files import (
    assert_same_volume,
    create_noise_volume,
    create_slice_datasets,
    format_clock,
    save_datasets,
)
from tumorseg.errors import InputError
from tumorseg.files.images.phase_times import parse_slicer_times
from tumorseg.files.images.reading import read_series, write_volume


def write_phases(directory, names):
    paths = [directory / f"{name}.nrrd" for name in names]
    for seed, path in enumerate(paths):
        write_volume(create_noise_volume(seed), path)
    return paths


def assert_written_order(series):
    for seed, phase in enumerate(series.phases):
        assert_same_volume(phase, create_noise_volume(seed))


def write_dicom_exam(directory, tag, times_s, duration_us=None, **attributes):
    datasets = []
    for index, time_s in enumerate(times_s):
        datasets += create_slice_datasets(
            create_noise_volume(index), index + 1, "dyn", **{tag: format_clock(36000 + time_s)}, **attributes
        )
    for dataset in datasets if duration_us else ():
        dataset.private_block(0x0019, "GEMS_ACQU_01", create=True).add_new(0x5A, "FL", duration_us)
    save_datasets(directory, datasets)


@pytest.mark.parametrize("names", [["0s", "120s", "7min"], ["c", "a", "b"], ["pre", "post9", "post10"]])
def test_typed_list_keeps_its_order(tmp_path, names):
    assert_written_order(read_series(write_phases(tmp_path, names)))


def test_pattern_is_sorted_by_time_with_units(tmp_path):
    write_phases(tmp_path, ["0s", "1.5min", "120s", "7min"])
    assert_written_order(read_series(tmp_path / "*.nrrd"))


@pytest.mark.parametrize("names", [["phase0", "phase10", "phase2"], ["post1", "post2", "pre"]])
def test_alphabetical_list_with_other_natural_order_is_refused(tmp_path, names):
    with pytest.raises(InputError, match="alphabetical order"):
        read_series(write_phases(tmp_path, names))


@pytest.mark.parametrize(
    ("attributes", "expected_s"),
    [
        ({"duration_us": 276e6}, (138, 476)),
        ({"duration_us": 552e6, "NumberOfTemporalPositions": 2}, (138, 476)),
        ({}, (169, 507)),
        ({"duration_us": 276e6, "ContrastBolusStartTime": format_clock(36000 + 352)}, (158, 496)),
    ],
    ids=["duration", "duration of two phases", "no duration", "recorded bolus"],
)
def test_ge_phases_are_timed_at_mid_acquisition(tmp_path, attributes, expected_s):
    write_dicom_exam(tmp_path, "AcquisitionTime", (0, 372, 710), Manufacturer="GE MEDICAL", **attributes)
    assert read_series(tmp_path).compute_elapsed_s() == pytest.approx(expected_s)


def test_real_ge_exam_has_ucsf_times(real_data):
    series = read_series(real_data / "dicom" / "UCSF-BR-08")
    assert series.compute_elapsed_s() == pytest.approx((138, 476), abs=0.5)


def test_reversed_content_times_are_refused(tmp_path):
    write_dicom_exam(tmp_path, "ContentTime", (0, 400, 250, 100))
    with pytest.raises(InputError, match="reverse order"):
        read_series(tmp_path)


@pytest.mark.parametrize(("tag", "has_times"), [("ContentTime", False), ("AcquisitionTime", True)])
def test_close_frame_labels_count_only_as_acquisition_times(tag, has_times):
    attributes = {
        "MultiVolume.FrameLabels": "0,2000,60000",
        "MultiVolume.FrameIdentifyingDICOMTagName": tag,
        "MultiVolume.FrameIdentifyingDICOMTagUnits": "ms",
    }
    assert (parse_slicer_times(3, attributes).times_s is not None) == has_times
