"""A result as a DICOM Segmentation and a TID 1500 measurement report that refer to the source images."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import highdicom as hd
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from tumorseg import __version__
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import require_new_file, stage_file
from tumorseg.files.dicom.kinetic_codes import (
    create_curve_evaluations,
    create_kinetic_measurements,
    declare_private_scheme,
)
from tumorseg.files.dicom.segment_frames import replace_frames, split_into_planes
from tumorseg.files.dicom.slices import Slice
from tumorseg.files.dicom.sources import find_source, read_source_datasets
from tumorseg.files.images.patterns import PathLike, Paths
from tumorseg.imaging.series import DynamicSeries
from tumorseg.measure import terminology
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.result import Result
from tumorseg.measure.size import LONGEST_DIAMETER, PERPENDICULAR_DIAMETER, VOLUME

SEGMENTATION, REPORT = "segmentation.dcm", "measurements.dcm"
SEGMENTATION_SERIES_NUMBER, REPORT_SERIES_NUMBER = 3001, 3002
PRODUCT = "TumorSegExtension"
UTF_8 = "ISO_IR 192"
MAX_LABEL_BYTES = 64
MILLIMETRE = Code("mm", "UCUM", "millimeter")
MEASURES = {
    VOLUME: (codes.SCT.Volume, Code("mL", "UCUM", "milliliter")),
    LONGEST_DIAMETER: (codes.SCT.LongAxis, MILLIMETRE),
    PERPENDICULAR_DIAMETER: (codes.SCT.ShortAxis, MILLIMETRE),
}
PROCEDURES = {"CT": codes.LN.CTUnspecifiedBodyRegion, "MR": codes.LN.MRIUnspecifiedBodyRegion}


def write_dicom(
    result: Result, source: Paths, folder: PathLike, *, series: str | None = None, overwrite: bool = False
) -> list[Path]:
    """Write a result as a DICOM SEG and a TID 1500 measurement report.

    Both join the source's study, so they carry its patient's name and ID. For a dynamic exam they refer to
    the first phase. Segments are numbered from 1 without gaps, as DICOM requires; labels name the lesions.

    Args:
        result: A result with at least one segmentation.
        source: The DICOM directory or files that the image was read from.
        folder: The output directory.
        series: Selects among several series in ``source``, by number or part of the description.
        overwrite: Whether to replace existing files.

    Returns:
        The paths of the segmentation and the report.

    Raises:
        InputError: If a file may not be replaced, no lesion has a segmentation, or ``source`` does not hold
            the image with usable headers.
    """
    paths = [Path(folder, SEGMENTATION), Path(folder, REPORT)]
    for path in paths:
        require_new_file(path, overwrite=overwrite)
    lesions = [lesion for lesion in result.lesions if lesion.outline]
    if not lesions:
        raise InputError("No lesion has an outline, and a DICOM segmentation needs at least one.")
    image = result.image.phases[0] if isinstance(result.image, DynamicSeries) else result.image
    slices, grid = find_source(image, source, series)
    planes = split_into_planes([outline.mask for outline in result.outlines.values()], grid)
    slices = [slices[index] for index in sorted({plane.slice_index for plane in planes})]
    sources = read_source_datasets(slices, grid)
    with warnings.catch_warnings(action="ignore"):  # highdicom's warnings quote the patient's name
        try:
            segmentation = _create_segmentation_template(result, lesions, slices, sources)
            report = _create_report(result, lesions, segmentation, sources)
        except (AttributeError, ValueError) as error:
            raise InputError(
                f"The source images' headers cannot be referred to ({error}); export them again."
            ) from None
        segmentation.SpecificCharacterSet = report.SpecificCharacterSet = UTF_8
        replace_frames(segmentation, planes, grid)
        with (
            stage_file(paths[0], overwrite=overwrite) as segmentation_path,
            stage_file(paths[1], overwrite=overwrite) as report_path,
        ):
            segmentation.save_as(segmentation_path)
            report.save_as(report_path)
    return paths


def _create_segmentation_template(
    result: Result, lesions: Sequence[Lesion], slices: Sequence[Slice], sources: list[pydicom.Dataset]
) -> hd.seg.Segmentation:
    """Describe every segment, with one placeholder frame on each of ``slices`` for ``replace_frames``."""
    algorithm = hd.AlgorithmIdentificationSequence(
        name=PRODUCT if result.model else "Outline made elsewhere",
        family=codes.DCM.ArtificialIntelligence if result.model else codes.DCM.ManualProcessing,
        version=__version__,
    )
    descriptions = [
        hd.seg.SegmentDescription(
            segment_number=number,
            segment_label=_format_segment_label(lesion),
            segmented_property_category=Code(*terminology.CATEGORY),
            segmented_property_type=Code(*terminology.NEOPLASM),
            algorithm_type=hd.seg.SegmentAlgorithmTypeValues.SEMIAUTOMATIC,
            algorithm_identification=algorithm,
            tracking_id=_format_segment_label(lesion),
            tracking_uid=lesion.tracking_uid,
            anatomic_regions=_get_region_codes(result) or None,
            display_color=hd.color.CIELabColor.from_string(terminology.get_segment_hex_colour(lesion.number)),
        )
        for number, lesion in enumerate(lesions, 1)
    ]
    segmentation = hd.seg.Segmentation(
        source_images=sources,
        pixel_array=np.broadcast_to(np.uint8(1), (len(slices), sources[0].Rows, sources[0].Columns)),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=descriptions[:1],
        device_serial_number="none",
        content_label="LESIONS",
        content_creator_name="",
        **_create_series_attributes(SEGMENTATION_SERIES_NUMBER, "Lesions (research only)"),
    )
    for lesion, description in zip(lesions, descriptions, strict=True):
        if laterality := _get_laterality_code(lesion):
            description.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [
                hd.sr.CodedConcept.from_code(laterality)
            ]
    segmentation.SegmentSequence = descriptions
    if slices[0].frame is not None:
        for frame in segmentation.PerFrameFunctionalGroupsSequence:
            reference = frame.DerivationImageSequence[0].SourceImageSequence[0]
            reference.ReferencedFrameNumber = (slices[reference.ReferencedFrameNumber - 1].frame or 0) + 1
    return segmentation


def _create_report(
    result: Result,
    lesions: Sequence[Lesion],
    segmentation: hd.seg.Segmentation,
    sources: list[pydicom.Dataset],
) -> hd.sr.EnhancedSR:
    groups = [
        hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=hd.sr.TrackingIdentifier(
                uid=segment.TrackingUID, identifier=segment.TrackingID
            ),
            referenced_segment=hd.sr.ReferencedSegment(
                sop_class_uid=segmentation.SOPClassUID,
                sop_instance_uid=segmentation.SOPInstanceUID,
                segment_number=segment.SegmentNumber,
                source_series=hd.sr.SourceSeriesForSegmentation(sources[0].SeriesInstanceUID),
            ),
            finding_type=Code(*terminology.NEOPLASM),
            finding_sites=[
                hd.sr.FindingSite(region, laterality=_get_laterality_code(lesion))
                for region in _get_region_codes(result)
            ],
            measurements=[
                hd.sr.Measurement(name=name, value=float(value), unit=unit)
                for column, (name, unit) in MEASURES.items()
                if (value := lesion.row.get(column)) is not None
            ]
            + create_kinetic_measurements(lesion),
            qualitative_evaluations=create_curve_evaluations(lesion) or None,
        )
        for lesion, segment in zip(lesions, segmentation.SegmentSequence, strict=True)
    ]
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid=hd.UID(), name=PRODUCT)
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(
            observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=PROCEDURES.get(sources[0].Modality, codes.SCT.ImagingProcedure),
        imaging_measurements=groups[:1],
    )
    report = hd.sr.EnhancedSR(
        evidence=[*sources, segmentation],
        content=content,
        is_complete=True,
        **_create_series_attributes(REPORT_SERIES_NUMBER, "Lesion measurements (research only)"),
    )
    if isinstance(result.image, DynamicSeries):
        declare_private_scheme(report)
    # highdicom copies and searches the content several times. The other groups refer to the same evidence.
    imaging_measurements = report.ContentSequence[-1]
    imaging_measurements.ContentSequence.extend(item for group in groups[1:] for item in group)
    return report


def _create_series_attributes(number: int, description: str) -> dict[str, Any]:
    return {
        "series_instance_uid": hd.UID(),
        "series_number": number,
        "series_description": description,
        "sop_instance_uid": hd.UID(),
        "instance_number": 1,
        "manufacturer": PRODUCT,
        "manufacturer_model_name": PRODUCT,
        "software_versions": __version__,
    }


def _get_region_codes(result: Result) -> list[Code]:
    return [Code(*terminology.REGIONS[result.organ])] if result.organ else []


def _format_segment_label(lesion: Lesion) -> str:
    """Return the name as a DICOM long string: truncated, without backslashes or control characters."""
    name = re.sub(r"[\\\x00-\x1f]", " ", lesion.segment_name)
    return name.encode(errors="replace")[:MAX_LABEL_BYTES].decode(errors="ignore")


def _get_laterality_code(lesion: Lesion) -> Code | None:
    code = terminology.get_laterality_code(lesion)
    return Code(*code) if code else None
