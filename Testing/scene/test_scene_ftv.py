"""FTV regions through the logic class."""

from dataclasses import replace

import numpy as np
import pytest

from support.mrml import add_prompt
from tumorseg.analysis.breast import segment_breast
from tumorseg.imaging.prompts import Point


@pytest.fixture
def omit_box(breast):
    return replace(breast[1], centre_ras=np.add(breast[1].centre_ras, (21, 0, 0)))


@pytest.fixture
def expected_ml(breast, omit_box):
    return segment_breast(breast[0], [breast[1]], ftv_omit=[omit_box]).lesions[0]["ftv_ml"]


def segment_from_point(logic, phases, breast, **options):
    return logic.segmentBreast(phases, Point(breast[1].centre_ras), times=breast[0].times_s, **options)


def get_ftv_ml(result):
    return result.table.records()[0]["ftv_ml"]


def test_segment_takes_roi_nodes(scene, logic, phases, breast, omit_box, expected_ml):
    nodes = {"ftvBoxes": add_prompt(scene, breast[1]), "ftvOmit": [add_prompt(scene, omit_box)]}
    assert get_ftv_ml(segment_from_point(logic, phases, breast, **nodes)) == pytest.approx(expected_ml)


def test_measure_takes_regions(logic, phases, breast, omit_box, expected_ml):
    node = segment_from_point(logic, phases, breast).segmentationNode
    result = logic.measure(phases, node, times=breast[0].times_s, ftvBoxes=breast[1], ftvOmit=omit_box)
    assert get_ftv_ml(result) == pytest.approx(expected_ml)


def test_new_regions_apply_to_accepted_lesion(logic, phases, breast, omit_box, expected_ml):
    result = segment_from_point(logic, phases, breast)
    logic.accept(result, 1)
    segment_from_point(logic, phases, breast, ftvBoxes=breast[1], ftvOmit=omit_box, into=result)
    assert get_ftv_ml(result) == pytest.approx(expected_ml)


def test_withdrawn_regions_leave_accepted_lesion(logic, phases, breast, omit_box):
    expected_ml = get_ftv_ml(segment_from_point(logic, phases, breast))
    result = segment_from_point(logic, phases, breast, ftvBoxes=breast[1], ftvOmit=omit_box)
    logic.accept(result, 1)
    segment_from_point(logic, phases, breast, into=result)
    assert get_ftv_ml(result) == pytest.approx(expected_ml)


def test_ftv_map_has_ser_colours(logic, phases, breast):
    table = (
        segment_from_point(logic, phases, breast, maps=True)
        .mapNodes["ftv_ser"]
        .GetDisplayNode()
        .GetColorNode()
    )
    colour = [0.0] * 4
    table.GetColor(4, colour)
    assert (table.GetColorName(4), colour) == ("SER 1.3 to 1.75", [1, 0, 0, 1])
