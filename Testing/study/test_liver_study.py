import csv

import numpy as np
import pytest

from tumorseg import Box, Grid, Point, Volume, segment_liver, write_volume
from tumorseg.analysis.liver import get_networks
from tumorseg.cli.main import main
from tumorseg.files.models import SHIPPED
from tumorseg.liver.settings import LiverFittingSettings
from tumorseg.measure.agreement import compute_dice
from tumorseg.study.liver.evaluation import split_scans
from tumorseg.study.liver.scans import create_labelled_scan
from tumorseg.study.liver.training import train_models
from tumorseg.synthetic.phantoms import PHANTOMS

GRID = Grid.from_steps((30, 56, 56), (2.5, 1.4, 1.4), (-38, -38, -36))


def create_necrotic_scan(seed):
    """A crop of liver with a lesion whose viable rim (1) surrounds a necrotic core (2)."""
    rng = np.random.default_rng(seed)
    liver = np.linalg.norm(GRID.compute_centres_ras(), axis=-1) < 37
    radius = np.linalg.norm(GRID.compute_centres_ras() - (8, 5, 0), axis=-1) / rng.uniform(12, 15)
    labels = (radius < 1).astype(np.uint8) + (radius < 0.65)
    hu = np.array([115, 70, 15])[labels] + rng.normal(0, 8, GRID.shape)
    return Volume(hu.astype(np.int16), GRID), Volume(labels, GRID), Volume(liver.astype(np.uint8), GRID)


def write_case_table(directory, count, *, classes, masks=True):
    lines = ["case,images,reference" + ",liver_mask" * masks]
    for n in range(count):
        ct, labels, liver = create_necrotic_scan(n)
        volumes = {"ct": ct, "tumour": Volume(np.minimum(labels.array, classes), GRID), "liver": liver}
        names = [f"{name}{n}.nrrd" for name in list(volumes)[: 2 + masks]]
        for name, volume in zip(names, volumes.values(), strict=False):
            write_volume(volume, directory / name)
        lines.append(",".join([f"00{n}", *names]))
    (directory / "cases.csv").write_text("\n".join(lines))
    return str(directory / "cases.csv")


def test_a_model_trained_with_two_classes_finds_the_necrotic_core(tmp_path):
    model = tmp_path / "model.npz"
    options = ["--classes", "2", "--effort", "0.02", "--dimensions", "0"]
    assert (
        main(
            [
                "train",
                "liver",
                write_case_table(tmp_path, 2, classes=2, masks=False),
                "-o",
                str(model),
                *options,
            ]
        )
        == 0
    )
    ct, labels, _ = create_necrotic_scan(9)
    lesion = segment_liver(ct, [Box((8, 5, 0), (40, 40, 40))], model=model).lesions[0]
    classes = lesion.outline.classes.resample_to(GRID, order=0, fill=0).array
    assert (classes == labels.array)[labels.array > 0].mean() > 0.7
    assert lesion["class2_percent"] == pytest.approx(100 * 0.65**3, abs=12)
    assert lesion["crf_lower_bound"] <= lesion["crf_energy"] + 1e-6


@pytest.mark.parametrize("margin_mm", [-1.8, 2.2])
def test_training_learns_the_references_convention(tmp_path, margin_mm):
    def create_case(seed):
        rng = np.random.default_rng(seed)
        distance = np.linalg.norm(GRID.compute_centres_ras(), axis=-1) - rng.uniform(12, 15)
        hu = 110 - 55 * np.clip(0.5 - distance / 4, 0, 1) + rng.normal(0, 8, GRID.shape)
        return Volume(hu, GRID), Volume((distance < margin_mm).astype(np.uint8), GRID)

    scans = [create_labelled_scan(str(seed), str(seed), *create_case(seed)) for seed in range(2)]
    model = train_models(scans, get_networks(), ["default"], LiverFittingSettings(effort=0.1))["default"]
    ct, reference = create_case(9)
    shipped, adapted = (
        compute_dice(
            segment_liver(ct, [Point((1, 1, 0))], model=option).label_map().array > 0, reference.array > 0
        )
        for option in (None, model)
    )
    assert adapted > shipped + 0.02


def test_evaluation_scores_a_given_model_on_one_patient(tmp_path):
    model, output = SHIPPED / "liver-published.npz", tmp_path / "out"
    arguments = [
        write_case_table(tmp_path, 1, classes=1),
        "-o",
        str(output),
        "--brief",
        "--model",
        str(model),
    ]
    assert main(["evaluate", "liver", *arguments]) == 0
    with (output / "prompts.csv").open(encoding="utf-8-sig") as file:
        (row,) = (row for row in csv.DictReader(file) if (row["prompt"], row["method"]) == ("box", "default"))
    assert float(row["dice"]) > 0.7


def test_evaluation_writes_every_table_and_plot(tmp_path, monkeypatch):
    monkeypatch.setattr("tumorseg.study.liver.parallel.MAX_WORKERS", 1)
    monkeypatch.setattr("tumorseg.study.liver.evaluation.PHANTOMS", PHANTOMS[:1])
    monkeypatch.setattr("tumorseg.study.liver.manifold_study.PROMPT_COUNT", 2)
    monkeypatch.setattr("tumorseg.study.liver.manifold_training.POINT_COUNT", 1000)
    monkeypatch.setattr("tumorseg.study.liver.trials.NEGATIVE_PROMPT_COUNT", 1)
    output = tmp_path / "out"
    assert (
        main(
            [
                "evaluate",
                "liver",
                write_case_table(tmp_path, 2, classes=1),
                "-o",
                str(output),
                "--effort",
                "0.02",
            ]
        )
        == 0
    )
    plots = {"confidence", "dimensions", "embedding", "kernels", "robustness"}
    assert {path.stem for path in output.glob("*.png")} == plots
    with (output / "summary.csv").open(encoding="utf-8-sig") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if (row["measure"], row["prompt"], row["group"]) == ("mean Dice", "box", "")
        ]
    dice_by_method = {row["method"]: float(row["value"]) for row in rows}
    assert dice_by_method.keys() >= {
        "default",
        "published",
        "manifold alone",
        "ellipsoid",
        "active contours",
        "texture SVM",
    }
    assert dice_by_method["default"] > 0.7


def test_folds_never_split_a_patient():
    ct, labels, _ = create_necrotic_scan(0)
    scans = [create_labelled_scan(str(n), patient, ct, labels) for n, patient in enumerate("abacbd")]
    folds = split_scans(scans, 3)
    assert len(folds) == 3 and sorted(patient for fold in folds for patient in fold) == list("abcd")
