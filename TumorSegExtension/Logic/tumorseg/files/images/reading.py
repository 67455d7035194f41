"""The public readers of images, dynamic exams and segmentations, and the image writer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.image_file import (
    find_pair_file,
    get_image_format,
    read_image_file,
    write_image_file,
)
from tumorseg.files.images.limits import check_extent
from tumorseg.files.images.patterns import PathLike, Paths, expand_paths, require_clear_order
from tumorseg.files.images.segments import extract_segments
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import select_organ_segments
from tumorseg.imaging.segments import Segment, merge_segments
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume

__all__ = [
    "expand_paths",
    "may_be_dicom",
    "read_image",
    "read_labels",
    "read_segments",
    "read_series",
    "read_volume",
    "write_volume",
]


def read_volume(path: Paths, *, series: str | None = None, modality: str | None = None) -> Volume:
    """Read one 3D image.

    Args:
        path: A NRRD, NIfTI, Analyze or MetaImage file, or DICOM files, directories or zip archives.
        series: The DICOM series: its number, its UID or part of its description.
        modality: If given, such as "CT", DICOM of another modality is skipped or refused.

    Returns:
        The image. From DICOM, it is rescaled (a CT to HU) and has a ``source``.

    Raises:
        InputError: If a file is missing or damaged, or if several volumes or series could be meant.
    """
    volumes = _read_frames(path, series, modality, dynamic=False).volumes
    if len(volumes) > 1:
        raise InputError(
            f"{_get_first_path(path)} holds {len(volumes)} volumes, but one 3D image is needed; "
            "give it alone."
        )
    return volumes[0]


def read_series(
    paths: Paths,
    *,
    times_s: Sequence[float] | None = None,
    injection_s: float | None = None,
    series: str | None = None,
) -> DynamicSeries:
    """Read a dynamic contrast-enhanced exam.

    Args:
        paths: A file for each phase, a glob pattern, a 4D file, or DICOM files, directories or zip archives.
        times_s: One time per phase, in seconds. Replaces the recorded phase and injection times.
        injection_s: The injection time on the clock of the phase times. DICOM times start at 0.
        series: The DICOM series of the exam, separated by commas.

    Returns:
        The phases in order of time, pre-contrast first.

    Raises:
        InputError: If a file is missing or damaged, or if the phases or their order are ambiguous.
    """
    return _create_series(_read_frames(paths, series, "MR", dynamic=True), times_s, injection_s)


def read_image(
    paths: Paths,
    *,
    times_s: Sequence[float] | None = None,
    injection_s: float | None = None,
    series: str | None = None,
) -> Volume | DynamicSeries:
    """Read a 3D image or a dynamic exam, whichever the files hold.

    The arguments and errors are those of ``read_series``.
    """
    frames = _read_frames(paths, series, None, dynamic=None)
    if len(frames.volumes) == 1 and times_s is None and injection_s is None:
        return frames.volumes[0]
    return _create_series(frames, times_s, injection_s)


def read_segments(path: PathLike, *, grid: Grid | None = None, trust_mask: bool = False) -> list[Segment]:
    """Read the segments of a label map, .seg.nrrd, DICOM SEG or RT Structure Set.

    Args:
        path: The file, or a directory or zip archive that holds one DICOM SEG or RT Structure Set.
        grid: The image's grid, on which an RT Structure Set is rasterized. By default it gets a grid of
            its own with 0.5 mm pixels. Other formats ignore it.
        trust_mask: Do not record the patient, frame of reference and header, so that no analysis refuses
            the segments for differing from the image in those.

    Returns:
        The segments, which may overlap, each on its smallest crop.

    Raises:
        InputError: If the file is missing or damaged, or holds an image rather than labels.
    """
    return _read_segmentation(path, grid, trust_mask)[0]


def read_labels(
    path: PathLike, *, organ: str | None = None, grid: Grid | None = None, trust_mask: bool = False
) -> Volume:
    """Read a segmentation as one label map, in which the smaller of two overlapping segments has priority.

    Args:
        path: As for ``read_segments``.
        organ: If some segments have this in their name, such as "liver", the others are left out.
        grid: As for ``read_segments``.
        trust_mask: As for ``read_segments``. Unnamed labels then all count as ``organ``.

    Returns:
        Unsigned integer labels on the whole grid of the file.

    Raises:
        InputError: As ``read_segments`` does; and if ``organ`` is given, and the labels are several organs
            of which none has that name.
    """
    segments, file_grid = _read_segmentation(path, grid, trust_mask)
    if organ:
        segments = select_organ_segments(segments, file_grid, organ, trust_mask=trust_mask)
    labels = merge_segments(segments, file_grid)
    mask = next((segment.mask for segment in segments if segment.mask.array.any()), labels)
    return replace(labels, source=mask.source, header_grids=mask.header_grids)


def write_volume(volume: Volume, path: PathLike, metadata: Mapping[str, str] | None = None) -> None:
    """Write an image, compressed unless the suffix is ``.nii``.

    Args:
        volume: The image, mask or map. Booleans are written as 8-bit integers.
        path: Its suffix names the format: .nrrd, .nhdr, .nii, .nii.gz, .mha or .mhd.
        metadata: Key-value pairs for a NRRD or MetaImage header.

    Raises:
        InputError: If the suffix is not one of those.
        OSError: If ``path`` cannot be written.
    """
    write_image_file(volume, Path(path), metadata or {})


def may_be_dicom(path: PathLike) -> bool:
    """Return whether ``path`` is a directory or lacks another format's suffix: DICOM may have any name."""
    return Path(path).is_dir() or get_image_format(Path(path)) is None


def _read_frames(paths: Paths, series: str | None, modality: str | None, *, dynamic: bool | None) -> Frames:
    files = expand_paths(paths)
    with _translate_system_errors(_get_first_path(paths)):
        if all(map(may_be_dicom, files)):
            from tumorseg.files.dicom.reading import read_dicom

            return read_dicom(files, series=series and str(series), modality=modality, dynamic=dynamic)
        if series:
            raise InputError(f"series is {series!r}, but {files[0]} is not DICOM; leave the choice out.")
        # A pattern matches both files of an Analyze pair.
        files = [file for file in files if find_pair_file(file, "hdr") not in {*files} - {file}]
        if len(files) == 1:
            return read_image_file(files[0])
        require_clear_order(paths, files)
        return _read_phase_files(files)


def _read_phase_files(files: Sequence[Path]) -> Frames:
    volumes: list[Volume] = []
    for file in files:
        if may_be_dicom(file):
            raise InputError(
                f"{file} is not a NRRD, NIfTI or MHA file as the other phases are; leave it out."
            )
        if files.count(file) > 1:
            raise InputError(f"{file} is given twice; give each phase once.")
        volumes += read_image_file(file).volumes
        check_extent(file, volumes[-1].grid, len(volumes))
        array = volumes[-1].array
        if array.dtype.kind != "f" and array.max() == 1 and array.min() == 0:
            raise InputError(f"{file} holds only 0 and 1, so it is a mask and not a phase; leave it out.")
    return Frames(tuple(volumes))


def _create_series(
    frames: Frames, times_s: Sequence[float] | None, injection_s: float | None
) -> DynamicSeries:
    source = frames.volumes[0].source
    if times_s is not None:
        return DynamicSeries(frames.volumes, tuple(times_s), injection_s, source=source)
    injection_s = frames.injection_s if injection_s is None else injection_s
    return DynamicSeries(frames.volumes, frames.times.times_s, injection_s, frames.times.source, source)


def _read_segmentation(
    pattern: PathLike, image_grid: Grid | None, trust_mask: bool
) -> tuple[list[Segment], Grid]:
    """Return the segments, and the grid that their masks are crops of."""
    path, *other_paths = expand_paths(pattern)
    if other_paths:
        raise InputError(f"{pattern} matches {len(other_paths) + 1} files; give one segmentation.")
    with _translate_system_errors(path):
        if may_be_dicom(path):
            from tumorseg.files.dicom.reading import read_dicom_segments

            segments, grid = read_dicom_segments(path, image_grid)
        else:
            segments, grid = extract_segments(path, read_image_file(path))
    if trust_mask:
        segments = [Segment(number, name, Volume(mask.array, mask.grid)) for number, name, mask in segments]
    return segments, grid


def _get_first_path(paths: Paths) -> object:
    return paths[0] if isinstance(paths, list | tuple) else paths


@contextmanager
def _translate_system_errors(name: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{error.filename or name} cannot be read ({cause}); check the path.") from None
    except MemoryError:
        raise InputError(
            f"{name} needs more memory than is free; crop it, or close other programs."
        ) from None
