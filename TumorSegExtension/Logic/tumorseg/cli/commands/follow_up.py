"""``tumorseg follow-up``."""

import argparse
from pathlib import Path

from tumorseg.cli.options import add_model
from tumorseg.cli.registry import Commands, add_output, show_progress_bar

FLAGS = {
    "aligned": "the images are registered already",
    "reidentified": "accept visits whose DICOM patient IDs differ",
    "allow_same_scan": "accept one scan as two visits, as in a reader study",
    "allow_any_order": "accept visits whose DICOM dates decrease",
}


def register(commands: Commands) -> None:
    """Add the ``follow-up`` command."""
    parser = commands.add(
        "follow-up", "follow liver or breast lesions over visits, with the response", _run_follow_up_command
    )
    parser.add_argument(
        "visits",
        type=Path,
        nargs="+",
        metavar="VISIT",
        help="the baseline's result directory, then in order of time each later result directory or raw scan",
    )
    parser.add_argument(
        "--matches", type=Path, metavar="F.csv", help="your own matches, in the columns of matches.csv"
    )
    parser.add_argument(
        "--targets", type=integers, metavar="N,N", help="lesions of the baseline; by default the two largest"
    )
    parser.add_argument(
        "--progressed",
        type=integers,
        default=(),
        metavar="N,N",
        help="visits, counted from 1, at which you see clear progression of the non-targets",
    )
    for name, help_text in FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=help_text)
    add_model(parser)
    add_output(parser)


def integers(text: str) -> tuple[int, ...]:
    """Parse comma-separated integers. argparse quotes this function's name in its error."""
    return tuple(map(int, text.split(",")))


def _run_follow_up_command(arguments: argparse.Namespace) -> None:
    from tumorseg.analysis.follow_up_job import run_follow_up_job
    from tumorseg.cli.console import print_table
    from tumorseg.files.results.response import read_matches
    from tumorseg.longitudinal.tables import BREAST_HEADLINE_COLUMNS, HEADLINE_COLUMNS

    matches = read_matches(arguments.matches) if arguments.matches else ()
    options = {
        name: getattr(arguments, name) for name in ("targets", "progressed", "model", "overwrite", *FLAGS)
    }
    with show_progress_bar() as progress:
        outcome = run_follow_up_job(
            arguments.visits, arguments.output, matches=matches, progress=progress, **options
        )
    print_table(outcome.table, HEADLINE_COLUMNS if outcome.organ == "liver" else BREAST_HEADLINE_COLUMNS)
    for note in outcome.notes:
        print(f"Note: {note}")
    if not all(visit.has_organ_mask for visit in outcome.visits[1:]):
        print("In a visit that was not searched, a new lesion that nobody segmented is not found.")
    print(f"Tables and pictures: {arguments.output}")
