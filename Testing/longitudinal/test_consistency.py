from dataclasses import replace
from datetime import date

import pytest

from support.visits import A, create_ball_visit, create_breast_exam
from tumorseg import InputError, LiverSettings, Result, follow_up
from tumorseg.analysis.visits import create_visit
from tumorseg.imaging.source import ImageSource
from tumorseg.settings import Settings

JANUARY = ImageSource(study_date="2020-01-15", study_uid="1.1", patient_digest="aaaa")
APRIL = ImageSource(study_date="2020-04-15", study_uid="1.2", patient_digest="aaaa")
CONFLICTS = [
    (replace(APRIL, study_date="2019-04-15"), "2020-01-15 and 2019-04-15", "allow_any_order"),
    (replace(APRIL, patient_digest="bbbb"), "different DICOM patient IDs", "reidentified"),
    (replace(JANUARY, series_numbers=("7",)), "same scan", "allow_same_scan"),
]


def create_visits(*sources):
    visits = []
    for seed, source in enumerate(sources):
        visit = create_ball_visit({1: (A, 20)}, seed=seed)
        empty = create_visit(Result("liver", replace(visit.image, source=source), Settings()))
        visits.append(replace(empty, outlines=visit.outlines))
    return visits


@pytest.mark.parametrize(("source", "message", "option"), CONFLICTS)
def test_conflicting_visit_is_refused(source, message, option):
    with pytest.raises(InputError, match=f"{message}.*{option}"):
        follow_up(create_visits(JANUARY, source), aligned=True)


@pytest.mark.parametrize(("source", "message", "option"), CONFLICTS)
def test_option_accepts_conflicting_visit(source, message, option):
    assert follow_up(create_visits(JANUARY, source), aligned=True, **{option: True}).responses == ["SD"]


def test_visit_without_headers_does_not_hide_conflict():
    with pytest.raises(InputError, match="Visits 1 and 3 are dated"):
        follow_up(create_visits(APRIL, None, JANUARY), aligned=True)


def test_equal_dates_of_different_studies_are_accepted():
    visits = create_visits(JANUARY, replace(APRIL, study_date=JANUARY.study_date))
    assert follow_up(visits, aligned=True).responses == ["SD"]


def test_dates_reach_response_table():
    first, second = create_visits(JANUARY, None)
    table = follow_up([first, replace(second, date=date(2020, 6, 1))], aligned=True).table
    assert [record["date"] for record in table.records()] == ["2020-01-15", "2020-06-01"]


def test_identical_voxels_without_headers_are_refused():
    with pytest.raises(InputError, match="same scan"):
        follow_up([create_ball_visit({1: (A, 20)}), create_ball_visit({1: (A, 20)})])


def test_visits_of_two_organs_are_refused():
    with pytest.raises(InputError, match="liver and the breast"):
        follow_up([create_ball_visit({1: (A, 20)}), Result("breast", create_breast_exam(20), Settings())])


@pytest.mark.parametrize(
    ("model", "threshold", "expected"),
    [
        ({"trained_on": "shipped"}, 0.5, []),
        ({}, 0.4, []),
        ({"trained_on": "5 cases"}, 0.5, ["another model than the baseline"]),
        ({"trained_on": "shipped"}, 0.4, ["threshold 0.4, and the baseline with 0.5"]),
    ],
)
def test_other_model_or_threshold_gets_note(model, threshold, expected):
    baseline, later = create_visits(JANUARY, APRIL)
    baseline = replace(baseline, model={"trained_on": "shipped"}, settings=LiverSettings())
    later = replace(later, model=model, settings=LiverSettings(threshold=threshold))
    assert list(follow_up([baseline, later], aligned=True).notes) == [
        f"Visit 2: It was segmented with {text}, which can look like a change in size." for text in expected
    ]
