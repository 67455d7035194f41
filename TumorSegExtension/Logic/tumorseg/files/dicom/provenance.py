"""The ``ImageSource`` of DICOM series and segmentations."""

import re
from collections.abc import Sequence
from pathlib import Path

import pydicom

from tumorseg.files.dicom.series import Series
from tumorseg.files.dicom.slices import read_dataset, translate_parse_errors
from tumorseg.imaging.source import ImageSource, compute_patient_digest

CONTRAST_PHASE_PATTERNS = {
    "unenhanced": r"unenhanced|non ?contrast|pre ?contrast|nativ|native|plain",
    "arterial": r"art|arterial|arteriell",
    "portal": r"pv|pvp|portal|portalvenous|venous|venoes",
    "delayed": r"delay|delayed|equilibrium",
}


def create_image_source(series_list: Sequence[Series]) -> ImageSource:
    """Describe the series that make up one image.

    Args:
        series_list: At least one series. Study and patient attributes are those of the first.

    Returns:
        The provenance, which holds a digest of the patient ID and no name or ID.
    """
    first = series_list[0].first
    agents = (series.first.get_text("ContrastBolusAgent") for series in series_list)
    is_ct = first.get_text("Modality") == "CT"
    return ImageSource(
        modality=first.get_text("Modality"),
        study_date=first.get_date("StudyDate", "SeriesDate", "AcquisitionDate"),
        study_time=first.get_time("StudyTime", "SeriesTime", "AcquisitionTime"),
        study_uid=first.get_text("StudyInstanceUID"),
        series_numbers=tuple(series.label for series in series_list),
        series_uids=tuple(series.first.get_text("SeriesInstanceUID") for series in series_list),
        frame_of_reference_uid=first.get_text("FrameOfReferenceUID"),
        contrast_agent=next(filter(None, agents), ""),
        contrast_phase=_parse_contrast_phase(series_list[0].description) if is_ct else "",
        patient_digest=compute_patient_digest(first.get_text("PatientID")),
    )


def create_mask_source(dataset: pydicom.Dataset, frame_of_reference_uid: str) -> ImageSource:
    """Return what ties the DICOM SEG or RT Structure Set ``dataset`` to an image: patient and frame."""
    return ImageSource(
        modality=str(dataset.Modality),
        frame_of_reference_uid=frame_of_reference_uid,
        patient_digest=compute_patient_digest(str(dataset.get("PatientID") or "")),
    )


def read_mask_source(path: Path) -> ImageSource:
    """Read the patient digest and frame of reference of a DICOM SEG or RT Structure Set, without its masks.

    Returns:
        A source with no frame of reference if the file's structures have several.

    Raises:
        InputError: If the file is damaged.
    """
    with translate_parse_errors(path):
        dataset = read_dataset(path)
        frame_uids = {
            roi.get("ReferencedFrameOfReferenceUID") for roi in dataset.get("StructureSetROISequence", ())
        } or {dataset.get("FrameOfReferenceUID")}
        return create_mask_source(dataset, str(frame_uids.pop() or "") if len(frame_uids) == 1 else "")


def _parse_contrast_phase(description: str) -> str:
    words = re.sub(r"[\W\d_]+", " ", description.casefold())
    phases = [
        phase for phase, pattern in CONTRAST_PHASE_PATTERNS.items() if re.search(rf"\b({pattern})\b", words)
    ]
    return phases[0] if len(phases) == 1 else ""
