import numpy as np
import pytest

from support.runs import create_two_ball_ct
from tumorseg import follow_up, measure_segmentation
from tumorseg.reports.response_plots import plot_matches


def test_sagittal_visits_show_whole_diameter():
    sagittal_steps_mm = np.array([[2.0, 0, 0], [0, 0, -1], [0, -1, 0]])
    ct, labels = create_two_ball_ct(sagittal_steps_mm, (30, 60, 60))
    result = measure_segmentation(ct, labels, organ="liver")
    axes = plot_matches(follow_up([result, result], aligned=True, allow_same_scan=True)).axes[0]
    contour = np.concatenate([path.vertices for path in axes.collections[0].get_paths()])
    diameter_pixels = np.linalg.norm(np.diff(axes.lines[0].get_xydata(), axis=0))
    assert diameter_pixels == pytest.approx(np.ptp(contour, axis=0).max(), rel=0.1)
