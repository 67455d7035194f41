"""The ``tumorseg`` command."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from tumorseg import __version__
from tumorseg.cli.commands import (
    breast_study,
    cohort,
    compare,
    demo,
    follow_up,
    liver_study,
    measure,
    risk,
    segment,
)
from tumorseg.cli.registry import Commands
from tumorseg.errors import Cancelled, InputError
from tumorseg.files.atomic_write import require_inputs_kept

COMMAND_MODULES = (demo, segment, measure, compare, follow_up, cohort, liver_study, breast_study, risk)

BAD_INPUT = 2
INTERRUPTED = 130


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: error: {message}. See '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command.

    Args:
        argv: The arguments after the program's name; by default those of the process.

    Returns:
        The exit code: 0, 1 if some cases of a cohort failed, ``BAD_INPUT`` or ``INTERRUPTED``.
    """
    try:
        arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        _require_inputs_kept(arguments)
        return arguments.run(arguments) or 0
    except (InputError, OSError) as error:
        print(f"tumorseg: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except (KeyboardInterrupt, Cancelled):
        print("tumorseg: interrupted.", file=sys.stderr)
        return INTERRUPTED


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse a command line.

    Args:
        argv: The arguments after the program's name.

    Returns:
        The options, with the command's handler as ``run``.

    Raises:
        SystemExit: After printing help, the version or a usage error.
    """
    parser = _ArgumentParser(
        prog="tumorseg",
        description="Outline and measure liver tumours in CT and breast tumours in DCE-MRI.",
        epilog="Start with 'tumorseg demo'. For research, not diagnosis.",
    )
    parser.add_argument("--version", action="version", version=f"tumorseg {__version__}")
    commands = Commands(parser)
    for module in COMMAND_MODULES:
        module.register(commands)
    return parser.parse_args(_attach_negative_values(argv))


def _require_inputs_kept(arguments: argparse.Namespace) -> None:
    """Refuse an output that would replace an input: any path argument but ``--output`` and ``--scene``."""
    if not isinstance(output_path := getattr(arguments, "output", None), Path):
        return
    values = [value for name, value in vars(arguments).items() if name not in ("output", "scene")]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    require_inputs_kept(output_path, [item for item in items if isinstance(item, Path)])


def _attach_negative_values(argv: Sequence[str]) -> list[str]:
    """Rewrite ``--point -12,30,5`` as ``--point=-12,30,5``, since argparse reads the value as an option."""
    tokens: list[str] = []
    for token in argv:
        if tokens and re.fullmatch(r"--[\w-]+", tokens[-1]) and re.match(r"-\.?\d.*[,;:]", token):
            tokens[-1] += f"={token}"
        else:
            tokens.append(token)
    return tokens
