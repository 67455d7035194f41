import numpy as np
import pytest
import slicer

from support.mrml import add_volume, reload_scene
from support.panel_cases import create_breast_case
from tumorseg.scene.nodes.exam import add_image


@pytest.fixture
def exam(desktop):
    return add_image(desktop.scene, create_breast_case().image, "MRI")


@pytest.fixture
def volumes(desktop, panel, user):
    """Loaded and checked out of order: the pre-contrast phase comes second."""
    phases = create_breast_case().image.phases
    nodes = [add_volume(desktop.scene, phases[n], f"Phase {n}") for n in (1, 0, 2, 3)]
    user.click_button(panel.breast.phases.ui.separateCheckBox)
    for node in nodes:
        user.reveal_widget(panel.breast.phases.ui.volumesSelector).check(node)
    return nodes


def segment_lesion(user, page):
    user.draw_markup(page.placer.ui.boxButton, *create_breast_case().get_box_corners(1))
    assert user.message == ""
    (lesion,) = page.result.lesions
    return lesion


def get_overlay(desktop):
    volume_id = desktop.view.logic.GetSliceCompositeNode().GetForegroundVolumeID()
    return desktop.scene.GetNodeByID(volume_id or "")


def test_box_segments_lesion_in_sequence(panel, user, exam):
    lesion = segment_lesion(user, panel.breast)
    segmentation = panel.breast.result.segmentationNode
    assert create_breast_case().compute_dice(1, segmentation, lesion.segmentId, exam.volumeNode) > 0.7


def test_phase_table_shows_times_and_source(panel, user, exam):
    ui = panel.breast.phases.ui
    assert [float(row[1]) for row in user.read_table(ui.phaseTable)] == list(
        create_breast_case().image.times_s
    )
    assert "index values" in ui.summary.text


def test_curves_button_shows_chart(desktop, panel, user, exam):
    page = panel.breast
    segment_lesion(user, page)
    user.click_button(page.ui.curvesButton)
    assert desktop.application.GetSelectionNode().GetActivePlotChartID() == page.result.chartNode.GetID()


def test_maps_button_shows_peak_enhancement(desktop, panel, user, exam):
    user.click_button(panel.breast.ui.mapsButton)
    assert get_overlay(desktop).GetName().endswith("peak enhancement")


def test_recomputing_maps_reuses_nodes(desktop, panel, user, exam):
    user.click_button(panel.breast.ui.mapsButton)
    volume_count = desktop.scene.GetNumberOfNodesByClass("vtkMRMLVolumeNode")
    user.click_button(panel.breast.ui.mapsButton)
    assert desktop.scene.GetNumberOfNodesByClass("vtkMRMLVolumeNode") == volume_count


def test_map_selector_sets_overlay(desktop, panel, user, exam):
    ui = panel.breast.ui
    user.click_button(ui.mapsButton)
    user.select_item(ui.mapSelector, "Subtraction")
    assert (
        slicer.util.arrayFromVolume(get_overlay(desktop))[create_breast_case().get_mask(1).array].mean() > 100
    )
    user.select_item(ui.mapSelector, "None")
    assert get_overlay(desktop) is None


def test_clicking_phase_row_shows_phase(desktop, panel, user, exam):
    user.click_row(panel.breast.phases.ui.phaseTable, 3)
    shown = slicer.util.arrayFromVolume(exam.volumeNode)
    assert np.array_equal(shown, create_breast_case().image.phases[3].array)


@pytest.fixture
def phase_edits(panel, user, volumes):
    ui = panel.breast.phases.ui
    user.click_row(ui.phaseTable, 1)
    user.click_button(ui.upButton)
    for row, text in enumerate(["0", "90,5", "180", " 270.0 "]):
        user.edit_cell(ui.phaseTable, row, 1, text)
    user.enter_value(ui.injectionEdit, "20")


def test_separate_volumes_have_no_times(panel, user, volumes):
    ui = panel.breast.phases.ui
    assert user.read_table(ui.phaseTable) == [[f"Phase {index}", ""] for index in (1, 0, 2, 3)]
    assert "without times" in ui.summary.text


def test_incomplete_times_are_rejected(panel, user, volumes):
    user.edit_cell(panel.breast.phases.ui.phaseTable, 0, 1, "0")
    user.click_button(panel.breast.placer.ui.boxButton)
    assert "Phase 0 has no time" in user.message


def test_segmentation_uses_edited_order_and_times(panel, user, phase_edits):
    segment_lesion(user, panel.breast)
    exam = panel.breast.result.exam
    assert (exam.order, exam.times, exam.injectionTime) == ((1, 0, 2, 3), (0, 90.5, 180, 270), 20)


def test_reload_restores_phase_edits_and_result(desktop, panel, user, phase_edits, tmp_path):
    page = panel.breast
    segment_lesion(user, page)
    rows = user.read_table(page.phases.ui.phaseTable)
    reload_scene(desktop.scene, tmp_path)
    assert user.read_table(page.phases.ui.phaseTable) == rows
    assert len(user.read_table(page.review.lesionTable)) == 1


def test_reset_button_discards_phase_edits(panel, user, phase_edits):
    ui = panel.breast.phases.ui
    user.click_button(ui.resetButton)
    assert user.read_table(ui.phaseTable)[0] == ["Phase 1", ""]
    assert ui.injectionEdit.text == ""


def test_unchecked_phase_is_omitted(panel, user, exam):
    page, table = panel.breast, panel.breast.phases.ui.phaseTable
    user.toggle_row(table, 2)
    assert page.get_exam().order == (0, 1, 3)


def test_fewer_than_three_phases_are_rejected(panel, user, exam):
    page, table = panel.breast, panel.breast.phases.ui.phaseTable
    user.toggle_row(table, 2)
    user.toggle_row(table, 3)
    user.click_button(page.placer.ui.lineButton)
    assert "at least two post-contrast" in user.message


@pytest.mark.parametrize(("text", "cause"), [("soon", "a number is needed"), ("9999", "must increase")])
def test_invalid_time_prevents_placement(panel, user, exam, text, cause):
    page = panel.breast
    user.edit_cell(page.phases.ui.phaseTable, 1, 1, text)
    user.click_button(page.placer.ui.lineButton)
    assert cause in user.message
    assert not page.placer.ui.lineButton.checked


def test_multivolume_times_and_source_are_shown(desktop, panel, user):
    """slicer-core lacks the multivolume node; a vector volume with its attributes stands in."""
    frames = np.stack([phase.array for phase in create_breast_case().image.phases], axis=-1)
    node = slicer.util.addVolumeFromArray(frames, nodeClassName="vtkMRMLVectorVolumeNode")
    node.SetAttribute("MultiVolume.FrameLabels", "0,90000,180000,270000")
    node.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "AcquisitionTime")
    node.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagUnits", "ms")
    ui = panel.breast.phases.ui
    assert "vtkMRMLMultiVolumeNode" in ui.sequenceSelector.nodeTypes
    ui.sequenceSelector.nodeTypes = ["vtkMRMLVectorVolumeNode"]
    assert [row[1] for row in user.read_table(ui.phaseTable)] == ["0", "90", "180", "270"]
    assert "AcquisitionTime" in ui.summary.text
