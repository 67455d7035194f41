"""Outputs that appear whole or not at all, and the one rule for what ``overwrite`` may replace.

It replaces an earlier output of the same command that is unedited, unreviewed and no input of the run.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

from tumorseg.errors import InputError
from tumorseg.files.manifest import MANIFEST as MANIFEST
from tumorseg.files.manifest import RUN, Manifest, read_manifest, write_manifest
from tumorseg.files.manifest import compute_file_digest as compute_file_digest

PARTIAL = ".partial-"
"""The name prefix of a directory that is still being written."""


def require_new_file(path: Path, *, overwrite: bool) -> None:
    """Check that a file may be written. Call it before long work, too.

    Args:
        path: The output file.
        overwrite: Whether an existing file may be replaced.

    Raises:
        InputError: If ``path`` is a directory, exists without ``overwrite``, or has no writable parent.
    """
    if path.is_dir():
        raise InputError(f"{path} is a directory; give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists already; choose another name, or pass --overwrite to replace it.")
    _require_writable_parent(path)


@contextmanager
def stage_file(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Write a file atomically.

    Args:
        path: The output file. Missing parent directories are created.
        overwrite: Whether an existing file may be replaced.

    Yields:
        A temporary path with the same name, which is moved to ``path`` if the block succeeds.

    Raises:
        InputError: As ``require_new_file``.
    """
    require_new_file(path, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=path.parent) as directory:
        staged = Path(directory, path.name)
        yield staged
        staged.replace(path)


def require_new_directory(path: str | PathLike[str], *, overwrite: bool, command: str = "") -> None:
    """Refuse what ``stage_directory`` would refuse. Call it before long work.

    Args:
        path: The output directory.
        overwrite: Whether an earlier output may be replaced.
        command: The command that is to write there, such as 'compare'.

    Raises:
        InputError: If the directory is not writable, or holds anything that may not be replaced.
    """
    directory = Path(path)
    _require_writable_parent(directory / MANIFEST)
    if is_empty_directory(directory):
        return
    if not (directory / MANIFEST).is_file():
        raise InputError(
            f"{directory} exists and holds files that tumorseg did not write; name a new or empty directory."
        )
    manifest = read_manifest(directory)
    if edited := find_edited_files(directory):
        raise InputError(
            f"{directory / edited[0]} was edited after it was written, and edits are never replaced. "
            "Choose another directory, or move that file away."
        )
    if manifest.protected:
        raise InputError(
            f"{directory} exists already and may hold edited or accepted lesions, which are never replaced. "
            "Choose another directory."
        )
    is_comparable = (manifest.command and command) or RUN in manifest.files
    if is_comparable and manifest.command not in ("", command):
        raise InputError(
            f"{directory} exists already and holds the output of '{manifest.command}', which only that "
            "command may replace. Choose another directory."
        )
    if not overwrite:
        raise InputError(
            f"{directory} exists already; choose another name, or pass --overwrite to replace it."
        )


def require_inputs_kept(output_path: Path, input_paths: Iterable[Path]) -> None:
    """Refuse to replace an input of the run.

    Args:
        output_path: The output file or directory.
        input_paths: The files and directories that the run reads.

    Raises:
        InputError: If replacing the output would delete one of ``input_paths``.
    """
    if replaced := find_replaced_inputs(output_path, input_paths):
        raise InputError(
            f"The input {replaced[0]} is part of the output {output_path}, and inputs are never replaced. "
            "Choose another output."
        )


def find_replaced_inputs(output_path: Path, input_paths: Iterable[Path]) -> list[Path]:
    """Return those of ``input_paths`` that are, or directly hold, a file that ``output_path`` replaces."""
    files = [output_path / name for name in get_written_files(output_path)]
    replaced = [*files, *{file.parent for file in files}] if output_path.is_dir() else [output_path]
    existing = [path for path in replaced if path.exists()]
    return [path for path in input_paths if path.exists() and any(map(path.samefile, existing))]


@contextmanager
def stage_directory(
    path: str | PathLike[str], *, overwrite: bool, command: str = "", protected: bool = False
) -> Iterator[Path]:
    """Yield an empty temporary directory, whose content becomes that of ``path`` if the block succeeds.

    Args:
        path: The output directory. Files that others added to it stay.
        overwrite: Whether to replace an earlier output.
        command: The command that writes; only the same one may replace the output.
        protected: Whether the output holds a reviewer's work, so that nothing may replace it.

    Raises:
        InputError: As ``require_new_directory``, before and after the block.
    """
    directory = Path(path).absolute()
    require_new_directory(path, overwrite=overwrite, command=command)
    existed = directory.exists()
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=PARTIAL, dir=directory if existed else directory.parent) as scratch:
        staged = Path(scratch, "new")
        staged.mkdir()
        yield staged
        files = sorted(file for file in staged.rglob("*") if file.is_file())
        digests = {file.relative_to(staged).as_posix(): compute_file_digest(file) for file in files}
        write_manifest(Manifest(digests, command, protected), staged / MANIFEST)
        require_new_directory(path, overwrite=overwrite, command=command)
        earlier = read_manifest(directory)
        is_alike = earlier.files.keys() & digests.keys() and (RUN in earlier.files) == (RUN in digests)
        if command and earlier.files and not earlier.command and not is_alike:  # format 1 names no command
            raise InputError(
                f"{path} holds the output of another command than '{command}'. Choose another directory."
            )
        if directory.exists():
            _exchange_files(directory, staged, Path(scratch, "old"))
        else:
            staged.rename(directory)


@contextmanager
def stage_addition(directory: Path, name: str) -> Iterator[Path]:
    """Yield a temporary path for the file ``name``, which then joins the manifest of ``directory``."""
    with stage_file(directory / name, overwrite=False) as staged:
        yield staged
        manifest = read_manifest(directory)
        with stage_file(directory / MANIFEST, overwrite=True) as path:
            write_manifest(
                replace(manifest, files={**manifest.files, name: compute_file_digest(staged)}), path
            )


def is_output_complete(directory: Path) -> bool:
    """Return whether an output directory still holds every file of its manifest."""
    names = get_written_files(directory)
    return bool(names) and all((directory / name).is_file() for name in names)


def is_empty_directory(directory: Path) -> bool:
    """Return whether a directory is absent, or holds only hidden files such as a file browser leaves."""
    return not directory.is_dir() or all(entry.name.startswith(".") for entry in directory.iterdir())


def get_written_files(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file in the manifest of ``directory``, by relative path."""
    return dict(read_manifest(directory).files)


def find_edited_files(directory: Path) -> list[str]:
    """Return the files of an output directory that differ from its manifest."""
    present = {
        name: value for name, value in get_written_files(directory).items() if (directory / name).is_file()
    }
    return [name for name, value in present.items() if compute_file_digest(directory / name) != value]


def _require_writable_parent(path: Path) -> None:
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir():
        raise InputError(
            f"{nearest} is a file, where a directory is needed for the output; choose another name."
        )
    if not os.access(nearest, os.W_OK):
        raise InputError(f"There is no permission to write in {nearest}; choose another directory.")


def _exchange_files(directory: Path, staged: Path, backup_directory: Path) -> None:
    """Swap the files and keep the directory, which may be a mount point or hold files of the user's.

    The manifest moves between the old files and the new, so it lists whatever a killed process leaves.
    """
    old = [name for name in [*get_written_files(directory), MANIFEST] if (directory / name).is_file()]
    new = [MANIFEST, *get_written_files(staged)]
    if conflicts := [name for name in new if name not in old and (directory / name).exists()]:
        raise InputError(
            f"{directory / conflicts[0]} was not written by tumorseg; move it, or use another directory."
        )
    moves = [(directory / name, backup_directory / name) for name in old] + [
        (staged / n, directory / n) for n in new
    ]
    with ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
    for subdirectory in sorted({parent for name in old for parent in Path(name).parents[:-1]}, reverse=True):
        if not any((directory / subdirectory).iterdir()):
            (directory / subdirectory).rmdir()
