import json

import numpy as np
import pytest

from support import breast_phantoms
from support.runs import read_csv_rows
from tumorseg.cli.main import main
from tumorseg.files.images.reading import write_volume
from tumorseg.files.results import read_result
from tumorseg.imaging.volume import Volume

pytest.importorskip("mirp")

GRID = breast_phantoms.GRID
BALL = breast_phantoms.create_ball_mask((0, 0, 0), 8)
PHASE_NAMES = [f"phase{index}.nrrd" for index in range(4)]
OPTIONS = ["--radiomics", "--radiomics-spacing-mm", "2", "-o", "out"]


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise_hu = np.random.default_rng(0).normal(0, 8, GRID.shape)
    write_volume(Volume((110 - 60 * BALL + noise_hu).astype(np.int16), GRID), "ct.nrrd")
    write_volume(Volume(BALL.astype(np.uint8), GRID), "mask.nrrd")
    for name, phase in zip(PHASE_NAMES, breast_phantoms.create_phantom_exam(BALL).phases, strict=True):
        write_volume(phase, name)
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "column", "expected"),
    [
        (["liver", "ct.nrrd", "--line=-8,0,0,8,0,0"], "ibsi_ct_stat_median", 50),
        (["breast", *PHASE_NAMES, "--box=0,0,0,22,22,22"], "ibsi_peak_enhancement_stat_median", 1.5),
        (
            ["measure", "ct.nrrd", "--segmentation", "mask.nrrd", "--organ", "liver"],
            "ibsi_ct_stat_median",
            50,
        ),
        (["measure", "ct.nrrd", "--segmentation", "mask.nrrd"], "ibsi_image_stat_median", 50),
    ],
    ids=["liver", "breast", "measure_ct", "measure_other"],
)
def test_option_adds_features_and_parameters(input_directory, arguments, column, expected):
    assert main([*arguments, *OPTIONS]) == 0
    (row,) = read_csv_rows(input_directory / "out" / "lesions.csv")
    assert float(row[column]) == pytest.approx(expected, rel=0.15)
    assert float(row["radiomics_spacing_mm"]) == 2


def test_result_directory_keeps_features_and_settings(input_directory):
    main(["measure", "ct.nrrd", "--segmentation", "mask.nrrd", *OPTIONS])
    result = read_result("out")
    assert result.settings.radiomics_spacing_mm == 2
    assert result.lesions[0]["ibsi_morph_sphericity"] > 0.85
    assert json.loads((input_directory / "out" / "run.json").read_text())["seconds"]["radiomics"] > 0


def test_cohort_table_has_features(input_directory):
    line = {"type": "Line", "controlPoints": [{"position": [x, 0, 0]} for x in (-8, 8)]}
    (input_directory / "line.mrk.json").write_text(json.dumps({"markups": [line]}))
    (input_directory / "cases.csv").write_text("case,images,markups\na,ct.nrrd,line.mrk.json\n")
    assert main(["cohort", "liver", "cases.csv", "--workers", "1", *OPTIONS]) == 0
    (row,) = read_csv_rows(input_directory / "out" / "lesions.csv")
    assert float(row["ibsi_ct_stat_median"]) == pytest.approx(50, rel=0.15)


def test_missing_package_is_reported_before_any_output(input_directory, monkeypatch, capsys):
    monkeypatch.setattr("tumorseg.measure.radiomics.find_spec", lambda name: None)
    assert main(["liver", "ct.nrrd", "--line=-8,0,0,8,0,0", *OPTIONS]) == 2
    assert "pip install" in capsys.readouterr().err
    assert not (input_directory / "out").exists()
