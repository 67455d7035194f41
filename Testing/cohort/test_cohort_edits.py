"""Edited segmentations are never replaced, and never hide a later change."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cohorts import erase_label, read_column, write_breast_cohort
from support.runs import create_liver_sample, read_csv_rows
from tumorseg.breast.settings import BreastSettings
from tumorseg.cohort.directory import read_case_directories
from tumorseg.cohort.runner import run_cohort
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.imaging.prompts import Box

pytestmark = pytest.mark.usefixtures("in_threads")


def read_volumes(output_directory):
    return [float(cell or 0) for cell in read_column(output_directory / "lesions.csv", "volume_ml")]


@pytest.fixture
def edited(tmp_path, in_threads):
    """A breast cohort whose case 'A' is edited and measured: table, output directory, edited volume."""
    table, output_directory = write_breast_cohort(tmp_path, ["A"])
    run_cohort("breast", table, output_directory)
    volume_ml = erase_label(output_directory / "A")
    run_cohort("breast", table, output_directory)
    return table, output_directory, volume_ml


@pytest.fixture(scope="module")
def stored_liver_cohort(tmp_path_factory):
    directory = tmp_path_factory.mktemp("liver")
    write_volume(create_liver_sample().image, directory / "ct.nrrd")
    write_markups(create_liver_sample().prompts[:2], directory / "prompts.mrk.json")
    (directory / "cases.csv").write_text("case,images,markups\nA,ct.nrrd,prompts.mrk.json\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tumorseg.cohort.runner.WorkerPool", lambda workers: ThreadPoolExecutor(1))
        run_cohort("liver", directory / "cases.csv", directory / "out")
    return directory


@pytest.fixture
def liver_cohort(stored_liver_cohort, tmp_path):
    """A finished case with two of the sample's three prompts: table and output directory."""
    directory = shutil.copytree(stored_liver_cohort, tmp_path / "copy")
    return directory / "cases.csv", directory / "out"


@pytest.mark.parametrize("options", [{}, {"settings": BreastSettings(threshold=0.4)}, {"overwrite": True}])
def test_edit_is_kept_and_measured(edited, options):
    table, output_directory, volume_ml = edited
    path = output_directory / "A/segmentation.seg.nrrd"
    edited_bytes = path.read_bytes()
    assert not run_cohort("breast", table, output_directory, **options).failures
    (row,) = read_csv_rows(output_directory / "lesions.csv")
    assert path.read_bytes() == edited_bytes
    assert (float(row["volume_ml"]), row["edited"]) == (pytest.approx(volume_ml), "yes")


def test_edited_case_is_up_to_date_on_next_run(edited):
    assert run_cohort("breast", *edited[:2]).kept == ["A"]


def test_edit_keeps_functional_tumour_volume_of_box(tmp_path):
    table, output_directory = write_breast_cohort(tmp_path, ["A"])
    run_cohort("breast", table, output_directory)
    expected = read_column(output_directory / "lesions.csv", "ftv_ml")
    erase_label(output_directory / "A")
    run_cohort("breast", table, output_directory)
    assert read_column(output_directory / "lesions.csv", "ftv_ml") == expected


def test_edited_case_is_measured_under_new_settings(edited):
    table, output_directory, _ = edited
    (before,) = read_column(output_directory / "lesions.csv", "ftv_ml")
    run_cohort("breast", table, output_directory, settings=BreastSettings(ftv_enhancement_percent=150))
    (after,) = read_column(output_directory / "lesions.csv", "ftv_ml")
    assert float(after) < float(before)


def test_second_edit_in_edited_directory_is_measured(edited):
    table, output_directory, _ = edited
    volume_ml = erase_label(output_directory / "A/edited")
    assert not run_cohort("breast", table, output_directory).failures
    assert read_volumes(output_directory) == pytest.approx([volume_ml])
    assert read_case_directories(output_directory) == {"A": output_directory / "A/edited/edited"}


def test_second_edit_of_original_file_is_measured(edited):
    table, output_directory, _ = edited
    volume_ml = erase_label(output_directory / "A")
    run_cohort("breast", table, output_directory)
    assert read_volumes(output_directory) == pytest.approx([volume_ml])


def test_conflicting_edits_fail_the_case(edited):
    table, output_directory, _ = edited
    erase_label(output_directory / "A/edited", fraction=0.2)
    erase_label(output_directory / "A", fraction=0.3)
    assert "that it came from has changed" in run_cohort("breast", table, output_directory).failures["A"]


def test_deleting_edited_file_segments_case_again(edited):
    table, output_directory, volume_ml = edited
    (output_directory / "A/segmentation.seg.nrrd").unlink()
    run_cohort("breast", table, output_directory)
    assert read_volumes(output_directory) == pytest.approx([2 * volume_ml], rel=0.01)
    assert not (output_directory / "A/edited").exists()


def test_id_retyped_in_other_case_keeps_edit(edited):
    table, output_directory, volume_ml = edited
    table.write_text(table.read_text().replace("A,", "a,"))
    run_cohort("breast", table, output_directory)
    assert read_column(output_directory / "lesions.csv", "case") == ["a"]
    assert read_volumes(output_directory) == pytest.approx([volume_ml])


def test_edit_of_renamed_case_is_reported(edited):
    table, output_directory, _ = edited
    table.write_text(table.read_text().replace("A,", "B,"))
    assert "match no case of the table: A." in run_cohort("breast", table, output_directory).notes[-1]


def test_moved_prompt_keeps_edit_with_note(edited):
    table, output_directory, volume_ml = edited
    write_markups((Box((84, 14, 0), (40, 36, 36)),), table.parent / "0/box.mrk.json")
    run_cohort("breast", table, output_directory)
    assert read_volumes(output_directory) == pytest.approx([volume_ml])
    assert "edited segmentation was kept" in read_column(output_directory / "lesions.csv", "notes")[0]
    assert "edited segmentation was kept" in (output_directory / "review.html").read_text(encoding="utf-8")


def test_prompt_added_after_edit_is_segmented(liver_cohort):
    table, output_directory = liver_cohort
    unedited_ml = read_volumes(output_directory)[1]
    edited_ml = erase_label(output_directory / "A")
    write_markups(create_liver_sample().prompts, table.parent / "prompts.mrk.json")
    run_cohort("liver", table, output_directory)
    reference = create_liver_sample().reference
    added_ml = (reference.array == 3).sum() * reference.grid.voxel_volume_mm3 / 1000
    assert read_volumes(output_directory) == [
        pytest.approx(edited_ml),
        pytest.approx(unedited_ml),
        pytest.approx(added_ml, rel=0.4),
    ]


def test_erased_lesion_is_not_restored_when_prompts_change(liver_cohort):
    table, output_directory = liver_cohort
    erase_label(output_directory / "A", label=2, fraction=1)
    write_markups(create_liver_sample().prompts, table.parent / "prompts.mrk.json")
    run_cohort("liver", table, output_directory)
    assert read_column(output_directory / "lesions.csv", "status") == ["ok", "removed", "ok"]


def test_unedited_lesion_is_removed_with_its_prompt(liver_cohort):
    table, output_directory = liver_cohort
    edited_ml = erase_label(output_directory / "A")
    write_markups(create_liver_sample().prompts[:1], table.parent / "prompts.mrk.json")
    run_cohort("liver", table, output_directory)
    assert read_volumes(output_directory) == pytest.approx([edited_ml])
