import numpy as np
import pytest

from support.mrml import add_volume
from support.visits import create_abdomen_visit
from tumorseg.synthetic.samples import LIVER_LESIONS


@pytest.fixture
def page(desktop, panel, user):
    """Two segmented visits, listed out of order. Lesion 1 shrinks from 30 mm to 16 mm, and 2 is new."""
    for name, lesions in (("June", {1: 16, 2: 18}), ("January", {1: 30})):
        user.select_item(
            panel.liver.ui.imageSelector, add_volume(desktop.scene, create_abdomen_visit(lesions).image, name)
        )
        for number, diameter in lesions.items():
            centre = LIVER_LESIONS[number - 1][0]
            user.draw_markup(
                panel.liver.placer.ui.lineButton, *(centre + np.outer([-0.5, 0.5], [diameter, 0, 0]))
            )
    ui = panel.follow_up.ui
    user.click_row(ui.visitTable, 1)
    user.click_button(ui.upButton)
    user.click_button(ui.alignedCheckBox)
    return panel.follow_up


@pytest.fixture
def ui(page, user):
    """The page's widgets after an assessment."""
    user.click_button(page.ui.assessButton)
    return page.ui


def override_new_lesion(user, ui):
    user.click_row(ui.matchTable, 1)
    user.select_item(ui.matchSelector, "unknown")
    user.select_item(ui.matchSelector, "not new")


def test_assessment_uses_visits_in_listed_order(ui, user):
    assert user.read_table(ui.visitTable) == [["January", "1"], ["June", "2"]]
    baseline, later = user.read_table(ui.responseTable)
    assert [float(baseline[2]), float(later[2])] == pytest.approx([30, 16], abs=3)
    assert later[1] == "PD"
    assert user.read_table(ui.matchTable) == [
        ["2", "1", "lesion 1 of visit 1", "matched"],
        ["2", "2", "", "new"],
    ]


def test_overridden_match_changes_response_until_reset(desktop, ui, user):
    table_count = desktop.scene.GetNumberOfNodesByClass("vtkMRMLTableNode")
    override_new_lesion(user, ui)
    assert user.read_table(ui.matchTable)[1][3] == "not new"
    assert user.read_table(ui.responseTable)[1][1] == "PR"
    assert desktop.scene.GetNumberOfNodesByClass("vtkMRMLTableNode") == table_count
    user.click_button(ui.resetButton)
    assert user.read_table(ui.responseTable)[1][1] == "PD"


def test_export_writes_overridden_response(ui, user, tmp_path):
    override_new_lesion(user, ui)
    user.click_button(ui.exportButton, tmp_path)
    assert "PR" in (tmp_path / "tumorseg-follow-up" / "response.csv").read_text(encoding="utf-8-sig")


def test_plot_button_shows_chart(desktop, page, ui, user):
    user.click_button(ui.plotButton)
    assert desktop.application.GetSelectionNode().GetActivePlotChartID() == page.report.chartNode.GetID()


def test_changed_input_hides_response(ui, user):
    user.enter_value(ui.targetsEdit, "2")
    assert not ui.review.visible


def test_invalid_target_list_is_rejected(page, user):
    user.enter_value(page.ui.targetsEdit, "first")
    user.click_button(page.ui.assessButton)
    assert "Target lesions: 'first' is not a list of numbers" in user.message


def test_assessment_needs_two_checked_visits(page, user):
    user.toggle_row(page.ui.visitTable, 0)
    assert not page.ui.assessButton.enabled


def test_match_row_shows_its_visit(desktop, panel, page, user):
    def list_visible_lines():
        lines = [node for node in page.report.nodes if node.IsA("vtkMRMLMarkupsLineNode")]
        return [line.GetName() for line in lines if line.GetDisplayVisibility()]

    user.click_button(page.ui.assessButton)
    assert list_visible_lines() == ["Visit 1 target 1"]
    user.click_row(page.ui.matchTable, 1)
    assert desktop.view.get_centre_ras() == pytest.approx(LIVER_LESIONS[1][0], abs=3)
    assert list_visible_lines() == ["Visit 2 target 1"]
