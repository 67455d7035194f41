import html
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
import SimpleITK as sitk

from support.cohorts import write_breast_cohort
from support.runs import create_two_ball_ct, measure_two_balls, read_csv_rows, read_directory_contents
from tumorseg.breast.settings import BreastSettings
from tumorseg.cli.main import main
from tumorseg.cohort.directory import encode_directory_name, lock_directory, read_case_directories
from tumorseg.cohort.redaction import redact_paths
from tumorseg.cohort.runner import run_cohort
from tumorseg.errors import Cancelled, InputError
from tumorseg.files.case_table import Case
from tumorseg.files.images.dependencies import list_image_files
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.files.tables import read_rows
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import Column


def read_case_ids(directory):
    return [row["case"] for row in read_csv_rows(directory / "lesions.csv")]


def cancel_after_first_case(fraction, step):
    if fraction:
        raise Cancelled


def wait_until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError


@pytest.fixture(scope="module")
def mixed_cohort(tmp_path_factory):
    """The output directory and exit code of a command whose second case has an unreadable phase."""
    directory = tmp_path_factory.mktemp("Doe John")
    columns = {"Arm": ["007", "B", "Genève"], "Notes": ["=1+1", "", "NA"]}
    table, output_directory = write_breast_cohort(directory, ["007", "broken", "<b>../é #1"], **columns)
    (directory / "1/phase2.nrrd").write_bytes(b"not an image")
    write_markups((Box((86, 14, 0.75), (18, 30, 30)),), directory / "2/box.mrk.json")
    return output_directory, main(
        ["cohort", "breast", str(table), "-o", str(output_directory), "--workers", "2"]
    )


def test_failed_case_stops_no_other(mixed_cohort):
    output_directory, exit_code = mixed_cohort
    assert exit_code == 1
    assert (
        read_case_ids(output_directory)
        == ["007", "<b>../é #1"]
        == list(read_case_directories(output_directory))
    )


def test_combined_table_holds_cells_of_each_case(mixed_cohort):
    output_directory, _ = mixed_cohort
    assert (
        read_csv_rows(output_directory / "007/lesions.csv")[0].items()
        < read_csv_rows(output_directory / "lesions.csv")[0].items()
    )


@pytest.mark.parametrize("name", ["lesions.csv", "scans.csv"])
def test_other_columns_are_carried_as_typed(mixed_cohort, name):
    rows = read_rows(mixed_cohort[0] / name)
    assert [(row["Arm"], row["Notes (case table)"]) for row in rows] == [("007", "=1+1"), ("Genève", "NA")]


@pytest.mark.parametrize("name", ["failures.csv", "review.html"])
def test_failure_names_column_instead_of_path(mixed_cohort, name):
    text = html.unescape((mixed_cohort[0] / name).read_text(encoding="utf-8"))
    assert "<images 3>" in text
    assert "Doe John" not in text


def test_review_page_escapes_case_ids(mixed_cohort):
    assert "<b>../" not in (mixed_cohort[0] / "review.html").read_text(encoding="utf-8")


def test_review_page_links_to_existing_files(mixed_cohort):
    output_directory, _ = mixed_cohort
    links = re.findall(
        r'(?:src|href)="(?!data:|#)([^"#]*)', (output_directory / "review.html").read_text(encoding="utf-8")
    )
    assert len(links) >= 6 and all((output_directory / unquote(link)).is_file() for link in links)


def test_review_page_lists_least_confident_lesion_first(mixed_cohort):
    output_directory, _ = mixed_cohort
    links = re.findall(
        r'class="card" href="([^/]*)', (output_directory / "review.html").read_text(encoding="utf-8")
    )
    rows = sorted(read_csv_rows(output_directory / "lesions.csv"), key=lambda row: float(row["confidence"]))
    assert list(map(unquote, links)) == [encode_directory_name(row["case"]) for row in rows]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("{root}/Doe J/ct.nii is damaged.", "<images> is damaged."),
        ("'{root}/Doe J/ct.raw' is missing.", "'<path>' is missing."),
        ("See {root}/out/007/run.json.", "See ./007/run.json."),
        ("10 mm/s and/or more", "10 mm/s and/or more"),
    ],
)
def test_paths_are_redacted(tmp_path, message, expected):
    case = Case("007", (tmp_path / "Doe J" / "ct.nii",))
    assert redact_paths(message.format(root=tmp_path), [case], tmp_path / "out") == expected


def test_changed_voxels_behind_detached_header_are_noticed(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    path = tmp_path / "0/phase3.nrrd"
    sitk.WriteImage(sitk.ReadImage(path), tmp_path / "0/phase3.mhd")
    path.unlink()
    header = path.with_suffix(".mhd")
    header.write_text(header.read_text().replace("phase3.raw", "voxels.bin"))
    data_path = path.with_suffix(".raw").rename(tmp_path / "0/voxels.bin")
    table.write_text(table.read_text().replace("*.nrrd", "*.nrrd;0/phase3.mhd"))
    assert run_cohort("breast", table, output_directory).computed == ["a"]
    (np.fromfile(data_path, np.int16) + np.int16(1)).tofile(data_path)
    assert run_cohort("breast", table, output_directory).computed == ["a"]


def test_one_dicom_slice_represents_its_series(tmp_path):
    for name in ("IM1", "IM2.dcm", "cases.csv", "mask.nrrd", ".DS_Store"):
        (tmp_path / name).touch()
    assert {path.name for path in list_image_files(tmp_path / "IM1")} == {"IM1", "IM2.dcm"}


def test_interrupted_run_leaves_no_stale_summary(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, list("abcd"))
    run_cohort("breast", table, output_directory)
    with pytest.raises(Cancelled):
        run_cohort(
            "breast",
            table,
            output_directory,
            settings=BreastSettings(threshold=0.4),
            workers=1,
            progress=cancel_after_first_case,
        )
    assert not (output_directory / "lesions.csv").exists()
    assert "has not finished" in (output_directory / "review.html").read_text(encoding="utf-8")


def test_edited_summary_is_backed_up(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    run_cohort("breast", table, output_directory)
    (output_directory / "lesions.csv").write_text("my notes")
    run_cohort("breast", table, output_directory, overwrite=True)
    assert [path.read_text() for path in output_directory.glob("lesions-edited*")] == ["my notes"]


def test_breast_case_without_prompt_is_refused(tmp_path):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    table.write_text(table.read_text().replace("0/box.mrk.json", ""))
    with pytest.raises(InputError, match="case a: markups is needed"):
        run_cohort("breast", table, output_directory)


def test_only_missing_or_changed_cases_are_recomputed(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["same", "touched", "moved prompt", "lost file"])
    assert len(run_cohort("breast", table, output_directory).computed) == 4
    before = read_directory_contents(output_directory / "same")
    os.utime(tmp_path / "1/phase1.nrrd")
    write_markups((Box((84, 14, 0), (40, 36, 36)),), tmp_path / "2/box.mrk.json")
    (output_directory / "lost file/report.html").unlink()
    assert sorted(run_cohort("breast", table, output_directory).computed) == ["lost file", "moved prompt"]
    assert read_directory_contents(output_directory / "same") == before
    assert read_case_ids(output_directory) == ["same", "touched", "moved prompt", "lost file"]
    assert (
        len(run_cohort("breast", table, output_directory, settings=BreastSettings(threshold=0.4)).computed)
        == 4
    )


def test_a_moved_study_is_up_to_date_and_a_moved_image_is_not(tmp_path, in_threads):
    run_cohort("breast", *write_breast_cohort(tmp_path / "here", ["a"]))
    directory = (tmp_path / "here").rename(tmp_path / "there")
    assert run_cohort("breast", directory / "cases.csv", directory / "out").kept == ["a"]
    assert run_cohort(
        "breast", directory / "cases.csv", (directory / "out").rename(tmp_path / "out")
    ).computed == ["a"]


def test_a_crashed_worker_fails_one_case(tmp_path):
    psutil = pytest.importorskip("psutil")
    table, output_directory = write_breast_cohort(tmp_path, ["a", "b"])
    others, killed = psutil.Process().children(), []

    def kill_the_first_worker(fraction, step):
        for child in psutil.Process().children():
            if not killed and child not in others:
                killed.append(child)
                child.kill()

    run = run_cohort("breast", table, output_directory, workers=1, progress=kill_the_first_worker)
    assert "worker process ended" in run.failures["a"]
    assert read_case_ids(output_directory) == ["b"]


def test_a_case_that_now_fails_leaves_the_table(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["a", "b", "c"])
    run_cohort("breast", table, output_directory)
    (tmp_path / "0/box.mrk.json").write_text("{")
    (output_directory / "c/run.json").write_text('{"format_version": 1}')
    failures = run_cohort("breast", table, output_directory).failures
    assert list(failures) == ["a", "c"] and "run.json was edited" in failures["c"]
    assert read_case_ids(output_directory) == ["b"]


def test_scenes_are_added_to_finished_cases_and_follow_their_results(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    run_cohort("breast", table, output_directory)

    def save(result, path):
        path.write_text(f"{result.settings.threshold} {len(result.outlines)}")

    assert run_cohort("breast", table, output_directory, save_scene=save).kept == ["a"]
    assert (output_directory / "a/scene.mrb").read_text() == "0.5 1"
    run_cohort("breast", table, output_directory, settings=BreastSettings(threshold=0.4), save_scene=save)
    assert (output_directory / "a/scene.mrb").read_text() == "0.4 1"


def test_a_cancelled_run_resumes(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, list("abcd"))

    with pytest.raises(Cancelled):
        run_cohort("breast", table, output_directory, workers=1, progress=cancel_after_first_case)
    run = run_cohort("breast", table, output_directory)
    assert "a" in run.kept and "d" in run.computed
    assert read_case_ids(output_directory) == list("abcd")


def test_invalid_model_is_refused_before_any_output(tmp_path):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    with pytest.raises(InputError, match="model"):
        run_cohort("breast", table, output_directory, model=table)
    assert not output_directory.exists()


def test_directory_with_other_files_is_refused(tmp_path):
    table, _ = write_breast_cohort(tmp_path, ["a"])
    with pytest.raises(InputError, match="not a cohort's directory"):
        run_cohort("breast", table, tmp_path, overwrite=True)


@pytest.mark.parametrize(("organ", "cause"), [("breast", "Another run"), ("liver", "holds a breast cohort")])
def test_directory_of_running_cohort_is_refused(tmp_path, organ, cause):
    table, output_directory = write_breast_cohort(tmp_path, ["a"])
    with lock_directory(output_directory, "breast"), pytest.raises(InputError, match=cause):
        run_cohort(organ, table, output_directory)


def test_directory_names_are_distinct_and_portable():
    cases = [
        "007",
        "a/b",
        "a%2Fb",
        "a\\b",
        "..",
        ".a",
        "a.",
        "CON",
        "_CON",
        "lesions.csv",
        "é" * 200,
        "é" * 201,
    ]
    names = list(map(encode_directory_name, cases))
    assert names[0] == "007" and len(set(names)) == len(cases)
    assert not any(re.search(r"[/\\]|^\.|\.$|^CON$|^lesions", name) or len(name) > 100 for name in names)


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_stopped_command_leaves_no_worker_and_resumes(tmp_path, in_threads, stop):
    psutil = pytest.importorskip("psutil")
    cases = list("abcdefgh")
    table, output_directory = write_breast_cohort(tmp_path, cases)
    process = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "tumorseg",
            "cohort",
            "breast",
            table,
            "-o",
            output_directory,
            "--workers",
            "1",
        ],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((output_directory / "a").exists)
    (worker,) = psutil.Process(process.pid).children()
    process.send_signal(getattr(signal, stop))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == {"SIGINT": 130, "SIGKILL": -9}[stop]

    def has_exited():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited)
    finished = [case for case in cases if (output_directory / case).exists()]
    run = run_cohort("breast", table, output_directory)
    assert run.kept == finished and run.computed
    assert read_case_ids(output_directory) == cases and not list(output_directory.rglob(".partial-*"))


def test_a_cluster_finishes_though_a_worker_is_killed(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    cases = list("abcdef")
    table, output_directory = write_breast_cohort(tmp_path, cases)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path / "dask"}
    killed = []
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:

        def kill_a_busy_worker(fraction, step):
            for nanny in cluster.workers.values():
                if not killed and cluster.scheduler.workers[nanny.worker_address].processing:
                    killed.append(nanny.pid)
                    os.kill(nanny.pid, getattr(signal, "SIGKILL", signal.SIGTERM))

        run = run_cohort(
            "breast",
            table,
            output_directory,
            scheduler=cluster.scheduler_address,
            progress=kill_a_busy_worker,
        )
    assert killed and not run.failures
    assert read_case_ids(output_directory) == cases
    assert len({row["volume_ml"] for row in read_csv_rows(output_directory / "lesions.csv")}) == 1


def test_liver_row_with_only_images_gets_scan_values(tmp_path, in_threads, monkeypatch):
    ct, _ = create_two_ball_ct()
    liver_mask = Volume(np.ones(ct.grid.shape, bool), ct.grid)
    result = replace(
        measure_two_balls(), organ_mask=liver_mask, values={Column("phase", "", "", str): "portal"}
    )
    monkeypatch.setattr("tumorseg.analysis.liver.segment_liver", lambda *arguments, **options: result)
    write_volume(ct, tmp_path / "ct.nrrd")
    (tmp_path / "cases.csv").write_text("case,images\na,ct.nrrd\n")
    assert not run_cohort("liver", tmp_path / "cases.csv", tmp_path / "out").failures
    (scan,) = read_csv_rows(tmp_path / "out/scans.csv")
    assert (scan["phase"], scan["lesion_count"]) == ("portal", "2")
    assert float(scan["liver_volume_ml"]) == pytest.approx(20 * 44 * 56 * 2 / 1000)
