import pytest

from support.mrml import add_prompt, add_segments, add_volume
from support.visits import A, create_abdomen_visit, create_breast_exam
from tumorseg import Box, InputError


@pytest.fixture
def baseline(logic, scene):
    visit = create_abdomen_visit({1: 30, 2: 20})
    node = add_volume(scene, visit.image)
    return logic.measure(
        node, add_segments(scene, node, {"T01": visit.outlines[1], "T02": visit.outlines[2]})
    )


def test_carried_liver_lesions_give_response_under_their_names(logic, scene, baseline):
    ct = add_volume(scene, create_abdomen_visit({1: 18}, shift_mm=(5, 0, 80), seed=1).image)
    later = logic.carryForward(baseline, ct)
    assert later.segmentationNode.GetSegmentation().GetNthSegment(0).GetName() == "T01"
    outcome = logic.followUp([baseline, later]).value
    assert outcome.responses == ["PR"]
    assert outcome.visits[1].lesions[1].tracking_uid == outcome.visits[0].lesions[1].tracking_uid


def test_carrying_onto_own_image_is_refused(logic, baseline):
    with pytest.raises(InputError, match="image of an earlier visit"):
        logic.carryForward([baseline], baseline.volumeNode)


@pytest.mark.parametrize(("diameter_mm", "expected"), [(15, -87.5), (0, -100)])
def test_carried_breast_lesion_gives_ftv_change(logic, scene, diameter_mm, expected):
    exams = [create_breast_exam(30), create_breast_exam(diameter_mm, seed=1)]
    first, second = (
        [add_volume(scene, phase, f"Phase {n}") for n, phase in enumerate(e.phases)] for e in exams
    )
    baseline = logic.segmentBreast(first, add_prompt(scene, Box(A, (44, 44, 44))), times=exams[0].times_s)
    report = logic.followUp([baseline, logic.carryForward(baseline, second, times=exams[1].times_s)])
    changes = report.tableNode.GetTable().GetColumnByName("ftv_change_percent")
    assert changes.GetValue(1) == pytest.approx(expected, abs=1.5)
