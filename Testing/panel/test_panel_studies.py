"""The Train and Cohort tabs."""

from pathlib import Path

import numpy as np
import pytest

from support.mrml import add_segments
from support.panel_cases import create_breast_case, create_liver_case
from support.runs import write_exam
from tumorseg.breast.model import BreastModel
from tumorseg.files.models import read_model
from tumorseg.scene.nodes.exam import add_image
from tumorseg.study.breast.simulation import simulate_exam


def test_model_trained_on_scene_segments_is_used(desktop, panel, user, tmp_path):
    ui, path = panel.train.ui, tmp_path / "my model.npz"
    for seed in range(2):
        simulated = simulate_exam(seed, radius_mm=6)
        volume = add_image(desktop.scene, simulated.series, f"MRI {seed}").volumeNode
        add_segments(desktop.scene, volume, {f"Tumour {seed}": simulated.reference})
    assert user.read_table(ui.segmentTable) == [], "breast exams must not be offered for a liver model"
    user.select_item(ui.kindSelector, "Breast outlines")
    assert user.read_table(ui.segmentTable) == [[f"Tumour {n}", f"MRI {n}", ""] for n in range(2)]
    user.click_button(ui.trainButton)
    assert "No segment is ticked" in user.message
    for row in range(2):
        user.toggle_row(ui.segmentTable, row)
    for name, value in {"simulated_exams": 0, "components": 2, "channels": 1, "folds": 2}.items():
        user.enter_value(panel.train.settings["breast"].controls[name], value)
    user.click_button(ui.trainButton, path)
    assert str(path) in user.message
    user.click_button(ui.useButton)
    add_image(desktop.scene, create_breast_case().image, "New MRI")
    user.select_item(panel.breast.phases.ui.sequenceSelector, desktop.scene.GetFirstNodeByName("New MRI"))
    user.draw_markup(panel.breast.placer.ui.boxButton, *create_breast_case().get_box_corners(1))
    assert panel.breast.result.record.model_metadata == read_model(BreastModel, path).metadata


def test_segments_are_checked_once_all_lesions_are_accepted(panel, user, ct):
    for number in (1, 2):
        user.draw_markup(panel.liver.placer.ui.lineButton, *create_liver_case().get_diameter_ends(number))
    user.click_button(panel.liver.review.acceptButton)
    user.click_button(panel.train.ui.trainButton)
    assert "No segment is ticked" in user.message
    user.click_row(panel.liver.review.lesionTable, 0)
    user.click_button(panel.liver.review.acceptButton)
    user.edit_cell(panel.train.ui.segmentTable, 1, 2, "007")
    (case,) = panel.train.get_scene_cases()
    assert (case.image, case.segmentIds, case.patient) == (
        ct,
        [lesion.segmentId for lesion in panel.liver.result.lesions],
        "007",
    )


def test_trained_risk_model_adds_risk_column(desktop, panel, user, tmp_path):
    ui, page = panel.train.ui, panel.breast
    volumes_ml = np.linspace(0.2, 3, 12)
    rows = [f"{n},{ml},{10 if ml < 1.6 else 40}" for n, ml in enumerate(volumes_ml)]
    (tmp_path / "features.csv").write_text("\n".join(["case,volume_ml,score", *rows]))
    user.select_item(ui.kindSelector, "Breast recurrence risk")
    user.enter_value(ui.casesPath, f'"{tmp_path / "features.csv"}"')
    user.enter_value(panel.train.settings["risk"].controls["permutations"], 0)
    user.click_button(ui.trainButton, tmp_path / "risk")
    assert (tmp_path / "risk.npz").is_file()

    add_image(desktop.scene, create_breast_case().image, "MRI")
    user.draw_markup(page.placer.ui.boxButton, *create_breast_case().get_box_corners(1))
    columns = len(user.read_table(page.review.lesionTable)[0])
    user.click_button(ui.useButton)
    user.click_button(page.ui.riskButton)
    assert user.message == ""
    (row,) = user.read_table(page.review.lesionTable)
    assert len(row) == columns + 1
    assert float(row[2]) > volumes_ml.max()
    assert float(row[-2]) > 0.5
    assert "AUC" in page.review.notes.text


def test_training_without_case_table_shows_error(panel, user):
    user.select_item(panel.train.ui.kindSelector, "Breast recurrence risk")
    user.click_button(panel.train.ui.trainButton)
    assert "No case table" in user.message


def test_cohort_without_output_directory_shows_error(panel, user):
    user.enter_value(panel.cohort.ui.casesPath, "/data/cases.csv")
    user.click_button(panel.cohort.ui.runButton)
    assert "No results folder" in user.message


def test_cohort_workflow_from_run_to_review(desktop, panel, user, tmp_path):
    ui = panel.cohort.ui
    write_exam(tmp_path / "exam")
    (tmp_path / "broken.mrk.json").write_text("{")
    (tmp_path / "cases.csv").write_text(
        "case,images,markups\n007,exam/phase*.nrrd,exam/box.mrk.json\n008,exam/phase*.nrrd,broken.mrk.json\n"
    )
    user.select_item(ui.organSelector, "Breast")
    user.enter_value(ui.casesPath, tmp_path / "cases.csv")
    user.enter_value(ui.outputPath, tmp_path / "results")
    user.click_button(ui.runButton)
    assert "Done now: 1. Up to date already: 0. Failed: 1." in user.message
    assert "008: " in user.message

    user.click_button(ui.pageButton)
    assert "007" in Path(desktop.opened_urls[0].toLocalFile()).read_text(encoding="utf-8")
    user.select_item(ui.caseSelector, "007")
    user.click_button(ui.openButton)
    assert panel.breast.ui.form.visible
    (lesion,) = panel.breast.result.lesions
    assert len(user.read_table(panel.breast.review.lesionTable)) == 1
    assert desktop.view.get_centre_ras() == pytest.approx(lesion.centreWorld, abs=1)
    assert not panel.breast.review.excludeButton.enabled, "a saved outline has no mark to outline it from"
    user.click_button(panel.breast.review.acceptButton)
    assert user.read_table(panel.breast.review.lesionTable)[0][-1] == "accepted"
