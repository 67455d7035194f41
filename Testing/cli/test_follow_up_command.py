import shutil
from dataclasses import replace

import pytest

from support import dicom_files
from support.runs import read_csv_rows
from support.visits import (
    A,
    B,
    C,
    create_abdomen_visit,
    create_ball_visit,
    create_breast_exam,
    create_pose,
    measure_visit,
)
from tumorseg import (
    Box,
    InputError,
    Inputs,
    LiverSettings,
    Match,
    read_result,
    read_volume,
    segment_breast,
    write_result,
    write_volume,
)
from tumorseg.cli.main import main
from tumorseg.files.models import SHIPPED
from tumorseg.files.results.directory import read_run
from tumorseg.files.results.response import read_matches

MATCHES_HEADER = "My matches\n\nEarlier visit;Earlier lesion;Visit;Lesion\n"


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_column(path, name):
    return [row[name] for row in read_csv_rows(path)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Two result directories. The later one lacks the segmentation of a target."""
    directory = tmp_path_factory.mktemp("study")
    visits = {
        "before": create_ball_visit({1: (A, 30), 2: (B, 20), 3: (C, 12)}),
        "=après $x$": create_ball_visit(
            {1: (B, 14), 2: (A, 8)}, outlined=[1], matrix=create_pose((10, 20, 300)), seed=1
        ),
    }
    for name, visit in visits.items():
        write_volume(visit.image, directory / f"{name}.nrrd")
        result = measure_visit(visit, "T{} $x$")
        write_result(result, directory / name, inputs=Inputs(images=(directory / f"{name}.nrrd",)))
    return [directory / name for name in visits]


@pytest.fixture(scope="module")
def output(results):
    directory = results[0].with_name("response")
    assert run_command("follow-up", *results, "-o", directory) == 0
    return directory


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A baseline result directory, and a later raw scan in which both lesions have shrunk."""
    directory = tmp_path_factory.mktemp("raw")
    write_result(measure_visit(create_abdomen_visit({1: 34, 2: 22})), directory / "baseline", copy_image=True)
    write_volume(
        create_abdomen_visit({1: 18, 2: 13}, shift_mm=(5, 0, 80), seed=2).image, directory / "raw.nrrd"
    )
    return directory / "baseline", directory / "raw.nrrd"


def test_output_has_both_pictures(output):
    assert {path.name for path in output.glob("*.png")} == {"response.png", "matches.png"}


def test_visit_name_is_not_formula(output):
    assert read_column(output / "response.csv", "name") == ["before", "'=après $x$"]


def test_edited_matches_decide_open_question(results, output, tmp_path):
    assert read_column(output / "response.csv", "response") == ["baseline", "NE"]
    edited = tmp_path / "mine.csv"
    edited.write_bytes((output / "matches.csv").read_bytes().replace(b"unknown", b"Too small"))
    assert run_command("follow-up", *results, "--matches", edited, "-o", tmp_path / "out") == 0
    assert read_column(tmp_path / "out/response.csv", "response") == ["baseline", "PR"]


def test_raw_scan_is_segmented_into_result_that_can_be_followed_again(study, tmp_path):
    baseline, raw_scan = study
    assert run_command("follow-up", baseline, raw_scan, "-o", tmp_path / "first") == 0
    assert run_command("follow-up", baseline, tmp_path / "first/visit2", "-o", tmp_path / "second") == 0
    assert read_column(tmp_path / "first/response.csv", "response") == ["baseline", "PR"]
    assert read_csv_rows(tmp_path / "first/matches.csv") == read_csv_rows(tmp_path / "second/matches.csv")


def test_liver_command_carries_earlier_result(study, tmp_path):
    baseline, raw_scan = study
    assert run_command("liver", raw_scan, "--earlier-result", baseline, "-o", tmp_path / "out") == 0
    earlier, later = (read_result(path).lesions for path in (baseline, tmp_path / "out"))
    assert [lesion.tracking_uid for lesion in later] == [lesion.tracking_uid for lesion in earlier]


@pytest.fixture
def own_model_baseline(study, tmp_path):
    """A result directory that records the threshold 0.4 and a model file, and that file."""
    model_path = shutil.copy(SHIPPED / "liver-default.npz", tmp_path / "own.npz")
    result = replace(read_result(study[0]), settings=LiverSettings(threshold=0.4))
    write_result(result, tmp_path / "baseline", inputs=Inputs(model=model_path), copy_image=True)
    return tmp_path / "baseline", model_path


def test_raw_scan_is_segmented_with_baseline_model(study, own_model_baseline, tmp_path):
    baseline, model_path = own_model_baseline
    assert run_command("follow-up", baseline, study[1], "-o", tmp_path / "out") == 0
    assert read_run(tmp_path / "out/visit2")["inputs"]["model"] == str(model_path)


def test_earlier_result_supplies_omitted_options(study, own_model_baseline, tmp_path):
    baseline, model_path = own_model_baseline
    options = "--earlier-result", baseline, "--min-diameter-mm", 8
    assert run_command("liver", study[1], *options, "-o", tmp_path / "out") == 0
    run = read_run(tmp_path / "out")
    assert run["inputs"]["model"] == str(model_path)
    assert (run["settings"]["threshold"], run["settings"]["min_diameter_mm"]) == (0.4, 8)


def test_missing_baseline_model_is_refused(study, own_model_baseline, tmp_path, capsys):
    baseline, model_path = own_model_baseline
    model_path.unlink()
    assert run_command("follow-up", baseline, study[1], "-o", tmp_path / "out") == 2
    assert "own.npz, which is no longer there. Give that model as --model" in capsys.readouterr().err


def test_breast_results_give_ftv_change(tmp_path):
    for diameter_mm in (30, 15):
        result = segment_breast(create_breast_exam(diameter_mm, seed=diameter_mm), [Box(A, (44, 44, 44))])
        write_result(result, tmp_path / str(diameter_mm), copy_image=True)
    assert run_command("follow-up", tmp_path / "30", tmp_path / "15", "-o", tmp_path / "out") == 0
    changes = read_column(tmp_path / "out/response.csv", "ftv_change_percent")
    assert list(map(float, changes)) == pytest.approx([0, -87.5], abs=1.5)


def test_dicom_visits_out_of_date_order_are_refused(tmp_path, capsys):
    for seed, date in enumerate(("20200601", "20200115")):
        visit, source = create_ball_visit({1: (A, 20)}, seed=seed), tmp_path / f"dicom{seed}"
        attributes = {"StudyDate": date, "StudyInstanceUID": f"1.2.{seed}"}
        dicom_files.save_datasets(
            source, dicom_files.create_slice_datasets(visit.image, modality="CT", **attributes)
        )
        result = measure_visit(replace(visit, image=read_volume(source)))
        write_result(result, tmp_path / date, inputs=Inputs(images=(source,)))
    assert run_command("follow-up", tmp_path / "20200601", tmp_path / "20200115", "-o", tmp_path / "out") == 2
    assert "2020-06-01 and 2020-01-15" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_missing_or_replaced_image_is_refused(results, tmp_path, capsys, is_replaced):
    image, other = (directory.with_name(f"{directory.name}.nrrd") for directory in results)
    image.rename(tmp_path / "original.nrrd")
    try:
        if is_replaced:
            shutil.copy(other, image)
        assert run_command("follow-up", *results, "-o", tmp_path / "out") == 2
    finally:
        (tmp_path / "original.nrrd").replace(image)
    assert "before.nrrd" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_visit_is_never_overwritten(results):
    assert run_command("follow-up", *results, "-o", results[0], "--overwrite") == 2
    assert (results[0] / "lesions.csv").exists()


def test_matches_are_read_as_spreadsheet_saves_them(tmp_path):
    path = tmp_path / "matches.csv"
    path.write_text(f"{MATCHES_HEADER};;1;4\n1;2,0;2;GONE\n;Not_new;3;5\n")
    assert read_matches(path) == [Match(1, 2, 2, "gone"), Match(None, "not new", 3, 5)]


@pytest.mark.parametrize(
    "row", ["1;1;2;vanished", "1;1;2;", "1;1;2;3,4", ";1;2;3", "2;1;2;3", ";new;2;gone", "1;1;;2"]
)
def test_invalid_match_names_its_row(tmp_path, row):
    path = tmp_path / "matches.csv"
    path.write_text(MATCHES_HEADER + row)
    with pytest.raises(InputError, match="row 4"):
        read_matches(path)
