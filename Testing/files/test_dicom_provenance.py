import json

import pytest

from support.dicom_files import (
    FRAME_OF_REFERENCE,
    PATIENT_ID,
    STUDY,
    create_noise_volume,
    create_slice_datasets,
    format_clock,
    save_datasets,
)
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_series, read_volume
from tumorseg.imaging.source import ImageSource, compute_patient_digest
from tumorseg.imaging.volume import Volume


def read_ct(directory, description="Abdomen", **attributes):
    save_datasets(directory, create_slice_datasets(create_noise_volume(), 7, description, "CT", **attributes))
    return read_volume(directory)


def test_ct_source_holds_header_values(tmp_path):
    ct = read_ct(tmp_path, "PV_3mm", StudyDate="20200131", StudyTime="140500.25", ContrastBolusAgent="Iodine")
    assert ct.source == ImageSource(
        modality="CT",
        study_date="2020-01-31",
        study_time="14:05:00",
        study_uid=STUDY,
        series_numbers=("7",),
        series_uids=(f"{STUDY}.7",),
        frame_of_reference_uid=FRAME_OF_REFERENCE,
        contrast_agent="Iodine",
        contrast_phase="portal",
        patient_digest=compute_patient_digest(PATIENT_ID),
    )


@pytest.mark.parametrize("times_s", [None, (0, 100, 400)])
def test_exam_source_lists_all_series(tmp_path, times_s):
    for number in (2, 3, 4):
        save_datasets(
            tmp_path,
            create_slice_datasets(
                create_noise_volume(number), number, "dyn", AcquisitionTime=format_clock(90 * number)
            ),
        )
    assert read_series(tmp_path, times_s=times_s).source.series_numbers == ("2", "3", "4")


def test_result_image_keeps_source(tmp_path):
    ct = read_ct(tmp_path)
    assert measure_segmentation(ct, Volume(ct.array > 500, ct.grid)).image.source.study_uid == STUDY


def test_source_shows_no_name_or_id(tmp_path):
    ct = read_ct(tmp_path)
    text = repr(ct) + json.dumps(ct.source.to_json(), ensure_ascii=False)
    assert PATIENT_ID not in text and "Inés" not in text


def test_source_survives_json_round_trip(tmp_path):
    source = read_ct(tmp_path, StudyDate="20200131").source
    assert ImageSource.from_json(json.loads(json.dumps(source.to_json()))) == source


@pytest.mark.parametrize("content", [{"study_date": 5}, {"series_uids": "1.2"}, {"series_uids": [1]}])
def test_malformed_stored_source_is_refused(content):
    with pytest.raises(InputError, match=next(iter(content))):
        ImageSource.from_json(content)


@pytest.mark.parametrize(("patient_id", "expected"), [(PATIENT_ID.lower(), True), ("B", False), ("", None)])
def test_patients_are_compared_by_digest(tmp_path, patient_id, expected):
    first, second = read_ct(tmp_path / "a"), read_ct(tmp_path / "b", PatientID=patient_id)
    assert first.source.is_same_patient(second.source) is expected


def test_study_datetime_needs_date():
    assert ImageSource(study_time="14:05:00").study_datetime == ""
    assert ImageSource(study_date="2020-01-31", study_time="14:05:00").study_datetime == "2020-01-31T14:05:00"
