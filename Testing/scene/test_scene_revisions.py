"""Running again, correcting, accepting, deleting and measuring again."""

import numpy as np
import pytest
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

import tumorseg
from support.mrml import (
    add_points,
    add_segments,
    add_volume,
    export_label_array,
    paint_segment,
    reload_scene,
    snapshot_scene,
)
from tumorseg import Cancelled, Corrections, InputError, LiverSettings, Volume
from tumorseg.scene.host import get_nodes
from tumorseg.scene.nodes.volumes import get_channels
from tumorseg.scene.results import writer as publish

GENEROUS = LiverSettings(threshold=0.1)


def get_lesion_mask(result, number):
    (lesion,) = (lesion for lesion in result.lesions if lesion.number == number)
    return export_label_array(result.segmentationNode, result.volumeNode, [lesion.segmentId]) != 0


def get_lesion_numbers(result):
    assert result.tableNode.GetNumberOfRows() == len(result.lesions)
    return [lesion.number for lesion in result.lesions]


def create_cube_mask(liver, centre_ras, half_mm=4):
    grid = liver.image.grid.crop(liver.image.grid.compute_window(centre_ras, half_mm))
    return Volume(np.ones(grid.shape, bool), grid)


def get_adjacent_point(lesion):
    return np.add(lesion.centreWorld, (lesion["longest_diameter_mm"] / 2 + 2, 0, 0))


@pytest.fixture
def asked(monkeypatch):
    """How many prompts each call of the liver method was given."""
    counts, method = [], tumorseg.segment_liver

    def count_and_segment(ct, prompts, **options):
        counts.append(len(prompts))
        return method(ct, prompts, **options)

    monkeypatch.setattr("tumorseg.analysis.liver.segment_liver", count_and_segment)
    return counts


def test_prompts_added_one_by_one_are_computed_once_and_give_the_same_lesions(logic, ct, marks, liver, asked):
    result = None
    for count in (1, 2, 3):
        result = logic.segmentLiver(ct, marks[:count], into=result)
    assert asked == [1, 1, 1] and len(logic.results()) == 1
    together = tumorseg.segment_liver(liver.image, liver.prompts)
    assert np.array_equal(export_label_array(result.segmentationNode, ct), together.label_map().array)
    assert result.table.records() == together.table.records()


def test_a_moved_prompt_keeps_its_number_and_a_removed_one_loses_its_lesion(logic, scene, ct, marks):
    result = logic.segmentLiver(ct, marks)
    result.segmentationNode.GetSegmentation().GetSegment(result.lesions[1].segmentId).SetName("Target")
    marks[1].SetSize(40, 40, 40)
    logic.segmentLiver(ct, marks, settings=GENEROUS, into=result)
    assert [lesion.name for lesion in result.lesions] == ["Lesion 1", "Target", "Lesion 3"]
    logic.segmentLiver(ct, marks[1:], settings=GENEROUS, into=result)
    assert (
        get_lesion_numbers(result) == [2, 3]
        and result.segmentationNode.GetSegmentation().GetNumberOfSegments() == 2
    )
    assert len(get_nodes(scene, "vtkMRMLMarkupsLineNode")) == 1 + 2 * 2


def test_changed_voxels_invalidate_cache(logic, ct, marks, asked):
    result = logic.segmentLiver(ct, marks[:1])
    mean = result.lesions[0]["intensity_mean"]
    slicer.util.arrayFromVolume(ct)[:] += 10
    slicer.util.arrayFromVolumeModified(ct)
    logic.segmentLiver(ct, marks[:1], into=result)
    assert asked == [1, 1] and result.lesions[0]["intensity_mean"] == pytest.approx(mean + 10, abs=3)


@pytest.mark.parametrize("reload", [False, True])
def test_running_again_never_overwrites_edited_or_accepted_segments(
    logic, scene, ct, liver, tmp_path, reload
):
    result = logic.segmentLiver(ct, liver.prompts)
    first = result.lesions[0]
    paint_segment(
        result.segmentationNode, first.segmentId, create_cube_mask(liver, get_adjacent_point(first))
    )
    logic.accept(result, 2)
    own = result.segmentationNode.GetSegmentation().AddEmptySegment("", "Mine")
    before, row = [get_lesion_mask(result, n) for n in (1, 2, 3)], result.lesions[1].values
    if reload:
        reload_scene(scene, tmp_path)
        (result,) = logic.results()
    states = [(x.edited, x.stale, x.accepted) for x in result.lesions]
    assert states == [(True, True, False), (False, False, True), (False, False, False)]

    logic.segmentLiver(result.volumeNode, liver.prompts, settings=GENEROUS, into=result)
    assert np.array_equal(get_lesion_mask(result, 1), before[0]) and np.array_equal(
        get_lesion_mask(result, 2), before[1]
    )
    assert get_lesion_mask(result, 3).sum() > before[2].sum()
    assert result.lesions[0]["volume_ml"] == pytest.approx(
        before[0].sum() * liver.image.grid.voxel_volume_mm3 / 1e3
    )
    assert result.lesions[0]["confidence"] is None and result.lesions[1].values == row

    logic.segmentLiver(result.volumeNode, [tumorseg.Point(first.centreWorld)], into=result)
    assert np.array_equal(get_lesion_mask(result, 1), before[0]) and np.array_equal(
        get_lesion_mask(result, 2), before[1]
    )
    assert [x.status for x in result.lesions] == ["ok", "ok", "same as lesion 1"]
    assert result.segmentationNode.GetSegmentation().GetSegment(own).GetName() == "Mine"


def test_edit_without_modified_event_is_protected(logic, ct, marks):
    result = logic.segmentLiver(ct, marks[:1])
    labelmap = result.segmentationNode.GetBinaryLabelmapInternalRepresentation(result.lesions[0].segmentId)
    vtk_to_numpy(labelmap.GetPointData().GetScalars())[0] = 1
    logic.segmentLiver(ct, marks[:1], settings=GENEROUS, into=result)
    assert result.notes[-1].endswith("left as is: lesion 1.") and result.lesions[0].edited


def test_an_edit_during_the_run_is_not_overwritten(logic, scene, ct, marks, liver):
    result = logic.segmentLiver(ct, marks[:1])
    job = logic.prepareSegmentLiver(ct, marks[:1], settings=GENEROUS, into=result)
    computed = job.compute(lambda *_: None)
    paint_segment(
        result.segmentationNode,
        result.lesions[0].segmentId,
        create_cube_mask(liver, get_adjacent_point(result.lesions[0])),
    )
    edited = get_lesion_mask(result, 1)
    with pytest.raises(Cancelled, match="changed during the run"):
        job.write(computed)
    assert np.array_equal(get_lesion_mask(result, 1), edited)


def test_deleted_lesions_stay_deleted(logic, scene, ct, marks, liver, tmp_path):
    result = logic.segmentLiver(ct, [*marks, tumorseg.Point(liver.prompts[0].centre_ras)])
    logic.deleteLesion(result, 1)
    result.segmentationNode.RemoveSegment(result.lesions[0].segmentId)
    reload_scene(scene, tmp_path)
    (result,) = logic.results()
    prompts = [*liver.prompts, tumorseg.Point(liver.prompts[0].centre_ras)]
    logic.segmentLiver(result.volumeNode, prompts, settings=GENEROUS, into=result)
    assert get_lesion_numbers(result) == [3] and len(get_nodes(scene, "vtkMRMLMarkupsLineNode")) == 1 + 2
    with pytest.raises(InputError, match="no lesion 1"):
        logic.accept(result, 1)


def test_maps_exclude_deleted_lesion(logic, ct, marks, liver):
    result = logic.segmentLiver(ct, marks[1:], maps=True)
    centres = tuple(liver.image.grid.find_nearest_voxel([x.centreWorld for x in result.lesions]).T)
    logic.deleteLesion(result, 1)
    assert list(get_channels(result.mapNodes["probability"])[0].array[centres] > 0.5) == [False, True]


def test_deleting_lesion_can_remove_its_prompt(logic, scene, ct, marks, liver):
    points = add_points(scene, [liver.prompts[1].centre_ras, liver.prompts[2].centre_ras])
    result = logic.segmentLiver(ct, [marks[0], points])
    include = add_points(scene, [get_adjacent_point(result.lesions[0])])
    logic.correct(result, include=include)
    last = result.lesions[2].values
    for number in (1, 2):
        logic.deleteLesion(result, number, prompts=[marks[0], points], include=include)
    assert include.GetScene() is None and logic.addMaps(result).lesions[0].values == last
    assert marks[0].GetScene() is None and points.GetNumberOfControlPoints() == 1
    assert get_lesion_numbers(logic.segmentLiver(ct, [points], into=result)) == [3]


def test_a_search_and_prompts_share_a_result(logic, scene, ct, liver, asked):
    mask, line = add_segments(scene, ct, {"Liver": liver.liver_mask}), liver.prompts[0]
    result = logic.segmentLiver(ct, liverMask=mask)
    last, found = get_lesion_numbers(result)[-1], [lesion for lesion in result.lesions if lesion.segmentId]
    nearest = min(found, key=lambda x: np.linalg.norm(np.subtract(x.centreWorld, line.centre_ras)))
    logic.deleteLesion(result, nearest.number)
    others = [lesion.number for lesion in found if lesion is not nearest]
    logic.segmentLiver(ct, liverMask=mask, settings=LiverSettings(threshold=0.45), into=result)
    assert others and get_lesion_numbers(result) == others
    logic.segmentLiver(ct, [line], settings=LiverSettings(threshold=0.45), into=result)
    assert get_lesion_numbers(result) == [*others, last + 1] and asked == [0, 0, 1]


@pytest.mark.parametrize("reload", [False, True])
def test_correction_points_bind_without_starting_over(logic, scene, ct, liver, asked, tmp_path, reload):
    result = logic.segmentLiver(ct, liver.prompts[:1], maps=True)
    inside, outside = result.lesions[0].centreWorld, tuple(get_adjacent_point(result.lesions[0]))
    if reload:
        reload_scene(scene, tmp_path)
        (result,) = logic.results()
    logic.correct(result, include=add_points(scene, [outside]), exclude=[inside])
    assert len(asked) == 1 + reload
    expected = tumorseg.segment_liver(
        result.exam.read(), liver.prompts[:1], corrections=Corrections((outside,), (inside,))
    )
    mask, grid = get_lesion_mask(result, 1), liver.image.grid
    assert np.array_equal(mask, expected.label_map().array != 0)
    assert mask[tuple(grid.find_nearest_voxel(outside))] and not mask[tuple(grid.find_nearest_voxel(inside))]
    assert result.segmentationNode.GetSegmentation().ContainsRepresentation("Closed surface")
    assert not result.lesions[0].edited and list(result.mapNodes) == ["probability"]
    assert np.array_equal(
        get_channels(result.mapNodes["probability"])[0].array, expected.create_probability_map().array
    )


def test_measuring_again_follows_edits_and_new_segments(logic, scene, ct, marks, liver):
    result = logic.segmentLiver(ct, marks[:2])
    node, first, second = result.segmentationNode, *result.lesions
    block = create_cube_mask(liver, first.centreWorld)
    paint_segment(node, first.segmentId, block, "MODE_REPLACE")
    paint_segment(
        node, node.GetSegmentation().AddEmptySegment("", "Cyst"), create_cube_mask(liver, (50, -20, -20))
    )
    logic.measureAgain(result)
    assert [x.name for x in result.lesions] == ["Lesion 1", "Lesion 2", "Cyst"]
    assert result.lesions[0]["volume_ml"] == pytest.approx(
        block.array.size * block.grid.voxel_volume_mm3 / 1000
    )
    assert (
        result.lesions[0].edited and not result.lesions[0].stale and result.lesions[1].values == second.values
    )
    assert result.lesions[0].diameterNodes[0].GetLineLengthWorld() == pytest.approx(
        result.lesions[0]["longest_diameter_mm"]
    )
    node.GetSegmentation().ClearSegment(first.segmentId)
    assert logic.measureAgain(result).lesions[0].status == "removed"


def test_measuring_does_not_modify_segmentation(logic, scene, ct, liver):
    masks = {"Liver": liver.liver_mask, "Met": Volume(liver.reference.array == 1, liver.image.grid)}
    node = add_segments(scene, ct, masks)
    result = logic.measure(ct, node)
    voxel_ml = liver.image.grid.voxel_volume_mm3 / 1000
    assert [x["volume_ml"] for x in result.lesions] == pytest.approx(
        [m.array.sum() * voxel_ml for m in masks.values()]
    )
    assert [x["segment"] for x in logic.measure(ct, node, segmentIds=["Met"]).lesions] == ["Met"]
    logic.deleteLesion(result, 1)
    assert get_lesion_numbers(logic.measureAgain(result)) == [2]
    with pytest.raises(InputError, match="made elsewhere"):
        logic.segmentLiver(ct, liver.prompts, into=result)
    logic.deleteResult(result)
    assert node.GetScene() is scene and node.GetSegmentation().GetNumberOfSegments() == 2


def test_a_surface_is_measured_without_converting_the_users_node(logic, scene, ct):
    ball = vtk.vtkSphereSource(center=(70, 20, 0), radius=20, theta_resolution=64, phi_resolution=64)
    ball.Update()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.GetSegmentation().SetSourceRepresentationName("Closed surface")
    node.AddSegmentFromClosedSurfaceRepresentation(ball.GetOutput(), "Ball")
    assert logic.measure(ct, node).lesions[0]["volume_ml"] == pytest.approx(4 / 3 * np.pi * 8, rel=0.03)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_new_times_are_measured_into_an_accepted_lesion(logic, phases, breast):
    series, box = breast
    result = logic.segmentBreast(phases, [box], kineticMaps=True)
    logic.accept(result, 1)
    assert result.lesions[0]["group1_wis_mean_per_s"] is None and "time_to_peak" not in result.mapNodes
    logic.segmentBreast(phases, [box], times=series.times_s, into=result)
    assert result.lesions[0]["group1_wis_mean_per_s"] > 0 and "time_to_peak" in result.mapNodes
    assert not any("unknown" in note for note in result.notes)


def test_a_result_of_another_image_is_refused(logic, scene, ct, marks, liver):
    result = logic.segmentLiver(ct, marks[2])
    other = add_volume(scene, liver.image)
    before = snapshot_scene(scene)
    with pytest.raises(InputError, match="another image"):
        logic.segmentLiver(other, marks, into=result)
    assert snapshot_scene(scene) == before and not result.isFor(other)
    scene.RemoveNode(ct)
    assert not result.exists and result.lesions == []
    with pytest.raises(InputError, match="no longer in the scene"):
        logic.measureAgain(result)


def snapshot_result(result):
    segmentation, table = result.segmentationNode.GetSegmentation(), result.tableNode
    return (
        list(segmentation.GetSegmentIDs()),
        segmentation.ContainsRepresentation("Closed surface"),
        export_label_array(result.segmentationNode, result.volumeNode).tobytes(),
        [(lesion.name, lesion.values, lesion.edited, lesion.diameterNodes) for lesion in result.lesions],
        [table.GetCellText(row, 2) for row in range(table.GetNumberOfRows())],
        {key: get_channels(node)[0].array.tobytes() for key, node in result.mapNodes.items()},
    )


@pytest.mark.parametrize("failing", ["add_diameter", "create_lesion_table"])
def test_a_failure_while_writing_restores_the_earlier_result(logic, ct, marks, monkeypatch, failing):
    def raise_memory_error(*_):
        raise MemoryError

    result = logic.segmentLiver(ct, marks[:2], settings=LiverSettings(always_outline=True), maps=True)
    result.segmentationNode.GetSegmentation().CollapseBinaryLabelmaps(False)  # as loading a scene does
    before, nodes, volume_ml = (
        snapshot_result(result),
        snapshot_scene(logic.scene),
        result.lesions[0]["volume_ml"],
    )
    with monkeypatch.context() as patched:
        patched.setattr(publish, failing, raise_memory_error)
        with pytest.raises(MemoryError):
            logic.segmentLiver(ct, marks[0], settings=GENEROUS, into=result)
    assert snapshot_scene(logic.scene) == nodes
    assert snapshot_result(result) == before

    logic.segmentLiver(ct, marks[0], settings=GENEROUS, into=result)
    (lesion,) = result.lesions
    assert lesion["volume_ml"] > volume_ml
    assert [node.GetName() for node in lesion.diameterNodes] == [
        "Lesion 1 longest diameter",
        "Lesion 1 perpendicular",
    ]
