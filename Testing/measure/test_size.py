from itertools import permutations

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation
from scipy.special import elliprg

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.intensity import measure_intensity
from tumorseg.measure.size import measure_size

TILT = Rotation.from_euler("xyz", [20, -15, 30], degrees=True).as_matrix()
STEPS = {
    "isotropic": np.eye(3)[::-1],
    "thick": np.diag([5, 0.7, 0.7])[:, ::-1],
    "oblique and flipped": np.diag([-2.5, 0.8, -0.8])[:, ::-1] @ TILT,
    "sheared": np.array([[0, 1, 2.5], [0, 0.8, 0], [0.8, 0, 0]]),
    "sagittal": np.diag([3, 0.7, 0.7]),
}


def measure_by_name(mask):
    row, lines = measure_size(mask.crop_to_foreground(), mask.grid)
    return {column.name: value for column, value in row.items()}, lines


def get_position(row, name):
    return [row[f"{name}_{axis}_mm"] for axis in "ras"]


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("radii", [(12, 12, 12), (20, 12, 9)])
def test_ellipsoid_measures_match_closed_forms(steps, radii):
    rng = np.random.default_rng(0)
    grid = Grid.from_steps(np.ceil(50 / np.linalg.norm(steps, axis=1)).astype(int), steps, (-80, 30, 400))
    plane = steps[1:] / grid.spacing_mm[1:, None]
    volume = 4 / 3 * np.pi * np.prod(radii)
    area = 3 * volume * elliprg(*1 / np.square(radii))
    ratios = []
    for _ in range(8):
        turn = Rotation.random(None, rng).as_matrix()
        form, centre = turn / np.square(radii) @ turn.T, grid.to_ras(np.divide(grid.shape, 2) - rng.random(3))
        offsets = grid.compute_centres_ras() - centre
        row, _ = measure_by_name(Volume((offsets @ form * offsets).sum(axis=-1) <= 1, grid))
        long, short = 2 / np.sqrt(np.linalg.eigvalsh(plane @ form @ plane.T))
        truth = {
            "volume_ml": volume / 1000,
            "longest_diameter_mm": long,
            "perpendicular_diameter_mm": short,
            "diameter_3d_mm": 2 * radii[0],
            "largest_area_mm2": np.pi * long * short / 4,
            "sphericity": np.cbrt(36 * np.pi * volume**2) / area,
        }
        ratios.append([row[name] / value for name, value in truth.items()])
        assert get_position(row, "centroid") == pytest.approx(centre, abs=0.5)
    # The tip of a slanting lesion mostly falls between two thick slices, which shortens the 3D diameter.
    np.testing.assert_array_less(np.abs(np.mean(ratios, axis=0) - 1), [0.01, 0.02, 0.025, 0.035, 0.02, 0.01])
    worst = np.abs(np.subtract(ratios, 1)).max(axis=0)
    np.testing.assert_array_less(worst, [0.03, 0.05, 0.07, grid.spacing_mm[0] / (2 * radii[0]), 0.05, 0.03])


def create_blob(seed, steps):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(8, 24, 30)), 2)
    return Volume(noise > np.quantile(noise, 0.85), Grid.from_steps(noise.shape, steps, (10, -200, 35)))


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_diameters_match_brute_force(steps):
    for seed in range(5):
        mask = create_blob(seed, steps)
        row, (longest, _) = measure_by_name(mask)
        centres, pixel = mask.grid.compute_centres_ras(), mask.grid.spacing_mm[2]
        widest = max(pdist(c[m]).max(initial=0) for c, m in zip(centres, mask.array, strict=True))
        assert longest.length_mm == row["longest_diameter_mm"] == pytest.approx(widest + pixel / 2, rel=5e-4)
        assert row["diameter_3d_mm"] == pytest.approx(pdist(centres[mask.array]).max(), abs=1.5)


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_diameter_lines_form_a_cross_on_one_slice_of_the_mask(steps):
    for seed in range(5):
        mask = create_blob(seed, steps)
        _, (longest, perpendicular) = measure_by_name(mask)
        ends = np.vstack([longest.get_extreme_points_ras(), perpendicular.get_extreme_points_ras()])
        assert np.ptp(mask.grid.to_index(ends)[:, 0]) < 1e-9
        assert (ends[1] - ends[0]) @ (ends[3] - ends[2]) == pytest.approx(0, abs=1e-6)
        assert mask.sample_points(ends[:2], order=0).all()


def test_end_point_columns_match_diameter_lines():
    row, (_, perpendicular) = measure_by_name(create_blob(0, STEPS["sheared"]))
    assert get_position(row, "perpendicular_end") == list(perpendicular.end_ras)


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_size_does_not_depend_on_axis_order(steps):
    mask = create_blob(7, steps)
    expected, _ = measure_by_name(mask)
    for number, order in enumerate(permutations(range(3))):
        array = mask.array.transpose(order)
        stored = Volume(array, Grid.from_steps(array.shape, steps[list(order)], mask.grid.to_ras((0, 0, 0))))
        flips = tuple(slice(None, None, -1 if number >> axis & 1 else 1) for axis in range(3))
        assert measure_by_name(stored.crop(flips))[0] == pytest.approx(expected)


@pytest.mark.parametrize("axis", range(3))
def test_a_single_slice_has_no_3d_measures(axis):
    j, i = np.ogrid[-30.3:30, -30.6:30]
    array = np.expand_dims((j / 25) ** 2 + (i / 10) ** 2 <= 1, axis)
    row, _ = measure_by_name(Volume(array, Grid.from_steps(array.shape, (0.5, 0.5, 0.5))))
    assert row["volume_ml"] is row["diameter_3d_mm"] is row["sphericity"] is None
    assert (row["longest_diameter_mm"], row["perpendicular_diameter_mm"]) == pytest.approx((25, 10), abs=0.3)
    assert row["largest_area_mm2"] == pytest.approx(np.pi * 12.5 * 5, rel=0.01)


@pytest.mark.parametrize("window", [np.s_[2, 2, 2], np.s_[2, 2, :], np.s_[2, :, 2], np.s_[:, 2, 2], np.s_[2]])
def test_points_rods_and_sheets_are_measured(window):
    array = np.zeros((5, 6, 7), np.uint8)
    array[window] = 3
    row, _ = measure_by_name(Volume(array, Grid.from_steps(array.shape, (4, 1, 1))))
    assert row["volume_ml"] == pytest.approx(np.count_nonzero(array) * 0.004)
    assert 0 < row["perpendicular_diameter_mm"] <= row["longest_diameter_mm"] <= row["diameter_3d_mm"]
    assert row["diameter_3d_mm"] >= 4 * array.any(axis=(1, 2)).sum()
    assert 0 < row["sphericity"] <= 1


def test_intensity_statistics_of_known_values():
    row = measure_intensity(np.array([30000, 32000, 31000], np.int16), "HU")
    assert {column.unit for column in row} == {"HU"}
    assert {column.name.removeprefix("intensity_"): value for column, value in row.items()} == pytest.approx(
        {
            "mean": 31000,
            "sd": 1000 * np.sqrt(2 / 3),
            "median": 31000,
            "min": 30000,
            "p10": 30200,
            "p90": 31800,
            "max": 32000,
        }
    )
