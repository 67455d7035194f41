"""The liver and all its lesions from the CT alone: the logic class against the command line."""

import numpy as np
import pytest

from support.contrast_phases import simulate_phase
from support.mrml import add_volume, export_label_array, paint_segment
from support.runs import create_liver_sample, read_csv_rows
from tumorseg import InputError, LiverSettings, Point, Volume, read_result, write_volume
from tumorseg.cli.main import main
from tumorseg.files.markups import write_markups


@pytest.fixture
def ct(scene):
    return add_volume(scene, create_liver_sample().image)


@pytest.fixture(scope="module")
def image_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "ct.nrrd"
    write_volume(create_liver_sample().image, path)
    return path


def run_command(image_path, output_directory, *options):
    assert main(["liver", str(image_path), *map(str, options), "-o", str(output_directory)]) == 0
    return read_result(output_directory)


@pytest.fixture(scope="module")
def expected(image_path):
    return run_command(image_path, image_path.with_name("out"))


def assert_same_masks(result, ct, expected):
    labels = sum(
        lesion.number * get_mask(result, ct, lesion) for lesion in result.lesions if lesion.segmentId
    )
    np.testing.assert_array_equal(labels, expected.label_map().array)
    np.testing.assert_array_equal(
        export_label_array(result.liverNode, ct) != 0, expected.organ_mask.resample_mask(expected.grid)
    )


def get_mask(result, ct, lesion):
    return export_label_array(result.segmentationNode, ct, [lesion.segmentId]) != 0


def test_search_equals_command_line(logic, ct, expected):
    result = logic.segmentLiver(ct)
    assert len(result.lesions) >= 2
    assert_same_masks(result, ct, expected)
    assert result.scanValues == {column.name: value for column, value in expected.scan_row.items()}
    assert result.scanValues["contrast_phase"] == "portal venous"


def test_detect_with_prompt_equals_command_line(logic, ct, image_path, tmp_path):
    prompts = create_liver_sample().prompts[1:2]
    write_markups(prompts, tmp_path / "box.mrk.json")
    expected = run_command(image_path, tmp_path / "out", "--markups", tmp_path / "box.mrk.json", "--detect")
    assert expected.lesions[0].prompt == prompts[0] and len(expected.outlines) >= 2
    assert_same_masks(logic.segmentLiver(ct, prompts, detect=True), ct, expected)


def test_later_correction_equals_command_line(logic, ct, image_path, expected, tmp_path):
    point = expected.lesions[0].diameters[0].get_extreme_points_ras().T @ (0.9, 0.1)
    write_markups([Point(tuple(point))], tmp_path / "exclude.mrk.json")
    corrected = run_command(image_path, tmp_path / "out", "--exclude", tmp_path / "exclude.mrk.json")
    assert not np.array_equal(corrected.label_map().array, expected.label_map().array)
    assert_same_masks(logic.segmentLiver(ct, exclude=[point], into=logic.segmentLiver(ct)), ct, corrected)


def test_later_prompt_gives_the_masks_of_detect(logic, ct):
    prompts = create_liver_sample().prompts[1:2]
    results = (
        logic.segmentLiver(ct, prompts, into=logic.segmentLiver(ct)),
        logic.segmentLiver(ct, prompts, detect=True),
    )
    later, at_once = (
        {get_mask(result, ct, lesion).tobytes() for lesion in result.lesions if lesion.segmentId}
        for result in results
    )
    assert len(later) >= 2 and later == at_once
    np.testing.assert_array_equal(*(export_label_array(result.liverNode, ct) for result in results))


def test_edited_liver_and_lesion_survive_prompt_and_new_search(logic, ct):
    result, grid = logic.segmentLiver(ct), create_liver_sample().image.grid
    lesion, liver_ml = result.lesions[0], result.scanValues["liver_volume_ml"]
    for node, segment_id, start in (
        (result.liverNode, result.liverNode.GetSegmentation().GetNthSegmentID(0), 0),
        (result.segmentationNode, lesion.segmentId, 20),
    ):
        cube = np.zeros(grid.shape, bool)
        cube[:8, :16, start : start + 16] = True
        paint_segment(node, segment_id, Volume(cube, grid))
    liver, edited = export_label_array(result.liverNode, ct), get_mask(result, ct, lesion)
    logic.segmentLiver(ct, create_liver_sample().prompts[2:], into=result)
    logic.segmentLiver(ct, settings=LiverSettings(threshold=0.4), into=result)
    np.testing.assert_array_equal(export_label_array(result.liverNode, ct), liver)
    np.testing.assert_array_equal(get_mask(result, ct, lesion), edited)
    assert result.scanValues["liver_volume_ml"] > liver_ml + 7


def test_no_prompt_and_no_search_is_refused(logic, ct):
    with pytest.raises(InputError, match="no prompt"):
        logic.segmentLiver(ct, detect=False)


def test_non_contrast_scan_is_not_evaluable_in_cohort(image_path, tmp_path):
    sample = create_liver_sample()
    write_volume(simulate_phase(sample.image, sample.liver_mask, liver_hu=55), tmp_path / "plain.nrrd")
    write_volume(sample.liver_mask, tmp_path / "liver.nrrd")
    (tmp_path / "cases.csv").write_text("case,images,liver_mask\na,plain.nrrd,liver.nrrd\n")
    assert main(["cohort", "liver", str(tmp_path / "cases.csv"), "-o", str(tmp_path / "out")]) == 0
    (row,) = read_csv_rows(tmp_path / "out" / "scans.csv")
    assert (row["contrast_phase"], row["lesion_count"], row["tumour_burden_percent"]) == (
        "non-contrast",
        "",
        "",
    )
    assert "No lesion" not in (tmp_path / "out" / "review.html").read_text(encoding="utf-8")
