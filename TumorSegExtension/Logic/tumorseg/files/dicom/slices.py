"""The headers of DICOM files, as one record for each 2D image, whether a file holds one or many."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.valuerep import DA, TM

from tumorseg.errors import InputError
from tumorseg.files.images.limits import create_corrupt_file_error
from tumorseg.imaging.grid import Array
from tumorseg.imaging.itk import LPS_TO_RAS

type DicomPath = Path | zipfile.Path
"""A file, or a member of a zip archive. Archives are read without extracting them."""

_KEYWORDS = """
    Modality SOPInstanceUID PatientID StudyInstanceUID SeriesInstanceUID SeriesNumber SeriesDescription
    ImageType FrameType ComplexImageComponent Rows Columns SamplesPerPixel
    ImagePositionPatient ImageOrientationPatient PixelSpacing SpacingBetweenSlices SliceThickness
    RescaleSlope RescaleIntercept EchoTime EffectiveEchoTime RepetitionTime FlipAngle ScanOptions
    InstanceNumber AcquisitionNumber FrameAcquisitionNumber TemporalPositionIdentifier TemporalPositionIndex
    AcquisitionTime AcquisitionDateTime FrameAcquisitionDateTime FrameReferenceDateTime ContentTime SeriesTime
    TriggerTime NominalCardiacTriggerDelayTime TemporalPositionTimeOffset
    ContrastBolusAgent ContrastBolusStartTime ReferencedSegmentNumber
    StudyDate StudyTime SeriesDate AcquisitionDate FrameOfReferenceUID
"""
KEYWORDS = {Tag(keyword): keyword for keyword in _KEYWORDS.split()}
PHILIPS_SCALE = "PhilipsScaleSlope"
GE_IMAGE_TYPE = "GEImageType"
"""0 for magnitude, 1 for phase, 2 for real and 3 for imaginary images."""
PRIVATE_TAGS = {
    PHILIPS_SCALE: (0x2005, 0x0E, "Philips MR Imaging DD 001"),
    GE_IMAGE_TYPE: (0x0043, 0x2F, "GEMS_PARM_01"),
}
"""Group, offset and private creator, by the key that ``Slice.values`` has them under."""
GEOMETRY_VALUE_COUNTS = {
    "Rows": 1,
    "Columns": 1,
    "ImagePositionPatient": 3,
    "ImageOrientationPatient": 6,
    "PixelSpacing": 2,
}


@dataclass(frozen=True, eq=False)
class Slice:
    """The header of one 2D image. Each getter uses the first of its ``keywords`` that is present."""

    path: DicomPath
    frame: int | None
    """Its index in a multi-frame file, from 0."""
    values: Mapping[str, Any]
    """The attributes that are present and not empty, by keyword."""

    def __repr__(self) -> str:
        """Without ``values``, which hold the patient ID."""
        return f"Slice({self.path.name!r}, frame={self.frame})"

    def get_text(self, *keywords: str) -> str:
        """Return an attribute as text, with backslashes between its values; "" if it is absent."""
        value = next((self.values[keyword] for keyword in keywords if keyword in self.values), "")
        return "\\".join(map(str, value)) if isinstance(value, MultiValue | list) else str(value).strip()

    def get_number(self, *keywords: str) -> float | None:
        """Return an attribute as a finite number; None if it is absent or invalid."""
        try:
            value = float(self.get_text(*keywords))
        except ValueError:
            return None
        return value if np.isfinite(value) else None

    def get_clock_s(self, *keywords: str) -> float | None:
        """Return a time or date-time as seconds since midnight; None if it is absent or invalid."""
        keyword = next((keyword for keyword in keywords if keyword in self.values), "")
        text = self.get_text(keyword).replace(":", "")
        try:
            time = TM(text[8:].split("+")[0].split("-")[0] if keyword.endswith("DateTime") else text)
        except ValueError:
            return None
        if time is None:
            return None
        return time.hour * 3600 + time.minute * 60 + time.second + time.microsecond / 1e6

    def get_date(self, *keywords: str) -> str:
        """Return a date or date-time as "YYYY-MM-DD"; "" if it is absent or invalid."""
        try:
            date = DA(self.get_text(*keywords).replace(".", "").replace("-", "")[:8])
        except ValueError:
            return ""
        return date.isoformat() if date else ""

    def get_time(self, *keywords: str) -> str:
        """Return a time or date-time as "HH:MM:SS"; "" if it is absent or invalid."""
        if (clock_s := self.get_clock_s(*keywords)) is None:
            return ""
        minutes, seconds = divmod(int(clock_s), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"

    @property
    def shape(self) -> tuple[int, int]:
        return self.values["Rows"], self.values["Columns"]

    @property
    def position_ras(self) -> Array:
        """(3,): the centre of the first pixel."""
        return np.array(self.values["ImagePositionPatient"], float) * LPS_TO_RAS

    @property
    def steps_mm(self) -> Array:
        """(2, 3): the RAS displacements to the next row and to the next column."""
        axes = np.array(self.values["ImageOrientationPatient"], float).reshape(2, 3)[::-1] * LPS_TO_RAS
        return axes * np.array(self.values["PixelSpacing"], float)[:, None]

    @property
    def normal(self) -> Array:
        """(3,): the unit normal of the image plane, in RAS."""
        normal = np.cross(*self.steps_mm[::-1])
        return normal / np.linalg.norm(normal)

    @property
    def thickness_mm(self) -> float:
        """The stated slice spacing, else the slice thickness, else 1."""
        return abs(self.get_number("SpacingBetweenSlices") or self.get_number("SliceThickness") or 1.0)


@contextmanager
def translate_parse_errors(path: DicomPath) -> Iterator[None]:
    """Silence pydicom's warnings, which quote header values, and report any exception as a damaged ``path``.

    Raises:
        InputError: In place of the many exception types by which pydicom and zipfile report damage.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:200].rstrip(".:") or type(error).__name__
        raise create_corrupt_file_error(path, cause) from None


def read_dataset(path: DicomPath) -> pydicom.Dataset:
    """Read a DICOM file, with or without a preamble. Outside archives, large values are read only on use."""
    if isinstance(path, Path):
        dataset = pydicom.dcmread(path, defer_size=4096, force=True)
    else:
        dataset = pydicom.dcmread(BytesIO(path.read_bytes()), force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def get_file_size(path: DicomPath) -> int:
    """Return the size of a file, or the uncompressed size of an archive member, in bytes."""
    return path.stat().st_size if isinstance(path, Path) else path.root.getinfo(path.at).file_size


def extract_slices(path: DicomPath, dataset: pydicom.Dataset) -> list[Slice]:
    """Create a record for each frame of a file.

    Args:
        path: The file.
        dataset: Its contents.

    Returns:
        The slices; none unless every frame is greyscale and has a valid position, orientation and spacing.
    """
    if "PixelData" not in dataset or dataset.get("SamplesPerPixel", 1) != 1:
        return []
    values = _extract_values(dataset)
    if "PerFrameFunctionalGroupsSequence" in dataset:
        for groups in dataset.get("SharedFunctionalGroupsSequence", ()):
            values |= _extract_group_values(groups)
        slices = [
            Slice(path, index, values | _extract_group_values(groups))
            for index, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence)
        ]
    else:
        slices = [Slice(path, None, values)]
    is_complete = len(slices) == int(dataset.get("NumberOfFrames") or 1)
    return slices if is_complete and all(map(_has_valid_geometry, slices)) else []


def _extract_values(dataset: pydicom.Dataset) -> dict[str, Any]:
    """Return the non-empty attributes of ``KEYWORDS`` and ``PRIVATE_TAGS``, outside sequences."""
    elements = (dataset[tag] for tag in KEYWORDS.keys() & dataset.keys())
    values = {KEYWORDS[element.tag]: element.value for element in elements if not element.is_empty}
    return values | _extract_private_values(dataset)


def _extract_private_values(dataset: pydicom.Dataset) -> dict[str, Any]:
    values, groups = {}, {tag >> 16 for tag in dataset.keys()}  # noqa: SIM118 (iterating parses every value)
    for key, (group, offset, creator) in PRIVATE_TAGS.items():
        if group in groups and creator in dataset.private_creators(group):
            block = dataset.private_block(group, creator)
            if offset in block and not block[offset].is_empty:
                values[key] = block[offset].value
    return values


def _extract_group_values(groups: pydicom.Dataset) -> dict[str, Any]:
    """A private group gives only private values: Philips repeats the position there, with another meaning."""
    values: dict[str, Any] = {}
    for group in groups:
        if group.VR == "SQ" and group.value:
            values |= (_extract_private_values if group.is_private else _extract_values)(group.value[0])
    return values


def _has_valid_geometry(image: Slice) -> bool:
    numbers = {keyword: np.array(image.values.get(keyword, ()), float) for keyword in GEOMETRY_VALUE_COUNTS}
    for keyword, values in numbers.items():
        if values.size != GEOMETRY_VALUE_COUNTS[keyword] or not np.isfinite(values).all():
            return False
    axes = numbers["ImageOrientationPatient"].reshape(2, 3)
    return bool(numbers["PixelSpacing"].min() > 0 and np.abs(axes @ axes.T - np.eye(2)).max() < 0.01)
