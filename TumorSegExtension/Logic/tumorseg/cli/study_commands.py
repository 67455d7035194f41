"""What every ``train`` and ``evaluate`` command does: options, the output check, progress and writing."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tumorseg.cli.registry import CommandHandler, Commands, add_output, add_settings, show_progress_bar
from tumorseg.settings import Settings


def add_study_command(
    commands: Commands,
    name: str,
    summary: str,
    run: CommandHandler,
    settings_class: type[Settings],
    *,
    cases_help: str,
    output_metavar: str = "MODEL",
) -> argparse.ArgumentParser:
    """Add a command that takes a case table, an output path and settings.

    Args:
        commands: The command tree.
        name: Such as 'train liver'. An 'evaluate' command also gets ``--model``, and writes a directory.
        summary: The command's help line.
        run: Runs the command.
        settings_class: Each of its settings becomes an option.
        cases_help: The columns that the case table needs.
        output_metavar: What the help calls the output of a 'train' command.

    Returns:
        The command's parser, for further options.
    """
    parser, is_evaluation = commands.add(name, summary, run), name.startswith("evaluate ")
    parser.add_argument("cases", type=Path, metavar="CASES.csv", help=cases_help)
    if is_evaluation:
        parser.add_argument("--model", type=Path, metavar="F", help="score this model; train nothing")
    add_output(parser, "DIR" if is_evaluation else output_metavar)
    add_settings(parser, settings_class)
    return parser


def run_training(
    arguments: argparse.Namespace,
    train: Callable[..., Any],
    describe: Callable[[Any], list[str]] = lambda model: [],
) -> None:
    """Train a model and write it to ``arguments.output``.

    Args:
        arguments: The parsed command line.
        train: Called with ``progress=``; returns the model.
        describe: Returns further lines to print about the model.

    Raises:
        InputError: Before any training, if the output cannot be written.
    """
    from tumorseg.files.models import require_model_output, write_model

    require_model_output(arguments.output, overwrite=arguments.overwrite)
    with show_progress_bar() as progress:
        model = train(progress=progress)
    write_model(model, arguments.output, overwrite=arguments.overwrite)
    heading = f"Trained on {model.metadata['trained_on']}."
    print(heading, *describe(model), f"Model: {arguments.output}", sep="\n")


def run_evaluation[Evaluation](
    arguments: argparse.Namespace,
    evaluate: Callable[..., Evaluation],
    write: Callable[..., None],
    print_summary: Callable[[Evaluation], None],
) -> None:
    """Run an evaluation and write it to the directory ``arguments.output``.

    Args:
        arguments: The parsed command line.
        evaluate: Called with ``progress=``; returns the evaluation.
        write: Called with the evaluation, the directory and ``overwrite=``.
        print_summary: Prints the evaluation's main figures.

    Raises:
        InputError: Before any evaluation, if the directory cannot be written.
    """
    from tumorseg.files.atomic_write import require_new_directory

    command = f"evaluate {arguments.evaluate}"
    require_new_directory(arguments.output, overwrite=arguments.overwrite, command=command)
    with show_progress_bar() as progress:
        evaluation = evaluate(progress=progress)
    write(evaluation, arguments.output, overwrite=arguments.overwrite)
    print_summary(evaluation)
    print(f"Tables and plots: {arguments.output}")
