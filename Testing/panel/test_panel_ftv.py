"""The Breast tab's FTV box, omit regions and FTV map."""

import numpy as np
import pytest
import slicer

from support.mrml import add_prompt
from support.visits import A, create_breast_exam
from tumorseg.imaging.prompts import Box
from tumorseg.scene.nodes.exam import add_image

BALL_ML = np.pi / 6 * 2.4**3
"""The FTV of the exam's tumour, a ball of 24 mm."""


@pytest.fixture
def exam(desktop):
    return add_image(desktop.scene, create_breast_exam(24), "MRI")


@pytest.fixture
def page(panel, user, exam):
    user.draw_markup(panel.breast.placer.ui.pointButton, A)
    return panel.breast


def read_ftv_ml(page):
    return float(page.ui.ftvSummary.text.split()[2])


def draw_over_right_half(user, button):
    user.draw_markup(button, np.add(A, (0, -20, 0)), np.add(A, (20, 20, 0)))


def test_ftv_box_is_three_dimensional(page, user):
    user.draw_markup(page.ui.ftvBoxButton, np.add(A, (-20, -18, 0)), np.add(A, (20, 18, 0)))
    (box,) = page.result.record.ftv_boxes
    assert sorted(box.size_mm) == pytest.approx([36, 40, 40], abs=2)
    assert read_ftv_ml(page) == pytest.approx(BALL_ML, rel=0.1)


def test_omit_region_is_left_out_until_cleared(page, user):
    whole_ml = read_ftv_ml(page)
    draw_over_right_half(user, page.ui.ftvOmitButton)
    assert read_ftv_ml(page) == pytest.approx(whole_ml / 2, rel=0.15)
    user.click_button(page.ui.ftvClearButton)
    assert read_ftv_ml(page) == whole_ml


def test_regions_of_scripted_result_survive_next_run(desktop, panel, user, exam):
    prompt, omit = add_prompt(desktop.scene, Box(A, (34, 34, 34))), Box(np.add(A, (10, 0, 0)), (20, 40, 40))
    panel.session.logic.segmentBreast(exam, prompt, ftvOmit=[omit])
    user.click_button(panel.breast.advanced.outlineButton)
    assert read_ftv_ml(panel.breast) == pytest.approx(BALL_ML / 2, rel=0.15)


def test_ftv_map_shows_the_counted_voxels(desktop, page, user):
    layers = desktop.view.logic.GetSliceCompositeNode()
    user.click_button(page.ui.ftvMapButton)
    node = desktop.scene.GetNodeByID(layers.GetLabelVolumeID())
    map_ml = np.count_nonzero(slicer.util.arrayFromVolume(node)) * np.prod(node.GetSpacing()) / 1000
    assert map_ml == pytest.approx(read_ftv_ml(page), rel=0.01)
    user.click_button(page.ui.ftvMapButton)
    assert not layers.GetLabelVolumeID()
