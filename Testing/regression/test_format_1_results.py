"""Result and cohort directories of release 0.1.0 open whole, after a move."""

import csv
import json
import subprocess
import sys

import pytest

import tumorseg
from support import baselines

RESULT_NAMES = ["liver_result", "breast_result", "cohort/007/edited", "cohort/008"]


def select_stored_cells(result, expected_lesions):
    return [
        {name: row[name] for name in lesion["row"]}
        for row, lesion in zip(result.table.records(), expected_lesions, strict=True)
    ]


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_result_keeps_every_voxel_and_cell(stored_directory, expected, name):
    result, lesions = tumorseg.read_result(stored_directory / name), expected["results"][name]
    baselines.assert_masks_match(result, lesions, max_changed_fraction=0)
    assert select_stored_cells(result, lesions) == [lesion["row"] for lesion in lesions]


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_result_keeps_settings_model_and_notes(stored_directory, name):
    run = json.loads((stored_directory / name / "run.json").read_bytes())
    result = tumorseg.read_result(stored_directory / name)
    assert {key: getattr(result.settings, key) for key in run["settings"]} == run["settings"]
    assert (result.organ, result.model, result.notes) == (run["organ"], run["model"], run["notes"])


def test_breast_result_keeps_phase_times(stored_directory):
    exam = tumorseg.read_result(stored_directory / "breast_result").image
    assert list(exam.times_s) == [0, 120, 270, 450]


@pytest.mark.parametrize("name", ["liver_result", "breast_result"])
def test_result_survives_rewriting(stored_directory, expected, tmp_path, name):
    tumorseg.write_result(tumorseg.read_result(stored_directory / name), tmp_path / "copy", copy_image=True)
    result, lesions = tumorseg.read_result(tmp_path / "copy"), expected["results"][name]
    baselines.assert_masks_match(result, lesions, max_changed_fraction=0)
    assert select_stored_cells(result, lesions) == [lesion["row"] for lesion in lesions]


def test_resumed_cohort_keeps_edit(stored_directory, expected):
    cohort = stored_directory / "cohort"
    edited_path = cohort / "007" / "segmentation.seg.nrrd"
    edited_bytes = edited_path.read_bytes()
    arguments = ["cohort", "liver", stored_directory / "cases.csv", "-o", cohort, "--workers", "1"]
    subprocess.run([sys.executable, "-m", "tumorseg", *arguments], check=True)

    assert edited_path.read_bytes() == edited_bytes
    with (cohort / "lesions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["case"] for row in rows] == ["007"] * 3 + ["008"] * 3
    assert rows[0]["edited"] == "yes"
    assert [float(row["volume_ml"]) for row in rows[:3]] == pytest.approx(
        [lesion["row"]["volume_ml"] for lesion in expected["results"]["cohort/007/edited"]]
    )
    assert not list(cohort.glob("*-edited-*")), "unedited summary files were taken for the user's"


def test_measuring_again_gives_each_column_once(stored_directory):
    """Release 0.1.0 stored other units and descriptions for the FTV columns."""
    stored = tumorseg.read_result(stored_directory / "breast_result")
    table = tumorseg.measure_segmentation(stored.image, stored.label_map(), source=stored).table
    names = [column.name for column in table.columns]
    assert len(names) == len(set(names))


def test_follow_up_from_stored_breast_result_keeps_one_ftv_definition(stored_directory):
    """The stored FTV is that of a box which release 0.1.0 did not store."""
    stored = tumorseg.read_result(stored_directory / "breast_result")
    later = tumorseg.measure_segmentation(stored.image, stored.label_map())
    assert later.lesions[0]["ftv_ml"] != stored.lesions[0]["ftv_ml"]
    response = tumorseg.follow_up([stored, later], aligned=True, allow_same_scan=True)
    assert response.table.records()[1]["ftv_change_percent"] == 0
