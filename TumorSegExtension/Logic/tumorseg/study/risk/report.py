"""The files of a risk evaluation."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, fields
from os import PathLike
from pathlib import Path

from sklearn.metrics import roc_curve

from tumorseg import __version__
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.tables import write_rows
from tumorseg.measure.table import Value
from tumorseg.reports.plots import plot_roc_curves, save_figure
from tumorseg.risk.model import Accuracy
from tumorseg.risk.settings import RiskSettings
from tumorseg.study.risk.external_validation import ExternalValidation
from tumorseg.study.risk_training import RiskStudy

HEADINGS = {
    "summary": ("cases", "high_risk_cases", *(field.name for field in fields(Accuracy)), "shuffles", "folds"),
    "selection": ("feature", "stump_auc", "selection_frequency"),
    "predictions": ("case", "patient", "score", "high_risk", "svm_score"),
    "shuffles": ("auc",),
    "roc": ("false_positive_rate", "true_positive_rate"),
}
"""By table. Each starts with the method."""


def write_evaluation(
    studies: Sequence[RiskStudy],
    settings: RiskSettings,
    output_directory: str | PathLike[str],
    *,
    overwrite: bool = False,
) -> None:
    """Write the tables of ``HEADINGS``, ``features.csv``, ``roc.png`` and ``run.json``.

    Args:
        studies: From ``evaluate_risk``.
        settings: The settings that it ran with.
        output_directory: A new or empty directory.
        overwrite: Replace an earlier, unedited evaluation.

    Raises:
        InputError: If ``output_directory`` may not be replaced.
    """
    tables: dict[str, list[Sequence[Value]]] = {name: [] for name in HEADINGS}
    curves = {}
    for study in studies:
        if (validation := study.validation) is None:
            continue
        features, accuracy = study.features, validation.accuracy
        is_high_risk = features.classify_scores(settings.cutoff)
        curve = roc_curve(is_high_risk, validation.scores)[:2]
        curves[
            f"{features.method}: {accuracy.auc:.2f} ({accuracy.auc_low:.2f} to {accuracy.auc_high:.2f})"
        ] = curve
        method_tables: dict[str, Iterable[Sequence[Value]]] = {
            "summary": [
                (
                    len(is_high_risk),
                    int(is_high_risk.sum()),
                    *astuple(accuracy),
                    len(validation.shuffled_aucs),
                    validation.folds,
                )
            ],
            "selection": zip(
                features.names, validation.stump_aucs, validation.selection_frequencies, strict=True
            ),
            "predictions": (
                (case.case, case.patient, case.score, int(is_high), score)
                for case, is_high, score in zip(features.cases, is_high_risk, validation.scores, strict=True)
            ),
            "shuffles": zip(validation.shuffled_aucs),
            "roc": zip(*curve, strict=True),
        }
        for name, rows in method_tables.items():
            tables[name] += [(features.method, *row) for row in rows]
    names = list(dict.fromkeys(name for study in studies for name in study.features.names))
    feature_rows = (
        (study.features.method, case.case, case.patient, case.score, *map(case.values.get, names))
        for study in studies
        for case in study.features.cases
    )
    notes = {study.features.method: study.notes for study in studies}
    run = {"version": __version__, "settings": asdict(settings), "notes": notes}
    with stage_directory(output_directory, overwrite=overwrite, command="evaluate risk") as staged:
        for name, headings in HEADINGS.items():
            write_rows(("method", *headings), tables[name], staged / f"{name}.csv")
        write_rows(("method", "case", "patient", "score", *names), feature_rows, staged / "features.csv")
        save_figure(
            plot_roc_curves(curves, title=f"Score of {settings.cutoff:g} or more: AUC (95% interval)"),
            staged / "roc.png",
        )
        (staged / "run.json").write_text(json.dumps(run, indent=2), encoding="utf-8")


def write_external_validation(
    validation: ExternalValidation, cutoff: float, output_directory: Path, *, overwrite: bool = False
) -> None:
    """Write ``summary.csv``, ``predictions.csv`` and ``roc.png`` for a trained model.

    Args:
        validation: From ``validate_risk_model``.
        cutoff: The model's cut-off.
        output_directory: A new or empty directory.
        overwrite: Replace an earlier, unedited evaluation.

    Raises:
        InputError: If ``output_directory`` may not be replaced.
    """
    features, probabilities = validation.features, validation.probabilities
    is_high_risk = features.classify_scores(cutoff)
    summary = {"method": features.method, "cases": len(is_high_risk), "high_risk_cases": is_high_risk.sum()}
    summary |= asdict(validation.accuracy)
    predictions = [
        (features.method, case.case, case.patient, case.score, int(is_high), probability)
        for case, is_high, probability in zip(features.cases, is_high_risk, probabilities, strict=True)
    ]
    curves = {str(validation.accuracy): roc_curve(is_high_risk, probabilities)[:2]}
    with stage_directory(output_directory, overwrite=overwrite, command="evaluate risk") as staged:
        write_rows(list(summary), [summary.values()], staged / "summary.csv")
        headings = ("method", "case", "patient", "score", "high_risk", "recurrence_risk")
        write_rows(headings, predictions, staged / "predictions.csv")
        save_figure(plot_roc_curves(curves, title=f"Score of {cutoff:g} or more"), staged / "roc.png")
