"""What a run puts in the scene, and what a failed one does not."""

import csv
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import slicer

import tumorseg
from support.mrml import (
    add_points,
    add_prompt,
    add_segments,
    add_volume,
    export_label_array,
    reload_scene,
    snapshot_scene,
)
from tumorseg import Cancelled, InputError, LiverSettings, Point, Volume
from tumorseg.measure.terminology import get_segment_colour
from tumorseg.scene.nodes.exam import create_volume_exam
from tumorseg.scene.nodes.hierarchy import get_item, get_parent_item
from tumorseg.scene.nodes.segments import read_liver_mask
from tumorseg.scene.nodes.volumes import get_channels
from tumorseg.scene.results import writer as publish


def test_segments_and_table_match_library(logic, ct, marks, liver):
    expected = tumorseg.segment_liver(liver.image, liver.prompts)
    result = logic.segmentLiver(ct, prompts=marks)
    assert len(expected.outlines) == 3
    assert np.array_equal(export_label_array(result.segmentationNode, ct), expected.label_map().array)
    assert result.table.records() == expected.table.records()
    table = result.tableNode
    assert list(slicer.util.arrayFromTableColumn(table, "volume_ml")) == [
        x["volume_ml"] for x in expected.lesions
    ]
    assert table.GetColumnUnitLabel("longest_diameter_mm") == "mm"
    assert all(table.GetColumnDescription(column.name) for column in expected.table.columns)
    for lesion in result.lesions:
        segment = result.segmentationNode.GetSegmentation().GetSegment(lesion.segmentId)
        assert segment.GetName() == f"Lesion {lesion.number}"
        assert segment.GetColor() == pytest.approx(get_segment_colour(lesion.number))
        assert (
            "108369006^Neoplasm" in segment.GetTerminology() and "10200004^Liver" in segment.GetTerminology()
        )
        assert segment.GetRepresentation("Closed surface").GetNumberOfPolys() > 0
        assert segment.GetRepresentation("Binary labelmap").GetNumberOfPoints() < liver.image.array.size / 10
        assert lesion.diameterNodes[0].GetLineLengthWorld() == pytest.approx(lesion["longest_diameter_mm"])


def test_result_nodes_are_siblings_of_image_and_persist(logic, scene, ct, marks, tmp_path):
    tree = scene.GetSubjectHierarchyNode()
    tree.SetItemParent(
        get_item(ct), tree.CreateStudyItem(tree.CreateSubjectItem(tree.GetSceneItemID(), "P"), "S")
    )
    result = logic.segmentLiver(ct, marks, maps=True)
    before = export_label_array(result.segmentationNode, ct), result.table.records()
    reload_scene(scene, tmp_path)
    (result,) = logic.results()
    assert logic.result(result.tableNode) is result and result.isFor(result.volumeNode)
    assert np.array_equal(export_label_array(result.segmentationNode, result.volumeNode), before[0])
    assert result.table.records() == before[1]
    assert not any(lesion.edited or lesion.stale for lesion in result.lesions)
    assert result.tableNode.GetColumnUnitLabel("volume_ml") == "mL"
    nodes = [
        result.segmentationNode,
        result.tableNode,
        *result.mapNodes.values(),
        *result.lesions[0].diameterNodes,
    ]
    (folder_item,) = {get_parent_item(node) for node in nodes}
    tree = scene.GetSubjectHierarchyNode()
    assert tree.GetItemName(tree.GetItemParent(folder_item)) == "S"


def test_diameters_do_not_change_active_place_node(logic, scene, ct, marks):
    selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    logic.segmentLiver(ct, marks[2])
    assert selection.GetActivePlaceNodeID() == marks[2].GetID()
    assert selection.GetActivePlaceNodeClassName() == marks[2].GetClassName()


def test_a_prompt_without_a_lesion_of_its_own_gets_a_row_and_no_segment(logic, ct, marks):
    result = logic.segmentLiver(ct, [marks[0], marks[0]])
    assert [(x.status, bool(x.segmentId)) for x in result.lesions] == [
        ("ok", True),
        ("same as lesion 1", False),
    ]
    assert np.isnan(slicer.util.arrayFromTableColumn(result.tableNode, "volume_ml")[1])


def test_a_liver_mask_is_a_segment_or_a_label_map(scene, ct, liver):
    segments = add_segments(scene, ct, {"spleen": liver.reference, " liver": liver.liver_mask})
    labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    labels.CopyContent(add_volume(scene, liver.liver_mask))
    for node in segments, labels:
        mask, _ = read_liver_mask(node, None, create_volume_exam(ct))
        assert np.array_equal(mask.resample_mask(liver.image.grid), liver.liver_mask.array)


def test_kinetic_maps_made_again_refill_their_nodes(logic, scene, phases, breast):
    timed = logic.kineticMaps(phases, times=breast[0].times_s)
    assert timed.keys() == tumorseg.kinetic_maps(breast[0]).keys()
    untimed = logic.kineticMaps(phases, into=timed)
    assert untimed["subtraction"] is timed["subtraction"] and timed["time_to_peak"].GetScene() is None


def test_breast_maps_and_curves(logic, phases, breast):
    series, box = breast
    expected = tumorseg.segment_breast(series, [box])
    result = logic.segmentBreast(phases, [box], times=series.times_s, maps=True, kineticMaps=True)
    volumes = {
        "probability": expected.create_probability_map(),
        **expected.create_lesion_maps(),
        **tumorseg.kinetic_maps(series),
    }
    assert result.mapNodes.keys() == volumes.keys()
    for name, node in result.mapNodes.items():
        (shown,) = get_channels(node)
        assert np.array_equal(shown.array, volumes[name].array) and shown.grid.matches(volumes[name].grid)
        assert node.GetDisplayNode().GetColorNode() is not None
    assert result.mapNodes["ttp_groups"].IsA("vtkMRMLLabelMapVolumeNode")
    curves, plotted = expected.lesions[0].measurement.curves, result.chartNode.GetNthPlotSeriesNode(0)
    assert result.chartNode.GetNumberOfPlotSeriesNodes() == len(curves.enhancement_percent)
    x, y = (
        slicer.util.arrayFromTableColumn(plotted.GetTableNode(), name)
        for name in (plotted.GetXColumnName(), plotted.GetYColumnName())
    )
    assert np.array_equal(x, curves.times_s) and np.array_equal(y, curves.enhancement_percent["whole lesion"])


def test_deleting_a_result_leaves_nothing(logic, scene, phases, breast):
    for node in phases:
        get_item(node)
    before = snapshot_scene(scene)
    logic.deleteResult(logic.segmentBreast(phases, [breast[1]], maps=True, kineticMaps=True))
    assert snapshot_scene(scene) == before and logic.results() == []


def test_export_keeps_full_precision_and_opens_again(logic, scene, phases, breast, tmp_path):
    series, box = breast
    result = logic.segmentBreast(phases, [box], times=series.times_s)
    records, labels = result.table.records(), export_label_array(result.segmentationNode, phases[0])
    reload_scene(scene, tmp_path)
    output_directory = logic.export(logic.results()[0], tmp_path / "out")
    with (output_directory / "lesions.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    numbers = {name: value for name, value in records[0].items() if isinstance(value, float)}
    assert {name: float(row[name]) for name in numbers} == numbers
    with pytest.raises(InputError, match="exists already"):
        logic.export(logic.results()[0], output_directory)
    scene.Clear()
    opened = logic.openResult(output_directory)
    assert opened.table.records() == records and opened.chartNode
    assert logic.exam(opened.volumeNode).times == series.times_s
    assert np.array_equal(export_label_array(opened.segmentationNode, opened.volumeNode), labels)


def test_compute_runs_in_a_thread_after_the_scene_closed_and_writes_nothing(logic, scene, liver):
    job = logic.prepareSegmentLiver(add_volume(scene, liver.image), liver.prompts[:1])
    scene.Clear()
    gc.collect()
    add_volume(scene, Volume(np.zeros_like(liver.image.array), liver.image.grid))  # takes the same ID
    with ThreadPoolExecutor(1) as pool:
        computed = pool.submit(job.compute, lambda *_: None).result()
    expected = tumorseg.segment_liver(liver.image, liver.prompts[:1])
    assert computed.result.table.records() == expected.table.records()
    before = snapshot_scene(scene)
    with pytest.raises(Cancelled, match="left the scene"):
        job.write(computed)
    assert snapshot_scene(scene) == before


def test_cancelling_at_any_step_leaves_the_scene_as_it_was(logic, scene, ct, marks):
    steps = []
    logic.deleteResult(logic.segmentLiver(ct, marks[2], progress=lambda fraction, _: steps.append(fraction)))
    assert steps == sorted(steps) and steps[-1] == 1
    before = snapshot_scene(scene)
    for last in steps[0], steps[len(steps) // 2], steps[-1]:

        def cancel(fraction, step, last=last):
            if fraction >= last:
                raise Cancelled

        with pytest.raises(Cancelled):
            logic.segmentLiver(ct, marks[2], progress=cancel)
        assert snapshot_scene(scene) == before


def test_write_failure_removes_new_nodes(logic, scene, ct, marks, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    get_item(ct)
    before = snapshot_scene(scene)
    monkeypatch.setattr(publish, "put_map", raise_memory_error)
    with pytest.raises(MemoryError):
        logic.segmentLiver(ct, marks[2], maps=True)
    assert snapshot_scene(scene) == before


def test_invalid_input_is_named_and_scene_is_unchanged(logic, scene, ct, marks, liver, phases):
    half = scene.AddNewNodeByClass("vtkMRMLMarkupsLineNode", "Half")
    half.AddControlPoint([0.0, 0.0, 0.0])
    empty = scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Empty")
    curve = scene.AddNewNodeByClass("vtkMRMLMarkupsCurveNode", "Curve")
    outside = add_prompt(scene, Point((900, 0, 0)))
    two = add_segments(scene, ct, {"a": liver.reference, "b": liver.reference})
    none = add_points(scene, [])
    before = snapshot_scene(scene)
    for call, message in (
        (lambda: logic.segmentLiver(None, marks), "image is missing"),
        (lambda: logic.segmentLiver(empty, marks), "'Empty' is empty"),
        (lambda: logic.segmentLiver(ct, [half]), "'Half' has one end"),
        (lambda: logic.segmentLiver(ct, [curve]), "'Curve', a vtkMRMLMarkupsCurveNode"),
        (lambda: logic.segmentLiver(ct, [marks[0], outside]), "Prompt 2 .* outside the image"),
        (lambda: logic.segmentLiver(ct, liverMask=two), "segments a, b; say which"),
        (lambda: logic.segmentLiver(ct, liverMask=two, liverSegmentId="c"), "no segment 'c'"),
        (lambda: logic.segmentLiver(ct, marks, include=marks[0]), "point list is needed"),
        (lambda: logic.segmentBreast(phases[:1], marks), "1 phase"),
        (lambda: logic.segmentBreast([*phases, phases[0]], marks), "same volume"),
        (lambda: logic.segmentBreast(phases, marks, times=[0, 9, 5, 20]), "must increase"),
        (lambda: logic.segmentBreast(phases, marks, times=["a"] * 4), "numbers of seconds"),
        (lambda: logic.segmentBreast(phases, marks, settings=LiverSettings()), "give BreastSettings"),
        (lambda: logic.measure(ct, ct), "segmentation node is needed"),
        (lambda: logic.loadSample("lung"), "choose from liver, breast"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert snapshot_scene(scene) == before
    assert [logic.promptCount(node) for node in (half, none, curve, *marks)] == [0, 0, 0, 1, 1, 1]
