from dataclasses import replace

import numpy as np
import pytest

from support.breast_phantoms import (
    GRID,
    compute_result_dice,
    create_ball_mask,
    create_phantom_exam,
    shift_phases,
)
from tumorseg.analysis.breast import measure_kinetics, segment_breast
from tumorseg.breast.motion import find_shifts
from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume
from tumorseg.study.breast.simulation import simulate_exam

LESION, BOX = create_ball_mask((0, 0, 1), 8), Box((0, 0, 1), (36, 36, 36))


@pytest.mark.parametrize("size_mm", [1, 2, 3, 4, 5])
def test_known_shifts_are_recovered_and_static_exam_is_unchanged(size_mm):
    example = simulate_exam(size_mm, fat_suppressed=size_mm % 2 == 1)
    assert not find_shifts(example.series, example.box).any()
    shifts = np.random.default_rng(size_mm).normal(size=(3, 3))
    shifts *= size_mm * np.array([[1], [0], [1]]) / np.linalg.norm(shifts, axis=1, keepdims=True)
    error = find_shifts(shift_phases(example.series, shifts), example.box) - shifts
    assert np.abs(error @ np.linalg.inv(example.series.grid.steps_mm)).max() < 0.5


@pytest.mark.parametrize("noise", [0, 3])
def test_directional_enhancement_is_not_motion(noise):
    """The lesion is the only structure: dark before contrast, then bright, then wider on one side."""
    images = [
        300 - 200.0 * LESION,
        300 + 100.0 * LESION,
        300 + 100.0 * (LESION | create_ball_mask((3, 0, 1), 8)),
    ]
    rng = np.random.default_rng(0)
    phases = tuple(Volume(image + rng.normal(0, noise, GRID.shape), GRID) for image in images)
    assert not find_shifts(replace(create_phantom_exam(LESION, curve=(1, 1)), phases=phases), BOX).any()


def test_motion_within_a_single_slice():
    grid = Grid.from_steps((1, 80, 80), (3, 0.8, 0.8), (-32, -32, 1))
    shifts = np.array([[2, -1, 0], [0, 0, 0], [0, 0, 0], [-1.5, 3, 0]])
    found = find_shifts(
        shift_phases(create_phantom_exam(create_ball_mask((0, 0, 1), 8, grid), grid=grid), shifts), BOX
    )
    assert found == pytest.approx(shifts, abs=0.4)


def test_correction_removes_false_wash_out():
    series = shift_phases(create_phantom_exam(LESION, curve=(1.2, 1.6)), [[-2, 1, 0], [0, 0, 0], [4, 0, 2]])
    corrected = segment_breast(series, [BOX])
    assert compute_result_dice(corrected, LESION) > 0.9
    assert corrected.grid.matches(GRID)
    assert corrected.lesions[0]["motion_mm"] == pytest.approx(np.hypot(4, 2), abs=0.3)
    assert corrected.lesions[0]["washout_share"] < 0.02
    left = measure_kinetics(series, Volume(LESION, GRID), BreastSettings(correct_motion=False))
    assert {column.name: value for column, value in left.values.items()}["washout_share"] > 0.25
    assert "not corrected" in left.notes[0]
