"""Shared labelmap layers, cached masks and measurements, and voxels that a node takes over."""

import gc
import weakref

import numpy as np
import pytest
import slicer
import slicer.util

import tumorseg
from support.mrml import add_segments, add_volume, export_label_array
from support.runs import create_two_ball_ct
from tumorseg import Volume
from tumorseg.analysis import lesions
from tumorseg.imaging.grid import Grid
from tumorseg.scene.nodes import volumes
from tumorseg.scene.nodes.layers import LABELMAP, LabelmapLayer
from tumorseg.scene.nodes.segments import GEOMETRY, SURFACE, get_segment_ids, read_segments

GRID = Grid.from_steps((9, 20, 24), [[0, 1.5, 2], [0, -0.64, 0.48], [-0.7, 0, 0]], (30, 40, -10))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
@pytest.mark.parametrize("density", [0, 0.002, 0.3])
def test_layer_gives_each_label_on_its_smallest_crop(dtype, density):
    rng = np.random.default_rng(0)
    labels = (rng.integers(1, 6, GRID.shape) * (rng.random(GRID.shape) < density)).astype(dtype)
    layer = LabelmapLayer(volumes.to_oriented_image(Volume(labels, GRID), GRID.pad(3)))
    for label_value in range(1, 8):
        mask, expected = (
            layer.extract_mask(label_value),
            Volume(labels == label_value, GRID).crop_to_foreground(),
        )
        assert (mask is None) == (expected is None)
        if expected:
            assert mask.grid.matches(expected.grid) and np.array_equal(mask.array, expected.array)


def read_arrays(node):
    masks = read_segments(node, get_segment_ids(node), None, None)
    return {segment_id: mask.resample_mask(GRID).tolist() for segment_id, mask in masks.items()}


@pytest.mark.parametrize(("segment_count", "has_overlap"), [(4, False), (4, True), (260, False)])
def test_saved_scene_holds_every_segment(logic, scene, tmp_path, segment_count, has_overlap):
    labels = np.random.default_rng(0).integers(0, segment_count + 1, GRID.shape)
    masks = {f"S{value}": labels == value for value in range(1, segment_count + 1)}
    masks["S2"] |= masks["S1"] & has_overlap
    ct = add_volume(scene, Volume(np.pad(labels, 3).astype(np.int16), GRID.pad(3)))
    node = add_segments(
        scene, ct, {name: Volume(mask, GRID).crop_to_foreground() for name, mask in masks.items()}
    )
    node.GetSegmentation().AddEmptySegment()
    expected, expected_geometry = read_arrays(node), node.GetSegmentation().GetConversionParameter(GEOMETRY)
    path = logic.saveScene(tmp_path / "scene.mrb")
    assert read_arrays(node) == expected
    scene.Clear()
    assert scene.ReadFromMRB(str(path))
    node = scene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
    assert read_arrays(node) == expected
    assert node.GetSegmentation().GetConversionParameter(GEOMETRY) == expected_geometry


def test_saving_keeps_layers_surfaces_and_review_states(logic, ct, liver, tmp_path):
    result = logic.segmentLiver(ct, liver.prompts)
    segmentation, expected = (
        result.segmentationNode.GetSegmentation(),
        export_label_array(result.segmentationNode, ct),
    )
    logic.saveScene(tmp_path / "scene.mrb")
    assert segmentation.GetNumberOfLayers() == 3 and segmentation.ContainsRepresentation(SURFACE)
    assert not any(lesion.edited or lesion.stale for lesion in result.lesions)
    np.testing.assert_array_equal(export_label_array(result.segmentationNode, ct), expected)


def test_correction_measures_only_changed_lesion(logic, ct, liver, monkeypatch):
    result = logic.segmentLiver(ct, liver.prompts)
    logic.accept(result, 2)
    point, measured_numbers, measure_lesion = result.lesions[0].centreWorld, [], lesions.measure_lesion
    expected = tumorseg.segment_liver(
        liver.image, liver.prompts, corrections=tumorseg.Corrections((), (point,))
    )

    def record_measurement(number, *arguments):
        measured_numbers.append(number)
        return measure_lesion(number, *arguments)

    monkeypatch.setattr(lesions, "measure_lesion", record_measurement)
    logic.correct(result, exclude=[point])
    assert 1 in measured_numbers and 2 not in measured_numbers and len(measured_numbers) < 3
    assert result.lesions[0]["volume_ml"] == expected.lesions[0]["volume_ml"]


def test_edit_without_modified_event_is_protected(logic, ct, liver):
    result = logic.segmentLiver(ct, liver.prompts[:1])
    logic.measureAgain(result)
    segment = result.segmentationNode.GetSegmentation().GetNthSegment(0)
    scalars = segment.GetRepresentation(LABELMAP).GetPointData().GetScalars()
    scalars.SetValue(scalars.GetNumberOfValues() // 2, 1 - scalars.GetValue(scalars.GetNumberOfValues() // 2))
    logic.segmentLiver(ct, liver.prompts[:1], into=result)
    assert result.lesions[0].edited


def test_node_holds_shared_voxels_until_it_is_removed(scene):
    array = np.arange(np.prod(GRID.shape), dtype=np.int16).reshape(GRID.shape).copy()
    reference, node = weakref.ref(array), volumes.add_volume(scene, Volume(array, GRID), "CT", copy=False)
    assert np.shares_memory(array, volumes.get_channels(node)[0].array)
    del array
    gc.collect()
    assert reference() is not None
    node.SetAndObserveImageData(None)
    scene.Clear()
    del node
    gc.collect()
    assert reference() is None


def test_loaded_image_is_writable(logic, tmp_path):
    image = create_two_ball_ct()[0]
    tumorseg.write_volume(image, tmp_path / "ct.nrrd")
    exam = logic.loadImage(tmp_path / "ct.nrrd")
    gc.collect()
    slicer.util.arrayFromVolume(exam.volumeNode)[:] += 1
    np.testing.assert_array_equal(exam.read().array, image.array + 1)
