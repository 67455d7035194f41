import csv
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from support.runs import read_csv_rows
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.analysis.risk import add_risk
from tumorseg.cli.main import main
from tumorseg.errors import Cancelled, InputError
from tumorseg.files.images.reading import write_volume
from tumorseg.files.models import read_model, write_model
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box, Point
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.risk.model import RiskModel
from tumorseg.risk.settings import RiskSettings
from tumorseg.study.breast.baselines import ALL_METHODS, METHODS
from tumorseg.study.risk.exams import ScoredExam
from tumorseg.study.risk.screening import restates_score
from tumorseg.study.risk_training import evaluate_risk, train_risk

QUICK = RiskSettings(permutations=0, max_features=2)
TIMES_S = (0, 90, 200, 330)
GRID = Grid.from_steps((10, 24, 24), (2.5, 1.2, 1.2))
BALL = Volume(
    np.linalg.norm(GRID.compute_centres_ras() - GRID.compute_corners_ras().mean(axis=0), axis=-1) < 7, GRID
)


def create_exam(number):
    """The lesions of odd numbers wash out, and score high."""
    rng = np.random.default_rng(number)
    curve = np.array([0, 1.5, 1.3, 1.0] if number % 2 else [0, 0.9, 1.2, 1.4]) * rng.uniform(0.9, 1.1)
    phases = [Volume(100 * (1 + gain * BALL.array) + rng.normal(0, 5, GRID.shape), GRID) for gain in curve]
    series = DynamicSeries(tuple(phases), TIMES_S)
    return ScoredExam(f"{number:03}", series, 35 if number % 2 else 12, (BALL,), (Box.from_grid(GRID),))


@pytest.fixture(scope="module")
def exams():
    return [create_exam(number) for number in range(12)]


@pytest.fixture(scope="module")
def model(exams):
    return train_risk(exams, settings=QUICK)


def write_csv(path, header, rows, delimiter=","):
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header.split(), *rows])
    return path


def create_signal_rows(count=24):
    rng = np.random.default_rng(0)
    return [
        [f"P{n}", 10 + 20 * (n % 2), round(rng.normal(3 * (n % 2)), 4), round(rng.normal(), 4)]
        for n in range(count)
    ]


def test_a_saved_model_gives_new_lesions_their_risk_and_its_accuracy(model, tmp_path):
    write_model(model, tmp_path / "risk.npz")
    high, low = (
        add_risk(measure_segmentation(create_exam(n).series, BALL), tmp_path / "risk.npz") for n in (101, 102)
    )
    assert high.lesions[0]["recurrence_risk"] > 0.6 > 0.4 > low.lesions[0]["recurrence_risk"]
    assert high.lesions[0]["risk_model_auc"] == model.accuracy.auc == 1
    assert high.lesions[0]["risk_model_auc_low"] < 0.8
    assert high.lesions[0]["risk_cutoff"] == 26


def test_adding_risk_twice_changes_nothing(model):
    result = add_risk(measure_segmentation(create_exam(101).series, BALL), model)
    again = add_risk(result, model)
    assert (again.table, again.notes) == (result.table, result.notes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda series: DynamicSeries(series.phases[:3], TIMES_S[:3]), "2 post-contrast phases"),
        (lambda series: DynamicSeries(series.phases), "no phase times"),
        (lambda series: DynamicSeries(series.phases, (0, 10, 20, 30)), "phase 1 comes 10 s"),
        (lambda series: series.phases[1], "single volume"),
    ],
)
def test_an_exam_that_the_model_does_not_fit_is_refused(model, change, cause):
    with pytest.raises(InputError, match=cause):
        add_risk(measure_segmentation(change(create_exam(0).series), BALL), model)


@pytest.mark.parametrize(
    ("feature", "cause"),
    [("age", "not measured"), ("group1_pe_mean", "how many phases"), ("volume_ml", "empty for lesion 1")],
)
def test_model_is_refused_if_its_feature_is_not_measured(tmp_path, feature, cause):
    path = write_csv(tmp_path / "t.csv", f"case score {feature}", [row[:3] for row in create_signal_rows()])
    window = np.s_[5:6, :, :]
    one_slice = DynamicSeries(tuple(phase.crop(window) for phase in create_exam(0).series.phases), TIMES_S)
    with pytest.raises(InputError, match=cause):
        add_risk(measure_segmentation(one_slice, BALL.crop(window)), train_risk(path, settings=QUICK))


def test_risks_are_calibrated_for_new_patients(tmp_path):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(3400, 3))
    chances = expit(-1.8 + 1.3 * values[:, 0])
    scores = np.where(rng.random(3400) < chances, 40, 10)
    path = write_csv(tmp_path / "t.csv", "score a b c", np.column_stack([scores, values])[:400])
    trained = train_risk(path, settings=QUICK)
    risks = trained.predict_probability(values[400:, ["abc".index(name) for name in trained.features]])
    assert np.abs(risks - chances[400:]).mean() < 0.04
    assert trained.accuracy.auc_low < roc_auc_score(scores[400:], risks) < trained.accuracy.auc_high


def test_every_method_that_the_cases_allow_is_compared(exams):
    studies = evaluate_risk(exams[:8], settings=QUICK)
    assert {study.features.method for study in studies} == {"reference", *ALL_METHODS}
    assert set(RiskSettings.get_definitions()["method"].choices) == {"auto", "reference", *ALL_METHODS}
    assert all(len(study.features.names) == 21 for study in studies if study.features.method in METHODS)
    assert [study.validation.accuracy.auc for study in studies[:2]] == [1, 1]


def test_point_prompts_allow_only_default_method(exams):
    clicked = [
        replace(scored_exam, references=(), prompts=(Point(scored_exam.prompts[0].centre_ras),))
        for scored_exam in exams[:6]
    ]
    assert [study.features.method for study in evaluate_risk(clicked, settings=QUICK)] == ["default"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"score": None}, "Case 000: the score is missing"),
        ({"score": 130}, "from 0 to 100"),
        ({"references": (), "prompts": ()}, "Case 000 lacks a reference"),
        ({"series": DynamicSeries(create_exam(0).series.phases[:3], TIMES_S[:3])}, "Case 001: it has 3 post"),
        ({"series": DynamicSeries(create_exam(0).series.phases)}, "without times"),
    ],
)
def test_invalid_training_case_is_named_in_error(exams, change, cause):
    with pytest.raises(InputError, match=cause):
        train_risk([replace(exams[0], **change), *exams[1:]], settings=QUICK)


def test_the_commands_go_from_images_to_a_feature_table_to_a_model(exams, model, tmp_path):
    write_volume(Volume(BALL.array.astype(np.uint8), GRID), tmp_path / "ball.nrrd")
    for scored_exam in exams:
        for n, phase in enumerate(scored_exam.series.phases):
            write_volume(phase, tmp_path / f"{scored_exam.case}-{n}.nrrd")
    rows = [
        [scored_exam.case, f"{scored_exam.case}-*.nrrd", "0 90 200 330", "ball.nrrd", scored_exam.score]
        for scored_exam in exams
    ]
    cases, out = (
        write_csv(tmp_path / "cases.csv", "case images times reference score", rows),
        tmp_path / "out",
    )
    options = ["--permutations", "3", "--max-features", "2"]
    assert main(["evaluate", "risk", str(cases), "-o", str(out), *options]) == 0
    (summary,), predictions = read_csv_rows(out / "summary.csv"), read_csv_rows(out / "predictions.csv")
    assert (summary["method"], summary["high_risk_cases"], summary["p_value"]) == ("reference", "6", "0.25")
    assert [row["case"] for row in predictions] == [scored_exam.case for scored_exam in exams]
    assert float(summary["auc"]) == roc_auc_score(
        *([float(r[n]) for r in predictions] for n in ("high_risk", "svm_score"))
    )
    assert len(read_csv_rows(out / "selection.csv")) == 21
    assert (out / "roc.png").read_bytes().startswith(b"\x89PNG")
    assert "very uncertain" in json.loads((out / "run.json").read_text())["notes"]["reference"][0]

    train = ["train", "risk", str(out / "features.csv"), "-o", str(tmp_path / "m.npz"), *options]
    assert (main(train), main(train)) == (0, 2)
    from_table = read_model(RiskModel, tmp_path / "m.npz")
    assert (from_table.features, from_table.protocol.post_phases) == (model.features, 3)
    np.testing.assert_allclose(from_table.weights, model.weights)

    measure = ["measure", str(tmp_path / "001-*.nrrd"), "--times", "0,90,200,330", "-o", str(tmp_path / "r")]
    assert main([*measure, "--segmentation", str(tmp_path / "ball.nrrd"), "--risk-model", train[4]]) == 0
    assert float(read_csv_rows(tmp_path / "r" / "lesions.csv")[0]["recurrence_risk"]) > 0.6


def test_ids_and_outcomes_are_not_features_unless_named(tmp_path):
    rows = [[n, *row[1:], n % 2, "left"] for n, row in enumerate(create_signal_rows())] + [
        [99, "NA", 1, 1, 1, ""]
    ]
    path = write_csv(tmp_path / "t.csv", "Patient_ID Oncotype_score a b Recurrence side", rows, ";")
    (study,) = evaluate_risk(path, settings=QUICK)
    assert study.features.names == ("a", "b")
    assert "recurrence, side" in study.notes[0]
    assert "99" in study.notes[1]
    assert train_risk(path, settings=replace(QUICK, features="B*, recurrence")).features[0] == "recurrence"


@pytest.mark.parametrize(
    ("cell", "changes", "cause"),
    [
        ("1..2", {}, "row 2: a is '1..2'"),
        (1, {"cutoff": 31}, "0 patients score 31 or more"),
        (1, {"features": "c*"}, "No numeric column matches"),
        (1, {"method": "otsu"}, "No row has the method"),
    ],
)
def test_invalid_table_is_refused_with_its_cause(tmp_path, cell, changes, cause):
    rows = create_signal_rows()
    rows[0][2] = cell
    with pytest.raises(InputError, match=cause):
        evaluate_risk(
            write_csv(tmp_path / "t.csv", "case score a b", rows), settings=replace(QUICK, **changes)
        )


def test_a_column_of_numbers_with_units_is_refused_rather_than_skipped(tmp_path):
    rows = [[*row[:3], "20.5 mm"] for row in create_signal_rows()]
    with pytest.raises(InputError, match="row 2: size is"):
        train_risk(write_csv(tmp_path / "t.csv", "case score a size", rows), settings=QUICK)


def test_score_at_cutoff_is_high_risk(tmp_path):
    path = write_csv(tmp_path / "t.csv", "case score a b", create_signal_rows())
    assert "(12 high risk)" in train_risk(path, settings=replace(QUICK, cutoff=30)).metadata["trained_on"]


def test_training_can_be_cancelled(tmp_path):
    path = write_csv(tmp_path / "t.csv", "case score a b", create_signal_rows())

    def cancel(fraction, step):
        if step.startswith("Shuffle"):
            raise Cancelled

    with pytest.raises(Cancelled):
        train_risk(path, progress=cancel)


def create_noise_rows(count=40):
    """Case, score and two features that are independent of the score."""
    rng = np.random.default_rng(2)
    return [[f"P{n}", int(rng.integers(3, 45)), *rng.normal(5, 1, 2).round(3)] for n in range(count)]


@pytest.mark.parametrize(
    "derive",
    [
        pytest.param(lambda index, score: score, id="copy"),
        pytest.param(lambda index, score: int(score >= 26), id="class"),
        pytest.param(lambda index, score: int(score >= 26) ^ (index == 0), id="class with a typo"),
        pytest.param(lambda index, score: int(score < 31), id="inverted class at another cut-off"),
        pytest.param(lambda index, score: 1 if score < 18 else 3 if score < 31 else 2, id="unordered codes"),
        pytest.param(lambda index, score: round(np.log(score), 2) if index % 3 else "", id="log with gaps"),
    ],
)
def test_column_derived_from_score_is_excluded(tmp_path, derive):
    rows = [[*row, derive(index, row[1])] for index, row in enumerate(create_noise_rows())]
    (study,) = evaluate_risk(write_csv(tmp_path / "t.csv", "case score a b c", rows), settings=QUICK)
    assert study.features.names == ("a", "b")
    assert "restate the score: c" in study.notes[0]


def test_strong_or_sparse_features_are_not_taken_for_the_score():
    rng = np.random.default_rng(0)
    for _ in range(50):
        scores = rng.gamma(3, 6, 60).round()
        correlated = (scores - scores.mean()) / scores.std() + rng.normal(size=60)
        for values in (correlated, np.digitize(correlated, [-1, 1]), rng.random(60) < 0.05):
            assert not restates_score(values.astype(float), scores)


@pytest.mark.parametrize(
    "summaries",
    [
        {"Mean": np.mean},
        {"Average:": np.mean, "SD": partial(np.std, ddof=1), "Max": np.max},
        {"Mittelwert": np.mean},
        {"": np.mean},
        {"Total": np.sum},
    ],
    ids=lambda summaries: "+".join(summaries),
)
def test_summary_rows_are_not_patients(tmp_path, summaries):
    rows = create_noise_rows()
    values = np.array([row[1:] for row in rows])
    summary_rows = [[label, *statistic(values, axis=0).round(2)] for label, statistic in summaries.items()]
    path = write_csv(tmp_path / "t.csv", "case score a b", rows + summary_rows)
    (study,) = evaluate_risk(path, settings=QUICK)
    assert [case.case for case in study.features.cases] == [row[0] for row in rows]


def test_patients_with_names_of_statistics_are_kept(tmp_path):
    rows = create_noise_rows()
    rows[-2][0], rows[-1][0] = "Max", "SD"
    (study,) = evaluate_risk(write_csv(tmp_path / "t.csv", "case score a b", rows), settings=QUICK)
    assert len(study.features.cases) == len(rows)


def test_evaluate_with_model_scores_new_cases_without_training(tmp_path):
    rows = create_signal_rows(60)
    trained = train_risk(write_csv(tmp_path / "train.csv", "case score a b", rows[:24]), settings=QUICK)
    write_model(trained, tmp_path / "m.npz")
    swapped = [[case, score, b, -a] for case, score, a, b in rows[24:]]
    path = write_csv(tmp_path / "test.csv", "case score b a", swapped)
    assert (
        main(["evaluate", "risk", str(path), "--model", str(tmp_path / "m.npz"), "-o", str(tmp_path / "o")])
        == 0
    )
    values = np.array([[{"a": a, "b": b}[name] for name in trained.features] for _, _, b, a in swapped])
    expected = roc_auc_score([row[1] >= 26 for row in swapped], trained.predict_probability(values))
    assert float(read_csv_rows(tmp_path / "o/summary.csv")[0]["auc"]) == pytest.approx(expected)
    assert expected < 0.2, "retraining would have learned the reversed feature"
