import numpy as np
import pytest

from support.visits import A, create_breast_exam
from tumorseg import Box, BreastSettings, Line, Volume, carry_forward, follow_up, segment_breast
from tumorseg.analysis.visits import create_visit
from tumorseg.longitudinal.identities import is_spurious_segmentation
from tumorseg.longitudinal.observations import measure_observations
from tumorseg.longitudinal.projection import RegisteredVisit, project_lesion

BOX = Box(A, (44, 44, 44), name="Index tumour")
SHIFT_MM = (10, -20, 40)


def compute_ball_ml(diameter_mm):
    return np.pi / 6 * diameter_mm**3 / 1000


def create_line(diameter_mm):
    return Line(np.add(A, (-diameter_mm / 2, 0, 0)), np.add(A, (diameter_mm / 2, 0, 0)))


@pytest.fixture(scope="module")
def baseline():
    return segment_breast(create_breast_exam(30), [BOX])


@pytest.fixture(scope="module")
def carried(baseline):
    return carry_forward(baseline, create_breast_exam(18, shift_mm=SHIFT_MM, seed=1))


def test_response_table_has_ftv_volume_and_diameter(baseline, carried):
    record = follow_up([baseline, carried]).table.records()[1]
    assert record["ftv_ml"] == pytest.approx(compute_ball_ml(18), rel=0.05)
    assert record["ftv_change_percent"] == pytest.approx(100 * (0.6**3 - 1), abs=1.5)
    assert record["total_volume_ml"] == pytest.approx(compute_ball_ml(18), rel=0.15)
    assert record["longest_diameter_mm"] == pytest.approx(18, abs=2)
    assert record["response"] == "PR"


def test_carried_lesion_keeps_name_and_tracking_uid(baseline, carried):
    assert (carried.lesions[0].name, carried.lesions[0].tracking_uid) == (
        BOX.name,
        baseline.lesions[0].tracking_uid,
    )


def test_carried_ftv_box_keeps_its_size(carried):
    box = carried.lesions[0].measurement.ftv_box
    assert box.size_mm == BOX.size_mm
    assert box.centre_ras == pytest.approx(np.add(A, SHIFT_MM), abs=3)


def test_complete_responder_has_zero_ftv(baseline):
    later = carry_forward(baseline, create_breast_exam(0, shift_mm=SHIFT_MM, seed=1))
    record = follow_up([baseline, later]).table.records()[1]
    assert (record["response"], record["ftv_ml"], record["ftv_change_percent"]) == ("CR", 0, -100)


@pytest.mark.parametrize(
    ("offset_mm", "diameter_mm", "expected"),
    [((18, 18, 12), 4, True), ((8, 0, 0), 4, False), ((18, 18, 12), 10, False)],
)
def test_only_small_focus_beyond_earlier_lesion_is_spurious(baseline, offset_mm, diameter_mm, expected):
    visit = create_visit(baseline)
    registered = RegisteredVisit(visit, measure_observations(visit, 1)[0], np.eye(4))
    projection = project_lesion(registered.observations[1], registered, registered)
    distances_mm = np.linalg.norm(visit.grid.compute_centres_ras() - A - offset_mm, axis=-1)
    focus = Volume(distances_mm < diameter_mm / 2, visit.grid).crop_to_foreground()
    assert is_spurious_segmentation(focus, projection) == expected


def test_discarded_segmentation_keeps_ftv(baseline, carried, monkeypatch):
    monkeypatch.setattr("tumorseg.analysis.carry_forward.is_spurious_segmentation", lambda *_: True)
    (lesion,) = carry_forward(baseline, carried.image).lesions
    assert (lesion.status, lesion["ftv_ml"]) == ("no lesion found", carried.lesions[0]["ftv_ml"])
    assert list(lesion.measurement.maps) == ["ftv_ser"]


def test_later_thresholds_are_replaced_by_baselines(baseline):
    settings = BreastSettings(ftv_enhancement_percent=200)
    later = segment_breast(create_breast_exam(30, seed=1), [BOX], settings=settings)
    assert later.lesions[0]["ftv_ml"] == 0
    assert follow_up([baseline, later]).table.records()[1]["ftv_change_percent"] == pytest.approx(0, abs=1)


def test_carrying_uses_baselines_thresholds(baseline):
    later = carry_forward(
        baseline, create_breast_exam(30, seed=1), settings=BreastSettings(ftv_enhancement_percent=200)
    )
    assert later.settings.ftv_enhancement_percent == baseline.settings.ftv_enhancement_percent


@pytest.mark.parametrize("step", [1, -1])
def test_ftv_does_not_change_with_kind_of_prompt(step):
    exam = create_breast_exam(20)
    for phase in exam.phases[1:]:  # a second focus, which is in the box but not near the line
        window = exam.grid.compute_window(np.add(A, (-17, -17, 0)), 4)
        phase.array[window] = 2 * exam.phases[0].array[window]
    results = [segment_breast(exam, [prompt]) for prompt in (BOX, create_line(20))][::step]
    assert results[0].lesions[0]["ftv_ml"] != pytest.approx(results[1].lesions[0]["ftv_ml"], rel=0.05)
    record = follow_up(results, allow_same_scan=True).table.records()[1]
    assert record["ftv_change_percent"] == pytest.approx(0, abs=1)


def test_overlapping_boxes_count_each_voxel_once(baseline):
    later = segment_breast(create_breast_exam(30, seed=1), [BOX, Box(np.add(A, 2), BOX.size_mm)])
    assert follow_up([baseline, later]).table.records()[1]["ftv_change_percent"] == pytest.approx(0, abs=1)
