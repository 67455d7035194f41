"""From raw scans with prompts at baseline only to a response table."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cohorts import erase_label, read_column
from support.runs import read_csv_rows
from tumorseg.cli.main import main
from tumorseg.cohort.runner import run_cohort
from tumorseg.files.markups import read_prompts, write_markups
from tumorseg.files.tables import write_rows
from tumorseg.synthetic.study import PATIENTS

pytestmark = pytest.mark.usefixtures("in_threads")
BASELINE, FOLLOW_UP = "P01_Baseline", "P01_Week 8"


def run_study(organ, directory, row_count):
    """Run the first rows of the generated study, without its references, in reverse order."""
    assert main(["demo", "--study", organ, "-o", str(directory)]) == 0
    table = directory / f"{organ}-study/cases.csv"
    rewrite_table(table, [row | {"reference": ""} for row in reversed(read_csv_rows(table)[:row_count])])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tumorseg.cohort.runner.WorkerPool", lambda workers: ThreadPoolExecutor(1))
        assert main(["cohort", organ, str(table), "-o", str(table.parent / "out")]) == 0
    return table.parent / "out"


def rewrite_table(path, rows):
    write_rows(list(rows[0]), (row.values() for row in rows), path)


@pytest.fixture(scope="module")
def liver_output(tmp_path_factory):
    return run_study("liver", tmp_path_factory.mktemp("liver"), 6)


@pytest.fixture(scope="module")
def breast_output(tmp_path_factory):
    return run_study("breast", tmp_path_factory.mktemp("breast"), 2)


@pytest.fixture
def breast_study(breast_output, tmp_path):
    """A copy of one patient's finished study: table and output directory."""
    directory = shutil.copytree(breast_output.parent, tmp_path / "study")
    return directory / "cases.csv", directory / "out"


def test_best_response_follows_simulated_growth(liver_output):
    responses = {row["patient"]: row["best_response"] for row in read_csv_rows(liver_output / "patients.csv")}
    assert responses == {"P01": "PR", "P02": "SD", "P03": "PD"}


def test_best_change_matches_simulated_scale(liver_output):
    changes = {
        row["patient"]: float(row["best_change_percent"])
        for row in read_csv_rows(liver_output / "patients.csv")
    }
    assert changes == pytest.approx({patient: 100 * (scale - 1) for patient, _, scale in PATIENTS}, abs=8)


def test_progression_is_dated(liver_output):
    rows = read_csv_rows(liver_output / "patients.csv")
    dates = [(row["progression_date"], row["days_to_progression"]) for row in rows]
    assert dates == [("2026-03-29", "58"), ("", ""), ("", "")]


def test_response_table_lists_visits_in_order_with_typed_columns(liver_output):
    rows = read_csv_rows(liver_output / "response.csv")[:2]
    cells = [(row["patient"], row["visit"], row["Arm"], row["response"]) for row in rows]
    assert cells == [("P03", "Baseline", "Placebo", "baseline"), ("P03", "Week 8", "Placebo", "PD")]


def test_patient_table_has_only_columns_constant_within_patients(liver_output):
    row = read_csv_rows(liver_output / "patients.csv")[0]
    assert row["Arm"] == "Placebo" and "visit" not in row


def test_review_page_shows_waterfall_and_spider_plots(liver_output):
    page = (liver_output / "review.html").read_text(encoding="utf-8")
    for name in ("waterfall.png", "spider.png"):
        assert name in page and (liver_output / name).read_bytes().startswith(b"\x89PNG")


def test_report_names_case_and_visit(liver_output):
    page = (liver_output / FOLLOW_UP / "report.html").read_text(encoding="utf-8")
    assert f"{FOLLOW_UP} (patient P01, visit Week 8, 2026-03-09)" in page


def test_functional_tumour_volume_follows_simulated_shrinkage(breast_output):
    change_percent = float(read_column(breast_output / "response.csv", "ftv_change_percent")[1])
    assert change_percent == pytest.approx(100 * (PATIENTS[0][2] ** 3 - 1), abs=10)


def test_unchanged_study_is_up_to_date(breast_study):
    path = breast_study[1] / "patients/P01/response.csv"
    written_ns = path.stat().st_mtime_ns
    assert run_cohort("breast", *breast_study).computed == []
    assert path.stat().st_mtime_ns == written_ns


def test_edited_baseline_invalidates_later_visit_and_response(breast_study):
    table, output_directory = breast_study
    volume_ml = erase_label(output_directory / BASELINE, fraction=0.2)
    assert run_cohort("breast", table, output_directory).computed == [BASELINE, FOLLOW_UP]
    total_ml = read_column(output_directory / "response.csv", "total_volume_ml")[0]
    assert float(total_ml) == pytest.approx(volume_ml)


def test_changed_baseline_keeps_edit_of_later_visit(breast_study):
    table, output_directory = breast_study
    volume_ml = erase_label(output_directory / FOLLOW_UP)
    (path,) = table.parent.glob("scans/P01*/prompts.mrk.json")
    (box,) = read_prompts(path)
    write_markups([type(box)(box.centre_ras, (44, 40, 40))], path)
    assert run_cohort("breast", table, output_directory).computed == [BASELINE, FOLLOW_UP]
    total_ml = read_column(output_directory / "response.csv", "total_volume_ml")[1]
    assert float(total_ml) == pytest.approx(volume_ml)


def test_failed_baseline_makes_patient_not_evaluable(breast_study):
    table, output_directory = breast_study
    next(table.parent.glob("scans/P01*/prompts.mrk.json")).write_text("{")
    assert "baseline" in run_cohort("breast", table, output_directory).failures[FOLLOW_UP]
    assert read_column(output_directory / "patients.csv", "best_response") == ["NE"]
    assert not (output_directory / "waterfall.png").exists()


def test_edited_matches_override_automatic_ones(breast_study):
    table, output_directory = breast_study
    path = output_directory / "patients/P01/matches.csv"
    baseline, match = read_csv_rows(path)
    rewrite_table(path, [baseline, match | {"earlier_visit": "", "earlier_lesion": "new"}])
    assert not run_cohort("breast", table, output_directory).failures
    assert read_column(output_directory / "patients.csv", "best_response") == ["PD"]


def test_edited_matches_are_refused_after_visit_changes(breast_study):
    table, output_directory = breast_study
    with (output_directory / "patients/P01/matches.csv").open("a") as file:
        file.write("\n")
    erase_label(output_directory / FOLLOW_UP)
    assert "visits have changed" in run_cohort("breast", table, output_directory).failures["patient P01"]


def test_reader_decisions_in_table_change_response_without_segmenting(liver_output, tmp_path):
    directory = shutil.copytree(liver_output.parent, tmp_path / "study")
    rows = [
        row | {"non_target_progression": "Yes" * (row["visit"] != "Baseline"), "Target lesion numbers": "3"}
        for row in read_csv_rows(directory / "cases.csv")
        if row["patient"] == "P02"
    ]
    rewrite_table(directory / "cases.csv", rows)
    assert run_cohort("liver", directory / "cases.csv", directory / "out").computed == []
    baseline, later = read_csv_rows(directory / "out/response.csv")
    expected_mm = float(read_csv_rows(directory / "out/P02_Baseline/lesions.csv")[2]["longest_diameter_mm"])
    assert float(baseline["sum_of_diameters_mm"]) == pytest.approx(expected_mm)
    assert (later["target_response"], later["response"]) == ("SD", "PD")


def test_visit_with_own_prompts_is_segmented_if_baseline_has_no_lesion(breast_study):
    table, output_directory = breast_study
    erase_label(output_directory / BASELINE, fraction=1)
    later, baseline = read_csv_rows(table)
    rewrite_table(table, [later | {"markups": baseline["markups"]}, baseline])
    run_cohort("breast", table, output_directory)
    assert read_column(output_directory / "lesions.csv", "status") == ["ok", "removed"]
