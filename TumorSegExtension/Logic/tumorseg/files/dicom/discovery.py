"""Finds the DICOM objects in files, directories and zip archives, by content."""

import hashlib
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydicom import uid

from tumorseg.errors import InputError
from tumorseg.files.dicom.slices import (
    GE_IMAGE_TYPE,
    DicomPath,
    Slice,
    extract_slices,
    read_dataset,
    translate_parse_errors,
)
from tumorseg.files.dicom.stacks import group_by
from tumorseg.files.images.limits import MAX_DICOM_FILES, create_corrupt_file_error

IMAGE_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.MRImageStorage,
    uid.EnhancedMRImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage,
}
ACQUISITION_KEYWORDS = (
    *("AcquisitionNumber", "AcquisitionTime", "FrameAcquisitionDateTime", "TriggerTime"),
    *("TemporalPositionIdentifier", "EchoTime", "ImageType", GE_IMAGE_TYPE),
)
"""Slices that differ in these are not duplicates, even if both are blank."""
PREFIX_BYTES = 132
"""The preamble and "DICM"."""
SERIAL_NUMBER = re.compile(r"[0-9a-f.-]*[0-9](?:[0-9a-f.-]*[0-9a-f](?![a-z]))?")
"""A counter, UID or UUID in a file name."""


@dataclass
class DicomIndex:
    """What ``scan_dicom_files`` found."""

    slices: list[Slice] = field(default_factory=list)
    segmentations: list[DicomPath] = field(default_factory=list)
    structure_sets: list[DicomPath] = field(default_factory=list)
    incomplete_files: dict[DicomPath, str] = field(default_factory=dict)
    """CT and MR files that lack geometry or pixels, with as much of their series UID as they hold."""
    empty_files: list[DicomPath] = field(default_factory=list)
    """Files that are empty, zero-filled or end before their SOP class, as an interrupted copy leaves them."""

    def require_complete_files(self, slices: Sequence[Slice]) -> None:
        """Refuse a series with a truncated file: a lost first or last slice leaves no gap to detect.

        A file without a complete series UID is attributed by its directory, and an empty one by its name too.

        Args:
            slices: The slices of the selected series.

        Raises:
            InputError: If a truncated or empty file belongs to them.
        """
        series_uids = {image.get_text("SeriesInstanceUID") for image in slices}
        directories = {image.path.parent for image in slices}
        for path, partial_uid in self.incomplete_files.items():
            is_prefix = any(series_uid.startswith(partial_uid) for series_uid in series_uids)
            if partial_uid in series_uids or (path.parent in directories and is_prefix):
                raise create_incomplete_file_error(path)
        name_patterns = {_get_name_pattern(path) for path in {image.path for image in slices}}
        if empty_files := [path for path in self.empty_files if _get_name_pattern(path) in name_patterns]:
            raise create_corrupt_file_error(
                empty_files[0], f"it holds no image; files of its series in that state: {len(empty_files)}"
            )


def scan_dicom_files(paths: Iterable[Path]) -> DicomIndex:
    """Read the header of every DICOM file. Other files, and copies of a slice, are skipped.

    Args:
        paths: Files, zip archives, and directories, which are searched recursively.

    Returns:
        The images and segmentations, and the files that may be truncated ones.

    Raises:
        InputError: If there are more than ``MAX_DICOM_FILES`` files, or an archive is damaged or encrypted.
    """
    index = DicomIndex()
    for path in (file for root in paths for file in _list_files(root)):
        with path.open("rb") as stream:
            prefix = stream.read(PREFIX_BYTES)
        is_complete = len(prefix) == PREFIX_BYTES
        if prefix[128:] == b"DICM" or (is_complete and prefix[:2] in (b"\x02\x00", b"\x08\x00")):
            _add_file(index, path)
        elif not any(prefix[:128]):
            index.empty_files.append(path)
    index.slices = _remove_duplicates(index.slices)
    return index


def create_incomplete_file_error(path: DicomPath) -> InputError:
    """Return the error for an entry of ``DicomIndex.incomplete_files``."""
    return create_corrupt_file_error(
        path, "it lacks its pixels, or a valid position, orientation and spacing"
    )


def _list_files(path: Path) -> Sequence[DicomPath]:
    if path.suffix.lower() == ".zip" and path.is_file():
        return _list_archive_members(path)
    files = []
    for file in filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]):
        files.append(file)
        _check_file_count(path, len(files))
    return sorted(files)


def _list_archive_members(path: Path) -> list[zipfile.Path]:
    """The archive stays open until its members are garbage-collected."""
    with translate_parse_errors(path):
        root = zipfile.Path(path)
        members = sorted(
            (info for info in root.root.infolist() if not info.is_dir()), key=lambda i: i.filename
        )
        _check_file_count(path, len(members))
        if any(info.flag_bits & 1 for info in members):
            raise InputError(f"{path} is an encrypted zip archive; extract it and give the directory.")
        for info in members:
            with root.root.open(info) as stream:  # reports a damaged or unsupported member as such
                stream.read(PREFIX_BYTES)
    return [zipfile.Path(root.root, info.filename) for info in members]


def _check_file_count(path: Path, file_count: int) -> None:
    if file_count > MAX_DICOM_FILES:
        raise InputError(f"{path} holds over {MAX_DICOM_FILES:,} files; give the directory of one exam.")


def _add_file(index: DicomIndex, path: DicomPath) -> None:
    sop_class, series_uid, slices = "", "", []
    try:
        with translate_parse_errors(path):
            dataset = read_dataset(path)
            sop_class = str(dataset.file_meta.get("MediaStorageSOPClassUID", dataset.get("SOPClassUID", "")))
            series_uid = str(dataset.get("SeriesInstanceUID", ""))
            if (modality := dataset.get("Modality")) in ("SEG", "RTSTRUCT"):
                (index.segmentations if modality == "SEG" else index.structure_sets).append(path)
                return
            slices = extract_slices(path, dataset)
    except (InputError, MemoryError):
        pass  # Whether it matters is known once a series is selected.
    index.slices += slices
    if not slices and sop_class in IMAGE_CLASSES:
        index.incomplete_files[path] = series_uid
    elif not slices and any(image_class.startswith(sop_class) for image_class in IMAGE_CLASSES):
        index.empty_files.append(path)


def _remove_duplicates(slices: Sequence[Slice]) -> list[Slice]:
    """A copy has the same instance UID; a second export has a new one, and the same header and pixels."""

    @cache
    def hash_pixels(path: DicomPath) -> bytes:
        with translate_parse_errors(path):
            return hashlib.sha256(read_dataset(path).PixelData).digest()

    def get_identity(image: Slice, *keywords: str) -> tuple[object, ...]:
        return image.frame, *image.position_ras, *map(image.get_text, ("SeriesInstanceUID", *keywords))

    def get_acquisition(image: Slice) -> tuple[object, ...]:
        is_ct = image.get_text("Modality") == "CT"
        return get_identity(image, *ACQUISITION_KEYWORDS, *(() if is_ct else ("InstanceNumber",)))

    copies = group_by(slices, lambda image: get_identity(image, "SOPInstanceUID", "InstanceNumber"))
    unique = []
    for group in group_by((group[0] for group in copies), get_acquisition):
        exports = group_by(group, lambda image: hash_pixels(image.path)) if len(group) > 1 else [group]
        unique += [export[0] for export in exports]
    return unique


def _get_name_pattern(path: DicomPath) -> tuple[object, str]:
    return path.parent, SERIAL_NUMBER.sub("#", path.name.lower())
