"""DICOM output identifies a lesion by the UID that it keeps over corrections and visits."""

import pydicom

import tumorseg
from support import dicom_files
from support.runs import create_two_ball_ct
from tumorseg.files.dicom.export import write_dicom


def test_segmentation_and_report_hold_lesion_tracking_uids(tmp_path):
    image, labels = create_two_ball_ct()
    dicom_files.save_datasets(tmp_path / "ct", dicom_files.create_slice_datasets(image, modality="CT"))
    result = tumorseg.measure_segmentation(image, labels)
    segmentation, report = map(pydicom.dcmread, write_dicom(result, tmp_path / "ct", tmp_path))
    expected_uids = [lesion.tracking_uid for lesion in result.lesions]
    report_uids = [element.value for element in report.iterall() if element.keyword == "UID"]
    assert len(expected_uids) == 2
    assert [segment.TrackingUID for segment in segmentation.SegmentSequence] == expected_uids
    assert [uid for uid in report_uids if uid in expected_uids] == expected_uids
