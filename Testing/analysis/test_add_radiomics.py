from dataclasses import replace

import numpy as np
import pytest

from support import breast_phantoms
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.analysis.radiomics import add_radiomics
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.settings import RadiomicsSettings

pytest.importorskip("mirp")

GRID = Grid.from_steps((10, 24, 26), (2.5, 0.8, 0.8))
IS_LESION = np.linalg.norm((GRID.compute_centres_ras() - (9, 10, 11)) / (6, 5, 7), axis=-1) <= 1
CT = Volume(np.random.default_rng(0).normal(60, 25, GRID.shape).astype(np.int16), GRID)
MASK = Volume(IS_LESION.astype(np.uint8), GRID)


def get_features(result):
    return {name: value for name, value in result.table.records()[0].items() if name.startswith("ibsi_")}


@pytest.fixture(scope="module")
def ct_result():
    return add_radiomics(measure_segmentation(CT, MASK, organ="liver"))


def test_ct_features_agree_with_basic_measurements(ct_result):
    (lesion,) = ct_result.lesions
    assert lesion["ibsi_morph_vol_approx"] == pytest.approx(1000 * lesion["volume_ml"], rel=0.05)
    assert lesion["ibsi_ct_stat_mean"] == pytest.approx(CT.array[IS_LESION].mean(), abs=1.5)


def test_parameters_are_recorded_in_the_row(ct_result):
    (lesion,) = ct_result.lesions
    assert (lesion["radiomics_spacing_mm"], lesion["radiomics_bin_width_hu"]) == (1, 25)


def test_features_do_not_depend_on_axis_order_or_field_of_view(ct_result):
    stored_grid = Grid.from_steps((26, 10, 24), GRID.steps_mm[[2, 0, 1]] * [[-1], [1], [-1]])
    ct = CT.crop(np.s_[:, 1:, :-2]).reorient_like(stored_grid)
    features = get_features(add_radiomics(measure_segmentation(ct, MASK, organ="liver")))
    assert features == pytest.approx(get_features(ct_result), rel=1e-6)


def test_existing_features_are_reused(ct_result):
    assert add_radiomics(ct_result).lesions[0] is ct_result.lesions[0]


def test_other_parameters_replace_existing_features(ct_result):
    (lesion,) = add_radiomics(ct_result, RadiomicsSettings(radiomics_bin_width_hu=5)).lesions
    assert lesion["radiomics_bin_width_hu"] == 5
    assert lesion["ibsi_ct_ih_entropy"] > ct_result.lesions[0]["ibsi_ct_ih_entropy"] + 1


def test_single_slice_has_texture_but_no_shape_features():
    window = np.s_[4:5, :, :]
    features = get_features(add_radiomics(measure_segmentation(CT.crop(window), MASK.crop(window))))
    assert features["ibsi_image_cm_contrast"] > 0
    assert not any(name.startswith("ibsi_morph") for name in features)


def test_lesion_that_resampling_removes_gets_a_note():
    labels = np.zeros(GRID.shape, np.uint8)
    labels[2, 2, 2] = labels[7, 20, 20] = 1
    result = add_radiomics(
        measure_segmentation(CT, Volume(labels, GRID)), RadiomicsSettings(radiomics_spacing_mm=9)
    )
    assert not get_features(result)
    assert any("lower radiomics_spacing_mm" in note for note in result.notes)


def test_nan_beside_the_lesion_is_rejected():
    ct = Volume(np.where(IS_LESION, CT.array, np.nan), GRID)
    with pytest.raises(InputError, match="NaN"):
        add_radiomics(measure_segmentation(ct, MASK))


@pytest.fixture(scope="module")
def exam():
    return breast_phantoms.create_phantom_exam(
        breast_phantoms.create_ball_mask((0, 0, 0), 12), curve=(1.5, 1.3, 1.1), noise=0
    )


def measure_exam(series):
    core = Volume(breast_phantoms.create_ball_mask((0, 0, 0), 6).astype(np.uint8), series.grid)
    return get_features(add_radiomics(measure_segmentation(series, core)))


def test_kinetic_map_features_match_the_enhancement_curve(exam):
    features = measure_exam(exam)
    means = [
        features[f"ibsi_{name}_stat_mean"] for name in ("peak_enhancement", "wash_in_slope", "wash_out_slope")
    ]
    assert means == pytest.approx([1.5, 1.5 / 90, -0.4 / 360], rel=0.01)


def test_exam_without_times_has_no_slope_features(exam):
    features = measure_exam(replace(exam, times_s=None))
    assert "ibsi_peak_enhancement_stat_mean" in features
    assert not any("slope" in name for name in features)
