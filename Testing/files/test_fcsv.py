import pytest

from tumorseg.errors import InputError
from tumorseg.files.markups import read_points, read_prompts

COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
ROW = '1,1.5,2,3,0,0,0,1,1,1,0,"Lésion, 1",,'


def write_fcsv(directory, *lines, encoding="utf-8"):
    path = directory / "points.FCSV"
    path.write_text("\r\n".join(["# Markups fiducial file version = 4.10", *lines, ""]), encoding, newline="")
    return path


@pytest.mark.parametrize(("system", "sign"), [("0", 1), ("RAS", 1), ("1", -1), ("LPS", -1), ("LPS,,,", -1)])
def test_coordinate_system_follows_header(tmp_path, system, sign):
    path = write_fcsv(tmp_path, f"# CoordinateSystem = {system}", COLUMNS, ROW, encoding="utf-8-sig")
    assert read_points(path) == [(1.5 * sign, 2 * sign, 3)]


def test_label_names_prompt(tmp_path):
    assert read_prompts(write_fcsv(tmp_path, "# CoordinateSystem = 0", COLUMNS, ROW))[0].name == "Lésion, 1"


@pytest.mark.parametrize("system", ["LPS", "RAS"])
def test_points_saved_by_slicer_are_read(tmp_path, system):
    slicer = pytest.importorskip("slicer")
    from support.mrml import create_empty_scene

    scene = create_empty_scene()
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    for x in range(4):
        node.AddControlPoint(x, 2, 3)
    node.UnsetNthControlPointPosition(1)
    node.SetNthControlPointPositionMissing(2)
    storage = scene.AddNode(slicer.vtkMRMLMarkupsFiducialStorageNode())
    storage.SetFileName(str(tmp_path / "a.fcsv"))
    storage.SetCoordinateSystem(getattr(slicer.vtkMRMLStorageNode, f"CoordinateSystem{system}"))
    assert storage.WriteData(node)
    assert read_points(tmp_path / "a.fcsv") == [(0, 2, 3), (3, 2, 3)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((COLUMNS, ROW), "CoordinateSystem ''"),
        (("# CoordinateSystem = 2", COLUMNS, ROW), "CoordinateSystem '2'"),
        (("# CoordinateSystem = 0", COLUMNS, "1;1.5;2;3"), "line 4: .*expected three numbers"),
        (("# CoordinateSystem = 0", COLUMNS, "1,nan,2,3"), "finite"),
    ],
)
def test_malformed_file_is_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read_prompts(write_fcsv(tmp_path, *lines))
