"""Without the panel: the manual's examples, long loops, and agreement with the command line."""

import gc
import json
import re
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import vtk

import tumorseg
from support.mrml import export_label_array, get_module_logic, snapshot_scene
from support.runs import read_csv_rows
from tumorseg.cli.main import main
from tumorseg.files.images.reading import write_volume
from tumorseg.scene import SceneResult
from tumorseg.scene.host import get_nodes
from tumorseg.scene.nodes.volumes import get_channels
from tumorseg.scene.results.export import save_scene

MANUAL = Path(__file__).parents[2] / "docs" / "guide" / "scripting.md"


def test_the_manuals_examples_run(scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(example, names)
    assert "Lesion 3 ok" in capsys.readouterr().out
    assert len(read_csv_rows(tmp_path / "reviewed" / "lesions.csv")) == 2
    assert (tmp_path / "reviewed.mrb").is_file() and names["result"].lesions[0].status == "ok"


def test_a_saved_scene_holds_the_image_segments_and_table(logic, scene, breast, tmp_path):
    series, box = breast
    result = tumorseg.segment_breast(series, [box])
    before = snapshot_scene(scene)
    path = save_scene(result, tmp_path / "Año 1" / "scène.mrb")
    assert snapshot_scene(scene) == before and [file.name for file in path.parent.iterdir()] == ["scène.mrb"]
    with pytest.raises(tumorseg.InputError, match="exists already"):
        save_scene(result, path)
    assert scene.ReadFromMRB(str(path))
    (loaded,) = logic.results()
    for phase, expected in zip(loaded.exam.read().phases, series.phases, strict=True):
        assert np.array_equal(phase.array, expected.array) and phase.grid.matches(expected.grid)
    assert np.array_equal(
        export_label_array(loaded.segmentationNode, loaded.volumeNode), result.label_map().array
    )
    assert loaded.tableNode.GetNumberOfRows() == 1 and loaded.table.records() == result.table.records()
    views = get_nodes(scene, "vtkMRMLSliceCompositeNode")
    assert [view.GetBackgroundVolumeID() for view in views] == [loaded.volumeNode.GetID()] * 3


def test_repeated_cases_do_not_leak(logic, scene, liver, tmp_path):
    point = liver.prompts[2]
    write_volume(
        liver.image.crop(liver.image.grid.compute_window(point.centre_ras, 40)), tmp_path / "ct.nrrd"
    )
    freed, serial = set(), count()

    def counts_after(cases):
        for _ in range(cases):
            ct = logic.loadImage(tmp_path / "ct.nrrd").volumeNode
            result = logic.segmentLiver(ct, [point])
            logic.saveScene(tmp_path / "case.mrb", overwrite=True)
            for held in (
                ct,
                ct.GetImageData().GetPointData().GetScalars(),
                result.segmentationNode,
                result.node,
            ):
                held.AddObserver("DeleteEvent", partial(lambda n, *_: freed.add(n), next(serial)))
            del ct, result, held
            scene.Clear()
        gc.collect()
        kinds = vtk.vtkObjectBase | tumorseg.Volume | SceneResult
        return (
            snapshot_scene(scene)[0],
            scene.GetNumberOfNodes(),
            sum(isinstance(x, kinds) for x in gc.get_objects()),
        )

    assert counts_after(2) == counts_after(4)
    assert len(freed) == 4 * 6


def load_markups(scene, path):
    before = get_nodes(scene, "vtkMRMLMarkupsNode")
    assert get_module_logic("Markups").LoadMarkups(str(path))
    return [node for node in get_nodes(scene, "vtkMRMLMarkupsNode") if node not in before]


def load_volume(path):
    return get_module_logic("Volumes").AddArchetypeVolume(str(path), path.name, 0)


def assert_identical(result, directory):
    written = tumorseg.read_labels(directory / "segmentation.seg.nrrd")
    labels = export_label_array(result.segmentationNode, result.volumeNode)
    numbers = np.array([0, *(lesion.number for lesion in result.lesions if lesion.segmentId)])
    assert written.array.any() and np.array_equal(numbers[labels], written.array)
    assert written.grid.matches(get_channels(result.volumeNode)[0].grid)
    assert [row["status"] for row in read_csv_rows(directory / "lesions.csv")] == [
        x.status for x in result.lesions
    ]


@pytest.mark.parametrize(("case", "kind"), [("lits-000", "line"), ("lits-000", "point"), ("lits-001", "box")])
def test_real_ct_gives_the_command_lines_masks(logic, scene, real_data, tmp_path, case, kind):
    ct, markups = real_data / "liver" / case / "ct.nii.gz", real_data / "liver" / case / f"{kind}.mrk.json"
    assert main(["liver", str(ct), "--markups", str(markups), "-o", str(tmp_path)]) == 0
    assert_identical(logic.segmentLiver(load_volume(ct), load_markups(scene, markups)), tmp_path)


def test_real_mri_gives_the_command_lines_masks(logic, scene, real_data, tmp_path):
    directory = real_data / "breast" / "duke-Breast_MRI_153"
    files, markups = sorted(directory.glob("phase*.nii.gz")), directory / "box.mrk.json"
    times = json.loads((directory / "case.json").read_text())["times"]
    options = ["--times", ",".join(map(str, times)), "--markups", str(markups), "-o", str(tmp_path)]
    assert main(["breast", *map(str, files), *options]) == 0
    result = logic.segmentBreast(list(map(load_volume, files)), load_markups(scene, markups), times=times)
    assert_identical(result, tmp_path)
