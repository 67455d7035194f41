from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import tumorseg
from support.runs import create_liver_sample
from support.visits import (
    A,
    create_abdomen_visit,
    create_ball_visit,
    create_breast_exam,
    create_ct,
    measure_visit,
)
from tumorseg import Box, InputError, carry_forward, follow_up
from tumorseg.imaging.source import ImageSource
from tumorseg.longitudinal.scale import estimate_scale_change
from tumorseg.measure.agreement import compute_dice


@pytest.fixture(scope="module")
def baseline():
    return measure_visit(create_abdomen_visit({1: 30, 2: 16, 3: 12}))


@pytest.fixture(scope="module")
def carried(baseline):
    """Lesion 1 has shrunk, lesion 2 has vanished, and lesion 3 has grown."""
    return carry_forward(
        baseline, create_abdomen_visit({1: 18, 3: 18}, shift_mm=(12, 30, -200), seed=1).image
    )


def get_identities(result):
    return [(lesion.number, lesion.name, lesion.tracking_uid) for lesion in result.lesions]


@pytest.mark.parametrize("diameter_mm", [8, 14, 20, 30])
def test_scale_change_matches_ball_diameters(diameter_mm):
    earlier = create_ball_visit({1: (A, 20)})
    change = estimate_scale_change(
        earlier.outlines[1], earlier.image, create_ct({1: (A, diameter_mm)}, seed=1)
    )
    assert 20 * change[0, 0] == pytest.approx(diameter_mm, abs=2)


def test_vanished_lesion_has_no_scale_change():
    earlier = create_ball_visit({1: (A, 20)})
    assert estimate_scale_change(earlier.outlines[1], earlier.image, create_ct({}, seed=1)) is None


def test_carried_lesions_have_their_later_size(carried):
    shrunk, _, grown = carried.lesions[:3]
    assert [shrunk["longest_diameter_mm"], grown["longest_diameter_mm"]] == pytest.approx([18, 18], abs=2.5)


def test_vanished_lesion_is_not_segmented(carried):
    assert (carried.lesions[1].number, carried.lesions[1].outline) == (2, None)


def test_carried_lesions_keep_number_name_and_tracking_uid(baseline, carried):
    assert get_identities(carried)[:3] == get_identities(baseline)


def test_carried_result_can_be_corrected(carried):
    corrected = tumorseg.correct(carried, tumorseg.Corrections())
    assert set(get_identities(corrected)) <= set(get_identities(carried))
    assert corrected.outlines.keys() == carried.outlines.keys()


def test_returning_lesion_is_carried_from_its_last_segmentation(baseline, carried):
    third = carry_forward([baseline, carried], create_abdomen_visit({1: 18, 2: 14, 3: 18}, seed=2).image)
    assert get_identities(third)[:3] == get_identities(baseline)
    assert third.lesions[1]["longest_diameter_mm"] == pytest.approx(14, abs=2.5)


def test_readers_prompt_replaces_carried_one(baseline):
    later = create_abdomen_visit({1: 18, 2: 16}, seed=1)
    prompts = [Box.from_grid(later.outlines[number].grid.pad(3)) for number in (2, 1)]
    result = carry_forward(
        replace(baseline, lesions=baseline.lesions[::2]), later.image, prompts, aligned=True
    )
    assert (result.lesions[0].prompt, result.lesions[0].name) == (prompts[1], "T01")
    assert (result.lesions[2].prompt, result.lesions[2].number) == (prompts[0], 4)


def test_faint_real_lesion_is_neither_gone_nor_new(real_data):
    earlier, later = (
        tumorseg.measure_segmentation(
            tumorseg.read_volume(directory / "ct.nii.gz"),
            tumorseg.read_labels(directory / "tumor.nii.gz"),
            organ="liver",
        )
        for directory in (real_data / "liver/lits-001", real_data / "liver/lits-000")
    )
    earlier = replace(earlier, lesions=[lesion for lesion in earlier.lesions if lesion.number == 3])
    assert follow_up([earlier, replace(later, lesions=())]).links[1].status == "not outlined"
    assert follow_up([replace(later, lesions=later.lesions[1:2]), earlier]).links[-1].status == "possibly new"


def test_new_lesion_is_detected_and_gives_progression():
    sample = create_liver_sample()
    new_lesion = sample.reference.array == 1
    healthy = np.where(
        ndimage.binary_dilation(new_lesion, iterations=2),
        np.random.default_rng(0).normal(
            np.median(sample.image.array[sample.liver_mask.array != 0]), 10, new_lesion.shape
        ),
        sample.image.array,
    )
    earlier = tumorseg.segment_liver(
        replace(sample.image, array=healthy.astype(np.int16)), sample.prompts[1:]
    )
    later = carry_forward(earlier, sample.image, aligned=True)
    assert compute_dice(later.outlines[3].mask.resample_mask(later.grid), new_lesion) > 0.7
    assert follow_up([earlier, later], aligned=True).responses == ["PD"]


def test_scan_of_stranger_is_refused(baseline):
    with pytest.raises(InputError, match="could not be registered"):
        carry_forward(baseline, create_ct({1: (A, 30)}, patient=5))


def test_other_patient_id_is_refused(baseline):
    first, second = (replace(baseline.image, source=ImageSource(patient_digest=digest)) for digest in "ab")
    with pytest.raises(InputError, match="different DICOM patient IDs"):
        carry_forward(replace(baseline, image=first), second)


def test_baseline_without_lesion_is_refused(baseline):
    with pytest.raises(InputError, match=r"No earlier visit has a lesion.*segment this scan on its own"):
        carry_forward(replace(baseline, lesions=()), baseline.image)


def test_other_organ_is_refused(baseline):
    with pytest.raises(InputError, match="expected one organ"):
        carry_forward(baseline, create_breast_exam(20))
