"""``batch.py``, started as Slicer starts a script: its text is executed in ``__main__``."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.runs import read_csv_rows
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.files.tables import write_rows
from tumorseg.study.breast.simulation import simulate_exam

BATCH = Path(__file__).parents[2] / "TumorSegExtension" / "Resources" / "Scripts" / "batch.py"
STILL_RUNNING = 99
HOST = f"""
import sys
sys.modules.update(dict.fromkeys(["qt", "ctk", "PySide6"]))
sys.argv = sys.argv[1:]
__file__ = sys.argv[0]
{{prelude}}
try:
    exec(open(__file__, encoding="ascii").read(), globals())
except SystemExit:
    raise
except BaseException:
    pass
sys.exit({STILL_RUNNING})
"""


def run_batch_script(*arguments, cwd, prelude=""):
    command = [sys.executable, "-I", "-c", HOST.format(prelude=prelude), BATCH, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def list_saved_suffixes(path):
    with zipfile.ZipFile(path) as bundle:
        return {"".join(Path(name).suffixes) for name in bundle.namelist()}


def test_cohort_with_failed_case_exits_with_1_and_saves_other_scene(tmp_path):
    pytest.importorskip("slicer")
    case = simulate_exam(0)
    for n, phase in enumerate(case.series.phases):
        write_volume(phase, tmp_path / f"phase{n}.nrrd")
    write_markups((case.box,), tmp_path / "box.mrk.json")
    rows = [["good", "phase*.nrrd", "box.mrk.json"], ["bad", "phase0.nrrd", "box.mrk.json"]]
    write_rows(["case", "images", "markups"], rows, tmp_path / "cases.csv")
    words = ["cohort", "breast", "cases.csv", "-o", "Año 1", "--scene", "--workers", "1"]
    (tmp_path / "words.txt").write_bytes("\r\n".join([*words, ""]).encode("utf-8-sig"))
    done = run_batch_script("@words.txt", cwd=tmp_path)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert [row["case"] for row in read_csv_rows(tmp_path / "Año 1" / "lesions.csv")] == ["good"]
    assert {".mrml", ".seq.nrrd", ".seg.nrrd", ".tsv"} <= list_saved_suffixes(
        tmp_path / "Año 1" / "good" / "scene.mrb"
    )


@pytest.mark.parametrize(
    ("arguments", "prelude", "code", "message"),
    [
        (["--", "--version"], "", 0, "tumorseg 0"),
        ([], "", 2, "COMMAND"),
        (["@absent.txt"], "", 2, "absent.txt cannot be read"),
        (["demo"], "sys.modules['numpy'] = None", 2, "pip install -r"),
        (["demo"], "import argparse; del argparse.ArgumentParser.parse_args", 1, "Traceback"),
    ],
)
def test_it_always_exits_with_the_right_code(tmp_path, arguments, prelude, code, message):
    done = run_batch_script(*arguments, cwd=tmp_path, prelude=prelude)
    assert done.returncode == code and message in done.stdout + done.stderr


def test_relative_paths_start_where_slicer_was_started(tmp_path):
    (tmp_path / "words.txt").write_text("--version")
    application = f"types.SimpleNamespace(startupWorkingPath={str(tmp_path)!r})"
    prelude = f"import types; sys.modules['slicer'] = types.SimpleNamespace(app={application})"
    assert run_batch_script("@words.txt", cwd=tmp_path.parent, prelude=prelude).returncode == 0
