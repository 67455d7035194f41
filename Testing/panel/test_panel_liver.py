import csv

import numpy as np
import pytest
import slicer

from support.mrml import (
    add_prompt,
    add_segments,
    add_volume,
    export_label_array,
    paint_segment,
    reload_scene,
    snapshot_scene,
)
from support.panel_cases import create_liver_case
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.volume import Volume


@pytest.fixture
def page(panel):
    return panel.liver


@pytest.fixture
def lesion(page, user, ct):
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1))
    (lesion,) = page.result.lesions
    return lesion


def get_mask(page, ct, lesion):
    return export_label_array(page.result.segmentationNode, ct, [lesion.segmentId]) != 0


def list_markup_ids(scene):
    return {node.GetID() for node in scene.GetNodes() if node.IsA("vtkMRMLMarkupsNode")}


@pytest.mark.parametrize(("button_name", "number"), [("lineButton", 1), ("boxButton", 2), ("pointButton", 3)])
def test_prompt_button_segments_lesion(page, user, ct, button_name, number):
    case, button = create_liver_case(), getattr(page.placer.ui, button_name)
    clicks = {
        "lineButton": case.get_diameter_ends(1),
        "boxButton": case.get_box_corners(2),
        "pointButton": [case.get_centre_ras(3)],
    }
    user.draw_markup(button, *clicks[button_name])
    (lesion,) = page.result.lesions
    assert case.compute_dice(number, page.result.segmentationNode, lesion.segmentId, ct) > 0.6
    assert not button.checked


def test_lesion_row_shows_segment_volume(page, user, ct, lesion):
    (row,) = user.read_table(page.review.lesionTable)
    volume_ml = get_mask(page, ct, lesion).sum() * create_liver_case().image.grid.voxel_volume_mm3 / 1000
    assert (row[0], float(row[2]), row[-1]) == ("1", pytest.approx(volume_ml, rel=0.01), "to review")


def test_row_selection_follows_new_lesion_and_clicks(desktop, page, user, lesion):
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2))
    assert page.review.lesionTable.currentRow() == 1
    user.click_row(page.review.lesionTable, 0)
    assert desktop.view.get_centre_ras() == pytest.approx(create_liver_case().get_centre_ras(1), abs=3)
    measures = {name: value for name, value, _ in user.read_table(page.review.measureTable)}
    assert (measures["lesion"], float(measures["volume_ml"])) == (
        "1",
        pytest.approx(lesion["volume_ml"], rel=0.01),
    )


@pytest.mark.parametrize("orientation", ["Coronal", "Sagittal", "oblique"])
def test_box_is_flat_in_its_slice_view(desktop, page, user, ct, orientation):
    view, centre = desktop.view.node, create_liver_case().get_centre_ras(1)
    user.click_button(page.placer.ui.boxButton)
    if orientation == "oblique":
        view.SetSliceToRASByNTP(0, 0.6, 0.8, 1, 0, 0, *centre, 0)
    else:
        view.SetOrientation(orientation)
    view.JumpSliceByCentering(*centre)
    across, up, normal = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, :3].T
    for side in (-1, 1):
        desktop.view.click_at(centre + side * (24 * across + 20 * up))
    user.wait_until_idle()
    (box,) = page.result.record.prompts
    corners = box.get_extreme_points_ras() - centre
    assert np.ptp(corners @ np.transpose([across, up, normal]), axis=0) == pytest.approx([48, 40, 0], abs=1)
    assert corners.mean(axis=0) == pytest.approx([0, 0, 0], abs=1)
    assert get_mask(page, ct, page.result.lesions[0])[
        tuple(create_liver_case().image.grid.find_nearest_voxel(centre))
    ]


def test_drawing_without_ct_shows_error(desktop, page, user):
    user.click_button(page.placer.ui.lineButton)
    assert "Load sample" in user.message
    assert not list_markup_ids(desktop.scene)


@pytest.mark.parametrize(
    "action", ["right click", "same button", "other tab", "other module", "node deleted"]
)
def test_cancelled_placement_leaves_no_markup(desktop, panel, page, user, ct, action):
    user.draw_markup(page.placer.ui.lineButton, create_liver_case().get_centre_ras(1))
    assert page.placer.ui.lineButton.checked
    {
        "right click": desktop.view.right_click,
        "same button": lambda: user.click_button(page.placer.ui.lineButton),
        "other tab": lambda: user.reveal_widget(panel.cohort.ui.runButton),
        "other module": lambda: desktop.select_module("SegmentEditor"),
        "node deleted": lambda: desktop.scene.RemoveNode(slicer.util.getNode("Line")),
    }[action]()
    user.wait_until_idle()
    interaction = desktop.application.GetInteractionNode()
    assert interaction.GetCurrentInteractionMode() == interaction.ViewTransform
    assert not list_markup_ids(desktop.scene)
    assert not page.placer.ui.lineButton.checked


def test_prompt_outside_image_does_not_block_next_prompt(desktop, page, user, ct):
    user.draw_markup(
        page.placer.ui.pointButton, create_liver_case().get_centre_ras(1) + np.array([0, 0, 900])
    )
    assert "outside the image" in user.message
    assert not list_markup_ids(desktop.scene)
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1))
    assert (len(page.result.lesions), user.message) == (1, "")


def test_dragging_prompt_segments_again(desktop, page, user, ct):
    case = create_liver_case()
    user.draw_markup(page.placer.ui.pointButton, case.get_centre_ras(1))
    desktop.view.drag_point(case.get_centre_ras(1), case.get_centre_ras(2))
    user.wait_until_idle()
    (moved,) = page.result.lesions
    assert case.compute_dice(2, page.result.segmentationNode, moved.segmentId, ct) > 0.6


def test_correction_points_constrain_mask_until_removed(desktop, page, user, ct, lesion):
    case = create_liver_case()
    start, end = case.get_diameter_ends(1)
    outside, inside = end + 4 * (end - start) / np.linalg.norm(end - start), start + 0.15 * (end - start)
    at = tuple(case.image.grid.find_nearest_voxel([outside, inside]).T)
    outside, inside = case.image.grid.to_ras(np.transpose(at))
    assert get_mask(page, ct, lesion)[at].tolist() == [False, True]
    user.draw_markup(page.review.includeButton, outside)
    user.draw_markup(page.review.excludeButton, inside)
    assert get_mask(page, ct, page.result.lesions[0])[at].tolist() == [True, False]
    slicer.util.getNode("Exclude").RemoveNthControlPoint(0)
    user.wait_until_idle()
    assert get_mask(page, ct, page.result.lesions[0])[at].tolist() == [True, True]


def test_edit_button_opens_lesion_in_segment_editor(desktop, page, user, ct, lesion):
    user.click_button(page.review.editButton)
    editor = desktop.editor.logic
    assert desktop.current_module == "SegmentEditor"
    assert (editor.GetSourceVolumeNode(), editor.GetCurrentSegmentID()) == (ct, lesion.segmentId)


@pytest.fixture
def edited_mask(desktop, page, user, ct, lesion):
    """The lesion after its lower half is erased in Segment Editor."""
    user.click_button(page.review.editButton)
    mask = get_mask(page, ct, lesion)
    mask[: int(np.nonzero(mask)[0].mean())] = False
    paint_segment(
        page.result.segmentationNode,
        lesion.segmentId,
        Volume(mask, create_liver_case().image.grid),
        "MODE_REPLACE",
    )
    desktop.select_module("TumorSegExtension")
    return mask


def test_edited_lesion_is_stale_until_measured_again(page, user, edited_mask):
    assert user.read_table(page.review.lesionTable)[0][-1] == "measure again"
    user.click_button(page.review.measureButton)
    (row,) = user.read_table(page.review.lesionTable)
    expected_ml = edited_mask.sum() * create_liver_case().image.grid.voxel_volume_mm3 / 1000
    assert (float(row[2]), row[-1]) == (pytest.approx(expected_ml, rel=0.01), "edited")


def test_rerun_keeps_edited_lesion(page, user, ct, lesion, edited_mask):
    user.enter_value(page.settings.controls["threshold"], 0.1)
    user.click_button(page.advanced.outlineButton)
    assert np.array_equal(get_mask(page, ct, lesion), edited_mask)


def test_rerun_keeps_accepted_lesion(page, user, ct, lesion):
    expected = get_mask(page, ct, lesion)
    user.click_button(page.review.acceptButton)
    user.enter_value(page.settings.controls["threshold"], 0.1)
    user.click_button(page.advanced.outlineButton)
    assert user.read_table(page.review.lesionTable)[0][-1] == "accepted"
    assert np.array_equal(get_mask(page, ct, lesion), expected)


def test_rerun_applies_setting_once_acceptance_is_undone(page, user, ct, lesion):
    voxel_count = get_mask(page, ct, lesion).sum()
    user.click_button(page.review.acceptButton)
    user.click_button(page.review.acceptButton)
    user.enter_value(page.settings.controls["threshold"], 0.1)
    user.click_button(page.advanced.outlineButton)
    assert get_mask(page, ct, page.result.lesions[0]).sum() > voxel_count


@pytest.mark.parametrize(("confirmed", "lesion_count"), [(False, 1), (True, 0)])
def test_deleting_accepted_lesion_needs_confirmation(page, user, lesion, confirmed, lesion_count):
    user.click_button(page.review.acceptButton)
    user.click_button(page.review.deleteButton, confirmed)
    assert len(page.result.lesions) == lesion_count
    assert page.review.emptyLabel.visible is confirmed


def test_deleted_lesion_does_not_return_with_next_run(page, user, ct, lesion):
    user.draw_markup(page.review.includeButton, create_liver_case().get_centre_ras(1))
    user.click_button(page.review.deleteButton)
    assert not slicer.util.getNodesByClass("vtkMRMLMarkupsNode")
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2))
    (other,) = page.result.lesions
    assert create_liver_case().compute_dice(2, page.result.segmentationNode, other.segmentId, ct) > 0.6


def test_export_keeps_existing_directory(page, user, lesion, tmp_path):
    user.click_button(page.review.exportButton, "")
    user.click_button(page.review.exportButton, tmp_path)
    (tmp_path / "tumorseg-liver" / "lesions.csv").write_text("mine")
    user.click_button(page.review.exportButton, tmp_path)
    assert (tmp_path / "tumorseg-liver" / "lesions.csv").read_text() == "mine"
    assert str(tmp_path / "tumorseg-liver-2") in user.message
    with (tmp_path / "tumorseg-liver-2" / "lesions.csv").open(encoding="utf-8-sig") as file:
        assert float(next(csv.DictReader(file))["volume_ml"]) == pytest.approx(lesion["volume_ml"])


def test_probability_button_toggles_overlay(desktop, page, user, lesion):
    layers = desktop.view.logic.GetSliceCompositeNode()
    user.click_button(page.advanced.probabilityButton)
    assert layers.GetForegroundVolumeID() == page.result.mapNodes["probability"].GetID()
    user.click_button(page.advanced.probabilityButton)
    assert layers.GetForegroundVolumeID() is None


def test_table_button_shows_table_view(desktop, page, user, lesion):
    user.click_button(page.review.tableButton)
    assert desktop.application.GetSelectionNode().GetActiveTableID() == page.result.tableNode.GetID()
    assert desktop.layout.GetViewArrangement() == desktop.layout.SlicerLayoutFourUpTableView


def test_detection_uses_selected_segment(desktop, page, user, ct):
    case = create_liver_case()
    add_segments(desktop.scene, ct, {"Spot": case.get_mask(3), "Organ": case.liver_mask}, "Organs")
    user.select_item(page.ui.liverSelector, "Organs: Organ")
    user.click_button(page.ui.searchButton)
    result = page.result
    assert (
        max(case.compute_dice(1, result.segmentationNode, lesion.segmentId, ct) for lesion in result.lesions)
        > 0.6
    )
    assert len(user.read_table(page.review.lesionTable)) >= 2


def test_existing_markup_is_usable_as_prompt(desktop, page, user, ct):
    user.select_item(
        page.advanced.markupSelector,
        add_prompt(desktop.scene, Line(*create_liver_case().get_diameter_ends(1))),
    )
    assert len(user.read_table(page.review.lesionTable)) == 1


def test_drawing_keeps_lesions_of_scripted_result(panel, page, user, ct):
    result = panel.session.logic.segmentLiver(ct, [Line(*create_liver_case().get_diameter_ends(1))])
    (first,) = result.lesions
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2))
    assert [(lesion.number, lesion.status) for lesion in result.lesions] == [(1, "ok"), (2, "ok")]
    assert result.lesions[0].values == first.values


def test_results_are_kept_per_ct(desktop, page, user, ct, lesion):
    first = page.result
    later = add_volume(desktop.scene, create_liver_case().image, "Later CT")
    slicer.util.setSliceViewerLayers(background=later)
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2))
    assert (page.result.volumeNode, len(page.result.lesions), len(first.lesions)) == (later, 1, 1)
    assert not first.segmentationNode.GetDisplayVisibility()
    user.select_item(page.ui.imageSelector, ct)
    assert page.result.node is first.node
    assert first.segmentationNode.GetDisplayVisibility()
    assert desktop.view.logic.GetSliceCompositeNode().GetBackgroundVolumeID() == ct.GetID()


def test_segmentation_continues_after_reload(desktop, page, user, tmp_path):
    add_volume(desktop.scene, create_liver_case().image, "Other CT")
    user.select_item(page.ui.imageSelector, add_volume(desktop.scene, create_liver_case().image, "Chosen CT"))
    user.enter_value(page.settings.controls["threshold"], 0.35)
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1))
    rows = user.read_table(page.review.lesionTable)
    reload_scene(desktop.scene, tmp_path)
    assert user.read_table(page.review.lesionTable) == rows
    assert page.ui.imageSelector.currentNode().GetName() == "Chosen CT"
    assert page.settings.get_settings().threshold == 0.35
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(2))
    assert page.result.lesions[0]["volume_ml"] == pytest.approx(float(rows[0][2]), rel=0.03)
    assert len(page.result.lesions) == 2


def test_closing_scene_resets_page(desktop, page, user, lesion):
    user.enter_value(page.settings.controls["threshold"], 0.35)
    desktop.scene.Clear()
    user.wait_until_idle()
    assert page.settings.get_settings() == type(page.settings.get_settings())()
    assert not page.review.review.visible


def test_missing_model_leaves_scene_unchanged(desktop, page, user, ct, tmp_path):
    user.enter_value(page.advanced.modelPath, tmp_path / "absent.npz")
    before = snapshot_scene(desktop.scene)[0]
    user.draw_markup(page.placer.ui.lineButton, *create_liver_case().get_diameter_ends(1))
    assert "absent.npz" in user.message
    assert snapshot_scene(desktop.scene)[0] == before


def test_defaults_button_clears_model_path(page, user):
    user.enter_value(page.advanced.modelPath, "/data/model.npz")
    user.click_button(page.advanced.defaultsButton)
    assert page.get_run_options()["model"] is None
