"""The measures of an outline that was made elsewhere, or edited."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from time import perf_counter

import numpy as np
from scipy import ndimage

from tumorseg.analysis.organs import get_organ
from tumorseg.analysis.radiomics import add_requested_radiomics
from tumorseg.breast.ftv_regions import FtvRegions
from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.files.results.lesions import EDIT_NOTE, create_segmentation_from_mask, resample_mask
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.segments import Segment, split_labels
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.liver.preprocessing import require_hounsfield
from tumorseg.measure.intensity import measure_intensity
from tumorseg.measure.lesion import FOUND, NOT_FOUND, Lesion, Measurement
from tumorseg.measure.result import Result
from tumorseg.measure.size import measure_size
from tumorseg.measure.table import Column
from tumorseg.progress import Progress, ignore_progress, track_progress
from tumorseg.settings import Settings, select_radiomics_settings

SEGMENT = Column("segment", "", "The segment's name in the segmentation that was measured", str)


def measure_segmentation(
    image: Volume | DynamicSeries,
    segments: Volume | Sequence[Segment],
    *,
    settings: Settings | None = None,
    organ: str | None = None,
    source: Result | None = None,
    ftv_boxes: Sequence[Box] = (),
    ftv_omit: Sequence[Box] = (),
    progress: Progress = ignore_progress,
) -> Result:
    """Measure each segment, or each label of a label map.

    Args:
        image: A dynamic series counts as a breast exam and gets the kinetic measures.
        segments: On any grid.
        settings: For the kinetic measures and radiomics; by default those of ``source``.
        organ: For a volume; 'liver' means that its unit is HU.
        source: The result that the segments come from, perhaps edited since. A segment with the name of
            one of its lesions, or unnamed with its number, keeps that lesion's identity and FTV regions.
        ftv_boxes: 3D boxes for functional tumour volume. A segment takes the one that contains its centre.
        ftv_omit: 3D boxes that are left out of every segment's functional tumour volume.
        progress: Progress callback.

    Returns:
        A lesion for each segment. An FTV box without a lesion, as after a complete response, gets one
        without a mask: each box of ``ftv_boxes`` if every segment is empty, and those of ``source``.

    Raises:
        InputError: If every segment is empty and there is no FTV box, a segment lies outside the image or
            belongs to another (see ``match_mask_to_image``), or a liver CT is not in HU.
    """
    started = perf_counter()
    if isinstance(segments, Volume):
        segments = split_labels(segments)
    segments = [segment._replace(mask=match_mask_to_image(segment.mask, image)) for segment in segments]
    is_empty = not any(segment.mask.array.any() for segment in segments)
    if settings is None and source:
        settings = source.settings
    if isinstance(image, DynamicSeries):
        from tumorseg.analysis.breast import create_series_notes

        if not isinstance(settings, BreastSettings):
            settings = BreastSettings(**asdict(select_radiomics_settings(settings)))
        result = Result("breast", image, settings, run_notes=create_series_notes(image, settings))
    else:
        if organ and get_organ(organ).intensity_unit == "HU":
            require_hounsfield(image)
        result = Result(organ, image, select_radiomics_settings(settings))
    regions = FtvRegions(tuple(ftv_boxes), tuple(ftv_omit))
    regions.validate(result.grid)
    lesions = tuple(
        measure_segment(
            result,
            segment,
            regions.assign_to(_find_origin(segment, source) or Lesion(segment.number, FOUND), segment.mask),
        )
        for segment in track_progress(segments, progress, "Measuring")
    )
    if isinstance(image, DynamicSeries):
        lesions = _add_unsegmented_ftv_boxes(result, lesions, source, regions)
    if is_empty and not any(lesion.measurement.ftv_box for lesion in lesions):
        raise InputError(
            "The segmentation is empty; expected a segment with at least one voxel. For a breast exam "
            "without a lesion, give --ftv-box (ftv_boxes) to measure its functional tumour volume."
        )
    result = replace(result, lesions=lesions)
    if source:
        has_all_lesions = len(result.outlines) == len(
            source.outlines
        )  # or the tumour burden would be partial
        result = replace(result, corrections=source.corrections)
        if has_all_lesions:
            result = replace(result, organ_mask=source.organ_mask, values=source.values)
    notes = (*result.run_notes, *_describe_overlaps(result))
    result = replace(result, run_notes=notes, seconds={"segment": 0.0, "measure": perf_counter() - started})
    result = add_requested_radiomics(result, progress)
    progress(1.0, "Done")
    return result


def measure_edits(result: Result, *, progress: Progress = ignore_progress) -> Result:
    """Return a result from ``read_result`` with every measure of the masks that a user has edited."""
    edited = [lesion for lesion in result.lesions if EDIT_NOTE in lesion.measurement.notes]
    remeasured = {}
    for lesion in track_progress(edited, progress, "Measuring"):
        assert lesion.outline
        remeasured[lesion.number] = measure_segment(
            result, Segment(lesion.number, "", lesion.outline.mask), lesion
        )
    result = replace(
        result, lesions=tuple(remeasured.get(lesion.number, lesion) for lesion in result.lesions)
    )
    return add_requested_radiomics(result, progress)


def measure_segment(result: Result, segment: Segment, origin: Lesion | None = None) -> Lesion:
    """Measure one segment on the image of ``result``, under its settings.

    Args:
        result: Supplies the image and the definitions. Its lesions are not read.
        segment: A mask on any grid.
        origin: The lesion that ``segment`` belongs to. Its identity, review state and FTV regions are kept.

    Raises:
        InputError: If the mask lies outside the image or covers voxels that are not finite.
    """
    origin = origin or Lesion(segment.number, FOUND)
    origin = replace(origin, number=segment.number, name=segment.name or origin.name)
    named = {SEGMENT: segment.name} if segment.name else {}
    notes = _describe_resampling(segment, result.grid)
    mask = resample_mask(segment.mask, result.grid)
    if mask is None:
        empty = Measurement(named, notes=("it holds no voxel of the image.",))
        return replace(origin, status=NOT_FOUND, outline=None, measurement=empty, diameters=())
    if (parts := ndimage.label(mask.array, np.ones((3, 3, 3)))[1]) > 1:
        notes.append(f"its {parts} separate parts are measured as one lesion.")
    size, diameters = measure_size(mask, result.grid)
    organ_measurement = _measure_organ_values(result, mask, origin.measurement.drop_mask_measures())
    measurement = replace(
        organ_measurement,
        values={**size, **named, **organ_measurement.values},
        notes=(*notes, *organ_measurement.notes),
    )
    status = origin.status if origin.outline else FOUND
    return replace(
        origin,
        status=status,
        outline=create_segmentation_from_mask(mask),
        measurement=measurement,
        diameters=diameters,
    )


def _add_unsegmented_ftv_boxes(
    result: Result, lesions: Sequence[Lesion], source: Result | None, regions: FtvRegions
) -> tuple[Lesion, ...]:
    """Return ``lesions``, with FTV for those that have a box but no mask, and for the boxes that none has."""
    by_number = {lesion.number: lesion for lesion in lesions}
    segmented_uids = {lesion.tracking_uid for lesion in lesions if lesion.outline}
    for lesion in source.lesions if source else ():
        measured = by_number.get(lesion.number)
        is_segmented = (measured and measured.outline) or lesion.tracking_uid in segmented_uids - {""}
        if lesion.measurement.ftv_box and not lesion.outline and not is_segmented:
            by_number[lesion.number] = regions.assign_to(lesion, None)
    if not any(lesion.outline for lesion in lesions):
        used_boxes = [lesion.measurement.ftv_box for lesion in by_number.values()]
        unused_boxes = [box for box in regions.boxes if box not in used_boxes]
        for number, box in enumerate(unused_boxes, max(by_number, default=0) + 1):
            by_number[number] = Lesion(
                number, NOT_FOUND, measurement=Measurement(ftv_box=box, ftv_omit=regions.omit)
            )
    return tuple(
        replace(lesion, measurement=_measure_organ_values(result, None, lesion.measurement))
        if lesion.measurement.ftv_box and not lesion.outline
        else lesion
        for _, lesion in sorted(by_number.items())
    )


def _find_origin(segment: Segment, source: Result | None) -> Lesion | None:
    """Names decide before numbers, since an editor may change label values."""
    lesions = (
        [lesion for lesion in source.lesions if segment.name in ("", lesion.segment_name)] if source else []
    )
    if segment.name and len(lesions) == 1:
        return lesions[0]
    return next((lesion for lesion in lesions if lesion.number == segment.number), None)


def _measure_organ_values(result: Result, mask: Volume | None, kept: Measurement) -> Measurement:
    if isinstance(result.image, DynamicSeries):
        from tumorseg.analysis.breast import measure_kinetics

        assert isinstance(result.settings, BreastSettings)
        measurement = measure_kinetics(
            result.image, mask, result.settings, box=kept.ftv_box, omit=kept.ftv_omit
        )
        if kept.ftv_box is None:  # format 1 stored the FTV of a prompt's box, but not the box
            return replace(measurement, values={**measurement.values, **kept.values})
        return measurement
    assert mask is not None
    values = result.image.array[result.grid.locate_crop(mask.grid)][mask.array]
    if not np.isfinite(values).all():
        raise InputError("The image holds NaN or infinite values inside a segment; replace them first.")
    return Measurement(
        measure_intensity(values, get_organ(result.organ).intensity_unit if result.organ else "")
    )


def _describe_resampling(segment: Segment, grid: Grid) -> list[str]:
    """Describe how resampling to the image's grid changes a segment; raise if it misses the image."""
    mask = segment.mask
    if not mask.array.any() or grid.crop(grid.locate_crop(mask.grid)).matches(mask.grid):
        return []
    outside = 1 - grid.contains(mask.grid.to_ras(np.argwhere(mask.array))).mean()
    if outside == 1:
        raise InputError(
            f"Segment {segment.name or segment.number} lies outside the image. Check that the segmentation "
            "was made on this image, and that both files keep their origin and orientation."
        )
    if outside:
        return [f"{100 * outside:.2g}% of it lies outside the image and is not measured."]
    return ["it was resampled to the image's grid."]


def _describe_overlaps(result: Result) -> list[str]:
    covered = np.zeros(result.grid.shape, bool)
    for outline in result.outlines.values():
        earlier = covered[result.grid.locate_crop(outline.mask.grid)]
        if (earlier & outline.mask.array).any():
            return ["Segments overlap. Each is measured whole; a label map shows the higher label there."]
        earlier |= outline.mask.array
    return []
