"""``tumorseg cohort``."""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

from tumorseg.cli.options import add_detect, add_model, add_risk_model, add_trust_mask
from tumorseg.cli.registry import Commands, add_settings, create_settings, show_progress_bar
from tumorseg.cli.running import add_output_options, import_scene_saver
from tumorseg.files.output_settings import ORGAN_SETTINGS, Outputs

SOME_FAILED = 1
MAX_FAILURES_SHOWN = 10


def register(commands: Commands) -> None:
    """Add ``cohort liver`` and ``cohort breast`` to ``commands``."""
    for organ, settings_class in ORGAN_SETTINGS.items():
        parser = commands.add(
            f"cohort {organ}", f"segment every {organ} case of a table", _run_cohort_command
        )
        parser.set_defaults(organ=organ, settings_class=settings_class, risk_model=None, detect=False)
        parser.add_argument("cases", type=Path, metavar="CASES.csv", help="the case table, CSV or xlsx")
        parser.add_argument(
            "-o", "--output", type=Path, metavar="DIR", required=True, help="where to write, or to resume"
        )
        parser.add_argument("--overwrite", action="store_true", help="compute finished cases again, too")
        parser.add_argument(
            "--reidentified", action="store_true", help="accept visits whose DICOM patient IDs differ"
        )
        execution = parser.add_mutually_exclusive_group()
        execution.add_argument(
            "--workers", type=int, metavar="N", help="cases at a time; one a core, up to 4"
        )
        execution.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
        add_trust_mask(parser)
        add_model(parser)
        if organ == "breast":
            add_risk_model(parser)
        else:
            add_detect(parser)
        parser.add_argument(
            "--scene", action="store_true", help="also save scene.mrb in each case's directory"
        )
        add_output_options(parser)
        add_settings(parser, settings_class)


def _run_cohort_command(arguments: argparse.Namespace) -> int:
    from tumorseg.cohort.runner import run_cohort

    logging.getLogger("distributed.client").disabled = True  # It logs a traceback for a lost scheduler.
    try:
        with show_progress_bar() as progress:
            run = run_cohort(
                arguments.organ,
                arguments.cases,
                arguments.output,
                settings=create_settings(arguments, arguments.settings_class),
                model=arguments.model,
                risk_model=arguments.risk_model,
                outputs=create_settings(arguments, Outputs),
                workers=arguments.workers,
                scheduler=arguments.scheduler,
                overwrite=arguments.overwrite,
                reidentified=arguments.reidentified,
                detect=arguments.detect,
                trust_mask=arguments.trust_mask,
                save_scene=import_scene_saver() if arguments.scene else None,
                progress=progress,
            )
    except KeyboardInterrupt:
        print("Finished cases are kept; the same command resumes.", file=sys.stderr)
        raise
    print(f"Cases: {len(run.computed)} computed, {len(run.kept)} up to date, {len(run.failures)} failed.")
    for note in run.notes:
        print(f"Note: {note}")
    for case, cause in list(run.failures.items())[:MAX_FAILURES_SHOWN]:
        print(f"{case} failed: {cause}", file=sys.stderr)
    run_as_typed = replace(run, output_directory=arguments.output)
    if run.failures:
        print(f"Failures: {run_as_typed.failures_path}")
    if run.response_path.exists():
        print(f"Response: {run_as_typed.response_path}")
    print(f"Table: {run_as_typed.lesions_path}\nReview: {run_as_typed.review_path}")
    return SOME_FAILED if run.failures else 0
