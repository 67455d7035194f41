"""The result directory, written and read back."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from tumorseg import __version__
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import find_replaced_inputs, require_inputs_kept, stage_directory
from tumorseg.files.images.reading import read_labels, read_segments, write_volume
from tumorseg.files.manifest import EXPORT_COMMAND
from tumorseg.files.output_settings import Outputs, get_settings_class
from tumorseg.files.results.inputs import Inputs, describe_image, get_relative_paths, reopen_image
from tumorseg.files.results.lesions import (
    describe_lesions,
    resample_mask,
    restore_lesions,
    write_organ_mask,
    write_segmentation,
)
from tumorseg.files.results.segment_tags import ACCEPTED_TAG, read_segment_tags
from tumorseg.files.results.serialization import deserialize_columns, serialize_columns, serialize_row
from tumorseg.files.tables import write_table
from tumorseg.imaging.prompts import Corrections
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.burden import TRUNCATED_LIVER_NOTE
from tumorseg.measure.contrast_phase import remove_phase_notes
from tumorseg.measure.result import Result
from tumorseg.measure.table import Table
from tumorseg.reports.page import write_report
from tumorseg.settings import Settings

__all__ = ["Inputs", "Outputs", "read_result", "read_run", "write_result"]

FORMAT_VERSION = 2
SEGMENTATION, LESIONS, RUN, REPORT = "segmentation.seg.nrrd", "lesions.csv", "run.json", "report.html"
ORGAN_MASK, SCAN = "liver.seg.nrrd", "scan.csv"
STEPS = ("read", "segment", "measure", "write")


def write_result(
    result: Result,
    folder: str | PathLike[str],
    *,
    inputs: Inputs | None = None,
    outputs: Outputs | None = None,
    overwrite: bool = False,
    copy_image: bool = False,
    title: str = "",
    protected: bool = False,
) -> None:
    """Write a result directory, whole or not at all.

    Args:
        result: What to write.
        folder: The output directory.
        inputs: The files that were read. Reading the result back needs their ``images``, or ``copy_image``.
        outputs: The optional files to write.
        overwrite: Whether to replace an earlier export that holds no edited or accepted lesion.
        copy_image: Whether to put the image in the directory.
        title: For the report.
        protected: Whether nothing may overwrite the directory, as with an edited or accepted lesion.

    Raises:
        InputError: If the directory may not be replaced, or DICOM output has no DICOM images.
    """
    inputs = inputs or Inputs()
    directory = Path(folder)
    copy_image = copy_image or bool(find_replaced_inputs(directory, inputs.images))
    require_inputs_kept(directory, replace(inputs, images=()).list_paths())
    with stage_directory(
        directory, overwrite=overwrite, command=EXPORT_COMMAND, protected=protected or result.is_reviewed
    ) as staged:
        if copy_image:
            copies = tuple(directory / name for name in _copy_image(result.image, staged))
            inputs = replace(inputs, images=copies, series=None)
        write_result_files(
            result, staged, directory, inputs=inputs, outputs=outputs or Outputs(), title=title
        )


def write_result_files(
    result: Result,
    staged: Path,
    directory: Path,
    *,
    inputs: Inputs,
    outputs: Outputs,
    title: str = "",
    maps: Mapping[str, Volume] | None = None,
) -> None:
    """Write the files of a result directory.

    Args:
        result: The result, with its image.
        staged: The temporary directory to write to.
        directory: Where ``staged`` will be moved; recorded relative paths start there.
        inputs: The run's inputs, for ``run.json``.
        outputs: The optional files.
        title: Names the case in the report.
        maps: Further maps to write, by name.
    """
    started = perf_counter()
    labels = result.label_map()
    write_segmentation(result, labels, staged / SEGMENTATION)
    write_table(result.table, staged / LESIONS)
    if result.organ_mask is not None:
        write_organ_mask(result.organ_mask, result.grid, staged / ORGAN_MASK)
    if result.scan_row:
        write_table(Table.from_rows([result.scan_row]), staged / SCAN)
    write_report(result, staged / REPORT, title=title)
    if outputs.nifti:
        write_volume(labels, staged / "segmentation.nii.gz")
    if outputs.maps:
        for name, volume in {**_create_lesion_maps(result), **(maps or {})}.items():
            (staged / "maps").mkdir(exist_ok=True)
            write_volume(volume, staged / "maps" / f"{name}{'.nii.gz' if outputs.nifti else '.nrrd'}")
    if outputs.dicom and result.outlines:
        from tumorseg.files.dicom.export import write_dicom

        if not inputs.images:
            raise InputError("DICOM output refers to the source images; name their directory in the inputs.")
        write_dicom(result, inputs.images, staged / "dicom", series=inputs.series)
    run = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "organ": result.organ,
        "settings": asdict(result.settings),
        "model": dict(result.model),
        "inputs": inputs.serialize(),
        "images_from_result": get_relative_paths(directory, inputs.images),
        **describe_image(result.image),
        "notes": result.notes,
        "seconds": {**dict.fromkeys(STEPS, 0.0), **result.seconds, "write": perf_counter() - started},
        "corrections": asdict(result.corrections),
        "columns": serialize_columns([*result.table.columns, *result.scan_row]),
        "scan": serialize_row(result.scan_row),
        "lesions": describe_lesions(result),
    }
    text = json.dumps(run, indent=1, default=lambda array: array.tolist())
    (staged / RUN).write_text(text + "\n", encoding="utf-8")


def read_run(directory: str | PathLike[str]) -> dict[str, Any]:
    """Read the ``run.json`` of a result directory.

    Raises:
        InputError: If it is missing, damaged, or of a newer format.
    """
    path = Path(directory, RUN)
    try:
        run = json.loads(path.read_bytes())
        version = run["format_version"]
    except OSError:
        raise InputError(
            f"{directory} is not a result directory: it has no {RUN}. Give a directory that "
            "'tumorseg liver', 'breast' or 'measure' wrote."
        ) from None
    except (ValueError, LookupError, TypeError) as error:
        raise _create_corrupt_file_error(path, error) from None
    if version not in (1, FORMAT_VERSION):
        raise InputError(
            f"{path} has format {version}; this version reads 1 and {FORMAT_VERSION}. "
            "Update TumorSegExtension."
        )
    return run


def read_result(folder: str | PathLike[str], *, inputs: Inputs | None = None) -> Result:
    """Read a result with its image, and its masks as the segmentation file now holds them.

    Args:
        folder: The result directory.
        inputs: Where the image is now, if not where the result recorded it.

    Returns:
        The result. An edited lesion has only its size, and any FTV in a fixed box, until ``measure_edits``.

    Raises:
        InputError: If the directory is damaged, or its image is missing or has changed.
    """
    directory = Path(folder)
    run = read_run(directory)
    with _report_damage(directory):
        image = reopen_image(directory, run, inputs)
    result = restore_result(directory, run, image, read_segments(directory / SEGMENTATION))
    tags = read_segment_tags(directory / SEGMENTATION)  # a user may have accepted a segment in Slicer
    lesions = (
        replace(lesion, accepted=ACCEPTED_TAG in tags[lesion.segment_name])
        if lesion.segment_name in tags
        else lesion
        for lesion in result.lesions
    )
    return replace(result, lesions=tuple(lesions))


def restore_result(
    directory: Path, run: Mapping[str, Any], image: Volume | DynamicSeries, segments: Sequence[Segment]
) -> Result:
    """Rebuild a stored result.

    Args:
        directory: The result directory.
        run: The content of its ``run.json``.
        image: The image that it was made from.
        segments: Its segments, which a user may have edited.
    """
    organ_path = directory / ORGAN_MASK
    with _report_damage(directory):
        columns = deserialize_columns(run["columns"])
        values = {columns[name]: value for name, value in run.get("scan", {}).items()}
        notes = (
            note
            for note in run["notes"]
            if not re.match(r"Lesion \d+: ", note) and note != TRUNCATED_LIVER_NOTE
        )
        return Result(
            run["organ"],
            image,
            _restore_settings(run),
            run["model"],
            remove_phase_notes(notes, values),
            restore_lesions(run, list(segments), image.grid),
            run["seconds"],
            corrections=Corrections(**run.get("corrections", {})),
            organ_mask=resample_mask(read_labels(organ_path), image.grid) if organ_path.is_file() else None,
            values=values,
        )


def read_result_settings(directory: Path) -> Settings:
    """Return the settings of the result in ``directory``.

    Raises:
        InputError: If ``directory`` is not a result, or is damaged.
    """
    with _report_damage(directory):
        return _restore_settings(read_run(directory))


def find_model_path(directory: Path) -> Path | None:
    """Return the model file that the result in ``directory`` was made with; None if it records none.

    Raises:
        InputError: If ``directory`` is not a result, or the file is no longer there.
    """
    with _report_damage(directory):
        recorded = read_run(directory)["inputs"].get("model")
        if recorded and not Path(recorded).is_file():
            raise InputError(
                f"The result {directory} was made with the model {recorded}, which is no longer there. "
                "Give that model as --model."
            )
        return Path(recorded) if recorded else None


def _restore_settings(run: Mapping[str, Any]) -> Settings:
    settings_class = get_settings_class(run["organ"])
    definitions = settings_class.get_definitions()
    return settings_class(**{name: value for name, value in run["settings"].items() if name in definitions})


@contextmanager
def _report_damage(directory: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError) as error:
        raise _create_corrupt_file_error(directory / RUN, error) from error


def _create_lesion_maps(result: Result) -> dict[str, Volume]:
    maps = {"probability": result.create_probability_map()} if result.model else {}
    if outlines := [outline for outline in result.outlines.values() if outline.classes]:
        classes = np.zeros(result.grid.shape, np.uint8)
        for outline in outlines:
            assert outline.classes
            window = result.grid.locate_crop(outline.mask.grid)
            np.copyto(classes[window], outline.classes.array, where=outline.mask.array != 0, casting="unsafe")
        maps["classes"] = Volume(classes, result.grid)
    return maps | result.create_lesion_maps()


def _copy_image(image: Volume | DynamicSeries, staged: Path) -> list[str]:
    phases = image.phases if isinstance(image, DynamicSeries) else ()
    volumes = {f"phase{n}.nrrd": phase for n, phase in enumerate(phases)}
    if isinstance(image, Volume):
        volumes["image.nrrd"] = image
    for name, volume in volumes.items():
        write_volume(volume, staged / name)
    return list(volumes)


def _create_corrupt_file_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or was not written by tumorseg ({error!r}); run the case again.")
