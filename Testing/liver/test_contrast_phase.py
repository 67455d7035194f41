"""The contrast phase of generated, real and simulated scans."""

from dataclasses import replace

import numpy as np
import pytest

from support.contrast_phases import simulate_phase
from support.runs import create_liver_sample
from tumorseg import Point, segment_liver
from tumorseg.files.images.reading import read_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume
from tumorseg.liver.aorta import locate_aorta
from tumorseg.liver.contrast_phase import Attenuation, classify_attenuation, classify_contrast_phase

SIMULATED_PHASES = [
    ("non-contrast", {"liver_hu": 58}),
    ("non-contrast", {"liver_hu": 10}),
    ("arterial", {"liver_hu": 75, "aorta_hu": 300}),
]


def read_case(directory):
    return read_volume(directory / "ct.nii.gz"), read_volume(directory / "liver.nii.gz").crop_to_foreground()


def test_aorta_is_found_where_the_sample_paints_it():
    sample = create_liver_sample()
    centroid_ras = sample.liver_mask.grid.to_ras(np.argwhere(sample.liver_mask.array).mean(axis=0))
    centres_ras, attenuation_hu = locate_aorta(sample.image, centroid_ras)
    assert np.linalg.norm(centres_ras[:, :2] - (-14, -20), axis=1).max() < 6
    assert attenuation_hu == pytest.approx(185, abs=8)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_sample_is_portal_venous_in_any_axis_order(axes):
    sample = create_liver_sample()
    grid = Grid.from_steps((1, 1, 1), -sample.image.grid.steps_mm[list(axes)])
    ct, mask = sample.image.reorient_like(grid), sample.liver_mask.reorient_like(grid)
    assert classify_contrast_phase(ct, mask.crop_to_foreground()) == "portal venous"


def test_image_overrules_header():
    sample = create_liver_sample()
    ct = replace(sample.image, source=ImageSource(contrast_phase="unenhanced"))
    assert classify_contrast_phase(ct, sample.liver_mask) == "portal venous"


@pytest.mark.parametrize(("expected", "options"), SIMULATED_PHASES)
def test_phase_simulated_from_sample(expected, options):
    sample = create_liver_sample()
    ct = simulate_phase(sample.image, sample.liver_mask, **options)
    assert classify_contrast_phase(ct, sample.liver_mask) == expected


@pytest.mark.parametrize("shape", [(1, 60, 60), (4, 4, 4), (30, 30, 30)])
@pytest.mark.parametrize("value", [50, 110, np.nan])
def test_phantom_is_unknown(shape, value):
    grid = Grid.from_steps(shape, (2, 2, 2))
    ct, mask = Volume(np.full(shape, value, np.float32), grid), Volume(np.ones(shape, bool), grid)
    assert classify_contrast_phase(ct, mask) == "unknown"


@pytest.mark.parametrize(
    ("attenuation", "header_phase", "expected"),
    [
        (Attenuation(55, 65, None), "unenhanced", "non-contrast"),
        (Attenuation(65, 80, None), "arterial", "arterial"),
        (Attenuation(110, 150, None), "unenhanced", "unknown"),
        (Attenuation(28, 86, 40), "", "unknown"),  # a fatty portal venous liver whose aorta was missed
        (Attenuation(200, 380, 450), "", "portal venous"),  # low keV
    ],
)
def test_ambiguous_attenuation(attenuation, header_phase, expected):
    assert classify_attenuation(attenuation, header_phase) == expected


def test_only_one_real_scan_is_not_portal_venous(real_data):
    phases = {path.name: classify_contrast_phase(*read_case(path)) for path in real_data.glob("abdomen/*-*")}
    assert phases == dict.fromkeys(phases, "portal venous") | {"lits-015": "arterial"}


@pytest.mark.parametrize("case", ["ircad-01", "ircad-19"])
@pytest.mark.parametrize(("expected", "options"), SIMULATED_PHASES)
def test_phase_simulated_from_real_scan(real_data, case, expected, options):
    ct, mask = read_case(real_data / "abdomen" / case)
    assert classify_contrast_phase(simulate_phase(ct, mask, **options), mask) == expected


@pytest.mark.parametrize(("is_enhanced", "expected"), [(True, "no lesion found"), (False, "not evaluable")])
def test_empty_prompt_without_a_mask_depends_on_the_phase(is_enhanced, expected):
    sample = create_liver_sample()
    ct = sample.image if is_enhanced else simulate_phase(sample.image, sample.liver_mask, liver_hu=58)
    assert segment_liver(ct, [Point((70, -55, 10))]).lesions[0].status == expected
