"""A unit of cohort work: one output directory, recomputed only when its inputs change.

A user may edit a task's editable files. The edited directory is then frozen, and the task writes its next
revision into the subdirectory ``edited``, which may be edited in turn.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tumorseg import __version__
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import (
    MANIFEST,
    compute_file_digest,
    find_edited_files,
    get_written_files,
    is_output_complete,
)
from tumorseg.files.results.directory import RUN, SEGMENTATION

STAMP = ".inputs.json"
"""In a task's directory: fingerprints of everything that its output depends on."""
EDITED_DIRECTORY = "edited"

FileIdentifier = Callable[[Path], Any]
"""Maps a file to a JSON value that changes when the file does."""


class Outcome(NamedTuple):
    """The state of a task after a run."""

    directory: Path
    """The current revision."""
    is_recomputed: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Revision:
    """Where and from what a task writes."""

    directory: Path
    stamp: dict[str, str]
    parent: Path | None
    """The edited revision to start from; None for the first."""

    @property
    def has_new_inputs(self) -> bool:
        """Whether the task's inputs have changed since ``parent`` was written."""
        return self.parent is not None and _read_stamp(self.parent).get("content") != self.stamp["content"]

    def write_stamp(self, staged_directory: Path) -> None:
        """Add the stamp to the directory that will become ``directory``."""
        (staged_directory / STAMP).write_text(json.dumps(self.stamp), encoding="utf-8")


@dataclass(frozen=True)
class Task(ABC):
    """Picklable work that fills ``directory``. With ``force`` it runs even if that is up to date."""

    directory: Path
    force: bool

    EDITABLE_FILES: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def describe_inputs(self, identify: FileIdentifier) -> Any:
        """Return everything that the output depends on as JSON values, with files mapped by ``identify``."""

    @abstractmethod
    def write(self, revision: Revision) -> None:
        """Compute the output and write it atomically, with its stamp, to ``revision.directory``."""

    def is_usable(self, directory: Path) -> bool:
        """Test whether an output with unchanged inputs can be kept."""
        return True

    def check_status(self) -> Outcome | None:
        """Return the outcome if file metadata alone settles it, or None if ``run_task`` is needed."""
        try:
            directory = find_current_revision(self.directory, self.EDITABLE_FILES)
            is_current = self._is_current(directory, "status", self._compute_fingerprint(_get_file_status))
        except (InputError, OSError) as error:
            return Outcome(self.directory, error=str(error))
        return Outcome(directory) if is_current else None

    def update(self) -> Outcome:
        """Write the current revision, unless the content of its inputs is unchanged."""
        directory = find_current_revision(self.directory, self.EDITABLE_FILES)
        stamp = {
            "status": self._compute_fingerprint(_get_file_status),
            "content": self._compute_fingerprint(compute_file_digest),
            "source": self._digest_source(directory),
        }
        if self._is_current(directory, "content", stamp["content"]):
            return Outcome(directory)
        self.write(Revision(directory, stamp, None if directory == self.directory else directory.parent))
        _remove_revision(directory / EDITED_DIRECTORY)
        return Outcome(directory, is_recomputed=True)

    def _is_current(self, directory: Path, key: str, fingerprint: str) -> bool:
        stamp = {} if self.force or not is_output_complete(directory) else _read_stamp(directory)
        return (
            stamp.get(key) == fingerprint
            and stamp.get("source") == self._digest_source(directory)
            and self.is_usable(directory)
        )

    def _digest_source(self, directory: Path) -> str:
        return "" if directory == self.directory else _digest_files(directory.parent, self.EDITABLE_FILES)

    def _compute_fingerprint(self, identify: FileIdentifier) -> str:
        description = json.dumps([__version__, self.describe_inputs(identify)])
        return hashlib.sha256(description.encode()).hexdigest()


def run_task(task: Task) -> Outcome:
    """Update ``task`` in a worker. An exception becomes the outcome's ``error``."""
    try:
        return task.update()
    except (InputError, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "There was not enough memory; run again with fewer workers."
    except Exception as error:  # A bug in one case must not stop the others either.
        message = f"Internal error, please report it: {error!r}"
    return Outcome(task.directory, error=message)


def find_current_revision(directory: Path, editable_files: Sequence[str]) -> Path:
    """Follow the chain of edits from ``directory``.

    Args:
        directory: A task's first revision.
        editable_files: The names of the files that a user may edit.

    Returns:
        The first revision whose editable files are unedited. It may not exist yet.

    Raises:
        InputError: If an edit was made on a revision whose own source has changed since.
    """
    while True:
        child = directory / EDITED_DIRECTORY
        is_edited = bool(list_edits(directory, editable_files))
        child_edits = list_edits(child, editable_files)
        if child_edits and not (is_edited and _is_derived_from_parent(child, editable_files)):
            raise InputError(
                f"{child_edits[0]} was edited, but the version in {directory} that it came from has changed "
                f"since. Move the version to keep into {directory}, and delete {child}."
            )
        if not is_edited:
            return directory
        directory = child


def list_edits(directory: Path, editable_files: Sequence[str]) -> list[Path]:
    """Return those ``editable_files`` of ``directory`` that differ from what was written there."""
    digests = get_written_files(directory)
    paths = [directory / name for name in editable_files if name in digests]
    return [path for path in paths if path.is_file() and compute_file_digest(path) != digests[path.name]]


def identify_result(directory: Path, identify: FileIdentifier) -> list[Any]:
    """Identify a result directory as the input of another task."""
    return [identify(directory / name) for name in (RUN, SEGMENTATION)]


def _is_derived_from_parent(directory: Path, editable_files: Sequence[str]) -> bool:
    if source := _read_stamp(directory).get("source"):
        return source == _digest_files(directory.parent, editable_files)
    written_ns = (directory / MANIFEST).stat().st_mtime_ns  # Release 0.1.0 stored no source digest.
    return all(path.stat().st_mtime_ns <= written_ns for path in list_edits(directory.parent, editable_files))


def _read_stamp(directory: Path) -> dict[str, str]:
    """Return the stamp, or {} if it or ``run.json`` is not as written."""
    digests = get_written_files(directory)
    for name in (STAMP, *({RUN} & digests.keys())):
        if not (directory / name).is_file() or compute_file_digest(directory / name) != digests.get(name):
            return {}
    return dict(json.loads((directory / STAMP).read_bytes()))


def _digest_files(directory: Path, names: Sequence[str]) -> str:
    return " ".join(compute_file_digest(directory / name) for name in names if (directory / name).is_file())


def _get_file_status(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remove_revision(directory: Path) -> None:
    """Delete the files of a superseded revision, unless one of them was edited."""
    if not (names := get_written_files(directory)) or find_edited_files(directory):
        return
    _remove_revision(directory / EDITED_DIRECTORY)
    for name in (*names, MANIFEST):
        (directory / name).unlink(missing_ok=True)
    for path in sorted({directory, *((directory / name).parent for name in names)}, reverse=True):
        with suppress(OSError):  # It holds files of the user's.
            path.rmdir()
