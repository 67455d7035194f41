"""Segment a later scan from the lesions of earlier visits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from tumorseg.analysis.lesions import check_prompts, mark_unevaluable_lesions
from tumorseg.analysis.organs import get_organ
from tumorseg.analysis.visits import VisitLike, create_visit, load_visit
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.consistency import require_evaluable_baseline, require_same_patient
from tumorseg.longitudinal.identities import is_spurious_segmentation, restore_identities
from tumorseg.longitudinal.observations import measure_observations
from tumorseg.longitudinal.projection import Projection, RegisteredVisit, project_lesion, register_to_baseline
from tumorseg.longitudinal.prompts import carry_ftv_regions, create_carried_prompt
from tumorseg.longitudinal.recist import TOO_SMALL_MM
from tumorseg.longitudinal.visits import Visit
from tumorseg.measure.lesion import DOUBTFUL, NOT_FOUND, Lesion
from tumorseg.measure.matching import REGISTRATION_ERROR_MM, compute_voxel_centres_ras, pair_lesions
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.settings import Settings

MAX_OUTSIDE_SHARE = 0.5
"""A lesion with a larger share beyond the later scan is not carried."""


def carry_forward(
    earlier_visits: VisitLike | Iterable[VisitLike],
    image: Volume | DynamicSeries,
    prompts: Sequence[Prompt] = (),
    *,
    aligned: bool = False,
    reidentified: bool = False,
    progress: Progress = ignore_progress,
    **options: Any,
) -> Result:
    """Register a later scan, segment each earlier lesion in it, and search a liver for new lesions.

    A lesion is carried from its last segmentation, and keeps its number, name and tracking UID. One that has
    vanished gets a row without a segmentation. A breast exam is measured with the baseline's FTV thresholds.

    Args:
        earlier_visits: The baseline, or all earlier visits in order of time: results, result directories or
            visits.
        image: The later CT in HU, or the later breast exam.
        prompts: The reader's own prompts. One that lies on an earlier lesion replaces its carried prompt;
            any other adds a lesion.
        aligned: The images are registered already.
        reidentified: Accept a scan whose DICOM patient ID differs.
        progress: Progress callback.
        **options: For ``segment_liver`` or ``segment_breast``, such as ``model``, or ``settings``, which
            default to the baseline's.

    Returns:
        The later scan's result.

    Raises:
        InputError: If the scan is of another patient or organ or cannot be registered, or if the earlier
            visits have no lesion.
    """
    start_time_s = perf_counter()
    check_prompts(image.grid, prompts)
    is_single = isinstance(earlier_visits, str) or not isinstance(earlier_visits, Iterable)
    visits = list(map(load_visit, [earlier_visits] if is_single else earlier_visits))  # type: ignore[arg-type]
    later = create_visit(Result(None, image, Settings()))
    _validate_earlier_visits(visits, later, reidentified)
    projections = _project_lesions(visits, later, aligned, scale_progress(progress, 0, 0.3))
    inside = [projection for projection in projections if projection.outside_share <= MAX_OUTSIDE_SHARE]
    own_prompts, added_prompts = _assign_prompts(prompts, inside)
    carried = {
        projection: prompt
        for projection in track_progress(inside, scale_progress(progress, 0.3, 0.4), "Carrying lesion")
        if (prompt := own_prompts.get(projection) or create_carried_prompt(projection))
    }
    carry_s = perf_counter() - start_time_s
    organ = get_organ(later.organ)
    baseline_settings = visits[0].settings if isinstance(visits[0].settings, organ.settings_class) else None
    settings: Any = organ.resolve_settings(options.get("settings") or baseline_settings)
    settings = replace(settings, always_outline=False)  # it would invent a vanished lesion
    notes: list[str] = []
    if organ.is_dynamic:
        from tumorseg.analysis.breast_response import apply_baseline_thresholds

        settings, notes = apply_baseline_thresholds(settings, visits[0].settings)
        options = {**carry_ftv_regions(inside), **{name: value for name, value in options.items() if value}}
    else:
        options.setdefault("detect", True)
    options |= {"settings": settings, "progress": scale_progress(progress, 0.4, 1)}
    result = organ.segment(image, [*carried.values(), *added_prompts], **options)
    # A line asserts a lesion, which only a reader may do against the model.
    rejected = [
        lesion.number
        for lesion, projection in zip(result.lesions, carried, strict=False)
        if lesion.status == DOUBTFUL and projection not in own_prompts
    ]
    for lesion, projection in zip(result.lesions, carried, strict=False):
        is_automatic = organ.is_dynamic and projection not in own_prompts
        if is_automatic and lesion.outline and is_spurious_segmentation(lesion.outline.mask, projection):
            rejected.append(lesion.number)
            notes.append(
                f"The prompt carried from {projection.observation} found only foci under {TOO_SMALL_MM:g} mm "
                "beyond that lesion's position, which were discarded. If one is a remnant, prompt it."
            )
    used_numbers = [number for visit in visits for number in (*visit.outlines, *visit.lesions)]
    result = restore_identities(
        _discard_segmentations(result, rejected), inside, list(carried), max(used_numbers)
    )
    notes += [
        f"Not carried, since this scan does not cover it: {projection.observation}."
        for projection in projections
        if projection not in inside
    ]
    seconds = {**result.seconds, "segment": result.seconds["segment"] + carry_s}
    return replace(mark_unevaluable_lesions(result), run_notes=(*result.run_notes, *notes), seconds=seconds)


def _validate_earlier_visits(visits: Sequence[Visit], later: Visit, reidentified: bool) -> None:
    if not any(visit.outlines for visit in visits):
        if visits:
            require_evaluable_baseline(visits[0])
        raise InputError(
            "No earlier visit has a lesion to carry forward, and RECIST needs one at baseline. Prompt the "
            "baseline's lesions if it has any; otherwise segment this scan on its own."
        )
    for number, visit in enumerate(visits, 1):
        if visit.organ != later.organ:
            raise InputError(
                f"Visit {number} is a {visit.organ} result, but the scan is a {later.organ} image; "
                "expected one organ."
            )
        if not reidentified:
            require_same_patient(visit.source, later.source, f"Visit {number} and the scan")


def _project_lesions(
    visits: Sequence[Visit], later: Visit, aligned: bool, progress: Progress
) -> list[Projection]:
    """Project each lesion's last segmentation into ``later``; the result is sorted by lesion number."""
    projections: list[Projection] = []
    for number, visit in track_progress(
        list(enumerate(visits, 1))[::-1], progress, "Registering earlier visit"
    ):
        carried_uids = {projection.observation.tracking_uid for projection in projections} - {""}
        source = RegisteredVisit(visit, measure_observations(visit, number)[0], np.eye(4))
        pending = [
            lesion for lesion in source.observations.values() if lesion.tracking_uid not in carried_uids
        ]
        if not pending:
            continue
        matrix = np.eye(4) if aligned else register_to_baseline(later.image, [source])
        destination = RegisteredVisit(later, {}, matrix)
        candidates = list(filter(None, (project_lesion(lesion, source, destination) for lesion in pending)))
        # Visits that were segmented independently share no UIDs, so their lesions are matched by position.
        own_uids = {lesion.tracking_uid for lesion in source.observations.values()} - {""}
        unrelated = [other.mask for other in projections if other.observation.tracking_uid not in own_uids]
        repeated = {
            index for index, _ in pair_lesions([candidate.mask for candidate in candidates], unrelated)
        }
        projections += [candidate for index, candidate in enumerate(candidates) if index not in repeated]
    if all(projection.outside_share > MAX_OUTSIDE_SHARE for projection in projections):
        raise InputError(
            "The scan could not be registered to the earlier visits, or covers none of their lesions; "
            "expected the same patient and organ. Check that, or segment the scan from your own prompts."
        )
    return sorted(projections, key=lambda projection: projection.observation.number)


def _assign_prompts(
    prompts: Sequence[Prompt], projections: Sequence[Projection]
) -> tuple[dict[Projection, Prompt], list[Prompt]]:
    """Split the reader's prompts into those on a projected lesion and the others."""
    assigned, added = {}, []
    for prompt in prompts:
        distances_mm = {
            projection: np.linalg.norm(
                compute_voxel_centres_ras(projection.mask) - prompt.centre_ras, axis=1
            ).min()
            for projection in projections
            if projection not in assigned
        }
        nearest = min(distances_mm, key=distances_mm.__getitem__, default=None)
        if nearest and distances_mm[nearest] <= REGISTRATION_ERROR_MM / 2:
            assigned[nearest] = prompt
        else:
            added.append(prompt)
    return assigned, added


def _discard_segmentations(result: Result, numbers: Sequence[int]) -> Result:
    """Turn the lesions ``numbers``, and any duplicates of them, into rows that keep only their FTV."""
    duplicate_statuses = {f"same as lesion {number}" for number in numbers}
    discarded = {
        lesion.number
        for lesion in result.lesions
        if lesion.number in numbers or lesion.status in duplicate_statuses
    }
    lesions = (
        Lesion(
            lesion.number,
            NOT_FOUND,
            prompt=lesion.prompt,
            measurement=lesion.measurement.drop_mask_measures(),
        )
        if lesion.number in discarded
        else lesion
        for lesion in result.lesions
    )
    candidates = {
        number: candidate for number, candidate in result.candidates.items() if number not in discarded
    }
    return replace(result, lesions=tuple(lesions), candidates=candidates)
