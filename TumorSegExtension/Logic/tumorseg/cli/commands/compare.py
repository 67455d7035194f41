"""``tumorseg compare``."""

import argparse
from pathlib import Path

from tumorseg.cli.options import add_trust_mask
from tumorseg.cli.registry import Commands, add_output, show_progress_bar
from tumorseg.errors import InputError


def register(commands: Commands) -> None:
    """Add the ``compare`` command."""
    parser = commands.add(
        "compare", "measure how well a segmentation agrees with a reference", _run_compare_command
    )
    for name, option in (("segmentation", "--segment"), ("reference", "--reference-segment")):
        parser.add_argument(
            name,
            type=Path,
            metavar=name.upper(),
            help="a label map, .seg.nrrd, DICOM SEG, RTSTRUCT or result folder",
        )
        parser.add_argument(
            option,
            action="append",
            default=[],
            metavar="NAME",
            help=f"only this name or label of the {name}; repeatable",
        )
    parser.add_argument("--tolerance-mm", type=float, metavar="MM", help="of the surface Dice; by default 2")
    add_trust_mask(parser)
    add_output(parser)


def _run_compare_command(arguments: argparse.Namespace) -> None:
    from tumorseg.analysis.comparison import compare, list_comparison_warnings
    from tumorseg.cli.console import print_table
    from tumorseg.files.atomic_write import require_new_directory, stage_directory
    from tumorseg.files.images.reading import read_segments
    from tumorseg.files.results.directory import SEGMENTATION
    from tumorseg.files.tables import write_table
    from tumorseg.imaging.segments import choose_segments
    from tumorseg.measure.agreement import DICE, HD95, SCORE, SURFACE_DICE, SURFACE_TOLERANCE_MM

    input_paths = (arguments.segmentation, arguments.reference)
    files = [path / SEGMENTATION if (path / SEGMENTATION).is_file() else path for path in input_paths]
    for file in files:
        if file.resolve().parent == arguments.output.resolve():
            raise InputError(f"{arguments.output} holds {file.name}; choose another folder for the output.")
    require_new_directory(arguments.output, overwrite=arguments.overwrite, command="compare")
    segmentation = choose_segments(
        read_segments(files[0], trust_mask=arguments.trust_mask), arguments.segment
    )
    reference = choose_segments(read_segments(files[1]), arguments.reference_segment)
    tolerance_mm = SURFACE_TOLERANCE_MM if arguments.tolerance_mm is None else arguments.tolerance_mm
    with show_progress_bar() as progress:
        table = compare(segmentation, reference, tolerance_mm=tolerance_mm, progress=progress)
    with stage_directory(arguments.output, overwrite=arguments.overwrite, command="compare") as staged:
        write_table(table, staged / "agreement.csv")
    print_table(table, [*table.columns[:3], DICE, SURFACE_DICE, HD95, SCORE])
    for note in list_comparison_warnings(table):
        print(f"Note: {note}")
    print(f"Table: {arguments.output / 'agreement.csv'}")
