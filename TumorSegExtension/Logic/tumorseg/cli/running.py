"""How a command runs one job: its outputs, its scene, and what it prints."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorseg.cli.console import print_table
from tumorseg.cli.registry import add_output, create_settings, show_progress_bar
from tumorseg.errors import InputError
from tumorseg.files.output_settings import Outputs
from tumorseg.settings import Settings

if TYPE_CHECKING:
    from tumorseg.analysis.pipeline import Addition
    from tumorseg.measure.result import Result

SCENE_DIGEST = ".scene.sha256"
"""In a result directory: the digest of the scene that was saved elsewhere with it."""


def add_result_options(parser: argparse.ArgumentParser) -> None:
    """Add ``--output``, ``--overwrite``, ``--scene`` and the optional outputs."""
    add_output(parser)
    parser.add_argument("--scene", type=Path, metavar="F.mrb", help="also save a Slicer scene")
    add_output_options(parser)


def add_output_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each field of ``Outputs``."""
    for name, setting in Outputs.get_definitions().items():
        parser.add_argument(
            f"--{name}", action="store_true", help=setting.help[0].lower() + setting.help[1:-1]
        )


def run_and_print(
    arguments: argparse.Namespace, organ: str | None, settings: Settings | None, **inputs: Any
) -> None:
    """Run one job into ``--output`` and print its result.

    Args:
        arguments: The parsed arguments, with ``--series`` and the options of ``add_result_options``.
        organ: 'liver', 'breast', or None to measure an image of an unknown organ.
        settings: None for the defaults.
        **inputs: Fields of ``Inputs``.

    Raises:
        InputError: If an input is invalid, or the output or scene may not be replaced.
    """
    from tumorseg.analysis.pipeline import FileJob, run_job
    from tumorseg.files.atomic_write import require_new_directory
    from tumorseg.files.results.directory import Inputs

    output_directory = arguments.output
    job = FileJob(
        organ, Inputs(series=arguments.series, **inputs), settings, create_settings(arguments, Outputs)
    )
    require_new_directory(output_directory, overwrite=arguments.overwrite, command=job.command)
    add_scene = _create_scene_addition(arguments.scene, output_directory) if arguments.scene else None
    with show_progress_bar() as progress:
        result = run_job(
            job, output_directory, overwrite=arguments.overwrite, add=add_scene, progress=progress
        )
    print_result(result, output_directory)


def get_exam_inputs(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of ``Inputs`` that ``add_exam_options`` asks for."""
    return {
        "times_s": arguments.times,
        "injection_s": arguments.injection_time,
        "risk_model": arguments.risk_model,
        "ftv_boxes": tuple(arguments.ftv_box),
        "ftv_omit": tuple(arguments.ftv_omit),
    }


def print_result(result: "Result", output_directory: Path) -> None:
    """Print the lesions' main measures, the scan-level values, the notes and the report's path."""
    from tumorseg.breast.kinetics.ftv import FTV
    from tumorseg.files.results.directory import REPORT
    from tumorseg.measure.burden import summarize_scan
    from tumorseg.measure.lesion import LESION, NAME, STATUS
    from tumorseg.reports.page import select_headline_columns

    table = result.table
    if table.rows:
        names = [NAME] if any(lesion.name for lesion in result.lesions) else []
        ftv = [FTV] if any(row.get(FTV) is not None for row in table.rows) else []
        print_table(table, [LESION, *names, STATUS, *select_headline_columns(table), *ftv])
    elif result.is_evaluable:
        print("No lesion found.")
    for label, text in summarize_scan(result.scan_row).items():
        print(f"{label}: {text}")
    for note in result.notes:
        print(f"Note: {note}")
    print(f"Report: {output_directory / REPORT}")


def import_scene_saver() -> Callable[["Result", Path], object]:
    """Import and return ``save_scene``.

    Raises:
        InputError: If Slicer's libraries are not installed.
    """
    try:
        from tumorseg.scene.results.export import save_scene
    except ModuleNotFoundError as error:
        raise InputError(
            f"--scene needs Slicer's libraries, and {error.name} is not installed. Run the command inside "
            "Slicer, or install them with: pip install 'slicer-core==5.12.*'"
        ) from None
    return save_scene


def _create_scene_addition(scene_path: Path, output_directory: Path) -> "Addition":
    """Save the scene with the result, replacing only the unedited scene of an earlier run there."""
    from tumorseg.files.atomic_write import (
        compute_file_digest,
        get_written_files,
        require_new_file,
        stage_file,
    )

    if scene_path.suffix.lower() != ".mrb":
        raise InputError(f"--scene is {scene_path}; give a file name that ends in .mrb.")
    is_in_output_directory = scene_path.resolve().is_relative_to(output_directory.resolve())
    relative_path = (
        scene_path.resolve().relative_to(output_directory.resolve()) if is_in_output_directory else None
    )
    require_new_file(scene_path, overwrite=True)
    if scene_path.exists():
        digest_path = output_directory / SCENE_DIGEST
        written_digests = [
            *get_written_files(output_directory).values(),
            digest_path.read_text() if digest_path.is_file() else "",
        ]
        if compute_file_digest(scene_path) not in written_digests:
            raise InputError(
                f"{scene_path} exists already, and is not the unedited scene of an earlier run into "
                f"{output_directory}. Choose another name."
            )
    save_scene = import_scene_saver()

    def add_scene(result: "Result", staged_directory: Path) -> None:
        with stage_file(
            staged_directory / relative_path if relative_path else scene_path, overwrite=True
        ) as path:
            save_scene(result, path)
            if not relative_path:
                (staged_directory / SCENE_DIGEST).write_text(compute_file_digest(path))

    return add_scene
