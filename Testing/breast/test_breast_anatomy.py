"""Points on normal structures, points in a lesion's edge, and laterality."""

import numpy as np
import pytest

from support.breast_phantoms import GRID, compute_result_dice, create_ball_mask, create_phantom_exam
from tumorseg.analysis.breast import kinetic_maps, segment_breast
from tumorseg.breast.anatomy import find_laterality, is_in_thorax
from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box, Line, Point
from tumorseg.measure.lesion import NOT_FOUND
from tumorseg.synthetic.samples import create_breast_sample

HEART_RAS = (-15, -75, 0)


@pytest.fixture(scope="module")
def sample():
    return create_breast_sample()


@pytest.fixture(scope="module")
def vessel_exam():
    r, _, s = np.moveaxis(GRID.compute_centres_ras(), -1, 0)
    return create_phantom_exam(1.5 * (np.hypot(r - 0.5, s - 1) <= 1.6))


@pytest.mark.parametrize("prompt", [Point(HEART_RAS), Box(HEART_RAS, (90, 24, 40))], ids=["point", "box"])
def test_heart_is_no_lesion(sample, prompt):
    result = segment_breast(sample.image, [prompt])
    assert result.lesions[0].status == NOT_FOUND
    assert "behind the chest wall" in result.notes[-1]


def test_always_outline_overrides_rejection(sample):
    settings = BreastSettings(always_outline=True)
    assert segment_breast(sample.image, [Point(HEART_RAS)], settings=settings).outlines


@pytest.mark.parametrize("position_ras", [(84, 14, 0), (40, -33, 0), (-82, -42, 0), (130, -58, 0)])
def test_breast_down_to_chest_wall_and_axilla_is_outside_thorax(sample, position_ras):
    assert not is_in_thorax(sample.image, np.array(position_ras))


def test_point_on_vessel_is_no_lesion(vessel_exam):
    result = segment_breast(vessel_exam, [Point((0.5, 0, 1))])
    assert result.lesions[0].status == NOT_FOUND
    assert "vessel" in result.notes[-1]


def test_line_along_linear_enhancement_is_segmented(vessel_exam):
    assert segment_breast(vessel_exam, [Line((0.5, -10, 1), (0.5, 10, 1))]).outlines


@pytest.mark.parametrize("offset_mm", [17, 19])
def test_point_in_dim_edge_finds_large_lesion(offset_mm):
    core = create_ball_mask((0, 0, 1), 16)
    series = create_phantom_exam(np.maximum(core, 0.4 * create_ball_mask((16, 0, 1), 5)))
    assert compute_result_dice(segment_breast(series, [Point((offset_mm, 0, 1))]), core) > 0.9


@pytest.mark.parametrize(
    ("width_mm", "origin_ras", "position_mm", "expected"),
    [
        (320, (-160, -90, 0), 80, "right"),
        (320, (-160, -90, 0), -80, "left"),
        (320, (-160, -90, 0), 5, None),
        (320, (20, -90, 0), 100, "left"),
        (120, (-156, -90, 0), -100, "left"),
        (120, (-60, -90, 0), -40, None),
        (320, (0, 0, 0), 240, None),
    ],
    ids=["right", "left", "midline", "off centre", "unilateral", "recentred", "origin lost"],
)
def test_laterality(width_mm, origin_ras, position_mm, expected):
    grid = Grid.from_steps((10, 180, width_mm), (2, 1, 1), origin_ras)
    assert find_laterality(grid, np.array([position_mm, 0, 0])) == expected


def test_ratio_maps_are_zero_in_air_only(sample):
    maps = kinetic_maps(sample.image)
    air = sample.image.grid.compute_window([(-12, 20, -25), (12, 85, 25)])
    for name in maps.keys() - {"subtraction", "mip"}:
        assert not maps[name].array[air].any()
    assert maps["peak_enhancement"].array[sample.reference.array > 0].min() > 0.3
