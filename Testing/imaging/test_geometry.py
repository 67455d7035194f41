from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.itk import from_sitk
from tumorseg import Box, DynamicSeries, Grid, InputError, Line, Point, Volume
from tumorseg.imaging.itk import to_sitk
from tumorseg.imaging.supervoxels import Supervoxels, compute_supervoxels


def create_oblique_volume(seed, shape=(5, 6, 7)):
    rng = np.random.default_rng(seed)
    steps = np.array([[3.0], [0.8], [0.8]]) * Rotation.random(random_state=seed).as_matrix()
    return Volume(
        rng.normal(size=shape).astype(np.float32), Grid.from_steps(shape, steps, rng.normal(0, 50, 3))
    )


def test_indices_are_kji_and_the_matrix_takes_ijk():
    grid = Grid((2, 3, 4), np.array([[-1, 0, 0, 10], [0, 2, 0, 20], [0, 0, 5, 30], [0, 0, 0, 1]]))
    assert grid.to_ras((1, 2, 3)).tolist() == [7, 24, 35]
    assert grid.to_index((7, 24, 35)) == pytest.approx([1, 2, 3])
    assert grid.spacing_mm.tolist() == [5, 2, 1]
    assert grid.voxel_volume_mm3 == pytest.approx(10)


@pytest.mark.parametrize("seed", range(3))
def test_canonical_orientation_is_independent_of_storage_order(seed):
    volume = create_oblique_volume(seed)
    expected = volume.reorient_to_canonical()
    for order, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        array = volume.array.transpose(order)
        grid = Grid.from_steps(array.shape, volume.grid.steps_mm[list(order)], volume.grid.to_ras((0, 0, 0)))
        stored = Volume(array, grid).crop(tuple(slice(None, None, sign) for sign in signs))
        assert np.array_equal(stored.reorient_to_canonical().array, expected.array)
        assert stored.reorient_to_canonical().grid.matches(expected.grid)
        assert np.array_equal(stored.reorient_to_canonical().reorient_like(stored.grid).array, stored.array)


@pytest.mark.parametrize("turned", [False, True])
def test_resampling_agrees_with_simpleitk(turned):
    volume = create_oblique_volume(1, (12, 30, 30))
    steps = (
        create_oblique_volume(2).grid.steps_mm / 3
        if turned
        else volume.grid.steps_mm * [[0.4], [-0.7], [1.3]]
    )
    grid = Grid.from_steps((3, 4, 5), steps, volume.grid.to_ras((5.2, 14.1, 13.6)))
    expected = from_sitk(sitk.Resample(to_sitk(volume), to_sitk(Volume(np.zeros(grid.shape), grid))))
    assert volume.resample_to(grid).array == pytest.approx(expected.array, abs=1e-4)
    assert volume.sample_points(grid.compute_centres_ras()) == pytest.approx(expected.array, abs=1e-4)


@pytest.mark.parametrize("start", [(-2, 3, -1), (9, -4, 27), (-9, 0, 0), (40, 0, 0)])
def test_a_window_beyond_the_edge_is_filled_as_simpleitk_fills_it(start):
    volume = create_oblique_volume(1, (12, 30, 30))
    grid = Grid.from_steps((5, 8, 6), volume.grid.steps_mm, volume.grid.to_ras(start))
    like = to_sitk(Volume(np.zeros(grid.shape), grid))
    expected = sitk.Resample(to_sitk(volume), like, sitk.Transform(), sitk.sitkNearestNeighbor, 7)
    assert np.array_equal(volume.resample_to(grid, order=0, fill=7).array, from_sitk(expected).array)


@pytest.mark.parametrize(
    ("shape", "spacing", "axis"),
    [
        ((9, 9, 9), (1, 1, 1), 0),
        ((9, 9, 9), (0.7, 0.7, 3), 2),
        ((9, 9, 9), (0.9, 0.5, 0.9), 1),
        ((9, 1, 9), (1, 1, 1), 1),
    ],
)
def test_the_slice_axis_follows_the_spacing(shape, spacing, axis):
    assert Grid.from_steps(shape, spacing).slice_axis == axis


def test_a_box_around_a_crop_selects_that_crop():
    grid, window = create_oblique_volume(3).grid, (slice(1, 3), slice(2, 6), slice(0, 4))
    assert grid.compute_window(Box.from_grid(grid.crop(window)).get_extreme_points_ras()) == window


@pytest.mark.parametrize(
    "make",
    [
        lambda: Point((1, 2)),
        lambda: Point((1, 2, np.nan)),
        lambda: Line((1, 2, 3), (1, 2, 3)),
        lambda: Box((0, 0, 0), (5, 0, 0)),
        lambda: Volume.from_array(np.zeros((2, 2)), np.eye(4)),
        lambda: Volume.from_array(np.zeros((2, 2, 2)), np.zeros((4, 4))),
        lambda: DynamicSeries([create_oblique_volume(0)]),
        lambda: DynamicSeries([create_oblique_volume(0)] * 3, (0, 90, 90)),
        lambda: DynamicSeries([create_oblique_volume(0)] * 3, (0, 90)),
        lambda: DynamicSeries([create_oblique_volume(0)] * 3, (0, 90, 180), 100),
    ],
)
def test_invalid_geometry_and_times_are_refused(make):
    with pytest.raises(InputError):
        make()


@pytest.mark.parametrize(
    ("times", "injection", "elapsed"),
    [
        ((0, 90, 180), None, [90, 180]),
        ((0, 1371, 1493), None, [122, 244]),
        ((0, 385, 702), None, [385, 702]),
        ((0, 1371, 1493), 1300, [71, 193]),
    ],
)
def test_enhancement_starts_by_the_stated_rule(times, injection, elapsed):
    assert (
        DynamicSeries([create_oblique_volume(0)] * 3, times, injection).compute_elapsed_s().tolist()
        == elapsed
    )


def test_region_means_and_adjacency_match_a_plain_count():
    rng = np.random.default_rng(0)
    regions, values, areas = (
        Supervoxels.from_labels(2 * rng.integers(6, size=(3, 4, 5))),
        rng.random((3, 4, 5)),
        (1, 2, 4),
    )
    assert regions.mean(values) == pytest.approx([values[regions.labels == n].mean() for n in range(6)])
    expected = {}
    for index, axis in product(np.ndindex(3, 4, 5), range(3)):
        other = tuple(np.add(index, np.eye(3, dtype=int)[axis]))
        if other[axis] < values.shape[axis] and regions.labels[index] != regions.labels[other]:
            pair = tuple(sorted((regions.labels[index], regions.labels[other])))
            expected[pair] = expected.get(pair, 0) + areas[axis]
    edges, shared = regions.compute_adjacency(areas)
    assert dict(zip(map(tuple, edges), shared, strict=True)) == expected


def test_supervoxels_do_not_cross_a_clear_edge():
    ball = np.linalg.norm(np.indices((20, 20, 20)) - 9.3, axis=0) < 6
    assert set(compute_supervoxels(100.0 * ball, 200, contrast=10).mean(ball).round(3)) == {0, 1}
