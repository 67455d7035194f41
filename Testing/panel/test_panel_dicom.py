"""An exam loaded by Slicer's DICOM module gives the same result as its files on the command line."""

import numpy as np
import pytest
import slicer

import tumorseg
from support import dicom_files
from support.mrml import reload_scene
from support.panel_cases import create_breast_case
from tumorseg.imaging.volume import Volume

SCALE_SLOPES = (8.0, 4.0, 5.0, 2.0)
RESCALE_SLOPES = (1.5, 1.25, 2.0, 1.0)


def write_philips_exam(directory, signals, *, slice_factor=lambda index: 1):
    """Write one series per phase, where signal = stored value / scale slope. Return the paths per phase."""
    frame_paths = []
    for phase, (signal, time_s) in enumerate(zip(signals, create_breast_case().image.times_s, strict=True)):
        datasets = dicom_files.create_slice_datasets(
            Volume(signal.array * SCALE_SLOPES[phase], signal.grid),
            phase + 1,
            "dynamic",
            Manufacturer="Philips Medical Systems",
            AcquisitionTime=dicom_files.format_clock(36000 + time_s),
            RescaleSlope=RESCALE_SLOPES[phase],
            RescaleIntercept=0,
        )
        for index, dataset in enumerate(datasets):
            block = dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True)
            block.add_new(0x0E, "FL", SCALE_SLOPES[phase] * slice_factor(index))
        frame_paths.append(dicom_files.save_datasets(directory, datasets))
    return frame_paths


@pytest.fixture(scope="module")
def signals():
    return [Volume(np.rint(phase.array).clip(0), phase.grid) for phase in create_breast_case().image.phases]


@pytest.fixture(scope="module")
def frame_paths(tmp_path_factory, signals):
    return write_philips_exam(tmp_path_factory.mktemp("philips"), signals)


@pytest.fixture
def sequence(desktop, frame_paths):
    """Labelled by frame number, so that the times can only come from the headers."""
    return desktop.dicom.load_sequence(
        frame_paths, "MRI", labels=range(4), tag="TemporalPositionIdentifier", unit="count"
    )


@pytest.fixture
def volumes(desktop, panel, user, frame_paths):
    """Loaded out of order and checked in the panel."""
    nodes = [desktop.dicom.load_volume(frame_paths[index], f"Phase {index}") for index in (1, 0, 3, 2)]
    user.click_button(panel.breast.phases.ui.separateCheckBox)
    for node in nodes:
        user.reveal_widget(panel.breast.phases.ui.volumesSelector).check(node)
    return nodes


def assert_true_signal(series, signals):
    for phase, signal in zip(series.phases, signals, strict=True):
        expected = signal.reorient_like(phase.grid).array * SCALE_SLOPES[0] * RESCALE_SLOPES[0]
        np.testing.assert_allclose(phase.array, expected, rtol=1e-5)


@pytest.mark.parametrize("nodes", ["sequence", "volumes"])
def test_philips_phases_are_scaled_to_first_phase(request, panel, signals, nodes):
    request.getfixturevalue(nodes)
    assert_true_signal(panel.breast.get_exam().read(), signals)


@pytest.mark.parametrize("nodes", ["sequence", "volumes"])
def test_measurements_equal_those_from_files(request, panel, user, frame_paths, nodes):
    request.getfixturevalue(nodes)
    user.draw_markup(panel.breast.placer.ui.boxButton, *create_breast_case().get_box_corners(1))
    result = panel.breast.result
    (lesion,) = result.lesions
    series = tumorseg.read_series(frame_paths[0][0].parent)
    (expected,) = tumorseg.segment_breast(series, result.record.prompts).lesions
    assert result.exam.times == series.times_s
    for column in ("initial_enhancement_percent", "volume_ml", "ftv_ml"):
        assert lesion[column] == pytest.approx(expected[column], rel=1e-3), column


@pytest.mark.parametrize("nodes", ["sequence", "volumes"])
def test_saved_scene_keeps_scaling_and_times_without_database(
    request, desktop, panel, user, signals, tmp_path, nodes
):
    request.getfixturevalue(nodes)
    user.reveal_widget(panel.breast.ui.form)
    desktop.dicom.paths_by_uid.clear()
    reload_scene(desktop.scene, tmp_path)
    series = panel.breast.get_exam().read()
    assert series.times_s == create_breast_case().image.times_s
    assert_true_signal(series, signals)


def test_multivolume_is_scaled_from_its_instance_uids(desktop, panel, volumes, signals):
    """slicer-core lacks the multivolume node; a vector volume with its attributes replaces it."""
    frames = sorted(volumes, key=lambda node: node.GetName())
    voxels = np.stack([slicer.util.arrayFromVolume(frame) for frame in frames], axis=-1)
    node = slicer.util.addVolumeFromArray(voxels, nodeClassName="vtkMRMLVectorVolumeNode")
    node.CopyOrientation(frames[0])
    node.SetAttribute("MultiVolume.NumberOfFrames", "4")
    node.SetAttribute("DICOM.instanceUIDs", " ".join(f.GetAttribute("DICOM.instanceUIDs") for f in frames))
    assert_true_signal(panel.session.logic.exam(node).read(), signals)


def test_scale_that_varies_within_phase_is_rejected(desktop, panel, user, signals, tmp_path):
    paths = write_philips_exam(tmp_path, signals, slice_factor=lambda index: 1 + index % 2)
    desktop.dicom.load_sequence(paths, "MRI", labels=range(4))
    user.click_button(panel.breast.placer.ui.boxButton)
    assert "Philips scale slope" in user.message


def test_drawing_switches_from_pre_contrast_frame(desktop, panel, user, sequence):
    browser = desktop.scene.GetFirstNodeByClass("vtkMRMLSequenceBrowserNode")
    assert browser.GetSelectedItemNumber() == 0
    user.click_button(panel.breast.placer.ui.boxButton)
    assert browser.GetSelectedItemNumber() == 1


def test_drawing_keeps_later_post_contrast_frame(desktop, panel, user, sequence):
    user.click_row(panel.breast.phases.ui.phaseTable, 3)
    user.click_button(panel.breast.placer.ui.boxButton)
    assert desktop.scene.GetFirstNodeByClass("vtkMRMLSequenceBrowserNode").GetSelectedItemNumber() == 3


def test_browsing_frames_does_not_invalidate_measurements(panel, user, sequence):
    user.draw_markup(panel.breast.placer.ui.boxButton, *create_breast_case().get_box_corners(1))
    user.click_row(panel.breast.phases.ui.phaseTable, 3)
    assert not panel.breast.result.lesions[0].stale
