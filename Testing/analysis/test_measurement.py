import numpy as np
import pytest

from support.runs import BALLS, create_two_ball_ct
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.segments import Segment, create_empty_mask
from tumorseg.imaging.volume import Volume


@pytest.mark.parametrize(
    "grid", [{}, {"steps_mm": -np.eye(3) * 0.7, "shape": (80, 60, 50)}], ids=["same grid", "another grid"]
)
def test_balls_measure_as_balls(grid):
    result = measure_segmentation(create_two_ball_ct()[0], create_two_ball_ct(**grid)[1])
    assert [lesion.number for lesion in result.lesions] == list(BALLS)
    for lesion, (centre, radius) in zip(result.lesions, BALLS.values(), strict=True):
        assert lesion["volume_ml"] == pytest.approx(4 / 3 * np.pi * radius**3 / 1000, rel=0.08)
        assert lesion["longest_diameter_mm"] == pytest.approx(2 * radius, abs=1.2)
        assert [lesion[f"centroid_{axis}_mm"] for axis in "ras"] == pytest.approx(centre, abs=0.4)
        assert lesion["intensity_median"] == 40
    assert any("resampled" in note for note in result.notes) == bool(grid)


def test_overlapping_empty_and_split_segments_are_each_reported():
    ct, labels = create_two_ball_ct()
    both, one = (Volume(mask, ct.grid) for mask in (labels.array > 0, labels.array == 1))
    segments = [
        Segment(1, "Both", both),
        Segment(2, "One", one),
        Segment(3, "None", create_empty_mask(ct.grid)),
    ]
    result = measure_segmentation(ct, segments)
    assert [(row["segment"], row["volume_ml"]) for row in result.table.records()] == [
        ("Both", pytest.approx(both.array.sum() * 0.002)),
        ("One", pytest.approx(one.array.sum() * 0.002)),
        ("None", None),
    ]
    for note, words in zip(result.notes, ["overlap", "2 separate parts", "no voxel"], strict=True):
        assert words in note


def test_segment_outside_image_reports_lost_fraction():
    ct, labels = create_two_ball_ct()
    result = measure_segmentation(ct.crop(np.s_[:11, :, :]), Volume(labels.array == 1, ct.grid))
    assert result.notes == [
        "Lesion 1: 50% of it lies outside the image and is not measured.",
        "Lesion 1: it reaches the edge of the image, so its size may be too small.",
    ]
    assert result.lesions[0]["at_image_edge"] == "yes"
    assert measure_segmentation(ct, labels).lesions[0]["at_image_edge"] == "no"


def test_invalid_segmentations_are_refused():
    ct, labels = create_two_ball_ct()
    elsewhere = Grid.from_steps(ct.grid.shape, ct.grid.steps_mm, (500, 0, 0))
    for image, segmentation, cause in [
        (ct, Volume(labels.array * 0, ct.grid), "empty"),
        (ct, Volume(labels.array / 2, ct.grid), "not all integers"),
        (ct, Volume(labels.array, elsewhere), "outside the image"),
        (Volume(np.where(labels.array, np.nan, 0), ct.grid), labels, "NaN"),
    ]:
        with pytest.raises(InputError, match=cause):
            measure_segmentation(image, segmentation)
