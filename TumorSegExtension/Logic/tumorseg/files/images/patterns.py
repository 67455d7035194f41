"""From the paths and patterns that users give to files in phase order."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tumorseg.errors import InputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

PRE_CONTRAST = re.compile(r"(?<![a-z])pre(contrast)?(?![a-z])")
NUMBER = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,9})?) ?(min|sec|s)(?![a-z])|([0-9]{1,30})")
"""A time with its unit, or a plain integer."""
PHASE_NAMING = re.compile(r"(?<![a-z])((pre|post)(contrast)?|min|sec|[a-z])(?![a-z])|[\W\d_]")
"""What may differ between the names of files whose order is clear."""


def expand_paths(paths: Paths) -> list[Path]:
    """Resolve paths and patterns to existing files and directories.

    Args:
        paths: One path or pattern, or a list of them.

    Returns:
        The paths in the order given, with each pattern replaced by its matches in natural order.

    Raises:
        InputError: If ``paths`` is empty, a path does not exist or a pattern matches nothing.
    """
    input_paths = _list_paths(paths)
    if not input_paths:
        raise InputError("No image was given; name a file, a pattern or a DICOM folder.")
    return [match for path in input_paths for match in _find_matches(path)]


def sort_naturally(paths: Sequence[Path]) -> list[Path]:
    """Sort 'pre' before 'post', 'phase9' before 'phase10', and '120s' before '7min'."""
    shared_parts = set.intersection(*(set(path.parts) for path in paths))

    def create_key(path: Path) -> tuple[bool, list[tuple[str, float]]]:
        name = "/".join(part for part in path.parts if part not in shared_parts).casefold()
        tokens, end = [], 0
        for match in NUMBER.finditer(name):
            value = int(match[3]) if match[3] else float(match[1]) * (60 if match[2] == "min" else 1)
            tokens.append((name[end : match.start()], value))
            end = match.end()
        return not PRE_CONTRAST.search(name), [*tokens, (name[end:], -1)]

    return sorted(paths, key=create_key)


def require_clear_order(pattern: Paths, files: Sequence[Path]) -> None:
    """Refuse phase files whose order is in doubt.

    Args:
        pattern: The pattern or list that the user gave.
        files: Its expansion.

    Raises:
        InputError: If a pattern matches other files than numbered phases, such as a mask; or if a list is
            in alphabetical order, as a shell expands a pattern, and its natural order is different.
    """
    input_paths = _list_paths(pattern)
    listed = ", ".join(file.name for file in files[:20])
    if len(input_paths) == 1 and len({PHASE_NAMING.sub("", file.name.casefold()) for file in files}) > 1:
        raise InputError(
            f"{input_paths[0]} matches {listed}, whose names do not tell the order of the phases; "
            "narrow the pattern, or list the files in order, pre-contrast first."
        )
    if (
        input_paths == list(files)
        and _is_alphabetical(files)
        and (natural := sort_naturally(files)) != input_paths
    ):
        raise InputError(
            f"The phases {listed} are in alphabetical order, as a shell expands a pattern, but their names "
            f"suggest {', '.join(file.name for file in natural[:20])}. For that order, put the pattern in "
            "quotes or list the files so; for the order given, number the file names in that order."
        )


def _list_paths(paths: Paths) -> list[Path]:
    return [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _is_alphabetical(paths: Sequence[Path]) -> bool:
    """Test the C locale's order, and that of locales which ignore case and punctuation."""
    names = list(map(str, paths))
    collated_names = [re.sub(r"[\W_]", "", name).casefold() for name in names]
    return names == sorted(names) or collated_names == sorted(collated_names)


def _find_matches(path: Path) -> list[Path]:
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return [path]
    if not re.search(r"[*?\[]", str(path)):
        raise InputError(f"{path} does not exist; check the path.")
    root = next(filter(os.path.isdir, path.parents))  # taken literally, brackets and all
    pattern = re.sub(r"\*+", "*", str(path.relative_to(root)))
    matches = [match for match in root.glob(pattern) if not match.name.startswith(".")]
    if not matches:
        raise InputError(f"No file matches {path}; check the pattern.")
    return sort_naturally(matches)
