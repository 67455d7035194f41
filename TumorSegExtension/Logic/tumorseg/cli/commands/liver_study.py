"""``tumorseg train liver``, ``tumorseg train networks`` and ``tumorseg evaluate liver``."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tumorseg.cli.registry import Commands, create_settings
from tumorseg.cli.study_commands import add_study_command, run_evaluation, run_training
from tumorseg.liver.settings import LiverEvaluationSettings, LiverTrainingSettings, NetworkTrainingSettings

if TYPE_CHECKING:
    from tumorseg.study.liver.evaluation import LiverEvaluation

CASES_HELP = "with the columns case, images and reference; add liver_mask and patient where you have them"


def register(commands: Commands) -> None:
    """Add the three commands to ``commands``."""
    add_command = partial(add_study_command, commands, cases_help=CASES_HELP)
    summary = "adapt the liver method to your own reference segmentations"
    parser = add_command("train liver", summary, _run_training, LiverTrainingSettings)
    parser.add_argument(
        "--networks", type=Path, help="a file from 'train networks', instead of the shipped networks"
    )
    summary = "fine-tune or retrain the liver networks, with PyTorch"
    parser = add_command(
        "train networks", summary, _run_network_training, NetworkTrainingSettings, output_metavar="NETWORKS"
    )
    parser.add_argument(
        "--shapes", type=Path, nargs="+", default=[], metavar="MASK", help="shapes for simulated lesions"
    )
    summary = "cross-validate by patient beside the comparison methods"
    add_command("evaluate liver", summary, _run_evaluation, LiverEvaluationSettings)


def _run_training(arguments: argparse.Namespace) -> None:
    from tumorseg.files.case_table import read_cases
    from tumorseg.files.models import read_model
    from tumorseg.liver.model import LiverNetworks
    from tumorseg.study.liver.training import train_liver

    settings = create_settings(arguments, LiverTrainingSettings)
    networks = arguments.networks and read_model(LiverNetworks, arguments.networks)
    cases = read_cases(arguments.cases, required=["reference"])
    run_training(arguments, partial(train_liver, cases, settings=settings, networks=networks))


def _run_network_training(arguments: argparse.Namespace) -> None:
    from tumorseg.files.case_table import read_cases
    from tumorseg.study.liver.network_training import train_networks

    settings = create_settings(arguments, NetworkTrainingSettings)
    cases = read_cases(arguments.cases, required=["liver_mask"])
    run_training(arguments, partial(train_networks, cases, settings=settings, shape_paths=arguments.shapes))


def _run_evaluation(arguments: argparse.Namespace) -> None:
    from tumorseg.analysis.liver import load_liver_model
    from tumorseg.files.case_table import read_cases
    from tumorseg.study.liver.evaluation import evaluate_liver
    from tumorseg.study.liver.figures import write_evaluation

    settings = create_settings(arguments, LiverEvaluationSettings)
    model = arguments.model and load_liver_model(arguments.model)
    cases = read_cases(arguments.cases, required=["reference"])
    evaluate = partial(evaluate_liver, cases, settings=settings, model=model)
    run_evaluation(arguments, evaluate, write_evaluation, _print_summary)


def _print_summary(evaluation: "LiverEvaluation") -> None:
    from tumorseg.cli.console import print_table
    from tumorseg.measure.table import Table
    from tumorseg.study.liver.summary import GROUP, summarize_evaluation

    table = summarize_evaluation(evaluation)
    ungrouped = Table.from_rows(row for row in table.rows if not row[GROUP])
    print_table(ungrouped, [column for column in table.columns if column != GROUP])
