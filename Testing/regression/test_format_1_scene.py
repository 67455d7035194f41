"""A scene saved by release 0.1.0 opens whole in the logic class."""

import pytest

from tumorseg.scene import TumorSegExtensionLogic


@pytest.fixture
def logic(stored_directory):
    logic = TumorSegExtensionLogic()
    logic.scene.Clear()
    assert logic.scene.ReadFromMRB(str(stored_directory / "scene.mrb"))
    yield logic
    logic.scene.Clear()


def test_scene_keeps_every_result(logic, expected):
    for result, stored in zip(logic.results(), expected["scene"], strict=True):
        assert (result.organ, result.volumeNode.GetName()) == (stored["organ"], stored["image"])
        assert list(result.notes) == stored["notes"]
        assert result.tableNode.GetNumberOfRows() == len(stored["rows"])
        for row, stored_row in zip(result.table.records(), stored["rows"], strict=True):
            assert {name: row[name] for name in stored_row} == stored_row


def test_scene_keeps_review_states(logic, expected):
    for result, stored in zip(logic.results(), expected["scene"], strict=True):
        for lesion, stored_lesion in zip(result.lesions, stored["lesions"], strict=True):
            assert {name: getattr(lesion, name) for name in stored_lesion} == stored_lesion
            assert not lesion.stale


def test_correction_keeps_accepted_edited_and_deleted_lesions(logic, expected):
    result = logic.results()[0]
    logic.correct(result, exclude=[(104, -14, 9)])
    assert [lesion.number for lesion in result.lesions] == [1, 2, 4]
    assert [lesion["volume_ml"] for lesion in result.lesions[:2]] == pytest.approx(
        [row["volume_ml"] for row in expected["scene"][0]["rows"][:2]]
    )


def test_cohort_case_opens_with_edit(logic, stored_directory, expected):
    cases = logic.cohortCases(stored_directory / "cohort")
    assert list(cases) == ["007", "008"]
    result = logic.openResult(cases["007"])
    assert [lesion["volume_ml"] for lesion in result.lesions] == pytest.approx(
        [lesion["row"]["volume_ml"] for lesion in expected["results"]["cohort/007/edited"]]
    )
