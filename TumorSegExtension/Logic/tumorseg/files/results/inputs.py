"""The files and typed values that a run reads, and the record through which its image is found again."""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_series, read_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume

CHECKSUM_STEP = 5
"""The checksum reads every fifth row and column: enough to tell two scans apart."""


def _get_absolute_path(path: Path) -> str:
    """A link to a file keeps its own name, which tells the format."""
    return str(path.parent.resolve() / path.name)


@dataclass(frozen=True, kw_only=True)
class Inputs:
    images: tuple[Path, ...] = ()
    series: str | None = None
    times_s: tuple[float, ...] | None = None
    injection_s: float | None = None
    prompts: tuple[Path | Prompt, ...] = ()
    """Markups files and typed prompts, in the order that numbers the lesions."""
    include: tuple[Path, ...] = ()
    exclude: tuple[Path, ...] = ()
    ftv_boxes: tuple[Path | Prompt, ...] = ()
    """Markups files and typed boxes in which FTV is counted; ``ftv_omit`` are left out of it."""
    ftv_omit: tuple[Path | Prompt, ...] = ()
    earlier_results: tuple[Path, ...] = ()
    """The result directories of earlier visits, baseline first, whose lesions are carried forward."""
    reidentified: bool = False
    """Accept ``earlier_results`` whose DICOM patient IDs differ from the image's."""
    liver_mask: Path | None = None
    detect: bool = False
    """Search the whole liver although there are prompts."""
    segmentation: Path | None = None
    """An outline made elsewhere, to measure."""
    segments: tuple[str, ...] = ()
    """The names or labels of the segments to measure; all if empty."""
    trust_mask: bool = False
    """Use ``liver_mask`` or ``segmentation`` even if its patient, frame of reference or header differs."""
    model: Path | None = None
    risk_model: Path | None = None

    def list_paths(self) -> list[Path]:
        """Return every file and directory that the run reads."""
        paths: list[Path] = []
        self.serialize(paths.append)
        return paths

    def serialize(self, describe: Callable[[Path], Any] = _get_absolute_path) -> dict[str, Any]:
        """Return the specified inputs as JSON values; ``describe`` converts each path."""

        def to_json_value(value: Any) -> Any:
            if isinstance(value, tuple):
                return list(map(to_json_value, value))
            if isinstance(value, Prompt):
                geometry = {key: item for key, item in asdict(value).items() if item != ""}
                return {type(value).__name__.lower(): geometry}
            return describe(value) if isinstance(value, Path) else value

        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: to_json_value(value)
            for name, value in values.items()
            if value not in (None, ()) and value is not False
        }


def describe_image(image: Volume | DynamicSeries) -> dict[str, Any]:
    """Return the entries of ``run.json`` that identify a result's image, and the phase times used."""
    geometry = {"shape": image.grid.shape, "ijk_to_ras": image.grid.ijk_to_ras.tolist()}
    image_record: dict[str, Any] = {
        "image": {**geometry, "checksum": _compute_image_checksum(image)},
        "times_s": None,
    }
    image_record["source"] = image.source and image.source.to_json()
    if isinstance(image, DynamicSeries):
        start_s, start_rule = image.get_enhancement_start() or (None, None)
        image_record["image"]["phases"] = len(image.phases)
        image_record |= {"times_s": image.times_s, "times_source": image.times_source}
        image_record |= {"injection_s": image.injection_s, "start_s": start_s, "start_rule": start_rule}
    return image_record


def find_image_paths(directory: Path, run: Mapping[str, Any]) -> list[Path]:
    """Locate a result's image: at the recorded paths, or at the same paths relative to a moved result.

    Args:
        directory: The result directory.
        run: The content of its ``run.json``.

    Raises:
        InputError: If the image is not recorded or cannot be found.
    """
    recorded = [Path(path) for path in run["inputs"].get("images", ())]
    if not recorded:
        raise InputError(
            f"The result {directory} does not name its image; write it again with the image's path."
        )
    if all(path.exists() for path in recorded):
        return recorded
    moved = [directory / path for path in run["images_from_result"]]
    if moved and all(path.exists() for path in moved):
        return moved
    raise InputError(
        f"The result {directory} was made from {recorded[0]}, which is no longer there. Put the image "
        "back, or run 'tumorseg measure' with the image and the result's segmentation."
    )


def get_relative_paths(directory: Path, paths: tuple[Path, ...]) -> list[str]:
    """Return ``paths`` relative to ``directory``; an empty list if they lie on another drive."""
    start = directory.resolve()
    if any(path.resolve().drive != start.drive for path in paths):
        return []
    return [Path(os.path.relpath(_get_absolute_path(path), start)).as_posix() for path in paths]


def reopen_image(directory: Path, run: Mapping[str, Any], inputs: Inputs | None) -> Volume | DynamicSeries:
    """Read the image that a result was made from.

    Args:
        directory: The result directory.
        run: The content of its ``run.json``.
        inputs: The image's paths and times; None for the recorded ones.

    Raises:
        InputError: If the image cannot be read, or has changed since the run.
    """
    image_record = run["image"]
    paths = inputs.images if inputs else find_image_paths(directory, run)
    series = inputs.series if inputs else run["inputs"].get("series")
    image: Volume | DynamicSeries
    if "phases" not in image_record:
        image = read_volume(paths, series=series, modality="CT" if run["organ"] == "liver" else None)
    elif inputs:
        image = read_series(paths, times_s=inputs.times_s, injection_s=inputs.injection_s, series=series)
    else:
        times = {name: run[name] for name in ("times_s", "injection_s", "times_source")}
        image = replace(read_series(paths, times_s=run["times_s"], series=series), **times)
    if not is_recorded_image(image, run):
        raise InputError(
            f"{paths[0]} is not the image that the result {directory} was made from; it has changed since. "
            "Put the original back, or run again."
        )
    if image.source is None and run.get("source"):  # the image is a copy without DICOM headers
        return replace(image, source=ImageSource.from_json(run["source"]))
    return image


def is_recorded_image(image: Volume | DynamicSeries, run: Mapping[str, Any]) -> bool:
    """Return whether ``image`` has the grid, the checksum and the phase count in ``run``."""
    recorded = run["image"]
    phase_count = len(image.phases) if isinstance(image, DynamicSeries) else None
    return (
        image.grid.matches(Grid(tuple(recorded["shape"]), np.array(recorded["ijk_to_ras"])))
        and phase_count == recorded.get("phases")
        and _compute_image_checksum(image) == recorded["checksum"]
    )


def _compute_image_checksum(image: Volume | DynamicSeries) -> int:
    first = image.phases[0] if isinstance(image, DynamicSeries) else image
    return zlib.crc32(np.ascontiguousarray(first.array[:, ::CHECKSUM_STEP, ::CHECKSUM_STEP], "<f4").data)
