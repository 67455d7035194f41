import json
import subprocess
import sys

import numpy as np
import pytest

from support.runs import (
    TIMES,
    create_breast_sample,
    create_liver_sample,
    read_csv_rows,
    read_directory_contents,
    write_exam,
)
from tumorseg.analysis.breast import segment_breast
from tumorseg.cli.main import main
from tumorseg.files.images.reading import read_labels, read_series, write_volume
from tumorseg.files.markups import read_prompts, write_markups
from tumorseg.files.results.directory import read_result
from tumorseg.imaging.prompts import Point
from tumorseg.measure.agreement import compute_dice

BREAST = ["breast", "phase*.nrrd", "--times", TIMES, "-o", "out"]
BOX = ["--markups", "box.mrk.json"]


@pytest.fixture
def exam(tmp_path, monkeypatch):
    monkeypatch.chdir(write_exam(tmp_path / "Müller's exam"))
    return tmp_path / "Müller's exam"


def test_the_demo_finds_its_lesions_and_runs_twice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tumorseg.files.samples.create_liver_sample", create_liver_sample)
    monkeypatch.setattr("tumorseg.files.samples.create_breast_sample", create_breast_sample)
    assert [main(["demo"]), main(["demo"])] == [0, 0]
    printed = capsys.readouterr().out
    for organ, sample in (("liver", create_liver_sample()), ("breast", create_breast_sample())):
        assert f"sample-{organ}" in printed
        labels = read_result(f"tumorseg-demo/sample-{organ}").label_map().array
        for number in range(1, len(sample.prompts) + 1):
            assert compute_dice(labels == number, sample.reference.array == number) > 0.7


def test_prompts_are_numbered_as_given_and_may_be_negative(tmp_path):
    sample = create_liver_sample()
    write_volume(sample.image, tmp_path / "ct.nii.gz")
    write_markups(sample.prompts[1:2], tmp_path / "box.mrk.json")
    typed = ["--point", "100, 22, -28.75", "--markups", str(tmp_path / "box.mrk.json")]
    typed += ["--line", "110,-14,9,76,-14,9", "--box", "48,52,13.75,34,36,34"]
    typed += ["--point", "-92,-52,-6.5"]
    assert main(["liver", *typed, str(tmp_path / "ct.nii.gz"), "-o", str(tmp_path / "out")]) == 0
    labels = read_labels(tmp_path / "out/segmentation.seg.nrrd").array
    assert [np.bincount(sample.reference.array[labels == n]).argmax() for n in (1, 2, 3)] == [3, 2, 1]
    assert read_csv_rows(tmp_path / "out/lesions.csv")[3]["status"] == "same as lesion 2"
    run = json.loads((tmp_path / "out/run.json").read_text())
    assert run["inputs"]["prompts"][4] == {"point": {"centre_ras": [-92, -52, -6.5]}}


def test_breast_command_matches_library_and_applies_options(exam):
    assert main([*BREAST, *BOX]) == 0
    assert sorted(name for name in read_directory_contents(exam / "out") if name[0] != ".") == [
        "lesions.csv",
        "report.html",
        "run.json",
        "segmentation.seg.nrrd",
    ]
    series = read_series("phase*.nrrd", times_s=(0, 120, 270, 450))
    expected = segment_breast(series, read_prompts("box.mrk.json")).label_map()
    assert np.array_equal(read_labels("out/segmentation.seg.nrrd").array, expected.array)

    hole = Point((89, 14, 0.75))
    write_markups((hole,), exam / "hole.mrk.json")
    options = ["--exclude", "hole.mrk.json", "--injection-time", "-10", "--threshold", "0.4", "--maps"]
    assert main([*BREAST, *BOX, *options, "--nifti", "--overwrite"]) == 0
    labels = read_labels("out/segmentation.nii.gz")
    assert (
        expected.sample_points(hole.centre_ras, order=0),
        labels.sample_points(hole.centre_ras, order=0),
    ) == (1, 0)
    run = json.loads((exam / "out/run.json").read_text())
    assert (run["times_s"], run["start_s"], run["settings"]["threshold"]) == ([0, 120, 270, 450], -10, 0.4)
    assert {"probability.nii.gz", "ttp_groups.nii.gz", "ser.nii.gz"} < set(
        read_directory_contents(exam / "out/maps")
    )


def test_measuring_result_segmentation_reproduces_its_measures(exam):
    assert main([*BREAST, *BOX]) == 0
    measure = ["measure", "phase*.nrrd", "--times", TIMES, "--segmentation", "out/segmentation.seg.nrrd"]
    assert main([*measure, "--segment", "lesion 1", "-o", "again"]) == 0
    (first,), (again,) = read_csv_rows(exam / "out/lesions.csv"), read_csv_rows(exam / "again/lesions.csv")
    for name in ("volume_ml", "longest_diameter_mm", "washout_share", "group1_wos_mean_per_s"):
        assert float(again[name]) == pytest.approx(float(first[name]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (BREAST, "no prompt"),
        ([*BREAST, "--point", "-500,0,0"], "outside the image"),
        ([*BREAST, "--point", "1,2"], "give R,A,S"),
        ([*BREAST, "--box", "84,14,0,-5,5,5"], "positive"),
        ([*BREAST, *BOX, "--times", "0,9,8,7"], "must increase"),
        ([*BREAST, *BOX, "--times", "0,2,4,6"], "not minutes"),
        ([*BREAST, *BOX, "--times", "0,90000,180000,270000"], "in seconds"),
        ([*BREAST, *BOX, "--times", "soon"], "not a list of numbers"),
        ([*BREAST, *BOX, "--threshold", "7"], "must be from"),
        ([*BREAST, *BOX, "--model", "box.mrk.json"], "not a TumorSegExtension model"),
        ([*BREAST, *BOX, "--risk-model", "gone.npz"], "cannot be read"),
        ([*BREAST, *BOX, "--dicom"], "leave --dicom out"),
        ([*BREAST, *BOX, "--scene", "reference.nrrd"], ".mrb"),
        ([*BREAST, *BOX, "-o", ".", "--overwrite"], "did not write"),
        (["breast", "phase0.nrrd", *BOX, "-o", "out"], "1 phase"),
        (["liver", "gone.nrrd", *BOX, "-o", "out"], "does not exist"),
        (
            ["measure", "phase0.nrrd", "--segmentation", "reference.nrrd", "--segment", "x", "-o", "out"],
            "'x'",
        ),
        (["liver"], "required"),
    ],
)
def test_invalid_input_prints_one_error_and_writes_nothing(exam, capsys, arguments, cause):
    before = sorted(exam.iterdir())
    assert main(arguments) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert sorted(exam.iterdir()) == before


def test_an_existing_result_is_refused_before_anything_is_read(exam, capsys):
    assert main([*BREAST, *BOX]) == 0
    before = read_directory_contents(exam / "out")
    assert main([*BREAST, "--markups", "gone.mrk.json"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert read_directory_contents(exam / "out") == before


@pytest.mark.parametrize("scene", ["out/case.mrb", "case.mrb"])
def test_a_scene_is_replaced_only_while_it_is_as_we_wrote_it(exam, scene):
    pytest.importorskip("slicer")
    from support.mrml import create_empty_scene

    command = [*BREAST, *BOX, "--scene", scene, "--overwrite"]
    assert [main(command), main(command)] == [0, 0]
    loaded = create_empty_scene()
    assert loaded.ReadFromMRB(str(exam / scene))
    assert loaded.GetFirstNodeByClass("vtkMRMLSegmentationNode").GetSegmentation().GetNumberOfSegments() == 1
    (exam / scene).write_text("saved again by the user")
    assert main(command) == 2
    assert (exam / scene).read_text() == "saved again by the user"


def test_a_real_dicom_exam_gives_dicom_and_leaks_no_identifier(real_data, tmp_path, capsys):
    import pydicom

    source = real_data / "dicom/duke-Breast_MRI_153"
    box = real_data / "breast/duke-Breast_MRI_153/box.mrk.json"
    assert main(["breast", str(source), "--markups", str(box), "--dicom", "-o", str(tmp_path)]) == 0
    segmentation = pydicom.dcmread(tmp_path / "dicom/segmentation.dcm")
    assert segmentation.Modality == "SEG"
    texts = [(tmp_path / name).read_text(encoding="utf-8") for name in ("report.html", "lesions.csv")]
    assert not any(segmentation.PatientID in text for text in [*texts, capsys.readouterr().out])
    assert read_result(tmp_path).image.times_s == pytest.approx([0, 1371, 1493, 1615, 1737], abs=1)


def test_help_loads_no_numerical_library():
    script = "import sys; from tumorseg.cli.main import main; main(['liver', '--help']); print(*sys.modules)"
    script = f"import sys; sys.path[:0] = {sys.path!r}; {script}"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "--liver-mask" in printed
    assert not {"numpy", "scipy", "SimpleITK"} & set(printed.split())
