"""Accuracy floors on real scans.

The shipped liver models were trained on these scans, so their Dice detects breakage and estimates nothing.
"""

import json

import numpy as np
import pytest

import tumorseg

# About 0.05 below the Dice of the shipped models.
LIVER_DICE_FLOORS = {
    "ircad-01": {"line": 0.77, "box": 0.79, "point": 0.77, "search": 0.80},
    "lits-001": {"line": 0.75, "box": 0.77, "point": 0.72, "search": 0.70},
}
BREAST_DICE_FLOORS = {
    "duke-Breast_MRI_032": 0.75,
    "duke-Breast_MRI_211": 0.82,
    "ispy1-ISPY1_1009": 0.87,
    "ispy1-ISPY1_1117": 0.70,
}


def compute_dice(mask, reference):
    return 2 * np.count_nonzero(mask & reference) / (np.count_nonzero(mask) + np.count_nonzero(reference))


@pytest.fixture(scope="module", params=LIVER_DICE_FLOORS)
def liver_scan(request, real_data):
    directory = real_data / "liver" / request.param
    reference = tumorseg.read_volume(directory / "tumor.nii.gz").array
    return directory, tumorseg.read_volume(directory / "ct.nii.gz"), reference


@pytest.mark.parametrize("prompt_type", ["line", "box", "point"])
def test_prompted_liver_dice_reaches_floor(liver_scan, prompt_type):
    directory, ct, reference = liver_scan
    path = directory / f"{prompt_type}.mrk.json"
    markups = json.loads(path.read_bytes())["markups"]
    labels = tumorseg.segment_liver(ct, tumorseg.read_prompts(path)).label_map().array
    scores = [
        compute_dice(labels == number, reference == int(markup["name"].removeprefix("lesion-")))
        for number, markup in enumerate(markups, 1)
    ]
    assert np.mean(scores) >= LIVER_DICE_FLOORS[directory.name][prompt_type]


def test_whole_liver_dice_reaches_floor(liver_scan):
    directory, ct, reference = liver_scan
    result = tumorseg.segment_liver(ct, liver_mask=tumorseg.read_labels(directory / "liver.nii.gz"))
    dice = compute_dice(result.label_map().array > 0, reference > 0)
    assert dice >= LIVER_DICE_FLOORS[directory.name]["search"]


@pytest.mark.parametrize("case", BREAST_DICE_FLOORS)
def test_breast_dice_reaches_floor(real_data, case):
    directory = real_data / "breast" / case
    exam = tumorseg.read_series(sorted(directory.glob("phase*.nii.gz")))
    result = tumorseg.segment_breast(exam, tumorseg.read_prompts(directory / "box.mrk.json"))
    reference = tumorseg.read_volume(directory / "tumor.nii.gz").array
    assert compute_dice(result.label_map().array > 0, reference > 0) >= BREAST_DICE_FLOORS[case]


def test_ftv_matches_ucsf_analysis(real_data):
    exam = tumorseg.read_series(real_data / "dicom" / "UCSF-BR-08")
    ucsf_box = tumorseg.Box((-100.4, 3.68, 7.13), (86, 91.4, 82.27))
    (lesion,) = tumorseg.segment_breast(exam, [ucsf_box]).lesions
    assert lesion["ftv_ml"] == pytest.approx(42.17, rel=0.01)
    assert lesion["ftv_high_ser_ml"] == pytest.approx(7.69, rel=0.02)
