"""A cohort's directory: its index, its lock, the names of its subdirectories, and its summary files."""

import hashlib
import json
import re
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from tumorseg.errors import InputError
from tumorseg.files.atomic_write import (
    PARTIAL,
    compute_file_digest,
    is_empty_directory,
    require_new_directory,
    stage_file,
)
from tumorseg.files.case_table import normalize_id

INDEX, FAILURES, REVIEW, LOCK = "cohort.json", "failures.csv", "review.html", ".lock"
PATIENTS_DIRECTORY = "patients"
FORMAT_VERSION = 1
MAX_NAME_BYTES = 100
_UNSAFE_CHARACTER = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$')
_RESERVED_NAME = re.compile(
    rf"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*\.(csv|html|json|png)|{PATIENTS_DIRECTORY}", re.IGNORECASE
)

FileWriter = Callable[[Path], object]
"""Writes one summary file to the path that it is given."""


def encode_directory_name(identifier: str) -> str:
    """Return a case or patient ID with percent-encoding for what a file system would refuse or misread."""
    name = _UNSAFE_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", identifier)
    if _RESERVED_NAME.fullmatch(name):
        name = f"%5F{name}"
    if len(name.encode()) > MAX_NAME_BYTES:
        name = f"{name[: MAX_NAME_BYTES // 5]}%{hashlib.sha256(identifier.encode()).hexdigest()[:16]}"
    return name


def assign_directories(parent: Path, identifiers: Iterable[str]) -> dict[str, Path]:
    """Map IDs to subdirectories of ``parent``. An ID retyped in another letter case keeps its directory."""
    existing_names = {path.name for path in parent.glob("*/")}
    names_by_key = {normalize_id(name): name for name in sorted(existing_names)}
    directories = {}
    for identifier in identifiers:
        name = encode_directory_name(identifier)
        if name not in existing_names:
            name = names_by_key.get(normalize_id(name), name)
        directories[identifier] = parent / name
    return directories


def read_case_directories(directory: str | PathLike[str]) -> dict[str, Path]:
    """Read which cases a cohort's last complete run finished.

    Returns:
        Every case's current result directory by ID, in table order.

    Raises:
        InputError: If ``directory`` holds no cohort.
    """
    index = _read_index(Path(directory))
    return {case: Path(directory, name) for case, name in (index["cases"] | index.get("edited", {})).items()}


@contextmanager
def lock_directory(directory: Path, organ: str) -> Iterator[None]:
    """Create or open a cohort's directory and lock it. The lock ends with the block or the process.

    Raises:
        InputError: If ``directory`` holds other files or another organ's cohort, or is locked.
    """
    if is_empty_directory(directory):
        require_new_directory(directory, overwrite=False)
        _write_index(directory, {"format_version": FORMAT_VERSION, "organ": organ, "cases": {}, "files": {}})
    if (stored_organ := _read_index(directory)["organ"]) != organ:
        raise InputError(
            f"{directory} holds a {stored_organ} cohort; choose another directory for a {organ} cohort."
        )
    with closing(sqlite3.connect(directory / LOCK, timeout=0)) as lock:  # SQLite locks files on every system.
        try:
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:  # Some network file systems do not support locks.
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise InputError(f"Another run is writing to {directory}; wait for it, or stop it.") from None
        try:
            yield
        finally:
            for depth in range(4):
                for partial_directory in directory.glob("*/" * depth + f"{PARTIAL}*"):
                    shutil.rmtree(partial_directory, ignore_errors=True)


def replace_summary(directory: Path, writers: Mapping[str, FileWriter]) -> list[str]:
    """Replace all summary files of a cohort. One that the user has edited is kept under another name.

    Args:
        directory: The cohort's directory.
        writers: By file name. Earlier summary files that are not among them are deleted.

    Returns:
        A note for every edited file.
    """
    index, notes = _read_index(directory), []
    for name in dict.fromkeys([*index["files"], *writers]):
        path = directory / Path(name).name
        if path.exists() and compute_file_digest(path) != index["files"].get(name):
            notes.append(f"{name} had been edited; that version is kept as {_back_up_file(path).name}.")
        path.unlink(missing_ok=True)
    index["files"] = {}
    for name, write in writers.items():
        with stage_file(directory / name, overwrite=False) as staged_path:
            write(staged_path)
            index["files"][name] = compute_file_digest(staged_path)
            _write_index(directory, index)
    return notes


def write_case_directories(directory: Path, results: Mapping[str, Path]) -> None:
    """Record in the index the current result directory of every finished case, by ID."""
    paths = {case: path.relative_to(directory) for case, path in results.items()}
    entries = {
        "cases": {case: path.parts[0] for case, path in paths.items()},
        "edited": {case: path.as_posix() for case, path in paths.items() if len(path.parts) > 1},
    }
    _write_index(directory, _read_index(directory) | entries)


def _back_up_file(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
    return path.rename(next(candidate for candidate in candidates if not candidate.exists()))


def _read_index(directory: Path) -> dict[str, Any]:
    try:
        index: dict[str, Any] = json.loads((directory / INDEX).read_bytes())
        if index["format_version"] == FORMAT_VERSION and index.keys() >= {"organ", "cases", "files"}:
            return index
    except (OSError, ValueError, LookupError, TypeError):
        pass
    raise InputError(
        f"{directory} is not a cohort's directory: it has no usable {INDEX}. Name a new or empty directory "
        "for a new cohort, or that of an earlier one."
    )


def _write_index(directory: Path, index: Mapping[str, Any]) -> None:
    with stage_file(directory / INDEX, overwrite=True) as path:
        path.write_text(json.dumps(index, indent=1), encoding="utf-8")
