"""``--overwrite`` replaces only an unreviewed output of the same command, and never an input."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from support.runs import TIMES, create_two_ball_ct, measure_two_balls, read_directory_contents, write_exam
from tumorseg import InputError, write_result, write_volume
from tumorseg.cli.main import main
from tumorseg.files.atomic_write import require_new_directory, stage_directory

FORMAT_1 = Path(__file__).parents[1] / "regression" / "format_1"
MEASURE = ["measure", "ct.nrrd", "--segmentation", "labels.nrrd"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for volume, name in zip(create_two_ball_ct(), ("ct.nrrd", "labels.nrrd"), strict=True):
        write_volume(volume, tmp_path / name)


@pytest.fixture
def assert_refused(capsys):
    def assert_refusal(arguments, cause):
        before = read_directory_contents(Path())
        assert main([*arguments, "--overwrite"]) == 2
        assert cause in capsys.readouterr().err
        assert read_directory_contents(Path()) == before

    return assert_refusal


def test_same_command_replaces_its_result():
    assert main([*MEASURE, "-o", "r"]) == 0
    assert main([*MEASURE, "--segment", "3", "-o", "r", "--overwrite"]) == 0
    assert len(Path("r/lesions.csv").read_text().splitlines()) == 2


@pytest.mark.parametrize("state", ["edited", "accepted"])
def test_reviewed_export_is_not_replaced_by_another_export(state):
    result = measure_two_balls()
    reviewed = replace(result, lesions=(replace(result.lesions[0], **{state: True}),))
    write_result(reviewed, "r", copy_image=True)
    with pytest.raises(InputError, match="edited or accepted"):
        write_result(result, "r", copy_image=True, overwrite=True)


def test_export_keeps_its_image_from_another_command(assert_refused):
    write_result(measure_two_balls(), "r", copy_image=True)
    assert_refused([*MEASURE, "-o", "r"], "output of 'export'")


@pytest.mark.parametrize("spelling", ["r/segmentation.seg.nrrd", "r/../r/segmentation.seg.nrrd"])
def test_measure_keeps_its_input_segmentation(assert_refused, spelling):
    main([*MEASURE, "-o", "r"])
    assert_refused(
        ["measure", "ct.nrrd", "--segmentation", spelling, "--segment", "1", "-o", "r"], "inputs are never"
    )


def test_compare_keeps_a_result(assert_refused):
    main([*MEASURE, "-o", "r"])
    assert_refused(["compare", "labels.nrrd", "labels.nrrd", "-o", "r"], "output of 'measure'")


def test_segmenting_keeps_the_markups_of_the_demo(assert_refused):
    with stage_directory("samples", overwrite=False, command="demo") as staged:
        write_exam(staged)
    write_exam(Path("exam"))
    arguments = ["breast", "exam/phase*.nrrd", "--times", TIMES, "-o", "samples", "--markups"]
    assert_refused([*arguments, "samples/box.mrk.json"], "inputs are never")
    assert_refused([*arguments, "exam/box.mrk.json"], "output of 'demo'")


def test_training_keeps_its_case_table(assert_refused):
    Path("cases.csv").write_text("case,images\n")
    assert_refused(["train", "breast", "cases.csv", "-o", "cases.csv"], "inputs are never")


@pytest.mark.parametrize(("command", "is_allowed"), [("liver", True), ("breast", False), ("compare", False)])
def test_format_1_result_belongs_to_the_command_that_wrote_it(command, is_allowed):
    shutil.copytree(FORMAT_1 / "liver_result", "r")
    if is_allowed:
        require_new_directory("r", overwrite=True, command=command)
    else:
        with pytest.raises(InputError, match="output of 'liver'"):
            require_new_directory("r", overwrite=True, command=command)


def test_output_of_an_unknown_command_is_not_replaced_by_a_result(assert_refused):
    with stage_directory("r", overwrite=False) as staged:
        (staged / "report.html").write_text("an evaluation")
    assert_refused([*MEASURE, "-o", "r"], "another command")
