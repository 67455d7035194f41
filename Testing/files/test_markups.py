import json

import numpy as np
import pytest

from tumorseg.errors import InputError
from tumorseg.files import markups
from tumorseg.files.markups import read_points, read_prompts
from tumorseg.imaging.prompts import Box, Line, Point

LINE = {"type": "Line", "controlPoints": [{"position": [1, 2, 3]}, {"position": [4, 5, 6]}]}
ROI = {"type": "ROI", "center": [1, 2, 3], "size": [10, 20, 0]}
POINTS = {"type": "Fiducial", "controlPoints": [{"position": [7, 8, 9]}, {"position": [1, 1, 1]}]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lésion 1.mrk.json"


def write_markup_file(path, *items, encoding="utf-8"):
    path.write_text(json.dumps({"markups": items}), encoding=encoding)
    return path


def save_with_slicer(node, path, system):
    import slicer

    storage = node.CreateDefaultStorageNode()
    storage.UnRegister(None)
    storage.SetFileName(str(path))
    storage.SetCoordinateSystem(getattr(slicer.vtkMRMLStorageNode, f"CoordinateSystem{system}"))
    assert storage.WriteData(node)
    assert json.loads(path.read_text())["markups"][0]["coordinateSystem"] == system
    return path


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_rotated_roi_agrees_with_slicer(path, system):
    import vtk

    from support.mrml import create_empty_scene

    node = create_empty_scene().AddNewNodeByClass("vtkMRMLMarkupsROINode")
    node.SetSize(10, 20, 30)
    pose = vtk.vtkTransform()
    pose.Translate(1, 2, 3)
    pose.RotateWXYZ(40, 1, 2, 3)
    node.GetObjectToNodeMatrix().DeepCopy(pose.GetMatrix())
    (box,) = read_prompts(save_with_slicer(node, path, system))
    points = np.random.default_rng(0).uniform(-15, 15, (300, 3))
    inside = (np.abs((points - box.centre_ras) @ np.transpose(box.axes_ras)) < np.divide(box.size_mm, 2)).all(
        axis=1
    )
    assert 30 < inside.sum() < 270
    assert inside.tolist() == [node.IsPointInROIWorld(point.tolist()) for point in points]


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_lines_and_points_saved_by_slicer_are_read(path, system):
    from support.mrml import create_empty_scene

    scene = create_empty_scene()
    line, points = (scene.AddNewNodeByClass(f"vtkMRMLMarkups{kind}Node") for kind in ("Line", "Fiducial"))
    for position in ((1, 2, 3), (4, 5, 6)):
        line.AddControlPoint(position)
    for x in range(4):
        points.AddControlPoint(x, 2, 3)
    points.UnsetNthControlPointPosition(1)
    points.SetNthControlPointPositionMissing(2)
    assert read_prompts(save_with_slicer(line, path, system)) == [Line((1, 2, 3), (4, 5, 6))]
    assert read_points(save_with_slicer(points, path, system)) == [(0, 2, 3), (3, 2, 3)]


@pytest.mark.parametrize("kind", ["ROI", "Line", "Fiducial"])
def test_unplaced_markup_is_refused(path, kind):
    from support.mrml import create_empty_scene

    node = create_empty_scene().AddNewNodeByClass(f"vtkMRMLMarkups{kind}Node")
    with pytest.raises(InputError, match="no placed markup"):
        read_prompts(save_with_slicer(node, path, "LPS"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompts_keep_file_order(path, encoding):
    assert read_prompts(write_markup_file(path, POINTS, ROI, LINE, encoding=encoding)) == [
        Point((-7, -8, 9)),
        Point((-1, -1, 1)),
        Box((-1, -2, 3), (10, 20, 0), ((-1, 0, 0), (0, -1, 0), (0, 0, 1))),
        Line((-1, -2, 3), (-4, -5, 6)),
    ]


@pytest.mark.parametrize("units", ["um", ["um", "UCUM", "micrometer"]])
def test_micrometres_are_converted(path, units):
    (box,) = read_prompts(
        write_markup_file(path, ROI | {"coordinateUnits": units, "coordinateSystem": "ras"})
    )
    assert (*box.centre_ras, *box.size_mm) == pytest.approx((0.001, 0.002, 0.003, 0.01, 0.02, 0))


@pytest.mark.parametrize(
    ("markup", "message"),
    [
        (LINE | {"type": "ClosedCurve"}, "type 'ClosedCurve'"),
        (LINE | {"controlPoints": LINE["controlPoints"][:1]}, "1 of its 2 ends"),
        (LINE | {"coordinateSystem": "IJK"}, "coordinateSystem is 'IJK'"),
        (LINE | {"coordinateUnits": "inch"}, "coordinateUnits is 'inch'"),
        (POINTS | {"controlPoints": [{"position": [1, 2]}]}, "three numbers"),
        (POINTS | {"controlPoints": [{"position": "123"}]}, "three numbers"),
        (POINTS | {"controlPoints": [{"position": [1, 2, float("nan")]}]}, "finite"),
        (ROI | {"orientation": [0] * 9}, "orientation"),
        (ROI | {"insideOut": True}, "inside out"),
        ({"type": "ROI"}, "missing or malformed"),
        (None, "missing or malformed"),
    ],
)
def test_invalid_markup_is_reported_by_number(path, markup, message):
    with pytest.raises(InputError, match=f"markup 2: .*{message}"):
        read_prompts(write_markup_file(path, LINE, markup))


@pytest.mark.parametrize(
    "content", [b"", b'{"markups": [', b"[]", b"\xff\xd8\xff", b"[" * 100_000], ids=range(5)
)
def test_non_markups_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="as Slicer saves it"):
        read_prompts(path)


def test_missing_file_is_refused(path):
    with pytest.raises(InputError, match="check the path"):
        read_prompts(path)


def test_line_is_refused_as_correction_points(path):
    with pytest.raises(InputError, match="must be in a point list"):
        read_points(write_markup_file(path, LINE))


def test_oversized_file_is_refused(path, monkeypatch):
    monkeypatch.setattr(markups, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="over"):
        read_prompts(write_markup_file(path, LINE))
