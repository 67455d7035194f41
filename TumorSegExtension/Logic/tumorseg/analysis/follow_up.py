"""One patient's liver or breast lesions over several visits, and their response."""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace

import numpy as np

from tumorseg.analysis.visits import VisitLike, load_visit, read_visit
from tumorseg.errors import InputError
from tumorseg.longitudinal import tables
from tumorseg.longitudinal.consistency import create_method_notes, require_evaluable_baseline, validate_visit
from tumorseg.longitudinal.linking import link_lesions
from tumorseg.longitudinal.observations import measure_observations, reject_organ_masks, resolve_targets
from tumorseg.longitudinal.projection import RegisteredVisit, register_to_baseline
from tumorseg.longitudinal.visits import FollowUp, Match, Visit
from tumorseg.progress import Progress, ignore_progress, scale_progress

__all__ = ["FollowUp", "Match", "Visit", "follow_up", "read_visit"]

REGISTRATION_FAILURE_NOTE = (
    "The scan could not be registered to the earlier ones. Check that it shows the same patient and organ; "
    "then give the matches yourself, or say that the images are aligned."
)


def follow_up(
    visits: Iterable[VisitLike],
    *,
    matches: Sequence[Match] = (),
    targets: Sequence[int] | None = None,
    progressed: Sequence[int] = (),
    aligned: bool = False,
    reidentified: bool = False,
    allow_same_scan: bool = False,
    allow_any_order: bool = False,
    progress: Progress = ignore_progress,
) -> FollowUp:
    """Register one patient's visits, match their lesions and assess the response by RECIST 1.1.

    Breast visits also get their functional tumour volume, under the baseline's thresholds.

    Args:
        visits: Results, result directories or visits, in order of time. They are loaded one at a time, and
            only a downsampled copy of each image is kept.
        matches: Override the automatic matches.
        targets: Lesion numbers at baseline; by default the two largest.
        progressed: The visits, counted from 1, at which a reader sees clear progression of the non-targets.
        aligned: The images are registered already.
        reidentified: Accept visits whose DICOM patient IDs differ.
        allow_same_scan: Accept one scan as two visits.
        allow_any_order: Accept visits whose dates decrease.
        progress: Progress callback.

    Returns:
        A table with a row for each visit, a table of the lesion matches, and notes to review.

    Raises:
        InputError: If there are fewer than two visits, the visits do not belong together, the baseline has
            no lesion, or an option names an unknown visit or lesion.
    """
    if isinstance(visits, str):
        raise InputError(
            f"visits is the string {visits!r}; expected a list of results or result directories."
        )
    expected_count = len(visits) if isinstance(visits, Sized) else 0
    registered: list[RegisteredVisit] = []
    notes: list[list[str]] = []
    for number, visit in enumerate(map(load_visit, visits), 1):
        progress(0.5 * (number - 1) / (expected_count or number + 1), f"Registering visit {number}")
        validate_visit(
            visit,
            [earlier.visit for earlier in registered],
            reidentified=reidentified,
            allow_same_scan=allow_same_scan,
            allow_any_order=allow_any_order,
        )
        observations, visit_notes = measure_observations(visit, number)
        if targets is None and visit.organ == "liver":
            reject_organ_masks(observations)
        if number == 1:
            require_evaluable_baseline(visit)
            target_numbers, target_notes = resolve_targets(observations, visit.grid, targets)
            visit_notes += target_notes
        matrix = np.eye(4) if aligned or number == 1 else register_to_baseline(visit.image, registered)
        registered.append(RegisteredVisit(visit, observations, matrix))
        notes.append([*visit_notes, REGISTRATION_FAILURE_NOTE] if matrix is None else visit_notes)
    _validate_visit_numbers(len(registered), [*progressed, *(match.visit for match in matches)])
    return _assess_visits(
        registered, target_numbers, matches, progressed, notes, scale_progress(progress, 0.5, 1)
    )


def _validate_visit_numbers(visit_count: int, later_numbers: Sequence[int]) -> None:
    if visit_count < 2:
        raise InputError(f"Follow-up needs two visits or more, in order of time; {visit_count} was given.")
    for number in later_numbers:
        if number not in range(2, visit_count + 1):
            raise InputError(f"There is no follow-up visit {number}; they count from 2 to {visit_count}.")


def _assess_visits(
    registered: Sequence[RegisteredVisit],
    targets: tuple[int, ...],
    matches: Sequence[Match],
    progressed: Sequence[int],
    notes: list[list[str]],
    progress: Progress,
) -> FollowUp:
    """Link the lesions and create the tables. Each visit's list in ``notes`` is extended."""
    visits = tuple(entry.visit for entry in registered)
    links = link_lesions(registered, matches, progress)
    links_by_visit = [
        [link for link in links if link.visit == number] for number in range(1, len(visits) + 1)
    ]
    findings = [tables.collect_findings(visit_links, targets) for visit_links in links_by_visit]
    ftvs_ml = []
    for index, visit_links in enumerate(links_by_visit):
        notes[index] += create_method_notes(visits[index], visits[0])
        notes[index] += tables.create_link_notes(visit_links, links_by_visit[0], targets)
        if (limitation := visits[index].phase_limitation) and visits[index].outlines:
            notes[index].insert(0, f"There may be further lesions: {limitation}.")
        elif limitation:
            findings[index] = replace(findings[index], all_measured=False, possibly_new=True)
            notes[index].insert(0, f"Not evaluable: {limitation}.")
        if index + 1 in progressed:
            findings[index] = replace(findings[index], progressed=True)
            notes[index].append("The reader saw clear progression of the non-target lesions.")
        if visits[0].organ == "breast":
            from tumorseg.analysis.breast_response import measure_visit_ftv

            ftv_ml, ftv_notes = measure_visit_ftv(registered[index], visits[0], visit_links)
            ftvs_ml.append(ftv_ml)
            notes[index] += ftv_notes
    table = tables.create_response_table(visits, links_by_visit, targets, findings, notes)
    if ftvs_ml:
        table = tables.add_breast_columns(table, links_by_visit, ftvs_ml)
    all_notes = tuple(
        f"Visit {number}: {note}" for number, visit_notes in enumerate(notes, 1) for note in visit_notes
    )
    progress(1.0, "Done")
    return FollowUp(
        visits, targets, tuple(links), table, tables.create_lesion_table(links, targets), all_notes
    )
