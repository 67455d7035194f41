import numpy as np
import pytest

from support.dicom_files import OBLIQUE, create_noise_volume
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_labels, read_segments, write_volume
from tumorseg.imaging.volume import Volume


def create_box_mask(window):
    array = np.zeros(OBLIQUE.shape, bool)
    array[window] = True
    return array


MASKS = {
    "Liver": create_box_mask(np.s_[1:5, 2:9, 3:10]),
    "Métastase: 1": create_box_mask(np.s_[2:4, 3:5, 4:8]),
    "spleen": create_box_mask(np.s_[1:3, 9:11, 12:15]),
    "unused": create_box_mask(np.s_[:0]),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32])
def test_label_map_of_any_dtype_gives_cropped_segments(tmp_path, dtype):
    labels = (MASKS["Liver"] * 3 + MASKS["spleen"] * 200).astype(dtype)
    write_volume(Volume(labels, OBLIQUE), tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nii.gz").array, labels)
    segments = read_segments(tmp_path / "a.nii.gz")
    assert [(segment.number, segment.mask.grid.shape) for segment in segments] == [
        (3, (4, 7, 7)),
        (200, (2, 2, 3)),
    ]
    np.testing.assert_array_equal(segments[1].mask.resample_mask(OBLIQUE), MASKS["spleen"])


@pytest.mark.parametrize(
    "values",
    [
        create_noise_volume(low=-1000).array,
        create_noise_volume().array / 1000,
        create_noise_volume().array * np.nan,
    ],
    ids=["CT", "probability", "NaN"],
)
def test_non_label_image_is_refused(tmp_path, values):
    write_volume(Volume(values, OBLIQUE), tmp_path / "a.nrrd")
    with pytest.raises(InputError, match="give a label map"):
        read_labels(tmp_path / "a.nrrd")


@pytest.mark.parametrize("cropped", [False, True])
@pytest.mark.parametrize("names", [["spleen", "Liver"], list(MASKS)], ids=["one layer", "overlapping"])
def test_slicer_segmentation_is_read(tmp_path, names, cropped):
    import slicer

    from support.mrml import add_segments, add_volume, create_empty_scene

    scene, path = create_empty_scene(), tmp_path / "a.seg.nrrd"
    node = add_segments(
        scene,
        add_volume(scene, create_noise_volume(grid=OBLIQUE)),
        {name: Volume(MASKS[name], OBLIQUE) for name in names},
    )
    node.GetSegmentation().CollapseBinaryLabelmaps(False)
    storage = scene.AddNode(slicer.vtkMRMLSegmentationStorageNode())
    storage.SetFileName(str(path))
    storage.SetCropToMinimumExtent(cropped)
    assert storage.WriteData(node)

    segments, labels = read_segments(path), read_labels(path)
    assert [segment.name for segment in segments] == names
    assert (labels.grid.shape != OBLIQUE.shape) == cropped
    expected = np.zeros(OBLIQUE.shape, int)
    for segment in segments:
        np.testing.assert_array_equal(segment.mask.resample_mask(OBLIQUE), MASKS[segment.name])
        expected[MASKS[segment.name]] = segment.number
    assert len({segment.number for segment in segments}) == len(names)
    np.testing.assert_array_equal(labels.resample_to(OBLIQUE, order=0, fill=0).array, expected)
    np.testing.assert_array_equal(read_labels(path, organ="liver").resample_mask(OBLIQUE), MASKS["Liver"])


def test_missing_layer_is_refused(tmp_path):
    write_volume(Volume(MASKS["Liver"], OBLIQUE), tmp_path / "a.seg.nrrd", {"Segment0_Layer": "4"})
    with pytest.raises(InputError, match="Segment0 does not exist"):
        read_segments(tmp_path / "a.seg.nrrd")
