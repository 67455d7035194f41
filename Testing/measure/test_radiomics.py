import json
import logging
from pathlib import Path

import numpy as np
import pytest

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure import radiomics
from tumorseg.measure.radiomics import compute_image_features, compute_shape_features, resample_isotropic
from tumorseg.settings import RadiomicsSettings

pytest.importorskip("mirp")

PHANTOM = json.loads((Path(__file__).parent / "ibsi_digital_phantom.json").read_text())
REFERENCE = PHANTOM["value_and_tolerance"]
PHANTOM_GRID = Grid.from_steps((4, 4, 5), [PHANTOM["spacing_mm"]] * 3)
IMAGE, MASK = np.array(PHANTOM["image"]), np.array(PHANTOM["mask"], bool)


@pytest.fixture(autouse=True)
def clear_feature_cache():
    radiomics._feature_cache.clear()


def index_by_tag(row, prefix):
    return {column.name.removeprefix(prefix): value for column, value in row.items()}


def find_deviations(features):
    """IBSI compares values that are rounded to three significant digits."""
    return {
        tag: (value, REFERENCE[tag][0])
        for tag, value in features.items()
        if abs(float(f"{value:.3g}") - REFERENCE[tag][0]) > REFERENCE[tag][1] + 1e-12
    }


def create_ball(grid, radius_mm):
    centre_ras = grid.compute_corners_ras().mean(axis=0)
    return Volume(np.linalg.norm(grid.compute_centres_ras() - centre_ras, axis=-1) <= radius_mm, grid)


def test_shape_features_match_ibsi_reference_values():
    mask = resample_isotropic(Volume(MASK, PHANTOM_GRID), PHANTOM_GRID, PHANTOM["spacing_mm"])
    features = index_by_tag(compute_shape_features(mask), "ibsi_")
    assert features.keys() == {tag for tag in REFERENCE if tag.startswith("morph_")}
    assert find_deviations(features) == {}


def test_fixed_bin_number_features_match_ibsi_reference_values():
    # Six bins over the phantom's range of 1 to 6 leave its grey levels unchanged.
    row = compute_image_features("phantom", IMAGE, MASK, RadiomicsSettings(radiomics_bin_count=6))
    features = index_by_tag(row, "ibsi_phantom_")
    assert features.keys() == {tag for tag in REFERENCE if not tag.startswith("morph_")}
    assert find_deviations(features) == {}


def test_fixed_bin_size_starts_at_minus_1000_hu():
    image_hu = -1000 + 25 * (IMAGE - 1) + 12
    features = index_by_tag(
        compute_image_features("ct", image_hu, MASK, RadiomicsSettings(), is_ct=True), "ibsi_ct_"
    )
    assert find_deviations({tag: features[tag] for tag in features if not tag.startswith("stat_")}) == {}


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (1, 3, 3), (3, 3, 3)])
def test_degenerate_lesion_gives_finite_or_empty_cells(shape):
    mask = Volume(np.ones(shape, bool), Grid.from_steps(shape, (1, 1, 1)))
    row = compute_shape_features(mask) | compute_image_features(
        "image", np.full(shape, 7.0), mask.array, RadiomicsSettings()
    )
    assert len(row) == len(REFERENCE)
    assert all(value is None or np.isfinite(value) for value in row.values())
    assert index_by_tag(row, "ibsi_")["image_stat_mean"] == 7


def test_root_logger_is_not_configured(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    compute_shape_features(Volume(MASK, PHANTOM_GRID))
    assert (logging.root.handlers, capsys.readouterr().out) == ([], "")


def test_unchanged_lesion_is_not_computed_again(monkeypatch):
    expected = compute_shape_features(Volume(MASK, PHANTOM_GRID))
    monkeypatch.delattr("mirp.extract_features")
    assert compute_shape_features(Volume(MASK.copy(), PHANTOM_GRID)) == expected


def test_missing_package_error_gives_install_command(monkeypatch):
    monkeypatch.setattr(radiomics, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "mirp'):
        compute_shape_features(Volume(MASK, PHANTOM_GRID))


@pytest.mark.parametrize("slice_step_mm", [(0, 0, 2.5), (0, 1, 2.5)], ids=["orthogonal", "tilted"])
def test_resampled_ball_keeps_its_volume(slice_step_mm):
    grid = Grid.from_steps((21, 70, 60), [slice_step_mm, (0, 0.7, 0), (0.7, 0, 0)])
    resampled = resample_isotropic(create_ball(grid, 15), grid, 1.0)
    assert resampled.grid.voxel_volume_mm3 == pytest.approx(1)
    assert resampled.array.sum() == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.03)


def test_oversized_resampling_is_rejected():
    grid = Grid.from_steps((4, 4, 4), (50, 50, 50))
    with pytest.raises(InputError, match=r"radiomics_spacing_mm=0\.5"):
        resample_isotropic(Volume(np.ones(grid.shape, bool), grid), grid, 0.5)
