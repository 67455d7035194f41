"""What the command modules share: registration, options from settings, and a progress bar."""

import argparse
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tumorseg.progress import Progress
from tumorseg.settings import Settings

CommandHandler = Callable[[argparse.Namespace], int | None]

GROUPS = {
    "cohort": "run every case of a table",
    "train": "fit a model to your own cases",
    "evaluate": "cross-validate on your own cases",
}


class Commands:
    """The tree of commands under one parser."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._choices: dict[str, Any] = {"": parser.add_subparsers(metavar="COMMAND", required=True)}

    def add(self, command_path: str, summary: str, run: CommandHandler) -> argparse.ArgumentParser:
        """Register a command.

        Args:
            command_path: Such as 'liver', or 'train liver' for a command in one of ``GROUPS``.
            summary: One line of help.
            run: Takes the parsed arguments and returns an exit code, or None for 0.

        Returns:
            The command's parser, to add options to.
        """
        group, _, name = command_path.rpartition(" ")
        if group not in self._choices:
            parent = self._choices[""].add_parser(group, help=GROUPS[group])
            self._choices[group] = parent.add_subparsers(required=True, dest=group)
        parser = self._choices[group].add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=run)
        return parser


def add_output(parser: argparse.ArgumentParser, metavar: str = "DIR", default: Path | None = None) -> None:
    """Add ``--output`` and ``--overwrite``.

    Args:
        parser: The command's parser.
        metavar: The output's placeholder in the help.
        default: The default output; without one the option is required.
    """
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar=metavar,
        default=default,
        required=not default,
        help="where to write",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output of that name")


def add_settings(parser: argparse.ArgumentParser, settings_class: type[Settings]) -> None:
    """Add an option for each field of ``settings_class``."""
    group = parser.add_argument_group("settings")
    for name, setting in settings_class.get_definitions().items():
        options: dict[str, Any] = {"type": type(setting.default), "choices": setting.choices}
        if isinstance(setting.default, bool):
            options = {"action": argparse.BooleanOptionalAction}
        elif not setting.choices:
            options["metavar"] = name.upper() if isinstance(setting.default, str) else "N"
        help_text = f"{setting.help} Default: {setting.default}.".replace("%", "%%")
        group.add_argument(f"--{name.replace('_', '-')}", default=setting.default, help=help_text, **options)


def create_settings[AnySettings: Settings](
    arguments: argparse.Namespace, settings_class: type[AnySettings]
) -> AnySettings:
    """Create settings from the options of ``add_settings``.

    Args:
        arguments: The parsed arguments.
        settings_class: The class to instantiate.

    Raises:
        InputError: If a value is out of range.
    """
    return settings_class(**{name: getattr(arguments, name) for name in settings_class.get_definitions()})


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Yield a callback that draws a bar on standard error, if that is a terminal, after one second."""
    from tqdm import tqdm

    # tqdm's default lock is a semaphore, for which Python 3.14 and later start a tracker process.
    tqdm.set_lock(threading.RLock())
    bar_format = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}"
    with tqdm(total=1.0, bar_format=bar_format, disable=None, leave=False, delay=1.0, miniters=0) as bar:

        def update_bar(fraction: float, step: str) -> None:
            bar.set_description_str(step, refresh=False)
            bar.update(fraction - bar.n)

        yield update_bar
