import numpy as np
import pytest

from tumorseg import Grid, Volume
from tumorseg.liver.ray_model.blob_features import compute_blob_features
from tumorseg.liver.ray_model.blobs import find_blobs
from tumorseg.liver.ray_model.patch_cache import PatchCache

GRID = Grid.from_steps((41, 101, 101), (2.5, 1.2, 1.2), (-60, -60, -50))


def create_ball(centre, radius):
    return np.linalg.norm(GRID.compute_centres_ras() - centre, axis=-1) <= radius


def create_noisy_ct(hu):
    return Volume((hu + np.random.default_rng(0).normal(0, 8, GRID.shape)).astype(np.int16), GRID)


def test_the_strongest_blob_is_the_ball_not_the_edge_of_the_liver():
    hu = np.where(create_ball((0, 0, 0), 50), 110 - 30 * create_ball((20, -12, 5), 8), -100)
    blobs = find_blobs(PatchCache(create_noisy_ct(hu)), GRID.compute_corners_ras(), [8.0], 1)
    assert np.linalg.norm(blobs.centres_ras[0] - (20, -12, 5)) < 4


def test_blob_features_are_invariant_to_a_half_turn():
    hu = 110.0 - 40 * create_ball((3, 2, 0), 7) + 60 * create_ball((14, 0, 0), 4)
    one, other = (
        compute_blob_features(PatchCache(Volume(a, GRID)), np.zeros((1, 3)), 3.5)
        for a in (hu, hu[:, ::-1, ::-1])
    )
    assert one == pytest.approx(other, abs=1e-3)
