"""What a scene's result stores and exports: names, identity, definitions, review states and the liver."""

import zipfile
from dataclasses import replace
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
import slicer

import tumorseg
from support import dicom_files
from support.mrml import add_prompt, add_segments, add_volume, get_module_logic, paint_segment, reload_scene
from support.runs import create_two_ball_ct
from tumorseg import InputError, LiverSettings, Volume
from tumorseg.imaging.source import ImageSource
from tumorseg.scene.nodes.exam import add_image


def create_cube(grid, centre_ras, half_mm=4):
    crop = grid.crop(grid.compute_window(centre_ras, half_mm))
    return Volume(np.ones(crop.shape, bool), crop)


def export_lesions(logic, result, directory):
    return tumorseg.read_result(logic.export(result, directory)).lesions


def test_markup_names_the_segment_and_renaming_it_keeps_the_uid(logic, scene, ct, liver, tmp_path):
    markup = add_prompt(scene, liver.prompts[0], "T01 seg4")
    result = logic.segmentLiver(ct, markup)
    (before,) = export_lesions(logic, result, tmp_path / "before")
    assert (result.lesions[0].name, result.lesions[0]["name"], before.name) == ("T01 seg4",) * 3
    markup.SetName("T02")
    logic.segmentLiver(ct, markup, settings=LiverSettings(threshold=0.3), into=result)
    (after,) = export_lesions(logic, result, tmp_path / "after")
    assert (result.lesions[0].name, after.name, after.tracking_uid) == ("T02", "T02", before.tracking_uid)


def test_export_of_a_saved_scene_holds_prompts_points_and_review_states(logic, scene, ct, liver, tmp_path):
    result = logic.segmentLiver(ct, liver.prompts)
    first, _, third = result.lesions
    logic.correct(result, include=[third.centreWorld])
    paint_segment(
        result.segmentationNode,
        first.segmentId,
        create_cube(liver.image.grid, first.centreWorld),
        "MODE_REPLACE",
    )
    logic.accept(result, 2)
    uids = [lesion.tracking_uid for lesion in export_lesions(logic, result, tmp_path / "before")]
    reload_scene(scene, tmp_path)
    exported = tumorseg.read_result(logic.export(logic.results()[0], tmp_path / "after"))
    assert [lesion.prompt for lesion in exported.lesions] == list(liver.prompts)
    assert [lesion.tracking_uid for lesion in exported.lesions] == uids
    assert [(lesion.edited, lesion.accepted) for lesion in exported.lesions] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert exported.corrections.include_ras == (third.centreWorld,)
    opened = logic.openResult(tmp_path / "after")
    assert [(lesion.edited, lesion.accepted) for lesion in opened.lesions] == [
        (True, False),
        (False, True),
        (False, False),
    ]


def test_export_with_an_added_segment_is_not_overwritten(logic, ct, liver, tmp_path):
    result = logic.segmentLiver(ct, liver.prompts[:1])
    node = result.segmentationNode
    paint_segment(
        node,
        node.GetSegmentation().AddEmptySegment("", "Cyst"),
        create_cube(liver.image.grid, (50, -20, -20)),
    )
    logic.export(result, tmp_path)
    with pytest.raises(InputError, match="edited or accepted"):
        logic.export(result, tmp_path, overwrite=True)


@pytest.mark.parametrize("reload", [False, True])
def test_measuring_an_edited_lesion_keeps_the_ftv(logic, scene, phases, breast, tmp_path, reload):
    series, box = breast
    result = logic.segmentBreast(phases, [box], times=series.times_s)
    (before,) = result.lesions
    paint_segment(
        result.segmentationNode,
        before.segmentId,
        create_cube(series.grid, before.centreWorld),
        "MODE_REPLACE",
    )
    if reload:
        reload_scene(scene, tmp_path)
        (result,) = logic.results()
    for again in (
        logic.measureAgain(result),
        logic.measure(list(result.exam.sources), result.segmentationNode),
    ):
        assert again.lesions[0]["volume_ml"] < before["volume_ml"] / 2
        assert again.lesions[0]["ftv_ml"] == before["ftv_ml"]


def test_image_source_survives_the_scene(logic, scene, tmp_path):
    image, labels = create_two_ball_ct()
    source = ImageSource(
        "CT", "2020-01-31", series_numbers=("2",), series_uids=("1.2",), patient_digest="ab12"
    )
    node = add_image(scene, replace(image, source=source), "CT").volumeNode
    logic.measure(node, add_segments(scene, node, {"Ball": labels}))
    reload_scene(scene, tmp_path)
    assert tumorseg.read_result(logic.export(logic.results()[0], tmp_path / "out")).image.source == source


@pytest.fixture
def searched(logic, ct, liver, monkeypatch):
    """The result of a search without a mask, by a method that finds the sample's liver and lesions."""
    segment_liver = tumorseg.segment_liver
    liver_mask = Volume(
        (liver.liver_mask.array != 0) | (liver.reference.array != 0), liver.image.grid
    ).crop_to_foreground()

    def search(image, prompts, **options):
        return replace(segment_liver(image, liver.prompts, **options), organ_mask=liver_mask)

    monkeypatch.setattr("tumorseg.analysis.liver.segment_liver", search)
    return logic.segmentLiver(ct)


def assert_burden_is_current(result):
    values = result.scanValues
    assert values["tumour_volume_ml"] == pytest.approx(sum(lesion["volume_ml"] for lesion in result.lesions))
    assert values["tumour_burden_percent"] == pytest.approx(
        100 * values["tumour_volume_ml"] / values["liver_volume_ml"]
    )
    column = result.scanTableNode.GetTable().GetColumnByName("tumour_volume_ml")
    assert column.GetValue(0) == values["tumour_volume_ml"]


def test_search_shows_the_liver(searched, liver):
    assert searched.liverNode.GetSegmentation().GetNthSegment(0).GetName() == "Liver"
    liver_ml = np.count_nonzero(liver.liver_mask.array) * liver.image.grid.voxel_volume_mm3 / 1000
    assert searched.scanValues["liver_volume_ml"] == pytest.approx(liver_ml, rel=0.01)


def test_burden_follows_corrections_edits_and_deletions(logic, searched, liver):
    first, second, _ = searched.lesions
    volumes_ml = {searched.scanValues["tumour_volume_ml"]}
    for change in (
        lambda: logic.correct(searched, exclude=[first.centreWorld]),
        lambda: (
            paint_segment(
                searched.segmentationNode,
                second.segmentId,
                create_cube(liver.image.grid, second.centreWorld),
                "MODE_REPLACE",
            ),
            logic.measureAgain(searched),
        ),
        lambda: logic.deleteLesion(searched, 3),
    ):
        change()
        assert_burden_is_current(searched)
        volumes_ml.add(searched.scanValues["tumour_volume_ml"])
    assert len(volumes_ml) == 4


def test_edited_liver_is_kept_and_measured(logic, scene, searched, liver, tmp_path):
    before_ml = searched.scanValues["liver_volume_ml"]
    paint_segment(
        searched.liverNode,
        "Liver",
        create_cube(liver.image.grid, searched.lesions[0].centreWorld),
        "MODE_REPLACE",
    )
    reload_scene(scene, tmp_path)
    (result,) = logic.results()
    logic.segmentLiver(result.volumeNode, into=result)
    assert result.scanValues["liver_volume_ml"] == pytest.approx(result.scanValues["tumour_volume_ml"])
    exported = tumorseg.read_result(logic.export(result, tmp_path / "out"))
    assert exported.organ_mask.array.sum() * exported.grid.voxel_volume_mm3 / 1000 < before_ml / 100


def test_deleting_the_result_removes_the_liver(logic, searched):
    nodes = searched.liverNode, searched.scanTableNode
    logic.deleteResult(searched)
    assert [node.GetScene() for node in nodes] == [None, None]


@pytest.mark.parametrize("name", ['=HYPERLINK("x")', "cyst <5 mm?", "CON.1", "x" * 300])
def test_saved_scene_has_no_formula_and_no_forbidden_file_name(logic, scene, tmp_path, name):
    image, labels = create_two_ball_ct()
    node = add_image(scene, image, "CT").volumeNode
    logic.measure(node, add_segments(scene, node, {name: labels}))
    with zipfile.ZipFile(logic.saveScene(tmp_path / "scene.mrb")) as archive:
        file_names = [PureWindowsPath(member).name for member in archive.namelist()]
        tables = [archive.read(member).decode() for member in archive.namelist() if member.endswith(".tsv")]
    assert not [
        file
        for file in file_names
        if set(file) & set('<>:"|?*') or file.startswith("CON.") or len(file) > 120
    ]
    cells = [cell.lstrip('"') for table in tables for line in table.splitlines() for cell in line.split("\t")]
    assert any(name[:5] in cell for cell in cells) and not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize(("file_name", "expected"), [("ct.1.5mm.nii.gz", "ct.1.5mm"), ("ct.nrrd", "ct")])
def test_loaded_image_keeps_the_dots_of_its_name(logic, tmp_path, file_name, expected):
    tumorseg.write_volume(create_two_ball_ct()[0], tmp_path / file_name)
    assert logic.loadImage(tmp_path / file_name).name == expected


@pytest.fixture
def dicom_paths(tmp_path):
    """A CT series in a directory that is named as TCIA names them."""
    datasets = dicom_files.create_slice_datasets(
        create_two_ball_ct()[0], 3, modality="CT", StudyDate="20200131"
    )
    return dicom_files.save_datasets(tmp_path / "3.000000-ax portal-12345", datasets)


def test_loaded_dicom_directory_keeps_its_whole_name(logic, dicom_paths):
    assert logic.loadImage(dicom_paths[0].parent).name == "3.000000-ax portal-12345"


def test_volume_from_the_dicom_database_has_the_source_of_its_files(logic, scene, dicom_paths, monkeypatch):
    node = add_volume(scene, create_two_ball_ct()[0])
    node.SetAttribute("DICOM.instanceUIDs", " ".join(path.name for path in dicom_paths))
    database = SimpleNamespace(fileForInstance=lambda uid: str(dicom_paths[0].parent / uid))
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    source = logic.exam(node).read().source
    assert (source, source.study_date) == (tumorseg.read_volume(dicom_paths[0].parent).source, "2020-01-31")


def test_ftv_regions_survive_saving_and_an_edit(logic, scene, phases, breast, tmp_path):
    series, box = breast
    omit = tumorseg.Box(box.centre_ras, (8, 8, 8))
    point = tumorseg.Point(box.centre_ras)
    result = logic.segmentBreast(
        phases, [point], times=series.times_s, ftvBoxes=add_prompt(scene, box), ftvOmit=omit
    )
    expected = tumorseg.segment_breast(series, [point], ftv_boxes=[box], ftv_omit=[omit]).lesions[0]["ftv_ml"]
    assert expected < tumorseg.segment_breast(series, [box]).lesions[0]["ftv_ml"]
    paint_segment(
        result.segmentationNode,
        result.lesions[0].segmentId,
        create_cube(series.grid, box.centre_ras),
        "MODE_REPLACE",
    )
    reload_scene(scene, tmp_path)
    (lesion,) = export_lesions(logic, logic.results()[0], tmp_path / "out")
    assert (lesion["ftv_ml"], lesion.measurement.ftv_omit) == (expected, (omit,))


def test_export_with_a_deleted_lesion_is_not_overwritten(logic, ct, liver, tmp_path):
    result = logic.segmentLiver(ct, liver.prompts[:2])
    logic.deleteLesion(result, 2)
    logic.export(result, tmp_path)
    with pytest.raises(InputError, match="never replaced"):
        logic.export(result, tmp_path, overwrite=True)


def test_result_file_that_slicer_loads_keeps_its_ftv_box_and_takes_acceptance(
    logic, scene, phases, breast, tmp_path
):
    series, box = breast
    written = tumorseg.segment_breast(series, [box])
    tumorseg.write_result(written, tmp_path, copy_image=True)
    node = get_module_logic("Segmentations").LoadSegmentationFromFile(str(tmp_path / "segmentation.seg.nrrd"))
    result = logic.measure(phases, node, times=series.times_s)
    assert result.lesions[0]["ftv_ml"] == written.lesions[0]["ftv_ml"]
    logic.accept(result, 1)
    assert node.GetStorageNode().WriteData(node)
    (lesion,) = tumorseg.read_result(tmp_path).lesions
    assert (lesion.accepted, lesion.edited) == (True, False)
