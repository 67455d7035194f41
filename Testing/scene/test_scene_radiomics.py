import numpy as np
import pytest

from support.mrml import add_segments, paint_segment
from tumorseg import LiverSettings, RadiomicsSettings, Volume

pytest.importorskip("mirp")

PARAMETERS = {"radiomics": True, "radiomics_spacing_mm": 2}


def test_features_follow_an_edit(logic, liver, ct, marks):
    result = logic.segmentLiver(ct, marks[:1], settings=LiverSettings(**PARAMETERS))
    (before,) = result.lesions
    grid = liver.image.grid.crop(liver.image.grid.compute_window(before.centreWorld, 22))
    paint_segment(result.segmentationNode, before.segmentId, Volume(np.ones(grid.shape, bool), grid))
    logic.measureAgain(result)
    (after,) = result.lesions
    assert after["volume_ml"] > 1.5 * before["volume_ml"]
    for lesion in (before, after):
        assert lesion["ibsi_morph_vol_approx"] == pytest.approx(1000 * lesion["volume_ml"], rel=0.1)


def test_measure_adds_features_to_the_table(logic, scene, liver, ct):
    segmentation_node = add_segments(
        scene, ct, {"A": Volume(liver.reference.array == 1, liver.reference.grid)}
    )
    result = logic.measure(ct, segmentation_node, settings=RadiomicsSettings(**PARAMETERS))
    assert result.tableNode.GetTable().GetColumnByName("ibsi_image_cm_contrast").GetValue(0) > 0
