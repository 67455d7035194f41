"""Reads a CT, a dynamic exam or a segmentation from DICOM files, directories and zip archives."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.dicom.discovery import DicomIndex, create_incomplete_file_error, scan_dicom_files
from tumorseg.files.dicom.exams import find_dynamic_exam, select_diagnostic_series
from tumorseg.files.dicom.pixels import read_stack
from tumorseg.files.dicom.provenance import create_image_source
from tumorseg.files.dicom.segmentation import read_segmentation
from tumorseg.files.dicom.selection import create_selection_error, select_named_series
from tumorseg.files.dicom.series import Series, group_series
from tumorseg.files.dicom.slices import read_dataset, translate_parse_errors
from tumorseg.files.dicom.timing import determine_timing
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.limits import check_extent
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.segments import Segment

MAX_LISTED_FILES = 20


def read_dicom(
    paths: Sequence[Path], *, series: str | None, modality: str | None, dynamic: bool | None
) -> Frames:
    """Read one volume or the phases of one exam.

    Args:
        paths: Files, directories and zip archives.
        series: The user's choice, as ``select_named_series`` takes it; None selects automatically.
        modality: The required DICOM modality, if any.
        dynamic: Whether a dynamic exam or one volume is required; None accepts either.

    Returns:
        The volumes in order of time, each with its ``source``.

    Raises:
        InputError: If there are no such images, the selection is ambiguous, or a file or slice is missing.
    """
    index = find_images(paths)
    selected = _select_series(group_series(index.slices), series, modality, dynamic)
    index.require_complete_files([image for part in selected for image in part.slices])
    if dynamic is False and selected[0].phase_count > 1:
        raise InputError(
            f"{selected[0].name} holds {selected[0].phase_count} volumes at one position, but one is needed. "
            "Save the one meant as a file of its own."
        )
    stacks = [stack for part in selected for stack in part.split_phases()]
    for stack in stacks:
        check_extent(stack.slices[0].path.parent, stack.grid, len(stacks))
    timing = determine_timing([stack.slices for stack in stacks])
    stacks = [stacks[phase_index] for phase_index in timing.order]
    source = create_image_source(selected)
    volumes = tuple(replace(read_stack(stack, stacks[0].slices[0]), source=source) for stack in stacks)
    return Frames(volumes, timing.times, timing.injection_s)


def read_dicom_segments(path: Path, image_grid: Grid | None) -> tuple[list[Segment], Grid]:
    """Read a DICOM SEG or an RT Structure Set.

    Args:
        path: The file, or a directory or zip archive with one such file. There, a SEG has priority.
        image_grid: The grid on which to rasterize an RT Structure Set, if known.

    Returns:
        segments: Their masks have the file's patient digest and frame of reference as their ``source``.
        grid: The grid that the masks are crops of.

    Raises:
        InputError: If there is not exactly one such file, or it is damaged.
    """
    index = scan_dicom_files([path])
    files = index.segmentations or index.structure_sets
    if len(files) != 1:
        file_list = "".join(f"\n  {file}" for file in files[:MAX_LISTED_FILES])
        raise InputError(
            f"{path} holds {len(files) or 'no'} readable DICOM segmentations; "
            f"give one DICOM SEG or RTSTRUCT file, a .seg.nrrd or a label map.{file_list}"
        )
    with translate_parse_errors(files[0]):
        dataset = read_dataset(files[0])
    if dataset.Modality == "SEG":
        return read_segmentation(files[0], dataset)
    from tumorseg.files.dicom.structure_set import read_structure_set

    return read_structure_set(files[0], dataset, image_grid)


def find_images(paths: Sequence[Path]) -> DicomIndex:
    """Index the images. As in Slicer, one file stands for its series, and a DICOMDIR for its directory.

    Raises:
        InputError: If ``paths`` hold no readable image.
    """
    index = scan_dicom_files(path.parent if path.name.upper() == "DICOMDIR" else path for path in paths)
    if len(paths) == len(index.slices) == 1 and index.slices[0].path == paths[0]:
        series_uid = index.slices[0].get_text("SeriesInstanceUID")
        siblings = sorted(filter(Path.is_file, paths[0].parent.iterdir()))
        index = scan_dicom_files(file for file in siblings if file.suffix.lower() != ".zip")
        index.slices = [image for image in index.slices if image.get_text("SeriesInstanceUID") == series_uid]
    if not index.slices:
        for path in index.incomplete_files:
            raise create_incomplete_file_error(path)
        has_masks = index.segmentations or index.structure_sets
        contents = "a DICOM segmentation but no images" if has_masks else "no readable DICOM images"
        raise InputError(
            f"{paths[0]} holds {contents}. Give a DICOM folder or zip archive, or NRRD, NIfTI or MHA files; "
            "a pattern such as phase*.nii.gz names several."
        )
    return index


def _select_series(
    all_series: Sequence[Series], choice: str | None, modality: str | None, dynamic: bool | None
) -> list[Series]:
    if choice:
        selected = _filter_modality(select_named_series(all_series, choice), modality, require_all=True)
        if dynamic is False and len(selected) > 1:
            raise create_selection_error(
                f"{choice!r} names {len(selected)} series, but one is needed", selected
            )
        return selected
    candidates = select_diagnostic_series(_filter_modality(all_series, modality, require_all=False))
    exam = None if dynamic is False else find_dynamic_exam(candidates)
    if exam and (dynamic or all(series.first.get_text("Modality") == "MR" for series in candidates)):
        return exam
    if dynamic:
        problem = "No set of series looks like one exam with a pre-contrast and two later phases"
        raise create_selection_error(problem, candidates)
    if len(candidates) > 1:
        raise create_selection_error(f"There are {len(candidates)} series that could be meant", candidates)
    return candidates


def _filter_modality(options: Sequence[Series], modality: str | None, *, require_all: bool) -> list[Series]:
    matches = [series for series in options if modality in (None, series.first.get_text("Modality"))]
    if not matches or (require_all and len(matches) < len(options)):
        mismatch = next(series for series in options if series not in matches)
        actual = mismatch.first.get_text("Modality") or "of no stated modality"
        raise InputError(
            f"{mismatch.name} is {actual}, but {modality} is needed; give the {modality} images."
        )
    return matches
