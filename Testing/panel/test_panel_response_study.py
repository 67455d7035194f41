"""A response study through the buttons: carrying lesions forward, breast response, a longitudinal cohort."""

import numpy as np
import pytest

from support.mrml import add_volume
from support.visits import A, create_abdomen_visit, create_breast_exam
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.imaging.prompts import Point
from tumorseg.scene.nodes.exam import add_image
from tumorseg.synthetic.samples import LIVER_LESIONS


@pytest.fixture
def baseline_ct(desktop, panel, user):
    node = add_volume(desktop.scene, create_abdomen_visit({1: 30}).image, "January")
    user.draw_markup(
        panel.liver.placer.ui.lineButton, *(LIVER_LESIONS[0][0] + np.outer([-15, 15], [1, 0, 0]))
    )
    return node


@pytest.fixture
def breast_ui(desktop, panel, user):
    """The Follow-up tab, after a tumour of 28 mm was carried to an exam in which it measures 18 mm."""
    add_image(desktop.scene, create_breast_exam(28), "Before")
    user.draw_markup(panel.breast.placer.ui.pointButton, A)
    later = add_image(desktop.scene, create_breast_exam(18, shift_mm=(5, -4, 2.5), seed=1), "After")
    user.select_item(panel.breast.phases.ui.sequenceSelector, later.sources[0])
    ui = panel.follow_up.ui
    user.select_item(ui.organSelector, "Breast")
    user.click_button(ui.carryButton)
    return ui


def test_liver_lesion_is_carried_to_raw_scan(desktop, panel, user, baseline_ct):
    ui, later = panel.follow_up.ui, create_abdomen_visit({1: 18}, shift_mm=(8, -6, 5), seed=1).image
    user.select_item(ui.laterSelector, add_volume(desktop.scene, later, "June"))
    user.click_button(ui.carryButton)
    assert user.read_table(ui.visitTable) == [["January", "1"], ["June", "1"]]
    user.click_button(ui.assessButton)
    _, response, sum_mm, *_ = user.read_table(ui.responseTable)[1]
    assert (response, float(sum_mm)) == ("PR", pytest.approx(18, abs=3))


def test_carrying_never_hides_existing_result(panel, user, baseline_ct):
    user.select_item(panel.follow_up.ui.laterSelector, baseline_ct)
    user.click_button(panel.follow_up.ui.carryButton)
    assert "has a result already" in user.message
    assert len(panel.session.logic.results()) == 1


def test_breast_response_shows_ftv(desktop, user, breast_ui):
    user.click_button(breast_ui.assessButton)
    _, response, _, change, _ = user.read_table(breast_ui.responseTable)[1]
    assert response == "PR"
    assert float(change.removesuffix("%")) == pytest.approx(100 * ((18 / 28) ** 3 - 1), abs=5)
    user.click_row(breast_ui.matchTable, 0)
    user.click_button(breast_ui.plotButton)
    chart = desktop.scene.GetNodeByID(desktop.application.GetSelectionNode().GetActivePlotChartID())
    assert chart.GetName().startswith("FTV")


def test_omit_region_applies_to_carried_lesion(panel, user, breast_ui):
    page, centre = panel.breast, np.add(A, (5, -4, 2.5))
    whole_ml = page.result.lesions[0].values["ftv_ml"]
    user.draw_markup(page.ui.ftvOmitButton, np.add(centre, (0, -20, 0)), np.add(centre, (20, 20, 0)))
    assert page.result.lesions[0].values["ftv_ml"] == pytest.approx(whole_ml / 2, rel=0.2)


def test_cohort_tab_shows_response_table(panel, user, tmp_path):
    for seed, (case, diameter_mm) in enumerate((("a", 28), ("b", 18))):
        for index, phase in enumerate(create_breast_exam(diameter_mm, seed=seed).phases):
            write_volume(phase, tmp_path / f"{case}{index}.nrrd")
    write_markups([Point(A)], tmp_path / "point.mrk.json")
    table, output = tmp_path / "cases.csv", tmp_path / "out"
    table.write_text(
        "case,patient,visit,images,times,markups\n"
        "a,P1,1,a*.nrrd,0 150 450,point.mrk.json\n"
        "b,P1,2,b*.nrrd,0 150 450,\n"
    )
    ui = panel.cohort.ui
    user.select_item(ui.organSelector, "Breast")
    user.enter_value(ui.casesPath, table)
    user.enter_value(ui.outputPath, output)
    assert not ui.responseTable.visible
    user.click_button(ui.runButton)
    rows = user.read_table(ui.responseTable)
    assert [row[:3] for row in rows] == [["P1", "1", "baseline"], ["P1", "2", "PR"]]
    assert float(rows[1][3].removesuffix("%")) == pytest.approx(100 * ((18 / 28) ** 3 - 1), abs=5)
    user.click_row(ui.responseTable, 1)
    assert ui.caseSelector.currentText == "b"
