import numpy as np
import pytest
from medpy.metric import binary as medpy
from scipy import ndimage
from scipy.spatial.distance import cdist

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import (
    HUMAN_ERRORS,
    compute_agreement,
    compute_band_errors_percent,
    compute_challenge_score,
    compute_dice,
)

SPACING = (2.5, 0.8, 0.7)


def create_blobs(seed, shape=(14, 30, 32)):
    rng = np.random.default_rng(seed)
    shared, own = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 1, 3, 3))
    grid = Grid.from_steps(shape, SPACING, (-40, 12, 300))
    return Volume(shared + 0.6 * own > 0.04, grid), Volume(shared > 0.04, grid)


def index_by_name(row):
    return {column.name: value for column, value in row.items()}


@pytest.mark.parametrize("shape", [(14, 30, 32), (1, 50, 50)])
@pytest.mark.parametrize("seed", range(4))
def test_matches_medpy(seed, shape):
    mask, reference = create_blobs(seed, shape)
    a, b = mask.array.squeeze(), reference.array.squeeze()
    spacing = SPACING[-a.ndim :]
    one_way = getattr(medpy, "__surface_distances")
    distances = np.concatenate([one_way(a, b, spacing), one_way(b, a, spacing)])
    row = index_by_name(compute_agreement(mask, reference))
    del row["challenge_score"]
    assert compute_dice(a, b) == pytest.approx(medpy.dc(a, b))
    assert row == pytest.approx(
        {
            "dice": medpy.dc(a, b),
            "overlap_error_percent": 100 * (1 - medpy.jc(a, b)),
            "volume_difference_percent": 100 * abs(medpy.ravd(a, b)),
            "mean_surface_distance_mm": medpy.assd(a, b, spacing),
            "rms_surface_distance_mm": np.sqrt(np.mean(distances**2)),
            "max_surface_distance_mm": medpy.hd(a, b, spacing),
            "hd95_mm": medpy.hd95(a, b, spacing),
            "surface_dice": np.mean(distances <= 2),
        }
    )


def test_score_of_the_papers_mean_errors():
    errors = dict(zip(HUMAN_ERRORS, (25.2, 14.3, 1.4, 1.6, 6.9), strict=True))
    assert compute_challenge_score(errors) == pytest.approx(78.2, abs=0.05)


@pytest.mark.parametrize(("factor", "expected"), [(0, 100), (1, 90), (20, 0)])
def test_score_of_multiples_of_the_human_errors(factor, expected):
    errors = {column: factor * error for column, error in HUMAN_ERRORS.items()}
    assert compute_challenge_score(errors) == pytest.approx(expected)


def test_crops_axis_order_and_finer_grids_change_nothing():
    mask, reference = create_blobs(7)
    expected = index_by_name(compute_agreement(mask, reference))
    turned = Grid.from_steps(mask.grid.shape[::-1], mask.grid.steps_mm[::-1], mask.grid.to_ras((0, 0, 0)))
    finer = Grid.from_steps(
        np.multiply(mask.grid.shape, (3, 1, 1)), (2.5 / 3, 0.8, 0.7), mask.grid.to_ras((-1 / 3, 0, 0))
    )
    for same in (
        mask.crop_to_foreground(),
        Volume(mask.array.T, turned).crop((slice(None, None, -1),) * 3),
        Volume(mask.array.repeat(3, axis=0) * np.uint8(5), finer),
    ):
        assert index_by_name(compute_agreement(same, reference.crop_to_foreground())) == pytest.approx(
            expected
        )


def test_a_mask_beyond_the_references_grid_counts_in_full():
    cube = np.ones((4, 4, 4), bool)
    here, far = (Volume(cube, Grid.from_steps(cube.shape, (1, 1, 1), (x, 0, 0))) for x in (0, 5000))
    row = index_by_name(compute_agreement(far, here))
    assert (row["dice"], row["volume_difference_percent"], row["max_surface_distance_mm"]) == (0, 0, 5000)


@pytest.mark.parametrize(
    ("has_mask", "has_reference", "expected"),
    [
        (False, True, {"dice": 0, "volume_difference_percent": 100, "hd95_mm": None}),
        (True, False, {"dice": 0, "volume_difference_percent": None}),
        (False, False, {"dice": 1, "challenge_score": 100}),
    ],
)
def test_agreement_with_empty_masks(has_mask, has_reference, expected):
    blob, _ = create_blobs(0)
    mask, reference = (Volume(blob.array & is_filled, blob.grid) for is_filled in (has_mask, has_reference))
    assert expected.items() <= index_by_name(compute_agreement(mask, reference)).items()


def test_dice_of_two_empty_arrays_is_one():
    assert compute_dice(np.zeros(3), np.zeros(3)) == 1


def test_empty_reference_has_no_band_error():
    mask, _ = create_blobs(0)
    assert compute_band_errors_percent(mask, Volume(np.zeros_like(mask.array), mask.grid), [2]) == [None]


def test_band_errors_match_brute_force():
    small = create_blobs(3, (5, 12, 12))
    grid = Grid.from_steps((11, 28, 28), SPACING)
    mask, reference = (Volume(np.pad(volume.array, [(3, 3), (8, 8), (8, 8)]), grid) for volume in small)
    points, truth = grid.compute_centres_ras().reshape(-1, 3), reference.array.ravel()
    apart = cdist(points[truth], points[~truth])
    depth = np.empty(len(truth))
    depth[truth], depth[~truth] = apart.min(axis=1), apart.min(axis=0)
    wrong = mask.array.ravel() != truth
    expected = [100 * wrong[depth <= width].mean() for width in (1, 3, 5.1)]
    assert min(expected) > 0
    assert compute_band_errors_percent(mask, reference, (1, 3, 5.1)) == pytest.approx(expected)


def test_band_narrower_than_a_voxel_has_no_error():
    assert compute_band_errors_percent(*create_blobs(3), (0.5,)) == [None]
