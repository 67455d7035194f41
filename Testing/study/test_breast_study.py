import csv
from dataclasses import replace

import numpy as np
import pytest

from support.breast_phantoms import compute_result_dice, create_ball_mask, create_phantom_exam
from tumorseg.analysis.breast import segment_breast
from tumorseg.breast.model import BreastModel
from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.cli.main import main
from tumorseg.errors import InputError
from tumorseg.files.case_table import read_cases
from tumorseg.files.images.reading import write_volume
from tumorseg.files.models import SHIPPED, read_model
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import compute_dice
from tumorseg.study.breast import training as breast_training
from tumorseg.study.breast.baselines import (
    ALL_METHODS,
    METHODS,
    compute_fuzzy_membership,
    solve_normalised_cut,
)
from tumorseg.study.breast.cases import read_examples
from tumorseg.study.breast.scores import score_outline

GRID = Grid.from_steps((9, 36, 36), (3, 1.2, 1.2), (-21, -21, -12))
BOX = Box((0, 0, 0), (30, 30, 24))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Three exams of two patients; the first is outlined on one slice only."""
    directory = tmp_path_factory.mktemp("cases")
    lines = ["case,patient,images,times,reference"]
    for n, patient in enumerate("aab"):
        lesion = create_ball_mask((n, 0, 0), 7 + n, GRID)
        for number, phase in enumerate(create_phantom_exam(lesion, grid=GRID).phases):
            write_volume(phase, directory / f"{n}-phase{number}.nrrd")
        drawn = lesion & ((np.arange(9) == 4)[:, None, None] | (n > 0))
        write_volume(Volume(drawn.astype(np.uint8), GRID), directory / f"{n}-tumour.nrrd")
        lines.append(f"{n},{patient},{n}-phase*.nrrd,0 90 270 450,{n}-tumour.nrrd")
    (directory / "cases.csv").write_text("\n".join(lines))
    return directory / "cases.csv"


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_case_outlined_on_one_slice_is_judged_on_that_slice_only(table):
    example = read_examples(read_cases(table))[0]
    assert np.flatnonzero(example.get_labelled_mask(GRID).any(axis=(1, 2))).tolist() == [4]
    outline = segment_breast(example.series, [example.box]).outlines[1]
    assert outline.mask.crop_to_foreground().grid.shape[0] > 2
    assert score_outline(example, outline).dice > 0.9


def test_no_fold_trains_on_its_test_patients(table, monkeypatch):
    monkeypatch.setattr(
        breast_training, "fit_model", lambda samples, *_, **__: {s.example.patient for s in samples}
    )
    trainer = breast_training.Trainer(
        read_examples(read_cases(table)), BreastTrainingSettings(preset="published")
    )
    folds = [(seen, {example.patient for example in held_out}) for seen, held_out in trainer.fit_folds()]
    assert sorted(map(sorted, (held_out for _, held_out in folds))) == [["a"], ["b"]]
    assert all(seen == {"a", "b"} - held_out for seen, held_out in folds)


def test_a_published_model_is_tied_to_its_phases(table, tmp_path):
    path = tmp_path / "own.npz"
    assert main(["train", "breast", str(table), "--preset", "published", "-o", str(path)]) == 0
    model = read_model(BreastModel, path)
    assert len(model.information.names) == 6
    assert "cross-validated by patient" in model.metadata["accuracy"]
    lesion = create_ball_mask((0, 2, 0), 8.5, GRID)
    assert (
        compute_result_dice(segment_breast(create_phantom_exam(lesion, grid=GRID), [BOX], model=path), lesion)
        > 0.85
    )
    with pytest.raises(InputError, match="trained on 3"):
        segment_breast(create_phantom_exam(lesion, curve=(1.5, 1.3), grid=GRID), [BOX], model=path)


def test_evaluation_scores_every_method(table, tmp_path):
    directory = tmp_path / "evaluation"
    assert main(["evaluate", "breast", str(table), "--simulated-exams", "1", "-o", str(directory)]) == 0
    summary = {row["method"]: row for row in read_csv_rows(directory / "summary.csv")}
    assert summary.keys() == ALL_METHODS.keys()
    assert all(float(row["dice"]) > 0.75 and float(row["auc"]) > 0.95 for row in summary.values()), summary
    assert len(read_csv_rows(directory / "cases.csv")) == 3 * len(summary)
    assert len(read_csv_rows(directory / "folds.csv")) == 4
    assert all((directory / name).stat().st_size for name in ("roc.png", "information.png"))


def test_evaluation_with_model_scores_it_without_training(table, tmp_path):
    model_path = SHIPPED / "breast-default.npz"
    assert main(["evaluate", "breast", str(table), "--model", str(model_path), "-o", str(tmp_path)]) == 0
    example = read_examples(read_cases(table))[0]
    expected = score_outline(example, segment_breast(example.series, [example.box]).outlines[1]).dice
    first_row = read_csv_rows(tmp_path / "cases.csv")[0]
    assert (first_row["method"], float(first_row["dice"])) == ("model", pytest.approx(expected))
    assert not (tmp_path / "folds.csv").exists()


@pytest.mark.parametrize("name", METHODS)
def test_baselines_ignore_noise_in_air_and_voxels_outside_box(name):
    lesion, right = create_ball_mask((0, 0, 0), 7, GRID), GRID.compute_centres_ras()[..., 0]
    series, rng = create_phantom_exam(np.maximum(lesion, right < -15.5), grid=GRID), np.random.default_rng(0)
    phases = tuple(
        Volume(np.where(right > 9, rng.rayleigh(8, GRID.shape), phase.array), GRID) for phase in series.phases
    )
    outline = METHODS[name](replace(series, phases=phases), BOX)
    assert compute_dice(outline.mask.resample_mask(GRID), lesion) > 0.8


def test_an_empty_reference_names_its_case(table, tmp_path):
    write_volume(Volume(np.zeros(GRID.shape, np.uint8), GRID), tmp_path / "empty.nrrd")
    with pytest.raises(InputError, match=r"Case 2: .* empty"):
        breast_training.train_breast([replace(read_cases(table)[2], reference=tmp_path / "empty.nrrd")])


def test_fuzzy_memberships_are_a_fixed_point_of_their_equations():
    points = np.random.default_rng(0).normal(np.repeat([0, 4], 200), 1, (2, 400))
    member = compute_fuzzy_membership(points)
    centres = [np.average(points, axis=1, weights=membership**2) for membership in (member, 1 - member)]
    near, far = (np.linalg.norm(points.T - centre, axis=1) for centre in centres)
    assert member == pytest.approx(1 / (1 + (near / far) ** 2), abs=1e-3)
    assert np.mean((member > 0.5) == np.repeat([False, True], 200)) > 0.98


def test_the_normalised_cut_is_the_best_of_all_partitions():
    points = np.random.default_rng(0).normal(np.repeat([0, 3], [4, 6]), 0.6)
    affinity = np.exp(-(np.subtract.outer(points, points) ** 2))

    def compute_cost(side):
        cut = affinity[side][:, ~side].sum()
        return cut / affinity[side].sum() + cut / affinity[~side].sum()

    scores, level = solve_normalised_cut(affinity)
    partitions = (np.arange(1, 1023)[:, None] >> np.arange(10) & 1).astype(bool)
    assert compute_cost(scores > level) == pytest.approx(min(map(compute_cost, partitions)))
