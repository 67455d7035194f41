from datetime import date

import pytest

from tumorseg.cohort.schedule import parse_dates, schedule_visits
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case


def sort_visits(*visits):
    """Return the table indices, in visit order, of one patient's (visit, date) cells."""
    cases = [Case(str(n), (), "P", visit=visit, date=day) for n, (visit, day) in enumerate(visits)]
    return [int(visit.case.case) for visit in schedule_visits(cases, "cases.csv")["P"]]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-04", "2026/3/4", "20260304", "2026-03-04 09:30:00", "2026-03-04T09:30"),
        *("04.03.2026", "4.3.26", "4 Mar 2026", "04-Mar-26", "04MAR2026", "March 4, 2026"),
    ],
)
def test_unambiguous_date_is_parsed(text):
    assert parse_dates([text]) == {text: date(2026, 3, 4)}


@pytest.mark.parametrize(("other", "expected"), [("13/03/2026", (2026, 4, 3)), ("3/13/26", (2026, 3, 4))])
def test_column_decides_order_of_day_and_month(other, expected):
    assert parse_dates(["03/04/2026", other])["03/04/2026"] == date(*expected)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["03/04/2026", "2026-05-13"], "may mean 2026-03-04 or 2026-04-03"),
        (["13/04/2026", "04/13/2026"], "mixes"),
        (["46085"], "date is '46085'"),
        (["2026-02-30"], "date is '2026-02-30'"),
    ],
)
def test_ambiguous_or_invalid_date_is_refused(texts, cause):
    with pytest.raises(InputError, match=cause):
        parse_dates(texts)


@pytest.mark.parametrize(
    "labels",
    [
        ("10", "1", "2"),
        ("T2", "T0", "T1"),
        ("Week 12", "Baseline", "week 6"),
        ("Month 3", "Day 0", "6 weeks"),
    ],
)
def test_visit_labels_give_order(labels):
    assert sort_visits(*((label, "") for label in labels)) == [1, 2, 0]


def test_dates_order_labels_that_have_none():
    assert sort_visits(("End of treatment", "2026-05-01"), ("Start", "2026-01-01")) == [1, 0]


@pytest.mark.parametrize(
    ("visits", "cause"),
    [
        ([("Start", ""), ("End", "")], "gives no order"),
        ([("Cycle 2", ""), ("Follow-up 1", "")], "gives no order"),
        ([("1", ""), ("", "")], "gives no order"),
        ([("1", "2026-01-01"), ("1", "2026-02-01")], "same visit"),
        ([("", "2026-01-01"), ("", "2026-01-01")], "same visit"),
        ([("1", "2026-02-01"), ("2", "2026-01-01")], "opposite orders"),
    ],
)
def test_unclear_order_is_refused(visits, cause):
    with pytest.raises(InputError, match=f"Patient P: .*{cause}"):
        sort_visits(*visits)


def test_table_without_repeated_patient_is_not_longitudinal():
    assert schedule_visits([Case("a", (), date="unknown"), Case("b", (), visit="1")], "cases.csv") == {}
