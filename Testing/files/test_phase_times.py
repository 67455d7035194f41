import pytest

from tumorseg.files.images.phase_times import parse_slicer_times


@pytest.mark.parametrize(
    ("labels", "tag", "unit", "expected"),
    [
        ("0,90000,180500", "AcquisitionTime", "ms", (0, 90, 180.5)),
        ("5000.0, 95000.0, 185000.0", "TriggerTime", "ms", (5, 95, 185)),
        ("0,60,120", "DeltaStartTime", "sec", (0, 60, 120)),
        ("1000,3000,6000", "RepetitionTime", "ms", "not a phase time"),
        ("1000,3000,6000", "EchoTime", "ms", "not a phase time"),
        ("1,2,3", "TemporalPositionIdentifier", "count", "not a phase time"),
        ("0,90,180", None, "s", "not a phase time"),
        ("0,10,20", "AcquisitionTime", "ms", "do not rise"),
        ("0,90000,60000", "Time", "ms", "do not rise"),
        ("0,36090000,36180000", "Time", "ms", "do not rise"),
        ("0,nan,5000", "Time", "ms", "do not rise"),
        ("0,90,180", "Time", None, "no unit"),
        ("0,90", "Time", "s", "2 values for 3 frames"),
        ("a,b,c", "Time", "s", "not numbers"),
    ],
)
def test_frame_labels_decide(labels, tag, unit, expected):
    attributes = {
        "MultiVolume.FrameLabels": labels,
        "MultiVolume.FrameIdentifyingDICOMTagName": tag,
        "MultiVolume.FrameIdentifyingDICOMTagUnits": unit,
    }
    assert_phase_times(
        parse_slicer_times(3, attributes, index_values=["0", "7", "9"], index_name="time", index_unit="s"),
        expected,
    )


@pytest.mark.parametrize(
    ("values", "name", "unit", "expected"),
    [
        ("0 90 180", "time", "s", (0, 90, 180)),
        ("0 1 2", "Time", "min", (0, 60, 120)),
        ("0 1 2", "time", "s", "frame numbers"),
        ("1 2 3", "time", "s", "frame numbers"),
        ("0 90 180", "", "", "not indexed by time"),
        ("1000 2000 4000", "echo time", "ms", "not indexed by time"),
    ],
)
def test_a_sequence_index(values, name, unit, expected):
    assert_phase_times(
        parse_slicer_times(3, {}, index_values=values.split(), index_name=name, index_unit=unit), expected
    )


def assert_phase_times(found, expected):
    if isinstance(expected, str):
        assert found.times_s is None and expected in found.source
    else:
        assert found.times_s == pytest.approx(expected)
