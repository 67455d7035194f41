"""Checks that visits belong together: one patient, one organ, distinct scans, in order of date."""

from collections.abc import Sequence

from tumorseg.errors import InputError
from tumorseg.imaging.source import ImageSource
from tumorseg.longitudinal.visits import Visit


def require_evaluable_baseline(baseline: Visit) -> None:
    """Raise ``InputError`` if ``baseline`` has no segmentation, and its contrast phase may be the cause."""
    if baseline.phase_limitation and not baseline.outlines:
        raise InputError(
            f"The baseline is not evaluable: {baseline.phase_limitation}. Use its portal venous scan."
        )


def require_same_patient(earlier: ImageSource | None, later: ImageSource | None, description: str) -> None:
    """Refuse two images whose DICOM patient IDs differ; accept them if either ID is unknown.

    Args:
        earlier: The source of one image.
        later: The source of the other.
        description: Names the two in the error, such as "Visits 1 and 2".

    Raises:
        InputError: If the patient digests differ.
    """
    if earlier and earlier.is_same_patient(later) is False:
        raise InputError(
            f"{description} have different DICOM patient IDs; expected one patient. If the IDs were changed "
            "between the visits, give --reidentified (reidentified=True)."
        )


def validate_visit(
    visit: Visit,
    earlier_visits: Sequence[Visit],
    *,
    reidentified: bool = False,
    allow_same_scan: bool = False,
    allow_any_order: bool = False,
) -> None:
    """Check a visit against all those before it.

    Args:
        visit: The next visit.
        earlier_visits: The visits before it, baseline first.
        reidentified: Accept different patient IDs.
        allow_same_scan: Accept one scan as two visits.
        allow_any_order: Accept a date before that of an earlier visit. Equal dates are always accepted,
            since anonymisers assign one date to all studies.

    Raises:
        InputError: If the visit does not belong after ``earlier_visits``, or its image is one slice.
    """
    number = len(earlier_visits) + 1
    if min(visit.image.grid.shape) == 1:
        raise InputError(
            f"The image of visit {number} is one slice, of shape {visit.image.grid.shape}; "
            "follow-up needs the whole scan."
        )
    for earlier_number, earlier in enumerate(earlier_visits, 1):
        description = f"Visits {earlier_number} and {number}"
        if earlier.organ != visit.organ:
            raise InputError(
                f"{description} are of the {earlier.organ} and the {visit.organ}; expected one organ."
            )
        if not reidentified:
            require_same_patient(earlier.source, visit.source, description)
        if not allow_same_scan and _is_same_scan(earlier, visit):
            raise InputError(
                f"{description} are the same scan; expected a later one. To compare two readings of one "
                "scan, give --allow-same-scan (allow_same_scan=True)."
            )
        if not allow_any_order and earlier.date and visit.date and visit.date < earlier.date:
            raise InputError(
                f"{description} are dated {earlier.date} and {visit.date}; expected the order of time, "
                "baseline first. If the dates were altered, give --allow-any-order (allow_any_order=True)."
            )


def create_method_notes(visit: Visit, baseline: Visit) -> list[str]:
    """Return a note if ``visit`` was segmented with another model or threshold than ``baseline``."""
    if not (visit.model and baseline.model):
        return []
    threshold, baseline_threshold = (getattr(each.settings, "threshold", None) for each in (visit, baseline))
    if visit.model != baseline.model:
        difference = "another model than the baseline"
    elif threshold != baseline_threshold:
        difference = f"threshold {threshold}, and the baseline with {baseline_threshold}"
    else:
        return []
    return [f"It was segmented with {difference}, which can look like a change in size."]


def _is_same_scan(first: Visit, second: Visit) -> bool:
    """Two series of one DICOM study, such as two contrast phases, are also one scan."""
    sources = filter(None, (first.source, second.source))
    studies = [(source.study_uid, source.study_date) for source in sources if source.study_uid]
    if len(studies) == 2 and studies[0] == studies[1]:
        return True
    return first.grid.matches(second.grid) and first.checksum == second.checksum
