import numpy as np
import pytest
from medpy.metric import binary as medpy
from scipy import ndimage

from tumorseg.analysis.comparison import compare
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

SPACING_MM = (2.5, 1.5, 1.2)
GRID = Grid.from_steps((24, 56, 60), SPACING_MM, (-40, 12, 300))


def create_label_map(rng):
    """Boxes that touch, overlap or lie apart, with a margin for the widest band."""
    labels = np.zeros(GRID.shape, np.uint8)
    for label in range(1, 13):
        start, size = rng.integers((5, 8, 10), (16, 41, 43)), rng.integers(1, (4, 8, 8))
        labels[tuple(map(slice, start, start + size))] = label
    return labels


@pytest.mark.parametrize("seed", range(6))
def test_whole_row_matches_dense_computation(seed):
    rng = np.random.default_rng(seed)
    reference = create_label_map(rng)
    labels = np.maximum(np.roll(reference, (1, 2), axis=(1, 2)) * (reference % 4 > 0), create_label_map(rng))
    mask, truth = labels > 0, reference > 0
    depths_mm = sum(ndimage.distance_transform_edt(side, SPACING_MM) for side in (truth, ~truth))
    expected = {
        "dice": medpy.dc(mask, truth),
        "volume_ml": mask.sum() * np.prod(SPACING_MM) / 1000,
        "mean_surface_distance_mm": medpy.assd(mask, truth, SPACING_MM),
        "max_surface_distance_mm": medpy.hd(mask, truth, SPACING_MM),
        **{
            f"band_error_{width_mm}mm_percent": 100 * (mask != truth)[depths_mm <= width_mm].mean()
            for width_mm in (2, 5, 10)
        },
    }
    whole = compare(Volume(labels, GRID), Volume(reference, GRID)).records()[0]
    assert {name: whole[name] for name in expected} == pytest.approx(expected)


def test_two_empty_label_maps_agree_exactly():
    empty = Volume(np.zeros(GRID.shape, np.uint8), GRID)
    (whole,) = compare(empty, empty).records()
    assert (whole["dice"], whole["volume_ml"]) == (1, 0)
