import numpy as np
import pytest

from tumorseg import Grid, Volume
from tumorseg.imaging.resampling import resample_by_averaging

VOLUME = Volume(np.random.default_rng(0).normal(0, 1, (6, 12, 8)), Grid.from_steps((6, 12, 8), (3, 1, 2)))


def test_coarser_grid_gets_block_means_of_clipped_values():
    grid = Grid.from_steps((3, 4, 2), (6, 3, 8), VOLUME.grid.to_ras((0.5, 1, 1.5)))
    expected = VOLUME.array.clip(-1, 1).reshape(3, 2, 4, 3, 2, 4).mean(axis=(1, 3, 5))
    assert resample_by_averaging(VOLUME, grid, (-1, 1)) == pytest.approx(expected, abs=1e-5)


def test_finer_grid_gets_linear_interpolation_and_the_edge_continues():
    grid = Grid.from_steps((20, 20, 30), (1.1, 0.7, 0.9), (-3, -1, -2))
    assert resample_by_averaging(VOLUME, grid, (-9, 9)) == pytest.approx(
        VOLUME.sample_points(grid.compute_centres_ras()), abs=1e-5
    )
