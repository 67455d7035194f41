"""``tumorseg demo``."""

import argparse
from dataclasses import replace
from pathlib import Path

from tumorseg.cli.registry import Commands, add_output, show_progress_bar
from tumorseg.cli.running import print_result
from tumorseg.files.output_settings import ORGAN_SETTINGS

RUNS = (
    ("sample-liver-automatic", "liver", False, "generated CT, with no prompt and no mask"),
    ("sample-liver", "liver", True, "generated CT, from a line, a box and a point"),
    ("sample-breast", "breast", True, "generated DCE-MRI"),
)
"""Each run's directory name, organ, use of the sample's prompts, and title."""


def register(commands: Commands) -> None:
    """Add the ``demo`` command."""
    parser = commands.add(
        "demo", "generate a liver CT and a breast exam, and segment both", _run_demo_command
    )
    parser.add_argument(
        "--study",
        choices=ORGAN_SETTINGS,
        help="instead, generate three patients with two visits each, for 'cohort'",
    )
    add_output(parser, default=Path("tumorseg-demo"))


def _run_demo_command(arguments: argparse.Namespace) -> None:
    from tumorseg.analysis.pipeline import FileJob, run_job
    from tumorseg.files.atomic_write import require_new_directory, stage_directory
    from tumorseg.files.samples import write_samples

    if arguments.study:
        _generate_study(arguments.study, arguments.output)
        return
    images = arguments.output / "sample-images"
    for name, organ, _, _ in RUNS:
        require_new_directory(arguments.output / name, overwrite=True, command=organ)
    with stage_directory(images, overwrite=True, command="demo") as staged:
        inputs = write_samples(staged, images)
    print(f"Generated the sample cases in {images}")
    for name, organ, uses_prompts, title in RUNS:
        print(f"\n{organ.capitalize()}, {title}")
        job_inputs = inputs[organ] if uses_prompts else replace(inputs[organ], prompts=())
        job = FileJob(organ, job_inputs, title=title)
        with show_progress_bar() as progress:
            result = run_job(job, arguments.output / name, overwrite=True, progress=progress)
        print_result(result, arguments.output / name)
    print("\nFor research, not diagnosis.")


def _generate_study(organ: str, output_directory: Path) -> None:
    from tumorseg.files.atomic_write import stage_directory
    from tumorseg.files.samples import write_study

    study_directory = output_directory / f"{organ}-study"
    with stage_directory(study_directory, overwrite=True, command="demo") as staged_directory:
        write_study(organ, staged_directory)
    print(
        f"Generated a study. Its case table, for 'tumorseg cohort {organ}': {study_directory / 'cases.csv'}"
    )
