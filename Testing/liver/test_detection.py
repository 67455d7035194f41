"""The liver and its lesions from a CT alone."""

from dataclasses import replace

import numpy as np
import pytest

from tumorseg import (
    Box,
    Grid,
    InputError,
    Line,
    LiverSettings,
    Point,
    Volume,
    read_prompts,
    read_result,
    read_volume,
    segment_liver,
    write_result,
)
from tumorseg.measure.agreement import compute_dice
from tumorseg.synthetic.samples import create_liver_sample

BODY = Grid.from_steps((60, 120, 120), (4, 2.5, 2.5), (-150, -150, -120))


@pytest.fixture(scope="module")
def sample():
    return create_liver_sample()


@pytest.fixture(scope="module")
def result(sample):
    return segment_liver(sample.image)


@pytest.fixture(scope="module")
def abdomen(real_data):
    directory = real_data / "abdomen" / "ircad-03"
    return read_volume(directory / "ct.nii.gz"), read_volume(directory / "liver.nii.gz").array > 0


def compute_radius(centre, semi_axes):
    return np.linalg.norm((BODY.compute_centres_ras() - centre) / semi_axes, axis=-1)


def simulate_head():
    radius, ventricles = compute_radius(0, (75, 95, 80)), compute_radius(0, (14, 30, 12)) < 1
    return np.select([ventricles, radius < 0.9, radius < 0.98, radius < 1.04], [6, 36, 1100, 20], -1000)


def simulate_legs():
    radius = np.minimum(*(compute_radius((side * 76, 0, 0), (72, 75, 1e4)) for side in (-1, 1)))
    return np.select([radius < 0.1, radius < 0.2, radius < 0.82, radius < 1], [-20, 1300, 55, -100], -1000)


def simulate_chest():
    radius, heart = compute_radius(0, (148, 110, 1e4)), compute_radius((-20, 25, -20), (62, 48, 55))
    spine = compute_radius((0, -70, 0), (18, 18, 1e4)) < 1
    regions = [heart < 0.75, heart < 1, spine, radius < 0.8, radius < 0.92, radius < 1]
    return np.select(regions, [170, 95, 280, -850, 55, -100], -1000)


def test_sample_liver_is_segmented_without_a_mask(sample, result):
    assert (
        compute_dice(result.organ_mask.resample_mask(sample.image.grid), sample.liver_mask.array > 0) > 0.85
    )


def test_sample_lesions_are_detected_by_falling_volume(sample, result):
    labels = result.label_map().array
    assert len(result.lesions) == 3
    assert all(compute_dice(labels == n, sample.reference.array == n) > 0.7 for n in (1, 2, 3))


def test_whole_liver_is_not_noted_as_truncated(result):
    interior = Volume(np.ones(result.grid.shape, bool), result.grid).crop(np.s_[1:-1, 1:-1, 1:-1])
    assert not any("ends within the liver" in note for note in replace(result, organ_mask=interior).notes)


@pytest.mark.parametrize("step", [1, -1])
def test_truncated_liver_gets_one_note(sample, step, tmp_path):
    middle = int(np.median(np.nonzero(sample.liver_mask.array)[0]))
    result = segment_liver(sample.image.crop(np.s_[middle::step, :, :]), liver_mask=sample.liver_mask)
    write_result(result, tmp_path / "out", copy_image=True)
    for notes in (result.notes, read_result(tmp_path / "out").notes):
        assert sum(note.startswith("The scan ends within the liver") for note in notes) == 1


def test_stored_axis_order_does_not_change_the_search(sample, result):
    ct = sample.image
    array = ct.array.transpose(2, 0, 1)
    grid = Grid.from_steps(array.shape, ct.grid.steps_mm[[2, 0, 1]], ct.grid.to_ras((0, 0, 0)))
    other = segment_liver(Volume(array, grid).crop(np.s_[::-1, ::-1, :]))
    assert compute_dice(other.label_map().resample_mask(ct.grid), result.label_map().array > 0) > 0.995
    assert (
        compute_dice(other.organ_mask.resample_mask(ct.grid), result.organ_mask.resample_mask(ct.grid))
        > 0.999
    )


@pytest.mark.parametrize("holds_tumours", [True, False])
def test_given_mask_replaces_the_predicted_liver(sample, holds_tumours):
    truth = sample.reference.array > 0
    liver = (sample.liver_mask.array > 0) & (holds_tumours | ~truth)
    result = segment_liver(sample.image, liver_mask=Volume(liver, sample.image.grid))
    assert np.array_equal(result.organ_mask.resample_mask(sample.image.grid), liver)
    assert compute_dice(result.label_map().array > 0, truth) > 0.75


def test_detection_adds_only_lesions_that_were_not_prompted(sample):
    result = segment_liver(sample.image, [sample.prompts[1]], detect=True)
    labels = result.label_map().array
    assert [int(np.median(sample.reference.array[labels == n])) for n in result.outlines] == [2, 1, 3]


def test_detection_takes_no_voxels_from_a_prompted_lesion(sample):
    part_of_lesion = Line((78, -14, 8.75), (92, -14, 8.75))
    alone, with_search = (
        segment_liver(sample.image, [part_of_lesion], detect=detect) for detect in (False, True)
    )
    assert with_search.lesions[0]["volume_ml"] == alone.lesions[0]["volume_ml"]


def test_min_diameter_drops_small_detections(sample):
    assert len(segment_liver(sample.image, settings=LiverSettings(min_diameter_mm=30)).lesions) == 1


@pytest.mark.parametrize("simulate", [simulate_head, simulate_legs, simulate_chest])
def test_ct_without_a_liver_is_refused(simulate):
    hu = simulate() + np.random.default_rng(0).normal(0, 6, BODY.shape)
    with pytest.raises(InputError, match="No liver was found"):
        segment_liver(Volume(hu, BODY))


def test_prompts_outside_the_liver_give_no_lesion(sample):
    air, stomach = Line((-160, 110, 0), (-140, 110, 0)), Box((-62, 24, -2), (70, 60, 80))
    result = segment_liver(sample.image, [air, stomach, Point((0, -62, 0))])
    assert [lesion.status for lesion in result.lesions] == ["outside the liver"] * 3


def test_mask_of_the_whole_body_is_refused():
    body = Grid.from_steps((60, 60, 60), (4, 4, 4))
    with pytest.raises(InputError, match=r"13\.8 L"):
        segment_liver(Volume(np.full(body.shape, 100), body), liver_mask=Volume(np.ones(body.shape), body))


@pytest.mark.parametrize(
    "window",
    [np.s_[:, ::-1, ::-1], np.s_[::-1, :, ::-1], np.s_[45:, :, :], np.s_[:40, :, :]],
    ids=["prone", "feet first", "upper part", "lower part"],
)
def test_real_liver_is_found_in_turned_and_partial_scans(abdomen, window):
    """The header keeps its directions, so the anatomy itself is turned."""
    ct, liver = abdomen
    array = ct.array[window]
    turned = Volume(array, Grid(array.shape, ct.grid.ijk_to_ras))
    assert compute_dice(segment_liver(turned).organ_mask.resample_mask(turned.grid), liver[window]) > 0.9


def test_real_liver_is_found_in_a_whole_body_scan(abdomen):
    ct, liver = abdomen
    legs, chest, head = (
        Volume(simulate(), BODY) for simulate in (simulate_legs, simulate_chest, simulate_head)
    )
    centred = Grid.from_steps(
        ct.grid.shape, ct.grid.steps_mm, -np.subtract(ct.grid.shape, 1) / 2 @ ct.grid.steps_mm
    )
    parts = [
        legs.resample_to(centred).array,
        ct.array,
        chest.resample_to(centred).array,
        head.resample_to(centred).array,
    ]
    array = np.concatenate(parts)
    body = Volume(array, Grid(array.shape, ct.grid.ijk_to_ras))
    expected = np.concatenate([np.zeros_like(liver), liver, np.zeros_like(liver), np.zeros_like(liver)])
    assert compute_dice(segment_liver(body).organ_mask.resample_mask(body.grid), expected) > 0.9


def test_prompts_work_in_a_ct_that_is_masked_to_the_liver(real_data):
    directory = real_data / "liver" / "ircad-01"
    ct, liver = read_volume(directory / "ct.nii.gz"), read_volume(directory / "liver.nii.gz")
    masked = Volume(np.where(liver.array > 0, ct.array, -1000), ct.grid)
    result = segment_liver(masked, read_prompts(directory / "box.mrk.json"))
    assert {lesion.status for lesion in result.lesions} == {"ok"}
