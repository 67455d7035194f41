"""The rules of RECIST 1.1, applied to the lesions of one organ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

BASELINE = "baseline"
COMPLETE = "CR"
PARTIAL = "PR"
STABLE = "SD"
PROGRESSION = "PD"
NOT_EVALUABLE = "NE"
NON_CR_NON_PD = "non-CR/non-PD"

MAX_TARGETS = 2
MEASURABLE_MM = 10.0
TOO_SMALL_MM = 5.0
"""The diameter of a lesion that is visible but cannot be measured."""
PARTIAL_DECREASE = 0.3
PROGRESSION_INCREASE = 0.2
PROGRESSION_INCREASE_MM = 5.0
ROUNDING_MM = 1e-6


@dataclass(frozen=True)
class Findings:
    """What one visit shows."""

    sum_mm: float
    """Of the targets' diameters; a lower bound if not all were measured."""
    all_measured: bool = True
    non_targets_gone: bool = True
    """Every lesion that is not a target is known to be gone."""
    non_targets_present: bool = False
    progressed: bool = False
    """A new lesion, or clear progression of the non-targets."""
    possibly_new: bool = False


@dataclass(frozen=True)
class Assessment:
    """The response at one visit."""

    response: str
    target_response: str | None
    """None if there are no targets."""
    nadir_mm: float | None
    """The smallest complete sum of the earlier visits."""


def compute_min_target_diameter(slice_mm: float) -> float:
    """Return the smallest measurable diameter in mm: 10, or twice the thickness of slices over 5 mm."""
    return max(MEASURABLE_MM, 2 * slice_mm)


def compute_partial_response_threshold(baseline_mm: float) -> float:
    """Return the largest sum of diameters, in mm, that is a partial response."""
    return (1 - PARTIAL_DECREASE) * baseline_mm


def compute_progression_threshold(nadir_mm: float) -> float:
    """Return the smallest sum of diameters, in mm, that is progression: both increases are needed."""
    return nadir_mm + max(PROGRESSION_INCREASE * nadir_mm, PROGRESSION_INCREASE_MM)


def select_targets(diameters_mm: Mapping[int, float], slice_mm: float) -> tuple[int, ...]:
    """Select the two largest measurable lesions.

    Args:
        diameters_mm: Longest diameter by lesion number.
        slice_mm: The scan's slice spacing.

    Returns:
        Up to two lesion numbers, largest first.
    """
    measurable = [
        n for n, size in diameters_mm.items() if size >= compute_min_target_diameter(slice_mm) - ROUNDING_MM
    ]
    return tuple(sorted(measurable, key=lambda n: -diameters_mm[n])[:MAX_TARGETS])


def assess_responses(visits: Sequence[Findings]) -> list[Assessment]:
    """Assess the response at each visit.

    A partial response is confirmed once two visits in a row meet it, and then lasts until progression.

    Args:
        visits: The findings in order of time, baseline first.

    Returns:
        One assessment for each visit, the baseline included.
    """
    baseline_mm = nadir_mm = visits[0].sum_mm
    assessments = [Assessment(BASELINE, BASELINE if baseline_mm else None, None)]
    response_count, was_complete = 0, False
    for visit in visits[1:]:
        target = _assess_targets(visit, baseline_mm, nadir_mm, response_count >= 2) if baseline_mm else None
        response = _assess_organ(visit, target, was_complete)
        assessments.append(Assessment(response, target, nadir_mm if baseline_mm else None))
        if visit.all_measured:
            nadir_mm = min(nadir_mm, visit.sum_mm)
        if target != NOT_EVALUABLE:
            response_count = response_count + 1 if target in (COMPLETE, PARTIAL) else 0
        was_complete |= response == COMPLETE
    return assessments


def get_best_response(responses: Sequence[str]) -> str:
    """Return the best overall response: the best of the follow-up ``responses`` up to the first PD."""
    considered = responses[: responses.index(PROGRESSION) + 1] if PROGRESSION in responses else responses
    ranking = (COMPLETE, PARTIAL, STABLE, NON_CR_NON_PD, PROGRESSION)
    return next((response for response in ranking if response in considered), NOT_EVALUABLE)


def _assess_targets(visit: Findings, baseline_mm: float, nadir_mm: float, confirmed: bool) -> str:
    if visit.sum_mm >= compute_progression_threshold(nadir_mm) - ROUNDING_MM:
        return PROGRESSION
    if not visit.all_measured:
        return NOT_EVALUABLE
    if not visit.sum_mm:
        return COMPLETE
    if confirmed or visit.sum_mm <= compute_partial_response_threshold(baseline_mm) + ROUNDING_MM:
        return PARTIAL
    return STABLE


def _assess_organ(visit: Findings, target: str | None, was_complete: bool) -> str:
    returned = was_complete and (visit.sum_mm > 0 or visit.non_targets_present)
    if target == PROGRESSION or visit.progressed or returned:
        return PROGRESSION
    if visit.possibly_new:
        return NOT_EVALUABLE
    if target is None:
        return (
            COMPLETE
            if visit.non_targets_gone
            else NON_CR_NON_PD
            if visit.non_targets_present
            else NOT_EVALUABLE
        )
    return PARTIAL if target == COMPLETE and not visit.non_targets_gone else target
