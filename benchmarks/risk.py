"""Recurrence risk on the public Duke cases and on simulated cohorts: the figures of docs/guide/risk.md."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from tumorseg.files.images.reading import read_series
from tumorseg.files.markups import read_prompts
from tumorseg.imaging.series import DynamicSeries
from tumorseg.risk.model import Scaling
from tumorseg.risk.settings import RiskSettings
from tumorseg.risk.svm import compute_auc, select_features
from tumorseg.study.risk.exams import ScoredExam
from tumorseg.study.risk.validation import cross_validate
from tumorseg.study.risk_training import RiskStudy, evaluate_risk

PATIENT_COUNT, HIGH_RISK_COUNT, FEATURE_COUNT, COHORT_COUNT = 60, 20, 21, 100


def read_duke_exams(data: Path) -> list[ScoredExam]:
    """Every scored exam, as its first and its last post-contrast phase: most hold no others."""
    exams = []
    for directory in sorted((data / "breast").glob("duke-*")):
        metadata = json.loads((directory / "case.json").read_text())
        if (score := metadata["outcomes"].get("oncotype_score")) is not None:
            full_series = read_series(directory / "phase*.nii.gz", times_s=metadata["times"])
            phases, times = ((*items[:2], items[-1]) for items in (full_series.phases, full_series.times_s))
            series = DynamicSeries(phases, times, injection_s=full_series.get_enhancement_start()[0])
            exams.append(
                ScoredExam(
                    directory.name, series, score, prompts=tuple(read_prompts(directory / "box.mrk.json"))
                )
            )
    return exams


def print_study(title: str, study: RiskStudy, cutoff: float) -> None:
    is_high_risk, result, names = (
        study.features.classify_scores(cutoff),
        study.validation,
        study.features.names,
    )
    print(f"{title}: {len(is_high_risk)} cases, {is_high_risk.sum()} high risk; {result.accuracy}")
    print(f"  best stump {result.stump_aucs.max():.2f} ({names[result.stump_aucs.argmax()]})")
    frequencies = result.selection_frequencies
    print(f"  most selected {frequencies.max():.0%} ({names[frequencies.argmax()]})", flush=True)


def benchmark_images(data: Path) -> None:
    settings = RiskSettings()
    for study in evaluate_risk(read_duke_exams(data), settings=settings):
        print_study(study.features.method, study, settings.cutoff)


def benchmark_table(data: Path) -> None:
    for cutoff in (26, 31):
        settings = RiskSettings(cutoff=cutoff, features="grouping*")
        print_study(
            f"Cut-off {cutoff}", evaluate_risk(data / "duke_oncotype.csv", settings=settings)[0], cutoff
        )


def benchmark_simulated(_: Path) -> None:
    """Two features are shifted in the high-risk class. The true AUC is the final model's on new patients."""
    rng, settings = np.random.default_rng(0), RiskSettings(permutations=0)
    is_high_risk, patients = np.arange(PATIENT_COUNT) < HIGH_RISK_COUNT, np.arange(PATIENT_COUNT)
    new_high = np.tile(is_high_risk, 100)

    def sample_features(classes: np.ndarray, shift: float) -> np.ndarray:
        return rng.normal(size=(len(classes), FEATURE_COUNT)) + shift * np.outer(
            classes, np.arange(FEATURE_COUNT) < 2
        )

    for shift in (0, 0.75, 1.5):
        rows = []
        for _cohort in range(COHORT_COUNT):
            values = sample_features(is_high_risk, shift)
            result, scaling = cross_validate(values, is_high_risk, patients, settings), Scaling.fit(values)
            selected_indices, weights = select_features(
                scaling(values), is_high_risk, cost=settings.svm_cost, max_features=settings.max_features
            )
            true_auc, accuracy = (
                compute_auc(
                    scaling(sample_features(new_high, shift))[:, selected_indices] @ weights[1:], new_high
                ),
                result.accuracy,
            )
            rows.append(
                (
                    accuracy.auc,
                    true_auc,
                    accuracy.auc_low <= true_auc <= accuracy.auc_high,
                    result.selection_frequencies[:2].mean(),
                )
            )
        nested, true_auc, covered, selected = np.mean(rows, axis=0)
        print(
            f"Shift {shift} SD: nested AUC {nested:.2f} (SD {np.std(rows, axis=0)[0]:.2f}), "
            f"true AUC {true_auc:.2f}, interval holds it {covered:.0%}, "
            f"shifted features selected {selected:.0%}",
            flush=True,
        )
    for permutations in (0, RiskSettings().permutations):
        start_time_s = perf_counter()
        result = cross_validate(values, is_high_risk, patients, replace(settings, permutations=permutations))
        print(
            f"Nested validation with {len(result.shuffled_aucs)} shuffles: "
            f"{perf_counter() - start_time_s:.1f} s"
        )


if __name__ == "__main__":
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (benchmark_images, benchmark_table, benchmark_simulated)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds breast/ and duke_oncotype.csv")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data)
