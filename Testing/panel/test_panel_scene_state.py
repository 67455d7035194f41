"""Selections and settings survive saving a scene and loading it while the module is open."""

import pytest
import slicer

from support.mrml import add_segments, add_volume, reload_scene
from support.panel_cases import create_breast_case, create_liver_case
from tumorseg.scene.nodes.exam import add_image


@pytest.fixture
def organs(desktop, ct):
    case = create_liver_case()
    return add_segments(desktop.scene, ct, {"Spleen": case.get_mask(3), "Liver": case.liver_mask}, "Organs")


def test_reload_restores_selected_sequence(desktop, panel, user, tmp_path):
    selector = panel.breast.phases.ui.sequenceSelector
    _, second = (add_image(desktop.scene, create_breast_case().image, name) for name in ("Exam A", "Exam B"))
    user.select_item(selector, second.sources[0])
    reload_scene(desktop.scene, tmp_path)
    user.wait_until_idle()
    assert selector.currentNode().GetName() == "Exam B"


def test_reload_restores_checked_volumes(desktop, panel, user, tmp_path):
    ui = panel.breast.phases.ui
    phases = create_breast_case().image.phases
    nodes = [add_volume(desktop.scene, phase, f"Phase {index}") for index, phase in enumerate(phases)]
    user.click_button(ui.separateCheckBox)
    for node in nodes[1:]:
        user.reveal_widget(ui.volumesSelector).check(node)
    reload_scene(desktop.scene, tmp_path)
    user.wait_until_idle()
    assert [node.GetName() for node in ui.volumesSelector.checkedNodes()] == ["Phase 1", "Phase 2", "Phase 3"]


def test_importing_another_scene_keeps_selected_ct(desktop, panel, user, ct):
    user.select_item(
        panel.liver.ui.imageSelector, add_volume(desktop.scene, create_liver_case().image, "Second")
    )
    desktop.scene.StartState(desktop.scene.ImportState)
    desktop.scene.EndState(desktop.scene.ImportState)
    user.wait_until_idle()
    assert panel.liver.ui.imageSelector.currentNode().GetName() == "Second"


def test_reload_restores_liver_segment(desktop, panel, user, organs, tmp_path):
    user.select_item(panel.liver.ui.liverSelector, "Organs: Spleen")
    reload_scene(desktop.scene, tmp_path)
    user.wait_until_idle()
    assert panel.liver.ui.liverSelector.currentText == "Organs: Spleen"


def test_segment_named_liver_is_preselected(panel, user, organs):
    assert user.reveal_widget(panel.liver.ui.liverSelector).currentText() == "Organs: Liver"


def test_no_segment_is_preselected_by_position(desktop, panel, user, ct):
    add_segments(desktop.scene, ct, {"Spleen": create_liver_case().get_mask(3)})
    user.click_button(panel.liver.ui.searchButton)
    assert "No liver segment" in user.message


def test_liver_segment_of_another_ct_is_not_preselected(desktop, panel, user, organs):
    user.select_item(
        panel.liver.ui.imageSelector, add_volume(desktop.scene, create_liver_case().image, "Second")
    )
    user.click_button(panel.liver.ui.searchButton)
    assert "No liver segment" in user.message


def test_editing_segmentation_keeps_selected_segment(panel, user, organs):
    segmentation = organs.GetSegmentation()
    segmentation.AddEmptySegment("kidney", "Kidney")
    user.select_item(panel.liver.ui.liverSelector, "Organs: Kidney")
    segmentation.GetNthSegment(0).SetName("Stomach")
    segmentation.AddEmptySegment("aorta", "Aorta")
    user.wait_until_idle()
    assert panel.liver.ui.liverSelector.currentText == "Organs: Kidney"


@pytest.mark.parametrize("text", ["/data/cases.csv", '"/data/my cases.csv"', "/data/C.CSV", ""])
def test_reload_restores_any_path_text(desktop, panel, user, tmp_path, text):
    user.enter_value(panel.cohort.ui.casesPath, "/data/earlier.csv")
    user.enter_value(panel.cohort.ui.casesPath, text)
    reload_scene(desktop.scene, tmp_path)
    assert panel.cohort.ui.casesPath.currentPath == text


def test_cleared_model_path_stays_empty_after_switching_modules(desktop, panel, user):
    user.enter_value(panel.liver.advanced.modelPath, "/data/model.npz")
    user.enter_value(panel.liver.advanced.modelPath, "")
    slicer.util.selectModule("SegmentEditor")
    slicer.util.selectModule("TumorSegExtension")
    assert panel.liver.advanced.modelPath.currentPath == ""
