"""The shipped breast models beside the baselines: python benchmarks/breast_accuracy.py DATA"""

import argparse
import csv
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from breast_agreement import average_rows, compute_case_agreement, print_figures
from breast_data import PublicCase, read_public_cases
from tumorseg.analysis.breast import segment_breast
from tumorseg.breast.motion import find_shifts
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.study.breast.baselines import ALL_METHODS, METHODS
from tumorseg.study.breast.examples import BreastExample
from tumorseg.study.breast.scores import score_outline
from tumorseg.study.breast.simulation import simulate_exam

SIMULATION_SEEDS = range(1000, 1030)
"""Seeds that training never uses."""
DUKE_COLUMNS = {
    "group1_share": "proportion_of_tumor_voxels_3D_tumor_Group_1",
    "group1_pe_mean": "mean_of_peak_enhancement_slope_3D_tumor_Group_1",
    "group1_pe_variance": "variance_of_peak_enhancement_slope_3D_tumor_Group_1",
    "group1_wis_mean_per_s": "mean_of_washin_slope_3D_tumor_Group_1",
    "group1_wos_mean_per_s": "mean_of_washout_slope_3D_tumor_Group_1",
    "group2_share": "proportion_of_tumor_voxels_3D_tumor_Group_3",
    "group2_pe_mean": "mean_of_peak_enhancement_slope_3D_tumor_Group_3",
}
"""Our last group of two stands beside Duke's last of three."""


def benchmark_experts(cases: list[PublicCase], data: Path) -> None:
    examples = [case.example for case in cases if case.expert]
    figures = {}
    for name, method in ALL_METHODS.items():
        scores = {
            example.patient: score_outline(example, method(example.series, example.box))
            for example in examples
        }
        figures[name] = average_rows([{"Dice": score.dice, "AUC": score.auc} for score in scores.values()])
        figures[name] |= {patient: score.dice for patient, score in scores.items()}
    print_figures("The four expert outlines, never trained on", figures)


def benchmark_baselines(cases: list[PublicCase], data: Path) -> None:
    figures = {
        name: average_rows(
            [
                compute_case_agreement(case, method(case.example.series, case.example.box))
                for case in cases
                if case.trainable
            ]
        )
        for name, method in METHODS.items()
    }
    print_figures("The untrained methods on the patients that breast_models.py cross-validates", figures)


def benchmark_simulated(cases: list[PublicCase], data: Path) -> None:
    figures = {name: {} for name in ("default", "published", "otsu")}
    for column, suppressed in (("fat suppressed", True), ("not suppressed", False)):
        examples = [
            simulate_exam(seed, fat_suppressed=suppressed) for seed in SIMULATION_SEEDS[suppressed::2]
        ]
        for name, row in figures.items():
            row[column] = np.mean(
                [
                    score_outline(example, ALL_METHODS[name](example.series, example.box)).dice
                    for example in examples
                ]
            )
    print_figures(f"Dice on {len(SIMULATION_SEEDS)} simulated 3D exams", figures)


def benchmark_prompts(cases: list[PublicCase], data: Path) -> None:
    """The real exam was trained on, so its row shows only how well the prompts agree."""
    rng = np.random.default_rng(0)
    figures = {}
    for name, examples in (
        ("simulated", map(simulate_exam, SIMULATION_SEEDS)),
        ("real 3D exam", _list_3d_examples(cases)),
    ):
        rows = []
        for example in examples:
            prompts = {
                "box": example.box,
                "flat box": example.sample_flat_box(rng),
                "line": example.sample_line(rng),
                "point": example.sample_point(rng),
            }
            outlines = {
                kind: segment_breast(example.series, [p]).outlines.get(1) for kind, p in prompts.items()
            }
            rows.append({kind: score_outline(example, outline).dice for kind, outline in outlines.items()})
        figures[name] = average_rows(rows)
    print_figures("Dice of the default in 3D, by prompt", figures)


def _list_3d_examples(cases: list[PublicCase]) -> list[BreastExample]:
    """Five times over, for as many random draws."""
    return [case.example for case in cases if case.example.series.grid.shape[0] > 8] * 5


def benchmark_motion(cases: list[PublicCase], data: Path) -> None:
    """A real exam has motion of its own, so there the shift found before is taken off."""
    rng = np.random.default_rng(0)
    figures = {}
    for name, examples in (
        ("simulated", map(simulate_exam, SIMULATION_SEEDS)),
        ("real 3D exam", _list_3d_examples(cases)),
    ):
        errors, initial_shifts_mm = [], []
        for example in examples:
            series, to_voxels = example.series, np.linalg.inv(example.series.grid.steps_mm)
            shifts = rng.normal(size=(len(series.phases), 3))
            shifts *= rng.uniform(1, 5, (len(shifts), 1)) / np.linalg.norm(shifts, axis=1, keepdims=True)
            shifts[1] = 0
            phases = [
                Volume(ndimage.shift(phase.array, step, np.float32, mode="nearest"), phase.grid)
                for phase, step in zip(series.phases, shifts @ to_voxels, strict=True)
            ]
            initial_shifts = find_shifts(series, example.box)
            error = (
                find_shifts(DynamicSeries(tuple(phases)), example.box) - initial_shifts - shifts
            ) @ to_voxels
            errors += list(np.abs(np.delete(error, 1, axis=0)).max(axis=1))
            initial_shifts_mm.append(np.linalg.norm(initial_shifts, axis=1).max())
        figures[name] = {
            "median voxels": np.median(errors),
            "worst voxels": max(errors),
            "unshifted mm": max(initial_shifts_mm),
        }
    print_figures("Error in recovering shifts of 1-5 mm, on the worst axis", figures)


def benchmark_statistics(cases: list[PublicCase], data: Path) -> None:
    with (data / "duke_oncotype.csv").open() as file:
        published_rows = {row["patient_id"]: row for row in csv.DictReader(file)}
    examples = [
        case.example
        for case in cases
        if case.example.patient in published_rows and len(case.example.series.phases) == 3
    ]
    rows = {
        example.patient: segment_breast(example.series, [example.box]).table.records()[0]
        for example in examples
    }
    figures = {}
    for name, column in DUKE_COLUMNS.items():
        cells = (
            (row.get(name), published_rows[patient][f"Grouping_based_{column}"])
            for patient, row in rows.items()
        )
        pairs = [
            (abs(value), float(published_value))
            for value, published_value in cells
            if value is not None and published_value
        ]
        figures[name] = {"Spearman": stats.spearmanr(pairs).statistic, "patients": len(pairs)}
    print_figures("Our kinetic statistics against Duke's published ones (wash-out by magnitude)", figures)


def main() -> None:
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_experts,
            benchmark_baselines,
            benchmark_simulated,
            benchmark_prompts,
            benchmark_motion,
            benchmark_statistics,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds breast/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    cases = read_public_cases(arguments.data)
    for name in arguments.parts:
        parts[name](cases, arguments.data)


if __name__ == "__main__":
    main()
