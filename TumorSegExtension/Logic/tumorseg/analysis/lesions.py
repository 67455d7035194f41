"""From candidates to measured lesions, the same way for every organ."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter

import numpy as np

from tumorseg.analysis.radiomics import add_requested_radiomics
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid, Window
from tumorseg.imaging.prompts import Box, Corrections, Line, Point, Prompt, Vector, require_inside
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import compute_dice_from_sizes
from tumorseg.measure.contrast_phase import get_phase_limitation
from tumorseg.measure.lesion import NOT_EVALUABLE, NOT_FOUND, Candidate, Lesion, LesionSegmentation, NoLesion
from tumorseg.measure.result import Result
from tumorseg.measure.size import measure_size
from tumorseg.measure.table import Column, Row
from tumorseg.progress import Progress, ignore_progress, track_progress

SAME_LESION_DICE = 0.5
"""Two segmentations with at least this Dice are the same lesion."""
SAME_LESION_COVERAGE = 0.8
"""So are two of which the later has at least this fraction of its voxels in the earlier."""


def check_prompts(grid: Grid, prompts: Sequence[Prompt]) -> None:
    """Validate prompts against an image.

    Args:
        grid: The image's grid.
        prompts: In RAS millimetres.

    Raises:
        InputError: If a prompt is not a line, box or point, or its centre is outside ``grid``.
    """
    for number, prompt in enumerate(prompts, 1):
        if not isinstance(prompt, Line | Box | Point):
            raise InputError(f"Prompt {number} is a {type(prompt).__name__}; give a Line, a Box or a Point.")
        require_inside(grid, prompt.centre_ras, f"Prompt {number}")


def correct(result: Result, corrections: Corrections, *, progress: Progress = ignore_progress) -> Result:
    """Segment and measure a result's lesions again, without repeating the costly work.

    Args:
        result: From ``segment_liver`` or ``segment_breast``. Its lesions keep their names and UIDs.
        corrections: All points placed so far. An exclude point binds every lesion; an include point joins
            the lesion whose prompt is nearest.
        progress: Progress callback.

    Raises:
        InputError: If ``result`` was read from files or only measured, or a point is outside the image.
    """
    if result.lesions and not result.candidates:
        raise InputError(
            "result was read from files or only measured, so it cannot be corrected; expected the result of "
            "segment_liver or segment_breast. Segment again with corrections=."
        )
    return finalize_lesions(
        result, result.candidates, corrections, start_time_s=perf_counter(), progress=progress
    )


def mark_unevaluable_lesions(result: Result) -> Result:
    """Return ``result`` with 'not evaluable' for 'no lesion found' if its contrast phase can hide one."""
    if not get_phase_limitation(result.values):
        return result
    lesions = (
        replace(lesion, status=NOT_EVALUABLE) if lesion.status == NOT_FOUND else lesion
        for lesion in result.lesions
    )
    return replace(result, lesions=tuple(lesions))


def finalize_lesions(
    result: Result,
    candidates: Mapping[int, Candidate],
    corrections: Corrections,
    *,
    start_time_s: float,
    progress: Progress,
    measured_lesions: Iterable[Lesion] = (),
) -> Result:
    """Segment each candidate, resolve overlaps and measure the lesions.

    Args:
        result: The image, settings and notes. A lesion that it has passes on its name and tracking UID.
        candidates: By lesion number. Of two duplicates, the earlier one stays.
        corrections: Include and exclude points, in RAS millimetres.
        start_time_s: ``perf_counter()`` at the start of segmentation.
        progress: Progress callback.
        measured_lesions: From an earlier call. One whose ``outline`` is the very object that its candidate
            returns again is not measured again.

    Returns:
        A copy of ``result`` with the lesions, and with the candidates for ``correct``.

    Raises:
        InputError: If a correction point is outside the image, or contradicts another.
    """
    corrections_by_lesion = _assign_correction_points(corrections, candidates, result.grid)
    segmentations = {
        number: candidates[number].segment(corrections_by_lesion[number])
        for number in track_progress(list(candidates), progress, "Outlining")
    }
    outlines, statuses = resolve_overlaps(
        {number: segmentation or None for number, segmentation in segmentations.items()}, result.grid
    )
    segmented_time_s = perf_counter()
    previous = {lesion.number: lesion for lesion in result.lesions}
    reusable = {lesion.number: lesion for lesion in measured_lesions}
    lesions = []
    for number, candidate in candidates.items():
        if number in outlines and number in reusable and reusable[number].outline is outlines[number]:
            lesion = reusable[number]
        elif number in outlines:
            lesion = measure_lesion(number, outlines[number], candidate, result.grid)
        elif isinstance(segmentation := segmentations[number], NoLesion):
            lesion = Lesion(number, segmentation.status, measurement=segmentation.measurement)
        else:
            lesion = Lesion(number, statuses[number])
        identity = previous.get(number) or replace(lesion, name=candidate.prompt.name)
        lesions.append(
            replace(lesion, prompt=candidate.prompt, name=identity.name, tracking_uid=identity.tracking_uid)
        )
    seconds = {"segment": segmented_time_s - start_time_s, "measure": perf_counter() - segmented_time_s}
    result = replace(
        result, lesions=tuple(lesions), candidates=candidates, corrections=corrections, seconds=seconds
    )
    result = add_requested_radiomics(mark_unevaluable_lesions(result), progress)
    progress(1.0, "Done")
    return result


def measure_lesion(number: int, outline: LesionSegmentation, candidate: Candidate, grid: Grid) -> Lesion:
    """Measure a segmentation's size and its organ-specific values.

    Args:
        number: The lesion's number.
        outline: On a crop of ``grid``.
        candidate: Computes the organ-specific values.
        grid: The whole image's grid.

    Returns:
        The lesion; with the status ``NOT_FOUND`` if the mask is empty.
    """
    mask = outline.mask.crop_to_foreground()
    if mask is None:
        return Lesion(number, NOT_FOUND)
    size, diameters = measure_size(mask, grid)
    organ_measurement = candidate.measure(mask)
    values = {**size, **organ_measurement.values, **_compute_class_shares(outline), **outline.values}
    return Lesion(number, outline.status, outline, replace(organ_measurement, values=values), diameters)


def _compute_class_shares(outline: LesionSegmentation) -> Row:
    counts = np.bincount(outline.classes.array[outline.mask.array]) if outline.classes else np.zeros(0)
    return {
        Column(f"class{n}_percent", "%", f"Share of the lesion in tumour class {n}"): float(
            100 * count / counts.sum()
        )
        for n, count in enumerate(counts[1:], 1)
    }


def _assign_correction_points(
    corrections: Corrections, candidates: Mapping[int, Candidate], grid: Grid
) -> dict[int, Corrections]:
    for point_type, points in (("include", corrections.include_ras), ("exclude", corrections.exclude_ras)):
        for point in points:
            require_inside(grid, point, f"The {point_type} point")
    excluded = {tuple(grid.find_nearest_voxel(point)) for point in corrections.exclude_ras}
    includes: dict[int, list[Vector]] = {number: [] for number in candidates}
    for point in corrections.include_ras:
        if tuple(grid.find_nearest_voxel(point)) in excluded:
            raise InputError(
                f"The include point {point} (RAS, mm) and an exclude point lie in the same voxel; remove one."
            )
        if not candidates:
            raise InputError("There is no lesion for the include point to join; use it as a prompt instead.")
        nearest = min(candidates, key=lambda number: _compute_distance_mm(candidates[number].prompt, point))
        includes[nearest].append(point)
    return {
        number: Corrections(tuple(points), corrections.exclude_ras) for number, points in includes.items()
    }


def _compute_distance_mm(prompt: Prompt, point: Vector) -> float:
    """Return the signed distance from ``point`` to the sphere that spans ``prompt``; negative inside."""
    radius = np.ptp(prompt.get_extreme_points_ras(), axis=0).max() / 2
    return float(np.linalg.norm(np.subtract(point, prompt.centre_ras)) - radius)


def resolve_overlaps(
    segmentations: Mapping[int, LesionSegmentation | None], grid: Grid
) -> tuple[dict[int, LesionSegmentation], dict[int, str]]:
    """Drop duplicate segmentations, and assign each shared voxel to the lesion with the higher probability.

    Args:
        segmentations: By lesion number, on crops of ``grid``. Of two duplicates, the earlier one stays.
        grid: The whole image's grid.

    Returns:
        The segmentations that stay, now disjoint, and the status of every other lesion, by number.
    """
    kept: dict[int, LesionSegmentation] = {}
    statuses: dict[int, str] = {}
    windows = {n: grid.locate_crop(outline.mask.grid) for n, outline in segmentations.items() if outline}
    numbers = np.array(list(windows))
    bounds = [[(span.start, span.stop) for span in window] for window in windows.values()]
    starts, stops = np.array(bounds, int).reshape(-1, 3, 2).transpose(2, 0, 1)
    overlaps = []
    for number, outline in segmentations.items():
        if outline is None or not outline.mask.array.any():
            statuses[number] = NOT_FOUND
            continue
        size = np.count_nonzero(outline.mask.array)
        lesion_overlaps = []
        is_own = numbers == number
        has_window_overlap = ((starts < stops[is_own]) & (stops > starts[is_own])).all(axis=1)
        for earlier in numbers[has_window_overlap].tolist():
            if (other := kept.get(earlier)) and (
                parts := _intersect_windows(windows[number], windows[earlier])
            ):
                overlap_size = np.count_nonzero(outline.mask.array[parts[0]] & other.mask.array[parts[1]])
                dice = compute_dice_from_sizes(overlap_size, size, np.count_nonzero(other.mask.array))
                if dice >= SAME_LESION_DICE or overlap_size >= SAME_LESION_COVERAGE * size:
                    statuses[number] = f"same as lesion {earlier}"
                    break
                if overlap_size:
                    lesion_overlaps.append((number, earlier, *parts))
        else:
            kept[number] = outline
            overlaps += lesion_overlaps
    for number in {number for entry in overlaps for number in entry[:2]}:
        mask = kept[number].mask
        kept[number] = replace(kept[number], mask=Volume(mask.array.copy(), mask.grid))
    for number, earlier, later_window, other_window in overlaps:
        later, other = kept[number], kept[earlier]
        overlap = later.mask.array[later_window] & other.mask.array[other_window]
        has_higher_probability = later.probability.array[later_window] > other.probability.array[other_window]
        later.mask.array[later_window] &= ~(overlap & ~has_higher_probability)
        other.mask.array[other_window] &= ~(overlap & has_higher_probability)
    return kept, statuses


def _intersect_windows(first: Window, second: Window) -> tuple[Window, Window] | None:
    """Return the intersection of two windows relative to each of them, or None if it is empty."""
    bounds = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
    if any(low >= high for low, high in bounds):
        return None

    def to_relative(window: Window) -> Window:
        return tuple(
            slice(low - s.start, high - s.start) for (low, high), s in zip(bounds, window, strict=True)
        )

    return to_relative(first), to_relative(second)
