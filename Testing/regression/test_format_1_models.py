"""Models that users trained with release 0.1.0 open and give that release's results."""

import pytest

import tumorseg
from support import baselines

DATA_DIRECTORY = baselines.REGRESSION_DIRECTORY / "format_1"


@pytest.mark.parametrize("scenario", baselines.LIVER_SCENARIOS)
@pytest.mark.parametrize("model_name", ["liver", "liver-published-two-classes"])
def test_liver_model_segments_as_released(expected, model_name, scenario):
    result = baselines.segment_stored_liver(DATA_DIRECTORY, model_name, scenario)
    assert any(lesion.status == "ok" for lesion in result.lesions)
    baselines.assert_masks_match(result, expected["models"][model_name][scenario])
    baselines.assert_measurements_match(result, expected["models"][model_name][scenario])


def test_breast_model_segments_as_released(expected):
    result = baselines.segment_stored_breast(DATA_DIRECTORY, model=DATA_DIRECTORY / "models" / "breast.npz")
    baselines.assert_masks_match(result, expected["models"]["breast"])


def test_risk_model_predicts_as_released(expected):
    stored_result = tumorseg.read_result(DATA_DIRECTORY / "breast_result")
    (row,) = tumorseg.add_risk(stored_result, DATA_DIRECTORY / "models" / "risk.npz").table.records()
    expected_row = expected["results"]["breast_result"][0]["row"]
    risk_columns = [name for name in expected_row if "risk" in name]
    assert len(risk_columns) == 5
    assert [row[name] for name in risk_columns] == pytest.approx(
        [expected_row[name] for name in risk_columns]
    )
