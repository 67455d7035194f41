"""Nodes from DICOM get the patient, date, frame of reference and scaling checks of the command line."""

import numpy as np
import pydicom
import pytest
import slicer
import slicer.util

import tumorseg
from host.dicom import DicomDatabase
from support import dicom_files
from support.mrml import add_segments, add_transform, reload_scene
from support.runs import create_two_ball_ct
from tumorseg import InputError
from tumorseg.scene.host import get_application_logic
from tumorseg.scene.nodes.exam import add_image
from tumorseg.scene.nodes.hierarchy import get_item
from tumorseg.scene.nodes.transforms import set_parent_transform

OTHER_UID = "1.2.826.0.1.3680043.8.498.99"


@pytest.fixture
def database(scene, monkeypatch):
    database = DicomDatabase(get_application_logic())
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    return database


def write_ct(directory, **attributes):
    image = create_two_ball_ct()[0]
    return dicom_files.save_datasets(
        directory, dicom_files.create_slice_datasets(image, modality="CT", **attributes)
    )


def load_from_database(database, paths):
    node = database.load_volume(paths, "CT")
    database.add_series_item(node, paths[0])
    return node


def measure_balls(logic, node):
    mask = create_two_ball_ct()[1].reorient_like(logic.exam(node).grid)
    return logic.measure(node, add_segments(logic.scene, node, {"Balls": mask}))


@pytest.fixture(params=["loadImage", "database", "files removed"])
def load_ct(request, logic, database):
    def load(paths):
        if request.param == "loadImage":
            return logic.loadImage(paths[0].parent).volumeNode
        node = load_from_database(database, paths)
        if request.param == "files removed":
            database.paths_by_uid.clear()
        return node

    return load


@pytest.mark.parametrize(
    ("later_attributes", "expected_message"),
    [
        ({"StudyDate": "20190505", "StudyInstanceUID": OTHER_UID}, "dated 2020-01-31 and 2019-05-05"),
        (
            {"StudyDate": "20210505", "StudyInstanceUID": OTHER_UID, "PatientID": "B"},
            "different DICOM patient",
        ),
        ({"StudyDate": "20200131", "number": 2}, "the same scan"),
    ],
)
def test_follow_up_of_saved_scene_refuses_inconsistent_visits(
    logic, scene, load_ct, tmp_path, later_attributes, expected_message
):
    measure_balls(logic, load_ct(write_ct(tmp_path / "first", StudyDate="20200131")))
    later_node = load_ct(write_ct(tmp_path / "later", **later_attributes))
    slicer.util.arrayFromVolume(later_node)[:] += 1  # so that only the headers can tell one scan
    measure_balls(logic, later_node)
    reload_scene(scene, tmp_path)
    with pytest.raises(InputError, match=expected_message):
        logic.followUp(logic.results(), aligned=True)


def test_export_has_study_date_and_patient_digest_but_no_id(logic, load_ct, tmp_path):
    paths = write_ct(tmp_path / "dicom", StudyDate="20200131", StudyTime="140500.25")
    directory = logic.export(measure_balls(logic, load_ct(paths)), tmp_path / "out")
    source, expected = tumorseg.read_result(directory).image.source, tumorseg.read_volume(paths).source
    assert source.study_datetime == expected.study_datetime == "2020-01-31T14:05:00"
    assert source.is_same_patient(expected) and source.series_uids == expected.series_uids
    assert dicom_files.PATIENT_ID not in (directory / "run.json").read_text()


def test_empty_patient_id_stays_unknown(logic, load_ct, tmp_path):
    assert logic.exam(load_ct(write_ct(tmp_path, PatientID=""))).source.patient_digest == ""


@pytest.fixture
def dicom_ct(database, tmp_path):
    return load_from_database(database, write_ct(tmp_path / "ct"))


@pytest.fixture
def load_mask(logic, database, dicom_ct, tmp_path):
    """Return a function that adds a segmentation with the subject hierarchy item of a DICOM file."""

    def load(modality="SEG", frame_uid=dicom_files.FRAME_OF_REFERENCE, **attributes):
        dataset = dicom_files.create_slice_datasets(dicom_files.create_noise_volume(), **attributes)[0]
        dataset.Modality, dataset.SeriesInstanceUID = modality, pydicom.uid.generate_uid()
        dataset.FrameOfReferenceUID = frame_uid
        if modality == "RTSTRUCT":
            del dataset.FrameOfReferenceUID
            dataset.StructureSetROISequence = [pydicom.Dataset()]
            dataset.StructureSetROISequence[0].ReferencedFrameOfReferenceUID = frame_uid
        mask = create_two_ball_ct()[1].reorient_like(logic.exam(dicom_ct).grid)
        node = add_segments(logic.scene, dicom_ct, {"Balls": mask})
        database.add_series_item(node, *dicom_files.save_datasets(tmp_path / "masks", [dataset]))
        return node

    return load


@pytest.mark.parametrize("modality", ["SEG", "RTSTRUCT"])
@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [
        ({"PatientID": "B", "StudyInstanceUID": OTHER_UID}, "another patient"),
        ({"frame_uid": OTHER_UID}, "another frame of reference"),
    ],
)
def test_mask_of_another_subject_is_refused(
    logic, dicom_ct, load_mask, tmp_path, modality, attributes, expected_message
):
    node = load_mask(modality, **attributes)
    for run in (
        lambda: logic.measure(dicom_ct, node),
        lambda: logic.segmentLiver(dicom_ct, liverMask=node),
        lambda: logic.compare(node, load_mask()),
    ):
        with pytest.raises(InputError, match=f"{modality} .*{expected_message}.*under a transform"):
            run()


@pytest.mark.parametrize("modality", ["SEG", "RTSTRUCT"])
def test_mask_of_same_subject_is_measured(logic, dicom_ct, load_mask, modality):
    assert len(logic.measure(dicom_ct, load_mask(modality)).lesions) == 1


def test_mask_of_another_patient_is_refused_without_its_file(logic, database, dicom_ct, load_mask):
    node = load_mask(PatientID="B", StudyInstanceUID=OTHER_UID)
    database.paths_by_uid.clear()
    with pytest.raises(InputError, match="another patient"):
        logic.measure(dicom_ct, node)


def test_registered_mask_of_another_frame_is_measured(logic, scene, dicom_ct, load_mask):
    node = load_mask(frame_uid=OTHER_UID)
    set_parent_transform(add_transform(scene, np.eye(4)), node)
    assert len(logic.measure(dicom_ct, node).lesions) == 1


@pytest.fixture(params=["sequence", "volumes"])
def load_exam_without_files(request, logic, scene, breast, phases):
    """Return a function that gives the exam's nodes the UIDs of files that are in no database."""

    def load(uid_root):
        if request.param == "volumes":
            for index, node in enumerate(phases):
                node.SetAttribute("DICOM.instanceUIDs", f"{uid_root}.{index}")
            return phases
        exam = add_image(scene, breast[0], "MRI")
        scene.GetSubjectHierarchyNode().SetItemUID(get_item(exam.volumeNode), "DICOM", f"{uid_root}.1")
        return exam.sources[0]

    return load


def test_philips_exam_without_files_is_refused(logic, breast, load_exam_without_files):
    with pytest.raises(InputError, match=r"Philips UIDs.*Import the files again"):
        logic.segmentBreast(load_exam_without_files("1.3.46.670589.11"), [breast[1]])


def test_other_exam_without_files_gets_note(logic, breast, load_exam_without_files):
    result = logic.segmentBreast(load_exam_without_files(OTHER_UID), [breast[1]])
    assert sum("Philips" in note for note in result.notes) == 1
