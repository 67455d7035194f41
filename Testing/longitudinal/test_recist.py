import pytest

from tumorseg.longitudinal.recist import Findings, assess_responses, get_best_response, select_targets

NON_TARGET = {"non_targets_gone": False, "non_targets_present": True}


def get_responses(*visits):
    findings = [visit if isinstance(visit, Findings) else Findings(visit) for visit in visits]
    return [assessment.response for assessment in assess_responses(findings)][1:]


@pytest.mark.parametrize(
    ("sums", "expected"),
    [
        ((100, 70), "PR"),
        ((100, 70.1), "SD"),
        ((100, 120), "PD"),
        ((100, 119.9), "SD"),
        ((33, 23.1), "PR"),
        ((20, 24.9), "SD"),  # 20% without 5 mm
        ((20, 25), "PD"),
        ((100, 106), "SD"),  # 5 mm without 20%
        ((100, 50, 60), "PR PD"),  # from the nadir, though far under the baseline
        ((165, 63, 65), "PR PR"),
        ((100, 65, 72), "PR SD"),
        ((100, 66, 65, 72, 78), "PR PR PR PD"),  # a confirmed response lasts until progression
        ((100, 110, 119, 121), "SD SD PD"),
        ((40, 0, 3), "CR PD"),
    ],
)
def test_response_from_sums_of_diameters(sums, expected):
    assert get_responses(*sums) == expected.split()


def test_unmeasured_target_gives_no_response_and_no_nadir():
    assert get_responses(100, Findings(40, all_measured=False), 90) == ["NE", "SD"]


def test_measured_targets_alone_can_show_progression():
    assert get_responses(100, Findings(125, all_measured=False)) == ["PD"]


def test_remaining_non_target_prevents_complete_response():
    assert get_responses(50, Findings(0, **NON_TARGET), Findings(3, **NON_TARGET)) == ["PR", "PR"]


def test_lesion_after_complete_response_is_progression():
    assert get_responses(50, 0, Findings(0, **NON_TARGET)) == ["CR", "PD"]


def test_new_lesion_overrides_partial_response():
    assert get_responses(50, Findings(10, progressed=True)) == ["PD"]


def test_possibly_new_lesion_is_not_evaluable_unless_targets_progress():
    assert get_responses(50, Findings(10, possibly_new=True), Findings(70, possibly_new=True)) == ["NE", "PD"]


def test_response_without_targets():
    visits = (0, Findings(0, **NON_TARGET), Findings(0, non_targets_gone=False), 0)
    assert get_responses(*visits) == ["non-CR/non-PD", "NE", "CR"]


@pytest.mark.parametrize(
    ("diameters_mm", "slice_mm", "expected"),
    [({1: 9.9, 2: 10, 3: 40, 4: 15}, 5, (3, 4)), ({3: 40, 4: 15}, 8, (3,)), ({1: 9.9, 2: 10}, 1, (2,))],
)
def test_targets_are_two_largest_measurable_lesions(diameters_mm, slice_mm, expected):
    assert select_targets(diameters_mm, slice_mm) == expected


@pytest.mark.parametrize(
    ("responses", "expected"), [("SD PR PD", "PR"), ("NE PD PR", "PD"), ("NE SD", "SD"), ("NE NE", "NE")]
)
def test_best_response_ignores_visits_after_progression(responses, expected):
    assert get_best_response(responses.split()) == expected
