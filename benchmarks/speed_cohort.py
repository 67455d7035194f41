"""A cohort of the liver scans with their lines, on two workers against one."""

from pathlib import Path

from speed_meter import COMMAND, format_ratio, measure_command, print_row
from tumorseg.files.tables import write_rows


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    markups_paths = sorted(data_directory.glob("liver/*/line.mrk.json"))
    rows = [(path.parent.name, str(path.with_name("ct.nii.gz")), str(path)) for path in markups_paths]
    table_path = scratch_directory / "cases.csv"
    write_rows(["case", "images", "markups"], rows, table_path)
    one_worker, two_workers = (
        measure_command("cohort", "liver", table_path, "-o", scratch_directory / count, "--workers", count)
        for count in "12"
    )
    ratio = format_ratio(two_workers, one_worker, "one worker")
    print_row(f"A cohort of {len(rows)} liver scans with lines, on two workers", COMMAND, two_workers, ratio)
