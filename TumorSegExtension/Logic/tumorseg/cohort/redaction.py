"""Remove file paths, which can name a patient, from messages that go into a cohort's summary."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path

from tumorseg.files.case_table import Case


def redact_paths(message: str, cases: Iterable[Case], cohort_directory: Path) -> str:
    """Replace input paths by their column, such as ``<images 3>``, and make output paths relative.

    Args:
        message: An error message or a note.
        cases: The cases whose files it may name.
        cohort_directory: Absolute.

    Returns:
        The message. Any other path becomes ``<path>`` if it shares a directory with those above.
    """
    if os.sep not in message:
        return message
    inputs = [(label, path) for case in cases for label, path in _label_inputs(case)]
    labels: dict[str, str] = {}
    for label, path in [*inputs, (".", cohort_directory)]:
        for spelling in (path, path.resolve()):
            labels[str(spelling)] = label
            for parent in list(spelling.parents)[:-1]:
                labels.setdefault(str(parent), "")
    prefixes = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))

    def replace_match(match: re.Match[str]) -> str:
        label = labels[match[1]]
        return label + match[2] if label == "." else label or "<path>"

    return re.sub(rf"({prefixes})(?!\w)((?:[/\\][^\s,;:'\")]*[^\s,;:'\").])?)", replace_match, message)


def _label_inputs(case: Case) -> Iterator[tuple[str, Path]]:
    for field in fields(case):
        cell = getattr(case, field.name)
        paths = [path for path in (cell if isinstance(cell, tuple) else [cell]) if isinstance(path, Path)]
        for number, path in enumerate(paths, 1):
            yield f"<{field.name} {number}>" if len(paths) > 1 else f"<{field.name}>", path
