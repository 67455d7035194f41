"""The Liver tab's button that needs no prompt."""

import re

import pytest

from support.contrast_phases import simulate_phase
from support.mrml import add_segments, add_volume
from support.panel_cases import create_liver_case
from support.runs import create_liver_sample


def test_button_segments_liver_and_lesions(desktop, panel, user):
    page, sample = panel.liver, create_liver_sample()
    add_volume(desktop.scene, sample.image)
    user.click_button(page.ui.segmentButton)
    assert len(user.read_table(page.review.lesionTable)) >= 2
    summary = user.reveal_widget(page.ui.scanSummary).text()
    liver_ml, burden_percent = map(float, re.findall(r": ([\d.]+)", summary))
    liver_count = sample.liver_mask.array.sum()
    assert "portal venous" in summary
    assert liver_ml == pytest.approx(liver_count * sample.image.grid.voxel_volume_mm3 / 1000, rel=0.2)
    assert burden_percent == pytest.approx(100 * (sample.reference.array > 0).sum() / liver_count, rel=0.4)


def test_empty_non_contrast_search_is_not_evaluable(desktop, panel, user):
    sample = create_liver_sample()
    ct = add_volume(desktop.scene, simulate_phase(sample.image, sample.liver_mask, liver_hu=55))
    add_segments(desktop.scene, ct, {"Liver": sample.liver_mask})
    user.click_button(panel.liver.ui.searchButton)
    assert user.message.startswith("Not evaluable: the contrast phase is non-contrast")
    assert "Tumour burden: not evaluable" in panel.liver.ui.scanSummary.text


def test_removing_last_prompt_starts_no_search(desktop, panel, user, ct):
    page = panel.liver
    user.draw_markup(page.placer.ui.pointButton, create_liver_case().get_centre_ras(3))
    desktop.scene.GetFirstNodeByName("Point").RemoveNthControlPoint(0)
    user.wait_until_idle()
    assert (page.result.lesions, page.result.liverNode, user.message) == ([], None, "")
