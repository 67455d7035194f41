"""The hidden manifest of an output directory: which command wrote it, and each file's SHA-256."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tumorseg.errors import InputError

MANIFEST = ".tumorseg-files.json"
RUN = "run.json"
EXPORT_COMMAND = "export"
"""Stands for ``write_result`` and the scene's export."""


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, str] = field(default_factory=dict)
    """SHA-256 by POSIX path relative to the directory."""
    command: str = ""
    """Such as 'liver' or 'compare'; empty if unknown."""
    protected: bool = False
    """Whether the files hold a reviewer's work, which is never replaced."""


def read_manifest(directory: Path) -> Manifest:
    """Read a directory's manifest, less any path that leads out of the directory.

    Returns:
        An empty manifest if the directory has none.

    Raises:
        InputError: If the manifest is damaged.
    """
    path = directory / MANIFEST
    if not path.is_file():
        return Manifest()
    root = directory.resolve()
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content.get("files"), dict):
            content = _upgrade_format_1(directory, content)
        files = {
            name: value
            for name, value in content["files"].items()
            if (directory / name).parent.resolve().is_relative_to(root)
        }
        return Manifest(files, content["command"], content["protected"])
    except (ValueError, AttributeError, LookupError) as error:
        raise InputError(
            f"{path} is damaged ({error}), so edits cannot be ruled out. Use another output directory."
        ) from None


def write_manifest(manifest: Manifest, path: Path) -> None:
    """Write ``manifest`` to the file ``path``."""
    path.write_text(json.dumps(asdict(manifest), indent=1), encoding="utf-8")


def compute_file_digest(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _upgrade_format_1(directory: Path, files: Mapping[str, str]) -> dict[str, object]:
    """Format 1 lists only files. A result's inputs tell its command; an export may hold unmarked edits."""
    command = ""
    if RUN in files and (directory / RUN).is_file() and compute_file_digest(directory / RUN) == files[RUN]:
        run = json.loads((directory / RUN).read_bytes())
        was_segmented = "prompts" in run["inputs"] or "liver_mask" in run["inputs"]
        if "segmentation" in run["inputs"]:
            command = "" if was_segmented else "measure"  # a cohort's edited case has both
        else:
            command = run["organ"] if was_segmented else EXPORT_COMMAND
    return {"files": files, "command": command, "protected": command == EXPORT_COMMAND}
