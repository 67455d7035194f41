"""The ways an exam, its prompts and their transforms can stand in a scene."""

from types import SimpleNamespace

import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial.transform import Rotation
from vtkmodules.util.numpy_support import numpy_to_vtk

import tumorseg
from support import dicom_files
from support.mrml import add_prompt, add_segments, add_transform, add_volume, export_label_array, reload_scene
from tumorseg import Box, InputError, Line, Point, Volume
from tumorseg.measure.agreement import compute_dice
from tumorseg.scene.nodes.exam import add_image
from tumorseg.scene.nodes.markups import read_prompts
from tumorseg.scene.nodes.transforms import set_parent_transform, transform_points
from tumorseg.scene.nodes.volumes import from_oriented_image, get_channels

FRAME_LABELS = {
    "MultiVolume.FrameLabels": "0,120000,270000,450000",
    "MultiVolume.FrameIdentifyingDICOMTagName": "AcquisitionTime",
    "MultiVolume.FrameIdentifyingDICOMTagUnits": "ms",
}


def create_rigid_matrix(seed=0):
    rng = np.random.default_rng(seed)
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.from_rotvec(rng.normal(size=3)).as_matrix(), rng.normal(size=3) * 50]
    return matrix


def add_warp(scene, shift=(30, -20, 10)):
    """A thin-plate spline that shifts a cube's corners and bends what lies between."""
    corners = np.array([*np.ndindex(2, 2, 2), (0.5, 0.5, 0.5)]) * 400.0 - 200
    spline = vtk.vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    bent = corners + shift + np.outer(np.arange(9) == 8, (12, 8, -10))
    for setter, positions in ((spline.SetSourceLandmarks, corners), (spline.SetTargetLandmarks, bent)):
        points = vtk.vtkPoints()
        points.SetData(numpy_to_vtk(positions, deep=True))
        setter(points)
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformToParent(spline)
    return node


def add_sequence(scene, phases, values):
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode", "DCE")
    for node, value in zip(phases, values, strict=True):
        sequence.SetDataNodeAtValue(node, str(value))
    return sequence


def test_every_form_of_an_exam_gives_the_same_lesion(logic, scene, phases, breast):
    series, box = breast
    expected = tumorseg.segment_breast(series, [box]).table.records()
    sequence = add_sequence(scene, phases, series.times_s)
    browser = scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    browser.SetSelectedItemNumber(2)
    multivolume = scene.AddNewNodeByClass("vtkMRMLVectorVolumeNode")  # the wheel lacks the multivolume class
    multivolume.CopyOrientation(phases[0])
    slicer.util.updateVolumeFromArray(multivolume, np.stack([phase.array for phase in series.phases], -1))
    for name, value in FRAME_LABELS.items():
        multivolume.SetAttribute(name, value)
    shuffled = logic.exam(phases[::-1]).reordered([3, 2, 1, 0]).override_times(series.times_s, None)
    for form in sequence, browser, browser.GetProxyNode(sequence), multivolume, shuffled:
        assert logic.segmentBreast(form, [box]).table.records() == expected
    assert logic.exam(browser).volumeNode is browser.GetProxyNode(sequence)


def test_missing_times_stay_unknown(logic, scene, phases, breast):
    numbered = add_sequence(scene, phases, range(4))
    assert logic.exam(numbered).times is None and "frame numbers" in logic.exam(numbered).timesSource
    assert logic.exam(phases).times is None
    for name, value in FRAME_LABELS.items():
        numbered.SetAttribute(name, value)
    assert logic.exam(numbered).times == (0, 120, 270, 450)
    assert "AcquisitionTime" in logic.exam(numbered).timesSource
    numbered.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "EchoTime")
    assert logic.exam(numbered).times is None
    untimed = add_image(scene, tumorseg.DynamicSeries(breast[0].phases), "Untimed")
    assert logic.exam(untimed.volumeNode).times is None
    with pytest.raises(InputError, match="distinct numbers"):
        logic.exam(phases).reordered([0, 0, 1])


def test_separate_volumes_from_slicers_dicom_database_have_their_times(logic, phases, tmp_path, monkeypatch):
    files = {}
    for n, (node, clock_s) in enumerate(zip(phases, (86300, 86420, 86570, 86750), strict=True)):
        headers = dicom_files.create_slice_datasets(
            dicom_files.create_noise_volume(), n + 1, AcquisitionTime=dicom_files.format_clock(clock_s)
        )
        paths = dicom_files.save_datasets(tmp_path, headers)
        files |= {path.name: str(path) for path in paths}
        node.SetAttribute("DICOM.instanceUIDs", " ".join(path.name for path in paths))
    database = SimpleNamespace(fileForInstance=lambda uid: files.get(uid, ""))
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    assert logic.exam(phases).times == (0, 120, 270, 450) and "DICOM" in logic.exam(phases).timesSource
    assert logic.exam([phases[n] for n in (1, 2, 0, 3)]).times == (120, 270, 0, 450)
    files.clear()
    assert logic.exam([phases[n] for n in (0, 1, 3)]).times == (0, 120, 450), "stored on the nodes"
    phases[0].RemoveAttribute("TumorSegExtension.DicomAcquisition")
    assert "no longer in Slicer's database" in logic.exam(phases).timesSource


def test_reading_a_volume_copies_nothing(ct):
    assert np.shares_memory(get_channels(ct)[0].array, slicer.util.arrayFromVolume(ct))


@pytest.mark.parametrize("seed", range(3))
def test_prompts_read_from_nodes_as_from_the_files_that_slicer_saves(scene, tmp_path, seed):
    matrix = create_rigid_matrix(seed)
    centre, axes = matrix[:3, 3], tuple(matrix[:3, :3].T)
    for prompt in Point(centre), Line(centre, centre + 9), Box(centre, (10, 20, 30 * seed), axes):
        node = add_prompt(scene, prompt)
        storage = scene.AddNewNodeByClass(node.GetDefaultStorageNodeClassName())
        storage.SetFileName(str(tmp_path / "prompt.mrk.json"))
        assert storage.WriteData(node)
        for (read,) in read_prompts(node, None), tumorseg.read_prompts(tmp_path / "prompt.mrk.json"):
            assert np.allclose(read.get_extreme_points_ras(), prompt.get_extreme_points_ras())
        set_parent_transform(add_transform(scene, matrix @ np.diag([1, 2, 3, 1])), node)
        world = (
            np.c_[prompt.get_extreme_points_ras(), np.ones(len(prompt.get_extreme_points_ras()))]
            * [1, 2, 3, 1]
        ) @ matrix.T
        assert np.allclose(read_prompts(node, None)[0].get_extreme_points_ras(), world[:, :3], atol=1e-3)


def test_points_that_are_not_placed_are_no_prompts(scene, logic):
    node = add_prompt(scene, Point((1, 2, 3)))
    node.AddControlPoint([4.0, 5.0, 6.0])
    node.UnsetNthControlPointPosition(0)
    assert read_prompts(node, None) == [Point((4, 5, 6))]
    assert logic.promptCount(scene.AddNewNodeByClass("vtkMRMLMarkupsROINode")) == 0


@pytest.mark.parametrize("kind", ["rigid", "warp"])
def test_transformed_image_is_segmented_in_world_coordinates(logic, scene, ct, marks, liver, tmp_path, kind):
    plain = logic.segmentLiver(ct, marks)
    expected, centre = export_label_array(plain.segmentationNode, ct), plain.lesions[0].centreWorld
    logic.deleteResult(plain)
    frame = add_transform(scene, create_rigid_matrix()) if kind == "rigid" else add_warp(scene)
    for node in ct, *marks:
        set_parent_transform(frame, node)
    for node in marks:
        node.HardenTransform()  # as if drawn on the transformed image
    result = logic.segmentLiver(ct, marks)
    assert result.segmentationNode.GetParentTransformNode() is frame and "transform" in result.notes[0]
    labels = export_label_array(result.segmentationNode, ct)
    assert all(compute_dice(labels == n, expected == n) > 0.95 for n in (1, 2, 3))
    assert result.lesions[0].centreWorld == pytest.approx(transform_points(centre, frame, None)[0], abs=0.5)
    (labelmap,) = logic.outline("liver", ct, marks[0])
    shown = from_oriented_image(labelmap)
    assert shown.grid.to_ras(np.argwhere(shown.array).mean(axis=0)) == pytest.approx(
        result.lesions[0].centreWorld, abs=1
    )
    reload_scene(scene, tmp_path)
    assert not any(lesion.edited for lesion in logic.results()[0].lesions)


@pytest.mark.parametrize("kind", ["rigid", "warp"])
def test_a_segmentation_in_another_frame_is_measured_where_it_is_shown(logic, scene, ct, liver, kind):
    node = add_segments(scene, ct, {"Met": Volume(liver.reference.array == 1, liver.image.grid)})
    frame = add_transform(scene, create_rigid_matrix()) if kind == "rigid" else add_warp(scene)
    expected = logic.measure(ct, node).lesions[0]
    set_parent_transform(frame, node)
    node.HardenTransform()
    set_parent_transform(frame, ct)
    lesion = logic.measure(ct, node).lesions[0]
    assert lesion["volume_ml"] == pytest.approx(expected["volume_ml"], rel=0.03)
    assert lesion["intensity_mean"] == pytest.approx(expected["intensity_mean"], abs=3)


def test_phases_under_their_own_transforms_are_aligned(logic, scene, phases, breast):
    series, box = breast
    expected = tumorseg.segment_breast(series, [box]).label_map().array != 0
    for n, frame in (1, add_transform(scene, create_rigid_matrix())), (2, add_warp(scene)):
        set_parent_transform(frame, phases[n])
        phases[n].HardenTransform()
        frame.Inverse()
        set_parent_transform(frame, phases[n])
    result = logic.segmentBreast(phases, [box], times=series.times_s)
    assert compute_dice(export_label_array(result.segmentationNode, phases[0]) != 0, expected) > 0.93


def test_flipped_and_permuted_axes_match_library_mask(logic, scene, liver):
    grid = liver.image.grid
    turned = Volume.from_array(liver.image.array.transpose(2, 0, 1), grid.ijk_to_ras[:, [1, 2, 0, 3]])
    turned = turned.crop((slice(None, None, -1), slice(None), slice(None)))
    node = add_volume(scene, turned)
    result = logic.segmentLiver(node, liver.prompts[:1])
    expected = tumorseg.segment_liver(turned, liver.prompts[:1]).label_map().array
    assert expected.any() and np.array_equal(export_label_array(result.segmentationNode, node), expected)
