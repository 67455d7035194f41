import numpy as np
import pytest
from scipy.spatial.distance import pdist

from tumorseg import Grid, Line, Volume
from tumorseg.synthetic import prompts

GRID = Grid.from_steps((30, 56, 56), (2.5, 1.4, 1.4), (-38, -38, -36))
CENTRE_RAS, RADIUS_MM = (8, 5, 0), 14
MASK = Volume(
    np.linalg.norm(GRID.compute_centres_ras() - CENTRE_RAS, axis=-1) < RADIUS_MM, GRID
).crop_to_foreground()
EXTENT_MM = MASK.grid.spacing_mm * MASK.grid.shape


def sample_many(sample_prompt, *arguments, count=200, **options):
    rng = np.random.default_rng(0)
    return [sample_prompt(*arguments, rng, **options) for _ in range(count)]


def test_line_is_the_longest_in_plane_diameter_with_4_percent_error_at_each_end():
    diameter_mm = max(pdist(np.argwhere(section) * 1.4).max(initial=0) for section in MASK.array)
    lines = sample_many(prompts.sample_line, MASK)
    lengths_mm = [line.length_mm for line in lines]
    assert all(line.start_ras[2] == line.end_ras[2] for line in lines)
    assert np.mean(lengths_mm) == pytest.approx(diameter_mm, rel=0.02)
    assert np.std(lengths_mm) == pytest.approx(0.04 * np.sqrt(2) * diameter_mm, rel=0.2)


def test_perturbed_line_keeps_its_direction():
    rng = np.random.default_rng(0)
    ends = np.array(
        [prompts.perturb_line_length(Line((0, 0, 0), (50, 0, 0)), rng).end_ras for _ in range(200)]
    )
    assert ends.std(axis=0) == pytest.approx((2, 0, 0), rel=0.2)


def test_box_is_20_to_80_percent_larger_than_the_lesion():
    ratios = np.array([box.size_mm for box in sample_many(prompts.sample_box, MASK)]) / EXTENT_MM
    assert 1.2 <= ratios.min() < 1.3 and 1.7 < ratios.max() <= 1.8


def test_loose_box_is_three_times_the_lesion():
    for box in sample_many(prompts.sample_loose_box, MASK, GRID.pad(100), count=10):
        assert box.size_mm == pytest.approx(3 * EXTENT_MM)


def test_loose_box_is_clipped_to_the_image():
    (box,) = sample_many(prompts.sample_loose_box, MASK, MASK.grid, count=1)
    assert box.size_mm == pytest.approx(EXTENT_MM)


@pytest.mark.parametrize("axis", [0, 1])
def test_flat_box_lies_on_the_largest_section(axis):
    (box,) = sample_many(prompts.sample_flat_box, MASK, count=1, axis=axis)
    assert box.find_flat_side(GRID) == axis
    assert box.centre_ras[2 - axis] == pytest.approx(CENTRE_RAS[2 - axis], abs=GRID.spacing_mm[axis])


def test_voxel_box_has_its_margin_in_whole_voxels():
    box = prompts.sample_voxel_box(MASK, GRID, np.random.default_rng(0), (5, 5))
    assert box.size_mm == pytest.approx(EXTENT_MM + 2 * np.array([2, 4, 4]) * GRID.spacing_mm)


def test_point_lies_in_the_inner_40_percent_of_a_sphere():
    distances_mm = [
        np.linalg.norm(np.subtract(point.centre_ras, CENTRE_RAS))
        for point in sample_many(prompts.sample_point, MASK)
    ]
    assert max(distances_mm) == pytest.approx(0.4 * RADIUS_MM, abs=1.5)
