"""Statuses, names and identity on the way from candidates to lesions."""

from dataclasses import dataclass, replace

import pytest

from support.runs import BALLS, measure_two_balls
from tumorseg import Corrections, InputError, Point, correct
from tumorseg.analysis.lesions import finalize_lesions
from tumorseg.measure.lesion import DOUBTFUL, NOT_FOUND, OUTSIDE_LIVER, Measurement, NoLesion
from tumorseg.progress import ignore_progress


@dataclass
class ConstantCandidate:
    prompt: Point
    answer: object

    def segment(self, corrections):
        return self.answer

    def measure(self, mask):
        return Measurement()


@pytest.fixture
def result():
    balls = measure_two_balls()
    answers = (replace(balls.outlines[1], status=DOUBTFUL), NoLesion(OUTSIDE_LIVER), None)
    candidates = {
        number: ConstantCandidate(Point(BALLS[1][0], name=f"T{number}"), answer)
        for number, answer in enumerate(answers, 1)
    }
    return finalize_lesions(
        replace(balls, lesions=()), candidates, Corrections(), start_time_s=0, progress=ignore_progress
    )


def test_candidates_give_their_own_statuses(result):
    assert [lesion.status for lesion in result.lesions] == [DOUBTFUL, OUTSIDE_LIVER, NOT_FOUND]


def test_doubtful_lesion_is_measured(result):
    assert result.lesions[0]["volume_ml"] == measure_two_balls().lesions[0]["volume_ml"]


def test_every_row_has_the_name_of_its_prompt(result):
    assert [lesion["name"] for lesion in result.lesions] == ["T1", "T2", "T3"]


def test_correction_keeps_tracking_uids_and_stores_its_points(result):
    corrections = Corrections(exclude_ras=((0, 0, 0),))
    corrected = correct(result, corrections)
    assert [lesion.tracking_uid for lesion in corrected.lesions] == [
        lesion.tracking_uid for lesion in result.lesions
    ]
    assert corrected.corrections == corrections


def test_measured_result_cannot_be_corrected():
    with pytest.raises(InputError, match="cannot be corrected"):
        correct(measure_two_balls(), Corrections())
