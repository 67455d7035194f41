"""Masks that Slicer loaded from files get the checks of the command line."""

import numpy as np
import pytest
import slicer

from support.mrml import add_transform, add_volume
from tumorseg import InputError, Volume
from tumorseg.files.images.reading import write_volume
from tumorseg.imaging.grid import Grid
from tumorseg.scene.nodes.transforms import set_parent_transform


def scale_spacing(volume, factor):
    grid = volume.grid
    return Volume(volume.array, Grid.from_steps(grid.shape, factor * grid.steps_mm, grid.to_ras((0, 0, 0))))


def load_segmentation(scene, path, labels):
    write_volume(labels, path)
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Loaded")
    storage = scene.AddNode(slicer.vtkMRMLSegmentationStorageNode())
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return node


def test_loaded_segmentation_with_matching_header_is_measured(scene, logic, ct, liver, tmp_path):
    node = load_segmentation(scene, tmp_path / "a.nii.gz", liver.reference)
    assert len(logic.measure(ct, node).lesions) == liver.reference.array.max()


def test_loaded_segmentation_with_other_header_is_refused(scene, logic, ct, liver, tmp_path):
    node = load_segmentation(scene, tmp_path / "a.nii.gz", scale_spacing(liver.reference, 0.8))
    with pytest.raises(InputError, match=r"different headers.*'Loaded' under a transform"):
        logic.measure(ct, node)


def test_segmentation_under_own_transform_is_trusted(scene, logic, ct, liver, tmp_path):
    node = load_segmentation(scene, tmp_path / "a.nii.gz", scale_spacing(liver.reference, 0.8))
    set_parent_transform(add_transform(scene, np.eye(4)), node)
    assert len(logic.measure(ct, node).lesions) == liver.reference.array.max()


def test_liver_label_map_with_other_header_is_refused(scene, logic, ct, liver):
    with pytest.raises(InputError, match="different headers"):
        logic.segmentLiver(ct, liverMask=add_volume(scene, scale_spacing(liver.liver_mask, 0.8)))


def test_label_map_of_several_organs_is_refused(scene, logic, ct, liver):
    labels = np.zeros(liver.image.grid.shape, np.uint8)
    third = labels.shape[2] // 3
    labels[:, :, :third], labels[:, :, -third:] = 5, 1
    with pytest.raises(InputError, match="several organs"):
        logic.segmentLiver(ct, liverMask=add_volume(scene, Volume(labels, liver.image.grid)))
