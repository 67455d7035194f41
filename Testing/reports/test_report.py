import io
import re
from base64 import b64decode
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from support.runs import BALLS, create_two_ball_ct, measure_two_balls
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import format_cell
from tumorseg.reports.page import write_report
from tumorseg.reports.views import SliceRenderer

AXIAL = np.array([[0, 0, 2.0], [0, -1, 0], [-1, 0, 0]])
GRIDS = {
    "axial": (AXIAL, (30, 60, 60), "Axial"),
    "stored otherwise": (-AXIAL[[2, 0, 1]], (60, 30, 60), "Axial"),
    "sagittal": (np.array([[2.0, 0, 0], [0, 0, -1], [0, -1, 0]]), (30, 60, 60), "Sagittal"),
    "oblique": (Rotation.from_euler("xz", (8, 10), degrees=True).apply(AXIAL), (30, 60, 60), "Axial"),
}


def decode_pixels(view):
    return np.array(Image.open(io.BytesIO(b64decode(view.image_url.split(",")[1]))))


def parse_contour_points(view, number):
    (path,) = (contour.path for contour in view.contours if contour.number == number)
    return np.array(re.findall(r"(-?[\d.]+),(-?[\d.]+)", path), float)


@pytest.mark.parametrize(("steps_mm", "shape", "acquired"), GRIDS.values(), ids=GRIDS)
def test_views_are_radiological_and_to_scale(steps_mm, shape, acquired):
    ct, labels = create_two_ball_ct(steps_mm, shape)
    centre, radius = BALLS[1]
    right_anterior_superior = (ct.grid.compute_centres_ras() - centre > -5).all(axis=-1) & (labels.array == 0)
    result = measure_segmentation(
        Volume(ct.array + 100 * right_anterior_superior, ct.grid), labels, organ="liver"
    )
    views = SliceRenderer(result).render_close_ups(result.lesions[0])
    assert [view.plane for view in views if view.diameters] == [acquired]
    for view in views:
        grey = decode_pixels(view)
        assert grey[40, 40] > max(grey[40, 120], grey[120, 40], grey[120, 120]) + 50
        mm = view.scale_mm / view.scale_length
        outline = parse_contour_points(view, 1)
        assert np.ptp(outline, axis=0) * mm == pytest.approx([2 * radius] * 2, abs=2.1)
        dark = np.argwhere((grey > 0) & (grey < 130))[:, ::-1] / 1.6
        dark = dark[np.linalg.norm(dark - 50, axis=1) < 20]
        assert dark.mean(axis=0) == pytest.approx((outline.min(axis=0) + outline.max(axis=0)) / 2, abs=1.6)
    x1, y1, x2, y2 = views[0].diameters[0]
    assert np.hypot(x2 - x1, y2 - y1) * mm == pytest.approx(
        result.lesions[0]["longest_diameter_mm"], abs=0.05
    )


def test_one_slice_has_one_view():
    result = measure_two_balls(shape=(1, 44, 56))
    (view,) = SliceRenderer(result).render_close_ups(result.lesions[0])
    assert view.plane == "Axial" and len(parse_contour_points(view, 1)) > 20


def test_the_page_is_self_contained_and_text_stays_text(tmp_path):
    result = measure_two_balls()
    named = replace(result.lesions[0], name="<b>one</b>")
    result = replace(result, lesions=(named,), run_notes=("<b>note</b>",), model={"terms": "<b>terms</b>"})
    write_report(result, tmp_path / "report.html", title="<b>007</b>")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(f"&lt;b&gt;{text}" in page for text in ("one", "note", "terms", "007"))
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="(.*?)"', page))
    assert "For research, not diagnosis" in page
    assert f">{format_cell(named['volume_ml'])}<" in page


def test_rounding():
    cells = [None, 7, "ok", 0.0, 0.012345, 2.0, 99.96, 12345.6]
    assert list(map(format_cell, cells)) == ["", "7", "ok", "0", "0.0123", "2.00", "100", "12346"]
