import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from support.runs import create_small_exam, create_two_ball_ct, measure_two_balls, read_csv_rows
from tumorseg.analysis.measurement import measure_edits, measure_segmentation
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_labels, read_volume, write_volume
from tumorseg.files.results.directory import Inputs, Outputs, read_result, write_result
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.terminology import get_segment_colour


@pytest.fixture
def result_directory(tmp_path):
    result = measure_two_balls()
    first, third = result.lesions
    result = replace(result, lesions=(first, Lesion(2, "no lesion found"), replace(third, name="Läsion ß")))
    (tmp_path / "study").mkdir()
    write_volume(result.image, tmp_path / "study/ct.nrrd")
    write_result(result, tmp_path / "study/out", inputs=Inputs(images=(tmp_path / "study/ct.nrrd",)))
    return tmp_path / "study/out"


def load_in_slicer(path):
    """The file as a segmentation node of a real scene, and its storage node."""
    pytest.importorskip("slicer")
    from support.mrml import create_empty_scene

    scene = create_empty_scene()
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    storage = scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    return node, storage


def test_segmentation_file_holds_labels_on_image_grid(result_directory):
    stored, image = (
        sitk.ReadImage(path)
        for path in (result_directory / "segmentation.seg.nrrd", result_directory / "../ct.nrrd")
    )
    assert stored.IsSameImageGeometryAs(image)
    assert np.array_equal(sitk.GetArrayFromImage(stored), create_two_ball_ct()[1].array)


def test_lesion_table_has_a_row_for_every_lesion(result_directory):
    rows = read_csv_rows(result_directory / "lesions.csv")
    assert list(rows[0])[:4] == ["lesion", "status", "volume_ml", "longest_diameter_mm"]
    assert [(row["status"], bool(row["volume_ml"])) for row in rows] == [
        ("ok", True),
        ("no lesion found", False),
        ("ok", True),
    ]


def test_run_file_records_image_path_version_and_durations(result_directory):
    run = json.loads((result_directory / "run.json").read_text())
    assert run["inputs"]["images"] == [str(result_directory.parent.resolve() / "ct.nrrd")]
    assert (run["format_version"], list(run["seconds"])) == (2, ["read", "segment", "measure", "write"])


def test_slicer_reads_names_colours_codes_and_voxels(result_directory):
    node, _ = load_in_slicer(result_directory / "segmentation.seg.nrrd")
    segmentation = node.GetSegmentation()
    assert segmentation.GetNumberOfSegments() == 2
    for index, (number, name) in enumerate([(1, "Lesion 1"), (3, "Läsion ß")]):
        segment = segmentation.GetNthSegment(index)
        assert (segment.GetName(), segment.GetLabelValue()) == (name, number)
        assert segment.GetColor() == pytest.approx(get_segment_colour(number), abs=1e-5)
        parts = segment.GetTerminology().split("~")
        assert (len(parts), parts[2], parts[5]) == (7, "SCT^108369006^Neoplasm", "SCT^10200004^Liver")
    assert node.GetSegmentCenterRAS("Lesion_3") == pytest.approx((14, -8, -4), abs=1.1)


def test_slicer_opens_a_result_without_lesions(tmp_path):
    write_result(replace(measure_two_balls(), lesions=()), tmp_path, copy_image=True)
    assert load_in_slicer(tmp_path / "segmentation.seg.nrrd")[0].GetSegmentation().GetNumberOfSegments() == 0
    assert read_result(tmp_path).lesions == ()


def test_deleting_segment_in_slicer_removes_only_its_row(result_directory):
    before = read_result(result_directory).table.records()
    node, storage = load_in_slicer(result_directory / "segmentation.seg.nrrd")
    node.GetSegmentation().RemoveSegment("Lesion_1")
    storage.SetCropToMinimumExtent(True)
    assert storage.WriteData(node)
    assert read_result(result_directory).table.records() == before[1:]


def test_lesions_keep_their_numbers_when_slicer_relabels_them(result_directory):
    before = read_result(result_directory).table.records()
    node, storage = load_in_slicer(result_directory / "segmentation.seg.nrrd")
    segmentation = node.GetSegmentation()
    added = type(segmentation.GetSegment("Lesion_3"))()
    added.DeepCopy(segmentation.GetSegment("Lesion_1"))
    added.SetName("Overlapping")
    segmentation.AddSegment(added, "Added", "Lesion_1")
    assert storage.WriteData(node)
    *kept, new = read_result(result_directory).lesions
    assert [lesion["volume_ml"] for lesion in kept if lesion.outline] == [
        before[n]["volume_ml"] for n in (0, 2)
    ]
    assert [lesion.number for lesion in kept] == [1, 2, 3]
    assert (new.number, new.name, new["volume_ml"]) == (4, "Overlapping", before[0]["volume_ml"])


def test_an_edited_outline_keeps_no_stale_measure(result_directory):
    before = read_result(result_directory)
    labels = read_labels(result_directory / "segmentation.seg.nrrd")
    array = labels.array.copy()
    array[11:][array[11:] == 1] = 0
    write_volume(Volume(array, labels.grid), result_directory / "segmentation.seg.nrrd")
    after = read_result(result_directory)
    assert after.lesions[0]["volume_ml"] == pytest.approx((array == 1).sum() * 0.002)
    assert after.table.records()[0]["intensity_mean"] is None
    assert after.lesions[2].row == before.lesions[2].row
    remeasured = measure_edits(after).table.records()
    assert [(row["intensity_mean"], row["edited"]) for row in remeasured] == [
        (40, "yes"),
        (None, None),
        (40, None),
    ]


def test_breast_result_round_trips(tmp_path):
    series, reference = create_small_exam()
    result = measure_segmentation(replace(series, injection_s=20.0), reference)
    for _ in range(2):
        inputs = Inputs(images=tuple(sorted(tmp_path.glob("phase*"))))
        outputs = Outputs(nifti=True, maps=True)
        write_result(
            result, tmp_path, inputs=inputs, outputs=outputs, copy_image=not inputs.images, overwrite=True
        )
    restored = read_result(tmp_path)
    assert restored.table == result.table
    assert (restored.organ, restored.settings, restored.notes) == ("breast", result.settings, result.notes)
    assert restored.image.get_enhancement_start() == (20, "injection time")
    assert restored.lesions[0].diameters == result.lesions[0].diameters
    assert list(restored.lesions[0].measurement.curves.times_s) == [0, 100, 250, 430]
    assert np.array_equal(read_volume(tmp_path / "segmentation.nii.gz").array, reference.array)
    assert np.array_equal(read_volume(tmp_path / "maps/ttp_groups.nii.gz").array > 0, reference.array > 0)


def test_tumour_classes_are_written_within_the_outlines(tmp_path):
    result = measure_two_balls()
    first = result.lesions[0]
    classes = Volume(np.full(first.outline.mask.grid.shape, 2, np.uint8), first.outline.mask.grid)
    result = replace(result, lesions=(replace(first, outline=replace(first.outline, classes=classes)),))
    write_result(result, tmp_path, outputs=Outputs(maps=True))
    assert np.array_equal(
        read_volume(tmp_path / "maps/classes.nrrd").array, 2 * (create_two_ball_ct()[1].array == 1)
    )


@pytest.fixture
def moved_study(result_directory, tmp_path):
    return shutil.move(result_directory.parent, tmp_path / "moved")


def test_moved_result_finds_its_image(moved_study):
    assert np.array_equal(read_result(moved_study / "out").image.array, create_two_ball_ct()[0].array)


def test_changed_image_is_refused(moved_study):
    image = read_volume(moved_study / "ct.nrrd")
    write_volume(Volume(image.array + 1, image.grid), moved_study / "ct.nrrd")
    with pytest.raises(InputError, match="not the image"):
        read_result(moved_study / "out")


def test_missing_image_is_refused(moved_study):
    (moved_study / "ct.nrrd").unlink()
    with pytest.raises(InputError, match="no longer there"):
        read_result(moved_study / "out")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 1}', "damaged"),
        ('{"format_version": 3}', "Update"),
    ],
)
def test_invalid_run_file_is_refused(result_directory, text, cause):
    (result_directory / "run.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_result(result_directory)
