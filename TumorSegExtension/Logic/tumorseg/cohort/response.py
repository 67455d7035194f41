"""A longitudinal cohort's response by visit and by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from tumorseg.cohort.follow_up_task import FollowUpSummary, read_assessment
from tumorseg.cohort.plan import Cohort, format_follow_up_key
from tumorseg.cohort.schedule import ScheduledVisit
from tumorseg.longitudinal import recist
from tumorseg.reports.cohort_plots import Trajectory

_RENAMED_COLUMNS = {"visit": "visit_number", "date": "scan_date"}
"""The follow-up's columns whose names the case table uses for its own."""


class Endpoint(NamedTuple):
    """The measure whose change from baseline an organ's plots show."""

    column: str
    description: str
    thresholds_percent: tuple[float, ...]


ENDPOINTS = {
    "liver": Endpoint(
        "change_from_baseline_percent",
        "sum of diameters",
        (-100 * recist.PARTIAL_DECREASE, 100 * recist.PROGRESSION_INCREASE),
    ),
    "breast": Endpoint("ftv_change_percent", "functional tumour volume", ()),
}


@dataclass(frozen=True)
class PatientResponse:
    """One patient's rows of ``response.csv`` and ``patients.csv``, by column name."""

    visits: Sequence[ScheduledVisit]
    visit_rows: list[dict[str, Any]]
    """One per scheduled visit, failed ones included."""
    patient_row: dict[str, Any]

    @property
    def has_dates(self) -> bool:
        """Whether every visit has a time since baseline."""
        return all(row["days_from_baseline"] is not None for row in self.visit_rows)

    def create_trajectory(self, endpoint: Endpoint, *, use_dates: bool) -> Trajectory | None:
        """Return the endpoint's course over weeks or visit numbers; None if it was never measured again."""
        if self.patient_row["best_change_percent"] is None:
            return None
        points = [
            (row["days_from_baseline"] / 7 if use_dates else number, row[endpoint.column])
            for number, row in enumerate(self.visit_rows, 1)
            if row.get(endpoint.column) is not None
        ]
        times, changes = zip(*points, strict=True)
        cells = self.patient_row
        return Trajectory(
            cells["patient"], cells["best_response"], cells["best_change_percent"], times, changes
        )


def summarize_patient(cohort: Cohort, patient: str) -> PatientResponse:
    """Collect a patient's response from their follow-up directory.

    A failed visit is not evaluable. The best change counts the visits up to the first progression.

    Args:
        cohort: A cohort whose tasks have all run.
        patient: A key of ``cohort.visits``.

    Returns:
        The patient's rows.
    """
    visits, directory = cohort.visits[patient], cohort.follow_ups.get(patient)
    assessment = read_assessment(directory) if directory else FollowUpSummary({}, recist.NOT_EVALUABLE, None)
    rows = [_create_visit_row(cohort, visit, assessment, visit is visits[0]) for visit in visits]
    baseline_date = rows[0]["scan_date"]
    for row in rows:
        if baseline_date and row["scan_date"]:
            elapsed = date.fromisoformat(row["scan_date"]) - date.fromisoformat(baseline_date)
            row["days_from_baseline"] = elapsed.days
    if rows[-1]["days_from_baseline"] == 0 and visits[0].date is None:  # Anonymised headers share one date.
        rows = [row | {"days_from_baseline": None, "scan_date": None} for row in rows]

    cases = [visit.case.case for visit in visits]
    progression_index = cases.index(assessment.progression_case) if assessment.progression_case else None
    progression_row = {} if progression_index is None else rows[progression_index]
    on_study_rows = rows[1 : None if progression_index is None else progression_index + 1]
    changes = (row.get(ENDPOINTS[str(cohort.shared_job.organ)].column) for row in on_study_rows)
    notes = [f"Case {case} failed and is not assessed." for case in cases if case not in cohort.results]
    if format_follow_up_key(patient) in cohort.failures:
        notes.append("The follow-up failed.")
    if len(visits) == 1:
        notes.append("There is no visit after the baseline.")
    patient_row = {
        "patient": patient,
        "visit_count": len(visits),
        "best_response": assessment.best_response,
        "best_change_percent": min((change for change in changes if change is not None), default=None),
        "baseline_date": rows[0]["scan_date"],
        "last_date": rows[-1]["scan_date"],
        "progression_case": assessment.progression_case,
        "progression_date": progression_row.get("scan_date"),
        "days_to_progression": progression_row.get("days_from_baseline"),
        "notes": " ".join(notes),
    }
    return PatientResponse(visits, rows, patient_row)


def _create_visit_row(
    cohort: Cohort, visit: ScheduledVisit, assessment: FollowUpSummary, is_baseline: bool
) -> dict[str, Any]:
    case = visit.case
    row: dict[str, Any] = {"patient": case.patient, "case": case.case, "visit_number": None}
    row |= {"scan_date": None, "days_from_baseline": None}
    row["response"] = recist.BASELINE if is_baseline else recist.NOT_EVALUABLE
    cells = assessment.rows.get(case.case, {})
    row |= {_RENAMED_COLUMNS.get(name, name): value for name, value in cells.items() if name != "name"}
    row["scan_date"] = visit.date.isoformat() if visit.date else row["scan_date"] or None
    if case.case not in cohort.results:
        row["notes"] = "The case failed; see failures.csv."
    return row
