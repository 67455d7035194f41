from dataclasses import dataclass

import numpy as np
import pytest

from tumorseg import Corrections, Grid, InputError, LiverSettings, Point, Result, Volume, correct
from tumorseg.measure.lesion import LesionSegmentation, Measurement

GRID = Grid.from_steps((30, 30, 60), (1, 1, 1))


@dataclass
class BallCandidate:
    prompt: Point

    def segment(self, corrections):
        self.corrections = corrections
        grid = GRID.crop(GRID.compute_window(self.prompt.centre_ras, 10))
        probability = 1 - np.linalg.norm(grid.compute_centres_ras() - self.prompt.centre_ras, axis=-1) / 16
        return LesionSegmentation(Volume(probability > 0.5, grid), Volume(probability, grid))

    def measure(self, mask):
        return Measurement()


def create_ball_result(*x_positions_mm):
    candidates = {number: BallCandidate(Point((x, 15, 15))) for number, x in enumerate(x_positions_mm, 1)}
    return Result("liver", Volume(np.zeros(GRID.shape), GRID), LiverSettings(), candidates=candidates)


def test_overlap_is_assigned_by_probability():
    result = correct(create_ball_result(20, 31, 21), Corrections())
    assert [lesion.status for lesion in result.lesions] == ["ok", "ok", "same as lesion 1"]
    assert result.label_map().array[15, 15, 23:29].tolist() == [1, 1, 1, 2, 2, 2]
    assert result.lesions[0]["volume_ml"] == pytest.approx((result.label_map().array == 1).sum() / 1000)


def test_include_point_applies_to_nearest_lesion_and_exclude_point_to_all():
    result = correct(create_ball_result(12, 45), Corrections([(35, 15, 15)], [(1, 1, 1)]))
    assert result.candidates[1].corrections == Corrections((), [(1, 1, 1)])
    assert result.candidates[2].corrections == Corrections([(35, 15, 15)], [(1, 1, 1)])


@pytest.mark.parametrize(
    "values", [{"threshold": 2}, {"threshold": np.nan}, {"threshold": True}, {"preset": "x"}, {"size": 1}]
)
def test_invalid_setting_is_named_in_error(values):
    with pytest.raises(InputError, match=next(iter(values))):
        LiverSettings.from_dict(values)
