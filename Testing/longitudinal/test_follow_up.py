from dataclasses import replace

import numpy as np
import pytest

from support.visits import A, B, C, D, create_ball_visit, create_pose
from tumorseg import Cancelled, InputError, Match, Point, Visit, Volume, follow_up
from tumorseg.measure.lesion import FOUND, NOT_FOUND, Lesion
from tumorseg.reports.response_plots import plot_matches

LESIONS = {1: (A, 30), 2: (B, 20), 3: (C, 12)}
LEFT, RIGHT, MIDDLE = (-11, 0, 1.25), (11, 0, 1.25), (0, 0, 1.25)


@pytest.fixture(scope="module")
def baseline():
    return create_ball_visit(LESIONS, seed=99)


@pytest.fixture(scope="module")
def course(baseline):
    """Three visits with renumbered lesions and a moved table."""
    second = create_ball_visit({5: (B, 12), 7: (A, 18)}, matrix=create_pose((12, 30, -200), (0, 3, -4)))
    third = create_ball_visit({1: (B, 16), 2: (A, 24), 3: (D, 12)}, matrix=create_pose((-20, 0, 350)))
    return follow_up([describe_lesions(baseline, name="T01"), second, third])


def follow_aligned(*visits, **options):
    return follow_up(visits, aligned=True, allow_same_scan=True, **options)


def get_links(outcome, visit=2):
    records = outcome.lesion_table.records()
    return {(r["earlier_lesion"], r["lesion"], r["status"]) for r in records if r["visit"] == visit}


def describe_lesions(visit, **fields):
    """Mark the visit's masks as the model's, with further ``Lesion`` fields."""
    return replace(visit, lesions={n: Lesion(n, FOUND, prompt=Point(A), **fields) for n in visit.outlines})


def segment_wrongly(lesions, segmented, *, seed=1, **fields):
    """Return a scan of ``lesions`` whose masks are those of ``segmented``."""
    return describe_lesions(
        replace(create_ball_visit(lesions, seed=seed), outlines=create_ball_visit(segmented).outlines),
        **fields,
    )


def test_renumbered_lesions_are_matched(course):
    assert get_links(course) == {("1", "7", "matched"), ("2", "5", "matched"), ("3", "gone", "gone")}
    assert ("new", "3", "new") in get_links(course, 3)


def test_response_over_three_visits(course):
    assert (course.responses, course.best_response, course.progression_visit) == (["PR", "PD"], "PR", 3)


def test_sums_and_volumes_match_ball_geometry(course):
    _, at_nadir, last = course.table.records()
    assert at_nadir["sum_of_diameters_mm"] == pytest.approx(30, abs=2)
    assert at_nadir["volume_change_percent"] == pytest.approx(100 * (7560 / 36728 - 1), abs=2)
    assert last["nadir_mm"] == at_nadir["sum_of_diameters_mm"]


def test_diameters_are_those_of_targets(course):
    assert set(course.diameters) == {(1, 1), (1, 2), (2, 5), (2, 7), (3, 1), (3, 2)}


def test_lesion_keeps_baseline_name_and_tracking_uid(course):
    identities = [(link.name, link.tracking_uid) for link in course.links if link.origins == {1}]
    assert identities == [("T01", course.visits[0].lesions[1].tracking_uid)] * 3


def test_unsegmented_target_is_not_gone_and_is_matched_later(baseline):
    outcome = follow_aligned(
        baseline, create_ball_visit(LESIONS, outlined=[2, 3]), create_ball_visit(LESIONS, seed=1)
    )
    assert ("1", "unknown", "not outlined") in get_links(outcome)
    assert outcome.responses == ["NE", "SD"]
    assert outcome.table.records()[1]["volume_change_percent"] is None


def test_small_remnant_is_not_gone(baseline):
    assert follow_aligned(baseline, create_ball_visit({1: (A, 7)}, outlined=[])).responses == ["NE"]


def test_too_small_lesion_counts_5_mm(baseline):
    outcome = follow_aligned(
        baseline, create_ball_visit({1: (A, 7)}, outlined=[]), matches=[Match(1, 1, 2, "too small")]
    )
    assert (outcome.responses, outcome.table.records()[1]["sum_of_diameters_mm"]) == (["PR"], 5)


def test_small_neighbour_does_not_replace_unsegmented_target():
    lesions = {**LESIONS, 4: ((30, -10, 16), 8)}
    outcome = follow_aligned(
        create_ball_visit(lesions, outlined=[1, 2], seed=1), create_ball_visit(lesions, outlined=[2, 4])
    )
    assert ("1", "unknown", "not outlined") in get_links(outcome)


def test_stray_voxels_are_not_fragments(baseline):
    later = create_ball_visit({1: ((38, 10, 16), 12), 2: (B, 20), 3: (C, 12), 4: ((21.6, 10.4, 16.25), 3)})
    assert {("1", "1", "matched"), ("unknown", "4", "possibly new")} < get_links(
        follow_aligned(baseline, later)
    )


def test_lesion_unsegmented_at_baseline_is_not_new():
    outcome = follow_aligned(create_ball_visit(LESIONS, outlined=[1, 2], seed=1), create_ball_visit(LESIONS))
    assert ("not new", "3", "not new") in get_links(outcome)


def test_lesion_after_complete_response_is_progression(baseline):
    assert follow_aligned(baseline, create_ball_visit({}), create_ball_visit({1: (C, 9)})).responses == [
        "CR",
        "PD",
    ]


def test_tiny_lesion_is_new_only_once_it_grows(baseline):
    tiny, grown = (create_ball_visit({**LESIONS, 4: (D, diameter_mm)}) for diameter_mm in (3.5, 12))
    assert follow_aligned(baseline, tiny, grown, grown).responses == ["SD", "PD", "PD"]


def test_other_contrast_phase_proves_no_absence(baseline):
    assert follow_aligned(baseline, create_ball_visit({}, offset_hu=-50)).responses == ["NE"]


@pytest.mark.parametrize("segmented_mm", [16, 44])
def test_unchanged_image_keeps_earlier_size(segmented_mm):
    first = describe_lesions(create_ball_visit({1: (A, 30)}))
    later = [segment_wrongly({1: (A, 30)}, {1: (A, segmented_mm)}, seed=seed) for seed in (1, 2)]
    records = follow_aligned(first, *later).table.records()
    assert [record["change_from_baseline_percent"] for record in records] == [0, 0, 0]


def test_picture_says_that_earlier_size_counts():
    first = describe_lesions(create_ball_visit({1: (A, 30)}))
    figure = plot_matches(follow_aligned(first, segment_wrongly({1: (A, 30)}, {1: (A, 16)}, seed=1)))
    assert figure.axes[1].get_title().startswith("target, earlier size counts\n")


def test_prompt_without_lesion_on_unchanged_image_is_stable():
    later = replace(
        create_ball_visit({1: (A, 30)}, outlined=[], seed=1),
        lesions={1: Lesion(1, NOT_FOUND, prompt=Point(A))},
    )
    assert follow_aligned(create_ball_visit({1: (A, 30)}), later).responses == ["SD"]


def test_unchanged_image_with_merged_masks_is_stable():
    lesions = {1: (LEFT, 14), 2: (RIGHT, 14)}
    later = segment_wrongly(lesions, {1: (MIDDLE, 40)})
    assert follow_aligned(describe_lesions(create_ball_visit(lesions)), later).responses == ["SD"]


@pytest.mark.parametrize("diameter_mm", [20, 27, 33, 37])
def test_true_change_of_size_is_counted(diameter_mm):
    visits = (describe_lesions(create_ball_visit({1: (A, size)}, seed=size)) for size in (30, diameter_mm))
    record = follow_aligned(*visits).table.records()[1]
    assert record["sum_of_diameters_mm"] == pytest.approx(diameter_mm, abs=1.2)


def test_readers_masks_count_on_unchanged_image():
    later = segment_wrongly({1: (A, 30)}, {1: (A, 20)}, edited=True)
    assert follow_aligned(create_ball_visit({1: (A, 30)}), later).responses == ["PR"]


def test_users_match_counts_new_size_on_unchanged_image():
    later = segment_wrongly({1: (A, 30)}, {1: (A, 16)})
    assert follow_aligned(create_ball_visit({1: (A, 30)}), later, matches=[Match(1, 1, 2, 1)]).responses == [
        "PR"
    ]


@pytest.mark.parametrize(("slice_count", "status"), [(23, "outside the scan"), (28, "matched")])
def test_target_beyond_or_across_scan_edge_is_not_evaluable(slice_count, status):
    lesions = {2: ((-28, -14, -20), 20), 1: (A, 30)}
    outcome = follow_aligned(
        create_ball_visit(lesions, seed=1), create_ball_visit(lesions, window=np.s_[:slice_count, :, :])
    )
    assert [link.status for link in outcome.links if link.visit == 2 and 1 in link.origins] == [status]
    assert outcome.responses == ["NE"]


def test_lesion_outside_baseline_scan_is_not_evaluable():
    lesions = {2: ((-28, -14, -20), 20), 1: (A, 30)}
    outcome = follow_aligned(
        create_ball_visit(lesions, window=np.s_[:23, :, :]), create_ball_visit(lesions, seed=1)
    )
    assert outcome.responses == ["NE"]
    assert any("does not cover" in note for note in outcome.notes)


def test_truncated_lesion_is_not_target(baseline):
    outcome = follow_aligned(create_ball_visit(LESIONS, window=np.s_[:28, :, :]), baseline)
    assert 1 not in outcome.targets
    assert outcome.responses == ["SD"]


def test_failed_registration_is_not_evaluable(baseline):
    outcome = follow_up([baseline, create_ball_visit({1: (D, 14), 2: (C, 10)}, patient=5)])
    assert outcome.responses == ["NE"]
    assert "could not be registered" in outcome.table.records()[1]["notes"]


def test_users_matches_replace_failed_registration(baseline):
    visits = [baseline, create_ball_visit({1: (D, 14), 2: (C, 10)}, patient=5)]
    assert follow_up(visits, matches=[Match(1, 1, 2, 1), Match(1, 2, 2, 2)]).responses == ["PR"]


def test_blank_image_does_not_register(baseline):
    blank = Visit(Volume(np.zeros_like(baseline.image.array), baseline.image.grid), {})
    assert follow_up([baseline, blank]).responses == ["NE"]


def test_merged_mass_counts_once():
    outcome = follow_aligned(
        create_ball_visit({1: (LEFT, 14), 2: (RIGHT, 14)}), create_ball_visit({1: (MIDDLE, 38)}, seed=1)
    )
    assert get_links(outcome) == {("1", "1", "merged"), ("2", "1", "merged")}
    assert outcome.table.records()[1]["sum_of_diameters_mm"] == pytest.approx(38, abs=1.6)


def test_fragments_add_up():
    outcome = follow_aligned(
        create_ball_visit({1: (MIDDLE, 38)}, seed=1), create_ball_visit({1: (LEFT, 14), 2: (RIGHT, 14)})
    )
    assert get_links(outcome) == {("1", "1", "split"), ("1", "2", "split")}
    assert outcome.table.records()[1]["sum_of_diameters_mm"] == pytest.approx(28, abs=2)
    assert "fragments add up: lesion 1 of visit 2, lesion 2 of visit 2." in " ".join(outcome.notes)


def test_binary_mask_is_followed_by_component(baseline):
    outcome = follow_aligned(create_ball_visit({1: list(LESIONS.values())}), baseline)
    assert outcome.targets == (1, 2)
    assert get_links(outcome) == {(number, number, "matched") for number in "123"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"targets": [2, 3]}, ["SD", "SD"]),
        ({"progressed": [2]}, ["PD", "NE"]),
        ({"matches": [Match(1, 1, 2, "gone")]}, ["PR", "PR"]),
        ({"matches": [Match(None, "new", 2, 3)]}, ["PD", "PD"]),
    ],
)
def test_override_decides_response(baseline, options, expected):
    later = create_ball_visit(LESIONS, outlined=[2, 3])
    assert follow_aligned(baseline, later, later, **options).responses == expected


def test_users_match_replaces_automatic_one(baseline):
    matches = [Match(1, 1, 2, 3), Match(None, "unknown", 2, 3)]
    outcome = follow_aligned(baseline, create_ball_visit(LESIONS, outlined=[2, 3]), matches=matches)
    assert get_links(outcome) == {
        ("1", "3", "matched"),
        ("2", "2", "matched"),
        ("3", "unknown", "not outlined"),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": [1, 2, 3]}, "allows two"),
        ({"targets": [9]}, "choose from 1, 2, 3"),
        ({"progressed": [1]}, "no follow-up visit 1"),
        ({"matches": [Match(1, 1, 3, 1)]}, "no follow-up visit 3"),
        ({"matches": [Match(1, 8, 2, 1)]}, "lesion 8 of visit 1"),
        ({"matches": [Match(1, 1, 2, 1), Match(1, 1, 2, "gone")]}, "contradict"),
    ],
)
def test_invalid_override_is_refused(baseline, options, message):
    with pytest.raises(InputError, match=message):
        follow_aligned(baseline, baseline, **options)


@pytest.mark.parametrize(
    ("create_visits", "message"),
    [
        (lambda visit: [visit], "two visits"),
        (lambda visit: [visit, 3], "is a int"),
        (lambda visit: [Visit(visit.image, {}), visit], "no lesion"),
        (lambda visit: [visit, Visit(visit.image, {1: visit.image})], "the liver itself"),
        (lambda visit: [visit, Visit(visit.image.crop(np.s_[:1, :, :]), {})], "one slice"),
    ],
)
def test_invalid_visits_are_refused(baseline, create_visits, message):
    with pytest.raises(InputError, match=message):
        follow_aligned(*create_visits(baseline))


def test_progress_callback_cancels(baseline):
    def cancel(fraction, step):
        raise Cancelled

    with pytest.raises(Cancelled):
        follow_aligned(baseline, baseline, progress=cancel)
