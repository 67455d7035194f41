"""Cross-validate both presets beside the comparison methods, and write the tables and plots."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from tumorseg.breast.model import BreastModel
from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.case_table import Case
from tumorseg.files.tables import write_table
from tumorseg.measure.table import Column, Row, Table
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.reports import plots
from tumorseg.study.breast.baselines import METHODS, Method, segment_mrf
from tumorseg.study.breast.cases import read_examples
from tumorseg.study.breast.examples import BreastExample
from tumorseg.study.breast.scores import FALSE_POSITIVE_RATES, LesionScore, score_outline
from tumorseg.study.breast.training import Trainer

PRESETS = ("default", "published")
METHOD = Column("method", "", "The segmentation method", str)
CASE = Column("case", "", "The case's ID; a case with several lesions has a row for each", str)
LESIONS = Column("lesions", "", "Lesions scored", int)
DICE = Column("dice", "", "Dice against the reference; the mean, in the summary")
AUC = Column("auc", "", "Area under the ROC curve of the box's voxels; the mean, in the summary")
FOLD = Column("fold", "", "The fold of the cross-validation", int)
CHANNELS = Column("channels", "", "The channels chosen within that fold", str)
BETA = Column("beta", "", "The Potts weight fitted within that fold")


@dataclass(frozen=True, eq=False)
class BreastEvaluation:
    scores: dict[str, dict[BreastExample, LesionScore]]
    """By method."""
    models: dict[str, list[BreastModel]]
    """By preset, one for each fold."""

    @property
    def summary(self) -> Table:
        rows: list[Row] = []
        for method, scores in self.scores.items():
            auc_scores = [score.auc for score in scores.values() if score.auc is not None]
            mean_dice = float(np.mean([score.dice for score in scores.values()]))
            rows.append(
                {
                    METHOD: method,
                    LESIONS: len(scores),
                    DICE: mean_dice,
                    AUC: float(np.mean(auc_scores)) if auc_scores else None,
                }
            )
        return Table.from_rows(rows)


def evaluate_breast(
    cases: Sequence[Case],
    *,
    settings: BreastTrainingSettings | None = None,
    model: BreastModel | None = None,
    progress: Progress = ignore_progress,
) -> BreastEvaluation:
    """Score every method on every lesion, each MRF with a model that never saw that patient.

    Args:
        cases: Exams with references.
        settings: Of the training within the folds; None for the defaults.
        model: A trained model to score, as the method 'model', in place of cross-validating the presets.
        progress: Progress callback.

    Returns:
        The scores by method, and the folds' models.

    Raises:
        InputError: If a case is unusable, or cross-validation has fewer than two patients.
    """
    settings = settings or BreastTrainingSettings()
    if model is None and len({case.patient for case in cases}) < 2:
        raise InputError("The cases are of one patient; cross-validation needs two or more.")
    examples = read_examples(cases, seed=settings.seed, progress=scale_progress(progress, 0, 0.1))
    scores: dict[str, dict[BreastExample, LesionScore]] = defaultdict(dict)
    models: dict[str, list[BreastModel]] = defaultdict(list)

    def run(name: str, method: Method, on: Sequence[BreastExample]) -> None:
        scores[name] |= {
            example: score_outline(example, method(example.series, example.box)) for example in on
        }

    if model is not None:
        for example in track_progress(examples, scale_progress(progress, 0.1, 0.9), "Segmenting lesion"):
            run("model", partial(segment_mrf, model=model), [example])
    for preset, start in zip(PRESETS, (0.1, 0.5), strict=True) if model is None else ():
        trainer = Trainer(
            examples, replace(settings, preset=preset), scale_progress(progress, start, start + 0.1)
        )
        for fold_model, held_out in trainer.fit_folds(scale_progress(progress, start + 0.1, start + 0.4)):
            models[preset].append(fold_model)
            run(preset, partial(segment_mrf, model=fold_model), held_out)
            if preset == "published":
                run(
                    "single_channel_mrf",
                    partial(segment_mrf, model=fold_model.reduce_to_single_channel()),
                    held_out,
                )
    for example in track_progress(examples, scale_progress(progress, 0.9, 1), "Comparison methods on lesion"):
        for name, method in METHODS.items():
            run(name, method, [example])
    progress(1.0, "Done")
    return BreastEvaluation(dict(scores), dict(models))


def write_evaluation(
    evaluation: BreastEvaluation, output_directory: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write summary.csv, cases.csv, roc.png and, after cross-validation, folds.csv and information.png.

    Args:
        evaluation: From ``evaluate_breast``.
        output_directory: The directory to create.
        overwrite: Whether to replace an earlier output.

    Raises:
        InputError: If ``output_directory`` may not be replaced.
    """
    cases: list[Row] = [
        {CASE: example.case, METHOD: method, DICE: score.dice, AUC: score.auc}
        for method, scores in evaluation.scores.items()
        for example, score in scores.items()
    ]
    folds: list[Row] = [
        {METHOD: preset, FOLD: fold, CHANNELS: " + ".join(model.channels), BETA: model.weights.beta}
        for preset, models in evaluation.models.items()
        for fold, model in enumerate(models, 1)
    ]
    curves = {}
    for row, scores in zip(evaluation.summary.rows, evaluation.scores.values(), strict=True):
        if rates := [score.true_rates for score in scores.values() if score.true_rates is not None]:
            curves[f"{row[METHOD]} (AUC {row[AUC]:.3f})"] = (FALSE_POSITIVE_RATES, np.mean(rates, axis=0))
    with stage_directory(output_directory, overwrite=overwrite, command="evaluate breast") as staged:
        for name, table in (
            ("summary", evaluation.summary),
            ("cases", Table.from_rows(cases)),
            ("folds", Table.from_rows(folds)),
        ):
            if table.rows:
                write_table(table, staged / f"{name}.csv")
        plots.save_figure(
            plots.plot_roc_curves(curves, title="Voxels in the box, mean over lesions"), staged / "roc.png"
        )
        if evaluation.models:
            plots.save_figure(plot_information(evaluation.models), staged / "information.png")


def plot_information(models: dict[str, list[BreastModel]]) -> Any:
    """Plot the paper's Fig. 4 for each preset's first fold, with the selected channels framed."""
    figure, subplots = plots.create_figure(1, len(models), size_in=(6.0 * len(models), 5.4), squeeze=False)
    for axes, (preset, (model, *_)) in zip(subplots[0], models.items(), strict=True):
        names, matrix = model.information.names, model.information.dependence
        axes.imshow(
            np.ma.masked_where(np.eye(len(names), dtype=bool), matrix),
            cmap="Blues",
            vmin=0,
            vmax=1.5 * matrix.max(),
        )
        for (row, column), value in np.ndenumerate(matrix):
            if row != column:
                is_selected = {names[row], names[column]} <= set(model.channels)
                frame = {"boxstyle": "round", "fill": False, "edgecolor": "crimson"} if is_selected else None
                axes.text(column, row, f"{value:.2f}", ha="center", va="center", bbox=frame)
        relevance = model.information.relevance
        axes.set_xticks(range(len(names)), names, rotation=35, ha="right")
        axes.set_yticks(range(len(names)), [f"{n} ({r:.2f})" for n, r in zip(names, relevance, strict=True)])
        axes.set(title=f"Preset: {preset}", ylabel="Channel (relevance to the class)")
    figure.suptitle("Conditional mutual information in nats; the chosen channels are framed")
    return figure
