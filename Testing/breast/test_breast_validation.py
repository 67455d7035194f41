"""Phases that do not belong together are refused, and ordinary exams are not."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tumorseg
from tumorseg.analysis.breast import kinetic_maps, measure_kinetics, segment_breast
from tumorseg.breast.settings import BreastSettings
from tumorseg.breast.validation import validate_phases
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Point
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.study.breast.simulation import simulate_exam


def add_noise(array):
    return np.abs(array + np.random.default_rng(0).normal(0, 0.02 * array.mean(), array.shape))


FAULTS = {
    "all subtracted": (lambda pre, *post: [pre, *(phase - pre for phase in post)], "subtraction"),
    "last subtracted": (lambda pre, *post: [pre, *post[:-1], np.maximum(post[-1] - pre, 0)], "subtraction"),
    "pre-contrast twice": (lambda pre, *post: [pre, add_noise(pre), *post], "pre-contrast scan"),
    "pre-contrast last": (lambda pre, *post: [*post, pre], "pre-contrast"),
    "repeated": (lambda pre, *post: [pre, *post, post[-1]], "same voxel values"),
    "normalized": (lambda *phases: [255 * phase / phase.max() for phase in phases], "normalised separately"),
    "rescaled": (lambda pre, *post: [pre, *post[:-1], 3 * post[-1]], "another intensity scale"),
    "reversed": (lambda pre, *post: [pre, *post[::-1]], "reverse order"),
}


@pytest.fixture(scope="module", params=["simulated", "real"])
def exam_and_box(request):
    if request.param == "simulated":
        example = simulate_exam(4, post_phases=3, fat_suppressed=True, radius_mm=9)
        # Background uptake as in real exams, which the simulator's fat lacks.
        gains = (1, 1.05, 1.12, 1.2)
        arrays = [gain * phase.array for gain, phase in zip(gains, example.series.phases, strict=True)]
        return create_series(arrays, example.series.grid), example.box
    directory = request.getfixturevalue("real_data") / "breast" / "duke-Breast_MRI_153"
    return tumorseg.read_series(directory / "phase*"), tumorseg.read_prompts(directory / "box.mrk.json")[0]


def create_series(arrays, grid):
    return DynamicSeries(tuple(Volume(array.astype(np.float32), grid) for array in arrays))


def apply_fault(series, name):
    return create_series(FAULTS[name][0](*series.resample_phases(series.grid)), series.grid)


@pytest.mark.parametrize("fault", FAULTS)
def test_inconsistent_phases_are_refused(exam_and_box, fault):
    series, box = exam_and_box
    with pytest.raises(InputError, match=FAULTS[fault][1]):
        segment_breast(apply_fault(series, fault), [box])


def test_measuring_checks_phases(exam_and_box):
    series, box = exam_and_box
    with pytest.raises(InputError, match="subtraction"):
        measure_kinetics(apply_fault(series, "last subtracted"), None, box=box)


def test_maps_check_phases(exam_and_box):
    with pytest.raises(InputError, match="subtraction"):
        kinetic_maps(apply_fault(exam_and_box[0], "last subtracted"))


def test_check_can_be_turned_off(exam_and_box):
    series, box = exam_and_box
    settings = BreastSettings(check_phases=False)
    assert segment_breast(apply_fault(series, "repeated"), [box], settings=settings).outlines


@pytest.mark.parametrize("is_padded", [False, True], ids=["cropped", "padded with zeros"])
@pytest.mark.parametrize("prompt_type", ["box", "point"])
def test_phase_that_ends_within_lesion_is_refused(exam_and_box, is_padded, prompt_type):
    series, box = exam_and_box
    end = series.grid.find_nearest_voxel(box.centre_ras)[0] + 2
    last = series.phases[-1].crop(np.s_[:end, :, :])
    last = last.resample_to(series.grid, order=0, fill=0) if is_padded else last
    prompt = box if prompt_type == "box" else Point(box.centre_ras)
    with pytest.raises(InputError, match="has no data in"):
        segment_breast(replace(series, phases=(*series.phases[:-1], last)), [prompt])


def test_phase_before_bolus_arrival_is_accepted(exam_and_box):
    series, box = exam_and_box
    series = apply_fault(series, "pre-contrast twice")
    times_s = (0, 15, *(100 * np.arange(1, len(series.phases) - 1)))
    assert segment_breast(replace(series, times_s=times_s), [box]).outlines


def test_no_real_exam_is_refused(real_data):
    refusals = {}
    for path in (real_data / "breast").glob("*/case.json"):
        series = tumorseg.read_series(path.with_name("phase*"), times_s=json.loads(path.read_text())["times"])
        try:
            validate_phases(series)
        except InputError as error:
            refusals[path.parent.name] = str(error)
    assert refusals == {}
