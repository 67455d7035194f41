"""The Segment Editor effect, over Slicer's real editor logic."""

from types import SimpleNamespace

import numpy as np
import pytest
import slicer

from host.desktop import Desktop
from host.user import User
from support.mrml import add_segments, export_label_array
from support.panel_cases import create_breast_case, create_liver_case
from tumorseg.scene.nodes.exam import add_image


def activate_effect(desktop, volume):
    editor = desktop.get_module_widget("SegmentEditor").editor
    segmentation = desktop.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    segmentation.CreateDefaultDisplayNodes()
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(volume)
    editor.setCurrentSegmentID(segmentation.GetSegmentation().AddEmptySegment("mine"))
    slicer.util.setSliceViewerLayers(background=volume, fit=True)
    effect = editor.activate_effect("Tumour outline")
    options = effect.python.options
    return SimpleNamespace(
        logic=editor.logic,
        effect=effect,
        options=options,
        buttons=options.placer.ui,
        user=User(desktop, options.session),
        segmentation=segmentation,
        get_mask=lambda: export_label_array(segmentation, volume, ["mine"]) != 0,
    )


def test_each_prompt_adds_one_undoable_mask(desktop, ct):
    case, editor = create_liver_case(), activate_effect(desktop, ct)
    editor.user.draw_markup(editor.buttons.lineButton, *case.get_diameter_ends(1))
    first = editor.get_mask()
    editor.user.draw_markup(editor.buttons.pointButton, case.get_centre_ras(2))
    both = editor.get_mask()
    assert both[first].all()
    assert both[case.get_mask(2).array].mean() > 0.5
    assert not desktop.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode")
    editor.logic.Undo()
    assert np.array_equal(editor.get_mask(), first)
    editor.logic.Undo()
    assert not editor.get_mask().any()


def test_effect_and_panel_give_same_mask(desktop, ct):
    case, editor = create_liver_case(), activate_effect(desktop, ct)
    editor.user.draw_markup(editor.buttons.lineButton, *case.get_diameter_ends(1))
    expected = editor.get_mask()
    desktop.select_module("TumorSegExtension")
    page = desktop.widget.panel.liver
    User(desktop, page.session).draw_markup(page.placer.ui.lineButton, *case.get_diameter_ends(1))
    assert np.array_equal(export_label_array(page.result.segmentationNode, ct) != 0, expected)


def test_effect_respects_intensity_masking(desktop, ct):
    case, editor = create_liver_case(), activate_effect(desktop, ct)
    values = case.image.array
    middle = float(np.median(values[case.get_mask(1).array]))
    editor.logic.GetSegmentEditorNode().SetSourceVolumeIntensityMask(True)
    editor.logic.GetSegmentEditorNode().SetSourceVolumeIntensityMaskRange(-1000, middle)
    editor.user.draw_markup(editor.buttons.lineButton, *case.get_diameter_ends(1))
    assert values[editor.get_mask()].max() <= middle


def test_effect_segments_breast_sequence(desktop):
    case = create_breast_case()
    exam = add_image(desktop.scene, case.image, "MRI")
    editor = activate_effect(desktop, exam.volumeNode)
    editor.user.select_item(editor.options.ui.organSelector, "Breast (dynamic MRI)")
    editor.user.draw_markup(editor.buttons.boxButton, *case.get_box_corners(1))
    assert case.compute_dice(1, editor.segmentation, "mine", exam.volumeNode) > 0.7


@pytest.mark.parametrize("event", ["segment deleted", "other segmentation", "effect left"])
def test_effect_writes_nothing_after_target_changes(desktop, ct, event):
    editor = activate_effect(desktop, ct)
    other = add_segments(desktop.scene, ct, {"Other": create_liver_case().get_mask(2)})
    editor.user.click_button(editor.buttons.pointButton)
    desktop.view.click_at(create_liver_case().get_centre_ras(1))
    editor.options.placer.end_placement()
    {
        "segment deleted": lambda: editor.segmentation.RemoveSegment("mine"),
        "other segmentation": lambda: editor.logic.SetSegmentationNode(other),
        "effect left": editor.effect.python.deactivate,
    }[event]()
    editor.user.wait_until_idle()
    assert editor.user.message
    assert event == "segment deleted" or not editor.get_mask().any()
    assert np.array_equal(export_label_array(other, ct) != 0, create_liver_case().get_mask(2).array)
    assert not desktop.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode")


def test_effect_registers_when_module_is_added_after_startup(monkeypatch):
    desktop = Desktop(monkeypatch, after_startup=True)
    editor = desktop.get_module_widget("SegmentEditor").editor
    assert list(editor.registered_effects) == ["Tumour outline"]
    desktop.close()
