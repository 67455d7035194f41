"""Options that several commands share, and the parsers of their values."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorseg.errors import InputError

if TYPE_CHECKING:
    from tumorseg.imaging.prompts import Prompt

TYPED_PROMPTS = {
    "line": ("R,A,S,R,A,S", "the two ends of a line across a lesion"),
    "box": ("R,A,S,DR,DA,DS", "the centre and the size of a box around a lesion"),
    "point": ("R,A,S", "a point in a lesion"),
}


def add_series(parser: argparse.ArgumentParser) -> None:
    """Add ``--series``."""
    parser.add_argument(
        "--series", help="DICOM series to use, by number or part of the description; commas between several"
    )


def add_exam_options(parser: argparse.ArgumentParser) -> None:
    """Add the options of a breast exam: series, times, FTV regions and risk model."""
    add_series(parser)
    parser.add_argument(
        "--times",
        type=_create_argument_type(_parse_numbers),
        metavar="S,S,...",
        help="each phase's time in seconds",
    )
    parser.add_argument(
        "--injection-time", type=float, metavar="S", help="in seconds, on the clock of the phase times"
    )
    for name, text in (("box", "in which to count"), ("omit", "to leave out of")):
        parser.add_argument(
            f"--ftv-{name}",
            type=_parse_ftv_region,
            action="append",
            default=[],
            metavar="BOX",
            help=f"a 3D box {text} functional tumour volume: R,A,S,DR,DA,DS or F.mrk.json; repeatable",
        )
    add_risk_model(parser)


def add_risk_model(parser: argparse.ArgumentParser) -> None:
    """Add ``--risk-model``."""
    parser.add_argument("--risk-model", type=Path, metavar="F", help="a model from 'tumorseg train risk'")


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add ``--model``."""
    parser.add_argument("--model", type=Path, metavar="F", help="a model from 'tumorseg train'")


def add_prompts(parser: argparse.ArgumentParser) -> None:
    """Add the prompt options, which append to ``prompts`` in the order given, and the correction points."""
    group = parser.add_argument_group(
        "prompts", "Repeat and mix these; lesions are numbered in the order given. Positions are RAS mm."
    )
    append_options: dict[str, Any] = {"action": "append", "default": []}
    file_options: dict[str, Any] = {"type": Path, "metavar": "F.mrk.json", **append_options}
    group.add_argument(
        "--markups", dest="prompts", help="lines, boxes and points saved by Slicer", **file_options
    )
    for prompt_type, (metavar, text) in TYPED_PROMPTS.items():
        group.add_argument(
            f"--{prompt_type}",
            dest="prompts",
            type=_create_prompt_parser(prompt_type),
            metavar=metavar,
            help=text,
            **append_options,
        )
    group.add_argument("--include", help="points that an outline must hold", **file_options)
    group.add_argument("--exclude", help="points that no outline may hold", **file_options)


def _create_argument_type(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap ``convert`` so that argparse shows the message of its ``InputError``."""

    def parse_argument(text: str) -> Any:
        try:
            return convert(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None

    return parse_argument


def _parse_numbers(text: str) -> tuple[float, ...]:
    from tumorseg.files.tables import parse_numbers

    return parse_numbers(text)


def _create_prompt_parser(prompt_type: str) -> Callable[[str], "Prompt"]:
    metavar, description = TYPED_PROMPTS[prompt_type]

    def parse_prompt(text: str) -> "Prompt":
        from tumorseg.imaging.prompts import Box, Line, Point, to_vector

        numbers = _parse_numbers(text.replace(":", ","))
        if len(numbers) != len(metavar.split(",")):
            raise InputError(f"{text!r} has {len(numbers)} numbers; give {metavar} in mm, {description}")
        if prompt_type == "point":
            return Point(to_vector(numbers))
        return (Line if prompt_type == "line" else Box)(to_vector(numbers[:3]), to_vector(numbers[3:]))

    return _create_argument_type(parse_prompt)


def _parse_ftv_region(text: str) -> "Path | Prompt":
    return (
        Path(text)
        if Path(text).is_file() or text.lower().endswith(".json")
        else _create_prompt_parser("box")(text)
    )


def add_detect(parser: argparse.ArgumentParser) -> None:
    """Add ``--detect``."""
    parser.add_argument(
        "--detect", action="store_true", help="with prompts, also segment the liver and its other lesions"
    )


def add_trust_mask(parser: argparse.ArgumentParser) -> None:
    """Add ``--trust-mask``."""
    parser.add_argument(
        "--trust-mask",
        action="store_true",
        help="use a mask although its patient ID, frame of reference or header differs from the image's",
    )
