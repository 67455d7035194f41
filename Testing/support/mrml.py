"""A real MRML scene for tests, and the nodes that users put in it."""

import numpy as np
import slicer
import vtk

from tumorseg.scene.host import get_application_logic, get_current_scene
from tumorseg.scene.nodes import markups, segments, volumes
from tumorseg.scene.nodes.exam import create_volume_exam
from tumorseg.scene.nodes.hierarchy import list_items
from tumorseg.scene.nodes.transforms import to_vtk_matrix


def create_empty_scene():
    """``slicer.mrmlScene``, with its module logics, emptied."""
    scene = get_current_scene()
    scene.Clear()
    return scene


def get_module_logic(name):
    return get_application_logic().GetModuleLogic(name)


def add_volume(scene, volume, name="CT"):
    return volumes.add_volume(scene, volume, name)


def add_prompt(scene, prompt, name="Prompt"):
    return markups.add_prompt(scene, prompt, name)


def add_points(scene, points, name="Points"):
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", name)
    for point in points:
        node.AddControlPoint([float(x) for x in point])
    return node


def add_segments(scene, volume_node, masks, name="Outlines"):
    """A segmentation from {name: mask on the volume's grid or a crop of it}."""
    exam = create_volume_exam(volume_node)
    node = segments.add_segmentation(scene, exam, name)
    for title, mask in masks.items():
        segment = segments.create_segment(type(mask)(mask.array != 0, mask.grid), exam, exam.frame)
        segment.SetName(title)
        segments.put_segment(node, segment)
    return node


def add_transform(scene, matrix):
    node = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(to_vtk_matrix(np.asarray(matrix, float)))
    return node


def export_label_array(segmentation_node, volume_node, segment_ids=None):
    """The segments as labels 1, 2, ... on a volume's grid, by Slicer's own export."""
    scene = segmentation_node.GetScene()
    labels = scene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    ids = vtk.vtkStringArray()
    for segment_id in segment_ids or segmentation_node.GetSegmentation().GetSegmentIDs():
        ids.InsertNextValue(segment_id)
    exporter = slicer.vtkSlicerSegmentationsModuleLogic
    assert exporter.ExportSegmentsToLabelmapNode(segmentation_node, ids, labels, volume_node)
    array = volumes.get_channels(labels)[0].array.copy()
    scene.RemoveNode(labels)
    return array


def paint_segment(segmentation_node, segment_id, mask, mode="MODE_MERGE_MASK"):
    """Change a segment as the Segment Editor does. ``mask`` is in the segmentation's frame."""
    editor = slicer.vtkSlicerSegmentationsModuleLogic
    image = volumes.to_oriented_image(mask)
    assert editor.SetBinaryLabelmapToSegment(image, segmentation_node, segment_id, getattr(editor, mode))


def reload_scene(scene, directory):
    """Save the scene as a bundle, close it and load it again."""
    path = str(directory / "reloaded.mrb")
    assert scene.WriteToMRB(path)
    scene.Clear()
    assert scene.ReadFromMRB(path)
    return scene


def snapshot_scene(scene):
    """Return the hierarchy's item count and the nodes' names, which a failed run must not change."""
    return len(list_items(scene)), {node.GetID(): node.GetName() for node in scene.GetNodes()}
