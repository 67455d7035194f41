"""``tumorseg liver`` and ``tumorseg breast``."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumorseg.breast.settings import BreastSettings
from tumorseg.cli.options import (
    add_detect,
    add_exam_options,
    add_model,
    add_prompts,
    add_series,
    add_trust_mask,
)
from tumorseg.cli.registry import Commands, add_settings
from tumorseg.cli.running import add_result_options, get_exam_inputs, run_and_print
from tumorseg.liver.settings import LiverSettings
from tumorseg.settings import Settings


def register(commands: Commands) -> None:
    """Add the ``liver`` and ``breast`` commands."""
    liver = commands.add(
        "liver",
        "segment the liver and all its lesions in a CT, or only the prompted lesions",
        _run_liver_command,
    )
    liver.add_argument("ct", type=Path, nargs="+", metavar="CT", help="an image file or a DICOM folder")
    liver.add_argument(
        "--liver-mask", type=Path, metavar="F", help="your own liver mask, in place of the automatic one"
    )
    add_trust_mask(liver)
    add_detect(liver)
    add_series(liver)
    breast = commands.add(
        "breast", "outline and measure breast lesions in a DCE-MRI exam", _run_breast_command
    )
    breast.add_argument(
        "exam",
        type=Path,
        nargs="+",
        metavar="EXAM",
        help="a DICOM folder, a 4D file, a pattern, or the phases' files with the pre-contrast one first",
    )
    add_exam_options(breast)
    for parser, settings in ((liver, LiverSettings), (breast, BreastSettings)):
        add_model(parser)
        add_prompts(parser)
        parser.add_argument(
            "--earlier-result",
            dest="earlier_results",
            type=Path,
            action="append",
            default=[],
            metavar="DIR",
            help="carry forward the lesions of an earlier visit's result; repeat for each, baseline first. "
            "The model and the settings then default to the baseline's",
        )
        parser.add_argument(
            "--reidentified", action="store_true", help="accept earlier results with another DICOM patient ID"
        )
        add_result_options(parser)
        add_settings(parser, settings)
        parser.set_defaults(**dict.fromkeys(settings.get_definitions()))  # None marks an omitted option


def _run_liver_command(arguments: argparse.Namespace) -> None:
    inputs = {
        "images": tuple(arguments.ct),
        "liver_mask": arguments.liver_mask,
        **_get_shared_inputs(arguments),
    }
    run_and_print(
        arguments,
        "liver",
        _resolve_settings(arguments, LiverSettings),
        trust_mask=arguments.trust_mask,
        detect=arguments.detect,
        **inputs,
    )


def _run_breast_command(arguments: argparse.Namespace) -> None:
    inputs = {"images": tuple(arguments.exam), **get_exam_inputs(arguments), **_get_shared_inputs(arguments)}
    run_and_print(arguments, "breast", _resolve_settings(arguments, BreastSettings), **inputs)


def _resolve_settings(arguments: argparse.Namespace, settings_class: type[Settings]) -> Settings:
    """Apply the given options to the baseline's settings or, without a baseline, to the defaults."""
    from tumorseg.files.results.directory import read_result_settings

    baseline = read_result_settings(arguments.earlier_results[0]) if arguments.earlier_results else None
    options = {name: getattr(arguments, name) for name in settings_class.get_definitions()}
    return replace(
        baseline if isinstance(baseline, settings_class) else settings_class(),
        **{name: value for name, value in options.items() if value is not None},
    )


def _get_shared_inputs(arguments: argparse.Namespace) -> dict[str, Any]:
    from tumorseg.files.results.directory import find_model_path

    model = arguments.model
    if arguments.earlier_results and not (model or arguments.preset):
        model = find_model_path(arguments.earlier_results[0])
    lists = {
        name: tuple(getattr(arguments, name)) for name in ("prompts", "include", "exclude", "earlier_results")
    }
    return {"model": model, "reidentified": arguments.reidentified, **lists}
