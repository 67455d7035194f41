"""Order every patient's visits by the case table's ``date`` or ``visit``."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise
from os import PathLike
from typing import NamedTuple

from tumorseg.errors import InputError
from tumorseg.files.case_table import Case, raise_table_problems
from tumorseg.files.tables import MISSING, normalize_heading

_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_NUMERIC_FORMATS = {"day first": ("%d %m %Y", "%d %m %y"), "month first": ("%m %d %Y", "%m %d %y")}
_TIME_OF_DAY = re.compile(r"[ T]\d{1,2}:\d\d.*")
_BASELINE_LABEL = re.compile(r"baseline|base|bl|screening|pre([ _-]?(treatment|tx|therapy))?")
_NUMBER = re.compile(r"(?:^-)?\d+(?:\.\d+)?")
_DAYS_BY_UNIT = {"day": 1, "week": 7, "month": 30.4375, "year": 365.25}
_BOOLEANS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "0", *MISSING), False
)


class ScheduledVisit(NamedTuple):
    """A case as one of a patient's visits."""

    case: Case
    date: date | None
    has_progressed: bool = False
    """From the column ``non_target_progression``."""
    targets: tuple[int, ...] | None = None
    """From the column ``target_lesion_numbers``."""


def schedule_visits(
    cases: Sequence[Case], table_path: str | PathLike[str]
) -> dict[str, list[ScheduledVisit]]:
    """Group the cases that have a ``visit`` or ``date`` by patient, baseline first.

    Args:
        cases: The whole table.
        table_path: For error messages.

    Returns:
        The visits by patient ID; empty unless some patient has several.

    Raises:
        InputError: If a date is invalid or ambiguous, or the order of a patient's visits is unclear.
    """
    cases_by_patient = defaultdict(list)
    for case in cases:
        cases_by_patient[case.patient].append(case)
    patients = [group for group in cases_by_patient.values() if any(c.visit or c.date for c in group)]
    if all(len(group) == 1 for group in patients):
        return {}
    dates = parse_dates([case.date for group in patients for case in group if case.date])
    schedule, problems = {}, []
    for group in patients:
        try:
            schedule[group[0].patient] = visits = _sort_visits(
                [_parse_visit(c, dates.get(c.date)) for c in group]
            )
            _validate_reader_decisions(visits)
        except InputError as error:
            problems.append(f"Patient {group[0].patient}: {error}")
    raise_table_problems(table_path, problems)
    return schedule


def parse_dates(texts: Sequence[str]) -> dict[str, date]:
    """Parse the cells of one date column. The whole column decides whether day or month comes first.

    Returns:
        The date by text.

    Raises:
        InputError: If a cell is no date, or the column can be read in two ways or in none.
    """
    readings = {text: _parse_date(text) for text in texts}
    for text, dates in readings.items():
        if not dates:
            raise InputError(f"date is {text!r}; expected a date such as 2026-03-31.")
    orders = [order for order in _NUMERIC_FORMATS if all(order in dates for dates in readings.values())]
    if not orders:
        raise InputError("The date column mixes day-first and month-first dates; write them as 2026-03-31.")
    for text, dates in readings.items():
        if len(alternatives := sorted({dates[order] for order in orders})) > 1:
            raise InputError(
                f"date is {text!r}, which may mean {alternatives[0]} or {alternatives[1]}; write dates in "
                "that form, year first."
            )
    return {text: dates[orders[0]] for text, dates in readings.items()}


def _parse_date(text: str) -> dict[str, date]:
    """Return the date under every day-month order for which ``text`` is valid."""
    day_text = _TIME_OF_DAY.sub("", text)
    words = " ".join(re.findall(r"\d+|[^\W\d_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", day_text)))
    is_dotted = re.fullmatch(r"\d+\. ?\d+\. ?\d+", day_text)  # Only day-first locales write 03.04.2026.
    dates: dict[str, date] = {}
    for order, formats in _NUMERIC_FORMATS.items():
        for date_format in (
            *_UNAMBIGUOUS_FORMATS,
            *(_NUMERIC_FORMATS["day first"] if is_dotted else formats),
        ):
            with suppress(ValueError):
                dates.setdefault(order, datetime.strptime(words, date_format).date())
    return dates


def _parse_visit(case: Case, visit_date: date | None) -> ScheduledVisit:
    cells = {normalize_heading(heading): cell.casefold() for heading, cell in case.metadata}
    progression, targets = (
        cells.get(name, "") for name in ("non_target_progression", "target_lesion_numbers")
    )
    if progression not in _BOOLEANS:
        raise InputError(f"non_target_progression is {progression!r}; expected 'yes', 'no' or an empty cell.")
    if targets not in MISSING and not re.fullmatch(r"\d+([ ,;+]+\d+)*", targets):
        raise InputError(f"target_lesion_numbers is {targets!r}; expected lesion numbers such as '1 3'.")
    numbers = tuple(map(int, re.findall(r"\d+", targets)))
    return ScheduledVisit(case, visit_date, _BOOLEANS[progression], numbers or None)


def _validate_reader_decisions(visits: Sequence[ScheduledVisit]) -> None:
    baseline = visits[0]
    if baseline.has_progressed:
        raise InputError(f"non_target_progression is set at the baseline, {baseline.case.case}; clear it.")
    for visit in visits:
        if visit.targets not in (None, baseline.targets):
            raise InputError(
                f"target_lesion_numbers of case {visit.case.case} differs from the baseline's; targets are "
                "chosen at baseline."
            )


def _sort_visits(visits: Sequence[ScheduledVisit]) -> list[ScheduledVisit]:
    if len(visits) == 1:
        return list(visits)
    labels = [visit.case.visit for visit in visits]
    label_keys = _rank_labels(labels)
    if all(visit.date for visit in visits):
        keys = [visit.date.toordinal() for visit in visits if visit.date]
    elif label_keys is None:
        raise InputError(
            f"visit is {', '.join(map(repr, labels))}, which gives no order. Give every row a date, or "
            "number the visits."
        )
    else:
        keys = [0] * len(visits)
    sort_keys = list(zip(keys, label_keys or [0.0] * len(visits), strict=True))
    order = sorted(range(len(visits)), key=sort_keys.__getitem__)
    for earlier, later in pairwise(order):
        names = f"{visits[earlier].case.case} and {visits[later].case.case}"
        if sort_keys[earlier] == sort_keys[later] or (labels[earlier] and labels[earlier] == labels[later]):
            raise InputError(f"the cases {names} are the same visit; a patient has one scan per visit.")
        if label_keys and label_keys[earlier] > label_keys[later]:
            raise InputError(f"date and visit put the cases {names} in opposite orders; correct one.")
    known_dates = [visit_date for index in order if (visit_date := visits[index].date)]
    if known_dates != sorted(known_dates):
        raise InputError("date and visit put the cases in different orders; correct one.")
    return [visits[index] for index in order]


def _rank_labels(labels: Sequence[str]) -> list[float] | None:
    """Return a sort key for labels such as 'Baseline', 'T1' or 'Week 12', or None if they have no order."""
    keys, stems = [], set()
    for label in map(str.casefold, labels):
        numbers = _NUMBER.findall(label)
        if _BASELINE_LABEL.fullmatch(label):
            keys.append(float("-inf"))
        elif len(numbers) == 1:
            stem = re.sub(r"[\W\d_]", "", label)
            days = _DAYS_BY_UNIT.get(stem.removesuffix("s"))
            stems.add("day" if days else stem)
            keys.append(float(numbers[0]) * (days or 1))
        else:
            return None
    return keys if len(stems) <= 1 else None
