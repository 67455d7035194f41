"""A cohort's summary tables. Cases are read one at a time, so memory does not grow with their columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tumorseg.cohort.directory import FAILURES, REVIEW, FileWriter, replace_summary, write_case_directories
from tumorseg.cohort.plan import Cohort, format_follow_up_key
from tumorseg.cohort.redaction import redact_paths
from tumorseg.cohort.response import summarize_patient
from tumorseg.cohort.review import ReviewPage
from tumorseg.cohort.validation import VALIDATION_COLUMNS, Agreement, read_agreement
from tumorseg.files.case_table import Case
from tumorseg.files.results.directory import LESIONS, read_run
from tumorseg.files.tables import normalize_heading, write_rows
from tumorseg.measure.result import LEADING_COLUMNS
from tumorseg.reports.page import render_template

SCANS, RESPONSE, PATIENTS = "scans.csv", "response.csv", "patients.csv"

Cells = Mapping[str, Any]
"""One row by column name."""


def invalidate_summary(cohort: Cohort) -> list[str]:
    """Delete the summary before any case changes, so that an interrupted run leaves none that is stale.

    Returns:
        A note for every summary file that the user had edited.
    """
    write_notice = partial(render_template, "review_incomplete.html", organ=cohort.shared_job.organ)
    return replace_summary(cohort.directory, {REVIEW: write_notice})


def write_summary(cohort: Cohort) -> list[str]:
    """Write the tables, plots and review page of a cohort whose tasks have all run.

    Returns:
        A note for every summary file that the user had edited.
    """
    finished = [case for case in cohort.cases if case.case in cohort.results]
    page = ReviewPage(cohort, failures=_redact_failures(cohort))
    lesion_names = dict.fromkeys(["case", *(column.name for column in LEADING_COLUMNS)])
    scan_rows = []
    for case in finished:
        lesion_rows, scan_row, names = _read_case(cohort, case)
        lesion_names |= dict.fromkeys(names)
        scan_rows.append((scan_row, case.metadata))
        page.add_case(case, lesion_rows, scan_row)
    validation_names = [column.name for column in VALIDATION_COLUMNS] if cohort.agreements else []
    names = [*lesion_names, "patient", *validation_names, "notes"]

    def read_lesion_rows() -> Iterator[tuple[Cells, Sequence[tuple[str, str]]]]:
        for case in finished:
            yield from ((row, case.metadata) for row in _read_case(cohort, case)[0])

    headings = [heading for heading, _ in cohort.cases[0].metadata]
    writers: dict[str, FileWriter] = {
        LESIONS: partial(_write_table, names, headings, read_lesion_rows()),
        SCANS: _create_table_writer(scan_rows, headings, ["case", "patient"]),
        FAILURES: partial(write_rows, ["case", "cause"], page.failures.items()),
    }
    if cohort.visits:
        page.patients = [summarize_patient(cohort, patient) for patient in cohort.visits]
        visit_rows = [
            (row, visit.case.metadata)
            for patient in page.patients
            for visit, row in zip(patient.visits, patient.visit_rows, strict=True)
        ]
        writers[RESPONSE] = _create_table_writer(visit_rows, headings, [])
        page.patient_metadata = _find_patient_metadata(cohort)
        patient_rows = [
            (p.patient_row, page.patient_metadata[p.patient_row["patient"]]) for p in page.patients
        ]
        writers[PATIENTS] = _create_table_writer(patient_rows, [name for name, _ in patient_rows[0][1]], [])
    write_case_directories(cohort.directory, {case.case: cohort.results[case.case] for case in finished})
    return replace_summary(cohort.directory, writers | page.create_writers())


def _read_case(cohort: Cohort, case: Case) -> tuple[list[Cells], Cells, list[str]]:
    """Return a case's rows of ``lesions.csv``, its row of ``scans.csv``, and its own lesion columns."""
    run = read_run(cohort.results[case.case])
    directory = cohort.agreements.get(case.case)
    agreement = read_agreement(directory) if directory else Agreement([], {}, [])
    agreement_rows = {row["lesion"]: row for row in agreement.lesions}
    notes: dict[int | None, list[str]] = defaultdict(list)
    for note in (*run["notes"], *agreement.notes):
        text = redact_paths(note, [case], cohort.directory)
        if match := re.fullmatch(r"Lesion (\d+): (.)(.*)", text, re.DOTALL):
            notes[int(match[1])].append(match[2].upper() + match[3])
        else:
            notes[None].append(text)

    identity = {"case": case.case, "patient": case.patient}
    lesion_rows: list[Cells] = []
    for record in run["lesions"]:
        row = record | record.get("values", {}) | agreement_rows.get(record["lesion"], {})
        lesion_rows.append(row | identity | {"notes": " ".join(notes[record["lesion"]])})
    scan = run.get("scan", {})
    scan_row = identity | {"lesion_count": sum(bool(record.get("diameters")) for record in run["lesions"])}
    scan_row |= scan | agreement.scan | {"notes": " ".join(notes[None])}
    lesion_columns = {name for row in lesion_rows for name in row}
    return lesion_rows, scan_row, [name for name in run["columns"] if name in lesion_columns]


def _redact_failures(cohort: Cohort) -> dict[str, str]:
    cases = {case.case: [case] for case in cohort.cases}
    for patient, visits in cohort.visits.items():
        patient_cases = [visit.case for visit in visits]
        cases[format_follow_up_key(patient)] = patient_cases
        cases |= {case.case: [*patient_cases, case] for case in patient_cases}
    return {key: redact_paths(cause, cases[key], cohort.directory) for key, cause in cohort.failures.items()}


def _find_patient_metadata(cohort: Cohort) -> dict[str, list[tuple[str, str]]]:
    """Return, by patient, the cells of the table's columns that differ between no patient's visits."""
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for patient, visits in cohort.visits.items():
        for heading, cell in (pair for visit in visits for pair in visit.case.metadata):
            if normalize_heading(heading) not in ("visit", "date"):
                values[heading][patient].update([cell] if cell else [])
    headings = [name for name, cells in values.items() if all(len(texts) <= 1 for texts in cells.values())]
    return {
        patient: [(name, "".join(values[name][patient])) for name in headings] for patient in cohort.visits
    }


def _create_table_writer(
    rows: Sequence[tuple[Cells, Sequence[tuple[str, str]]]], headings: Sequence[str], leading: Sequence[str]
) -> FileWriter:
    """Return a writer of all columns of ``rows``, with ``leading`` first and ``notes`` last."""
    names = dict.fromkeys([*leading, *(name for cells, _ in rows for name in cells if name != "notes")])
    return partial(_write_table, [*names, "notes"], headings, rows)


def _write_table(
    names: Sequence[str],
    headings: Sequence[str],
    rows: Iterable[tuple[Cells, Sequence[tuple[str, str]]]],
    path: Path,
) -> None:
    """Write the columns ``names``, then the case table's own, which are marked if a name is taken."""
    own_headings = [f"{text} (case table)" if normalize_heading(text) in names else text for text in headings]
    cells = ([*map(row.get, names), *(cell for _, cell in metadata)] for row, metadata in rows)
    write_rows([*names, *own_headings], cells, path)
