"""``tumorseg train breast`` and ``tumorseg evaluate breast``."""

import argparse
from functools import partial
from typing import TYPE_CHECKING

from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.cli.registry import Commands, create_settings
from tumorseg.cli.study_commands import add_study_command, run_evaluation, run_training

if TYPE_CHECKING:
    from tumorseg.breast.model import BreastModel
    from tumorseg.study.breast.evaluation import BreastEvaluation

CASES_HELP = "with the columns case, images and reference"


def register(commands: Commands) -> None:
    """Add both commands to ``commands``."""
    for name, summary, run in (
        ("train breast", "fit the breast method to exams with reference outlines", _run_training),
        ("evaluate breast", "cross-validate both presets beside the comparison methods", _run_evaluation),
    ):
        add_study_command(commands, name, summary, run, BreastTrainingSettings, cases_help=CASES_HELP)


def _run_training(arguments: argparse.Namespace) -> None:
    from tumorseg.files.case_table import read_cases
    from tumorseg.study.breast.training import train_breast

    settings = create_settings(arguments, BreastTrainingSettings)
    cases = read_cases(arguments.cases, required=["reference"])
    run_training(arguments, partial(train_breast, cases, settings=settings), _describe_model)


def _describe_model(model: "BreastModel") -> list[str]:
    return [f"Channels: {', '.join(model.channels)}.", model.metadata["accuracy"]]


def _run_evaluation(arguments: argparse.Namespace) -> None:
    from tumorseg.analysis.organs import get_organ
    from tumorseg.files.case_table import read_cases
    from tumorseg.study.breast.evaluation import evaluate_breast, write_evaluation

    settings = create_settings(arguments, BreastTrainingSettings)
    model = get_organ("breast").read_model(arguments.model) if arguments.model else None
    cases = read_cases(arguments.cases, required=["reference"])
    evaluate = partial(evaluate_breast, cases, settings=settings, model=model)
    run_evaluation(arguments, evaluate, write_evaluation, _print_summary)


def _print_summary(evaluation: "BreastEvaluation") -> None:
    print(f"{'method':<20}{'Dice':>6}{'AUC':>7}")
    for row in evaluation.summary.records():
        auc = "" if row["auc"] is None else f"{row['auc']:.3f}"
        print(f"{row['method']:<20}{row['dice']:>6.3f}{auc:>7}")
