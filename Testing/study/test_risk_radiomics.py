from dataclasses import replace

import numpy as np
import pytest

from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.analysis.radiomics import add_radiomics
from tumorseg.analysis.risk import add_risk
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.risk.settings import RiskSettings
from tumorseg.study.risk.exams import ScoredExam
from tumorseg.study.risk_training import train_risk

pytest.importorskip("mirp")

SETTINGS = RiskSettings(permutations=0, max_features=1, radiomics=True, radiomics_bin_count=8)
GRID = Grid.from_steps((10, 12, 12), (1, 1, 1))
LESION = Volume(np.pad(np.ones((6, 8, 8), np.uint8), 2), GRID)


def create_exam(number):
    """Half of each lesion enhances twice as much: in a block if the score is low, else in stripes."""
    columns = np.indices(GRID.shape)[2]
    gain = LESION.array * (1 + (columns % 2 if number % 2 else columns >= 6))
    noise = np.random.default_rng(number).normal(0, 1, (3, *GRID.shape))
    phases = tuple(
        Volume(100 * (1 + step * gain) + noise[index], GRID) for index, step in enumerate((0, 1, 0.8))
    )
    return ScoredExam(f"{number}", DynamicSeries(phases), 35 if number % 2 else 12, (LESION,))


@pytest.fixture(scope="module")
def model():
    return train_risk([create_exam(number) for number in range(8)], settings=SETTINGS)


def write_table(path, bin_counts):
    rng = np.random.default_rng(0)
    rows = [
        f"c{index},{12 + 23 * (index % 2)},{rng.normal()},{index % 2 + rng.normal(0, 0.3)},{bin_count}"
        for index, bin_count in enumerate(bin_counts)
    ]
    path.write_text("\n".join(["case,score,group1_pe_mean,ibsi_morph_sphericity,radiomics_bin_count", *rows]))
    return path


def test_model_selects_texture_when_only_texture_differs(model):
    assert model.features[0].startswith("ibsi_peak_enhancement_")
    assert model.accuracy.auc == 1


def test_model_computes_its_features_with_its_own_binning(model):
    result = measure_segmentation(create_exam(21).series, LESION)
    plain, with_radiomics = (add_risk(source, model).lesions[0] for source in (result, add_radiomics(result)))
    assert plain["recurrence_risk"] == with_radiomics["recurrence_risk"] > 0.5
    assert with_radiomics["radiomics_bin_count"] == 32


@pytest.mark.parametrize(
    ("radiomics", "feature"), [(True, "ibsi_morph_sphericity"), (False, "group1_pe_mean")]
)
def test_table_columns_are_candidates_only_on_request(tmp_path, radiomics, feature):
    table = write_table(tmp_path / "features.csv", [8] * 20)
    assert train_risk(table, settings=replace(SETTINGS, radiomics=radiomics)).features == (feature,)


def test_table_with_other_binning_is_rejected(tmp_path):
    table = write_table(tmp_path / "features.csv", [8] * 19 + [64])
    with pytest.raises(InputError, match="radiomics_bin_count is 64; expected 8"):
        train_risk(table, settings=SETTINGS)
