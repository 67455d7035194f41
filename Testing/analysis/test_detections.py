"""A detection gives way to a prompted lesion that it overlaps."""

from types import SimpleNamespace

import numpy as np
import pytest

from tumorseg.analysis.detections import find_superseded_detections
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import DOUBTFUL, FOUND, LesionSegmentation

GRID = Grid.from_steps((4, 4, 100), (2.5, 0.8, 0.8))


def create_candidate(start, stop, status=FOUND):
    """Return a candidate whose mask is the columns ``start`` to ``stop`` of ``GRID``."""
    mask = Volume(np.ones(GRID.shape, bool), GRID).crop((slice(None), slice(None), slice(start, stop)))
    return SimpleNamespace(segment=lambda corrections: LesionSegmentation(mask, mask, status=status))


@pytest.mark.parametrize(("status", "expected"), [(FOUND, {0, 2}), (DOUBTFUL, set())])
def test_overlap_is_relative_to_smaller_mask(status, expected):
    detected = [create_candidate(*columns) for columns in ((0, 90), (18, 40), (16, 40), (60, 70))]
    assert find_superseded_detections([create_candidate(10, 20, status)], detected) == expected
