"""A result stores how it was made, and measuring it again changes no definition."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from support.runs import TIMES, create_breast_sample, measure_two_balls, read_csv_rows, write_exam
from tumorseg import Box, Corrections, Line, Point, Volume, read_prompts, read_result, write_result
from tumorseg.analysis.measurement import measure_edits
from tumorseg.cli.main import main
from tumorseg.files.markups import write_markups
from tumorseg.files.results.segment_tags import decode_lesion_tag, encode_lesion_tag
from tumorseg.imaging.source import ImageSource
from tumorseg.measure.contrast_phase import CONTRAST_PHASE
from tumorseg.measure.lesion import DOUBTFUL, OUTSIDE_LIVER, Lesion

FORMAT_1 = Path(__file__).parents[1] / "regression" / "format_1"


def erase_top_slices(path, slice_count=2):
    image = sitk.ReadImage(path)
    labels = sitk.GetArrayFromImage(image)
    labels[np.flatnonzero((labels == 1).any(axis=(1, 2)))[-slice_count:]] = 0
    edited = sitk.GetImageFromArray(labels)
    edited.CopyInformation(image)
    for key in image.GetMetaDataKeys():
        if key.startswith("Segment"):
            edited.SetMetaData(key, image.GetMetaData(key))
    sitk.WriteImage(edited, path)


@pytest.fixture(scope="module")
def breast_directory(tmp_path_factory):
    """The exam, and in ``r`` its result from a named box, with typed times and a raised FTV threshold."""
    directory = write_exam(tmp_path_factory.mktemp("exam"))
    write_markups([replace(create_breast_sample().prompts[0], name="T01 seg4")], directory / "box.mrk.json")
    arguments = [f"{directory}/phase*.nrrd", "--times", TIMES, "--markups", f"{directory}/box.mrk.json"]
    assert (
        main(["breast", *arguments, "--ftv-enhancement-percent", "90", "--nifti", "-o", f"{directory}/r"])
        == 0
    )
    return directory


@pytest.fixture
def breast_copy(breast_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(breast_directory, tmp_path / "exam"))
    return read_result("r").lesions[0]


def test_markup_name_reaches_the_table_and_the_segment(breast_copy):
    assert read_csv_rows(Path("r/lesions.csv"))[0]["name"] == "T01 seg4"
    assert sitk.ReadImage("r/segmentation.seg.nrrd").GetMetaData("Segment0_Name") == "T01 seg4"
    assert (breast_copy.prompt, breast_copy.prompt.name) == (create_breast_sample().prompts[0], "T01 seg4")


@pytest.mark.parametrize("name", ["segmentation.seg.nrrd", "segmentation.nii.gz"])
def test_measure_keeps_the_ftv_box_times_settings_and_identity(breast_copy, name):
    assert main(["measure", "phase*.nrrd", "--segmentation", f"r/{name}", "-o", "again"]) == 0
    (lesion,) = read_result("again").lesions
    for column in ("ftv_ml", "ftv_box", "group1_wis_mean_per_s", "name"):
        assert lesion[column] == breast_copy[column]
    assert (lesion.tracking_uid, lesion.edited) == (breast_copy.tracking_uid, False)


def test_moved_segmentation_keeps_the_ftv_box_and_identity(breast_copy):
    shutil.copy("r/segmentation.seg.nrrd", "Müller.seg.nrrd")
    erase_top_slices("Müller.seg.nrrd")
    options = ["--times", TIMES, "--ftv-enhancement-percent", "90", "-o", "again"]
    assert main(["measure", "phase*.nrrd", "--segmentation", "Müller.seg.nrrd", *options]) == 0
    (lesion,) = read_result("again").lesions
    assert (lesion["ftv_ml"], lesion.tracking_uid) == (breast_copy["ftv_ml"], breast_copy.tracking_uid)


def test_tag_of_another_grid_is_ignored():
    result = measure_two_balls()
    tag = encode_lesion_tag(result.lesions[0], result.grid)
    assert decode_lesion_tag(tag, result.grid).tracking_uid == result.lesions[0].tracking_uid
    assert decode_lesion_tag(tag, result.grid.pad(1)) is None


@pytest.mark.parametrize("text", ["", "not base64!", "W10=", "e30="])
def test_malformed_tag_is_ignored(text):
    assert decode_lesion_tag(text, measure_two_balls().grid) is None


def test_measure_option_overrides_only_its_own_setting(breast_copy):
    arguments = ["--segmentation", "r/segmentation.seg.nrrd", "--ftv-background-percent", "10"]
    assert main(["measure", "phase*.nrrd", *arguments, "-o", "again"]) == 0
    settings = read_result("again").settings
    assert (settings.ftv_enhancement_percent, settings.ftv_background_percent) == (90, 10)


def test_edit_changes_the_volume_but_not_the_ftv(breast_copy):
    erase_top_slices("r/segmentation.seg.nrrd")
    (lesion,) = measure_edits(read_result("r")).lesions
    assert lesion["volume_ml"] < breast_copy["volume_ml"]
    assert (lesion["ftv_ml"], lesion["edited"]) == (breast_copy["ftv_ml"], "yes")
    assert lesion.tracking_uid == breast_copy.tracking_uid


def test_edit_of_a_format_1_result_keeps_its_ftv(tmp_path):
    directory = shutil.copytree(FORMAT_1, tmp_path / "study") / "breast_result"
    (before,) = read_result(directory).lesions
    erase_top_slices(directory / "segmentation.seg.nrrd")
    (after,) = measure_edits(read_result(directory)).lesions
    assert after["volume_ml"] < before["volume_ml"]
    assert (after["ftv_ml"], after["ftv_box"], after.tracking_uid) == (
        before["ftv_ml"],
        "prompt",
        before.tracking_uid,
    )


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ({"type": "Line", "labels": ["T01 seg4-1", "T01 seg4-2"]}, ["T01 seg4"]),
        ({"type": "Line", "labels": ["L_3-1", "L_3-2"]}, [""]),
        ({"type": "Line", "labels": ["L-1", "L-2"], "name": " Läsion\n2 "}, ["Läsion 2"]),
        ({"type": "Fiducial", "labels": ["F-1", "cyst"]}, ["", "cyst"]),
    ],
)
def test_prompt_names_are_read_from_markups(tmp_path, markup, expected):
    points = [{"label": label, "position": [index, 0, 0]} for index, label in enumerate(markup["labels"])]
    (tmp_path / "m.mrk.json").write_text(json.dumps({"markups": [{**markup, "controlPoints": points}]}))
    assert [prompt.name for prompt in read_prompts(tmp_path / "m.mrk.json")] == expected


@pytest.fixture
def liver_result():
    """Two balls in a liver of 10 x 40 x 50 voxels of 2 mm3 that holds both, and a prompt outside it."""
    result = measure_two_balls()
    grid = result.grid.crop((slice(5, 15), slice(2, 42), slice(3, 53)))
    first, second = result.lesions
    lesions = (
        replace(first, prompt=Line((-19, 6, 2), (-5, 6, 2), name="T01"), name="T01", accepted=True),
        Lesion(2, OUTSIDE_LIVER, prompt=Point((25, 20, 15))),
        replace(second, status=DOUBTFUL, prompt=Box((14, -8, -4), (12, 12, 12))),
    )
    return replace(
        result,
        image=replace(result.image, source=ImageSource(study_date="2020-01-31", patient_digest="ab12")),
        lesions=lesions,
        corrections=Corrections(((-12, 6, 2),), ((0, 0, 0),)),
        organ_mask=Volume(np.ones(grid.shape, bool), grid),
        values={CONTRAST_PHASE: "portal"},
    )


def test_result_directory_restores_everything(liver_result, tmp_path):
    write_result(liver_result, tmp_path, copy_image=True)
    restored = read_result(tmp_path)
    assert restored.table.records() == liver_result.table.records()
    for name in ("prompt", "tracking_uid", "accepted"):
        assert [getattr(lesion, name) for lesion in restored.lesions] == [
            getattr(lesion, name) for lesion in liver_result.lesions
        ]
    assert list(restored.outlines) == [1, 3]
    assert (restored.corrections, restored.image.source) == (
        liver_result.corrections,
        liver_result.image.source,
    )
    assert restored.scan_row == liver_result.scan_row


def test_scan_table_has_the_tumour_burden(liver_result, tmp_path):
    write_result(liver_result, tmp_path)
    (row,) = read_csv_rows(tmp_path / "scan.csv")
    tumour_voxel_count = np.count_nonzero(liver_result.label_map().array)
    assert (row["contrast_phase"], row["lesion_count"], float(row["liver_volume_ml"])) == (
        "portal",
        "2",
        pytest.approx(40),
    )
    assert float(row["tumour_burden_percent"]) == pytest.approx(100 * tumour_voxel_count / 20_000)


def test_tumour_burden_follows_an_edit(liver_result, tmp_path):
    write_result(liver_result, tmp_path, copy_image=True)
    erase_top_slices(tmp_path / "segmentation.seg.nrrd")
    restored = read_result(tmp_path)
    burden = {column.name: value for column, value in restored.scan_row.items()}["tumour_burden_percent"]
    voxel_count = np.count_nonzero(restored.label_map().array)
    assert voxel_count < np.count_nonzero(liver_result.label_map().array)
    assert burden == pytest.approx(100 * voxel_count / 20_000)


def test_report_shows_scan_values_and_review_states(liver_result, tmp_path):
    write_result(liver_result, tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in ("40.0 mL", "portal", "(doubtful)", "(accepted)", OUTSIDE_LIVER):
        assert text in page
