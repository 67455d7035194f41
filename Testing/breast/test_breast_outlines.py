import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from support.breast_phantoms import GRID, compute_result_dice, create_ball_mask, create_phantom_exam
from tumorseg.analysis.breast import measure_kinetics, segment_breast
from tumorseg.analysis.lesions import correct
from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box, Corrections, Line, Point
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import NOT_FOUND
from tumorseg.study.breast.simulation import simulate_exam

CENTRE = (0, 0, 1)
LESION = create_ball_mask(CENTRE, 9)
BOX = Box(CENTRE, (36, 36, 36))
PUBLISHED = BreastSettings(preset="published")


@pytest.fixture(scope="module")
def ball_exam():
    return create_phantom_exam(LESION)


def map_phases(series, change):
    return replace(series, phases=tuple(map(change, series.phases)))


def contains_point(result, point):
    return bool(result.label_map().array[tuple(result.grid.find_nearest_voxel(point))])


@pytest.mark.parametrize(
    "prompt",
    [
        BOX,
        Box(CENTRE, (19, 19, 19)),
        Box((12, -12, 9), (56, 56, 50)),
        Box(CENTRE, (28, 28, 0)),
        Box(CENTRE, (34, 34, 34), ((0.6, 0.8, 0), (-0.8, 0.6, 0), (0, 0, 1))),
        Line((-9, 0, 1), (9, 0, 1)),
        Point((4, 3, 3)),
    ],
    ids=["box", "tight", "loose", "flat", "oblique", "line", "point"],
)
def test_every_prompt_gives_the_3d_lesion(ball_exam, prompt):
    assert compute_result_dice(segment_breast(ball_exam, [prompt]), LESION) > 0.9


@pytest.mark.parametrize(
    "options",
    [{"noise": 0}, {"noise": 25}, {"curve": (0.3, 0.5, 0.6)}, {"curve": (2, 2)}, {"timed": False}],
    ids=["noiseless", "noisy", "slow", "two phases", "no times"],
)
def test_protocols(options):
    assert compute_result_dice(segment_breast(create_phantom_exam(LESION, **options), [BOX]), LESION) > 0.88


def test_sixty_phases_of_which_the_first_precede_the_bolus():
    curve = 1.5 * np.clip((np.arange(60) - 5) / 8, 0, 1)
    result = segment_breast(create_phantom_exam(LESION, curve=curve, noise=15), [BOX])
    assert compute_result_dice(result, LESION) > 0.88
    assert result.lesions[0]["motion_mm"] == 0
    assert sum(result.lesions[0][f"group{n}_share"] for n in range(1, 61)) == pytest.approx(1)


@pytest.mark.parametrize("fat_suppressed", [True, False])
def test_simulated_anatomy(fat_suppressed):
    examples = [simulate_exam(seed, fat_suppressed=fat_suppressed) for seed in range(3)]
    scores = [
        compute_result_dice(segment_breast(e.series, [e.box]), e.reference.resample_mask(e.series.grid))
        for e in examples
    ]
    assert min(scores[:2]) > 0.88
    assert scores[2] > 0.7  # a focus of 0.3 ml on slices of 2.4 mm


@pytest.mark.parametrize("scale", [1e-4, 300])
def test_the_scanner_scale_changes_nothing(ball_exam, scale):
    scaled = map_phases(ball_exam, lambda phase: Volume(phase.array * scale, phase.grid))
    one, other = (segment_breast(series, [BOX]) for series in (ball_exam, scaled))
    assert compute_result_dice(other, one.label_map().array > 0) > 0.999
    assert other.lesions[0]["group1_pe_mean"] == pytest.approx(one.lesions[0]["group1_pe_mean"], rel=1e-3)


@pytest.mark.parametrize("prompt", [BOX, Box(CENTRE, (62, 62, 62)), Point(CENTRE)])
def test_the_stored_axis_order_changes_nothing(ball_exam, prompt):
    other = Grid.from_steps((64, 32, 64), [[-1, 0, 0], [0, 0, 2], [0, -1, 0]])
    result = segment_breast(map_phases(ball_exam, lambda phase: phase.reorient_like(other)), [prompt])
    restored = result.label_map().reorient_like(GRID).array > 0
    assert compute_result_dice(segment_breast(ball_exam, [prompt]), restored) > 0.995


@pytest.mark.parametrize("prompt", [Box(CENTRE, (44, 44, 44)), Line((-14, 0, 1), (14, 0, 1)), Point(CENTRE)])
def test_a_dark_core_belongs_to_the_lesion(prompt):
    whole = create_ball_mask(CENTRE, 14)
    assert (
        compute_result_dice(
            segment_breast(create_phantom_exam(whole & ~create_ball_mask(CENTRE, 9)), [prompt]), whole
        )
        > 0.9
    )


def test_a_point_in_a_dim_core_finds_the_brighter_lesion_around_it():
    example = simulate_exam(2017, fat_suppressed=False)
    result = segment_breast(example.series, [Point((0.6, 4.4, -7.3))])
    assert compute_result_dice(result, example.reference.resample_mask(example.series.grid)) > 0.9


def test_point_in_wide_core_finds_rim():
    wide = create_ball_mask(CENTRE, 27)
    assert (
        compute_result_dice(
            segment_breast(create_phantom_exam(wide & ~create_ball_mask(CENTRE, 22)), [Point((3, 0, 1))]),
            wide,
        )
        > 0.85
    )


def test_point_in_open_core_finds_rim():
    rim = create_ball_mask(CENTRE, 14) & ~create_ball_mask(CENTRE, 8) & ~create_ball_mask((11, 0, 1), 5)
    assert (segment_breast(create_phantom_exam(rim), [Point(CENTRE)]).label_map().array[rim] > 0).mean() > 0.9


@pytest.mark.parametrize(
    ("radii_mm", "prompt"),
    [
        ((8, 8, 24), Box((0, 0, 13), (20, 20, 0))),
        ((8, 24, 8), Box(CENTRE, (18, 0, 18))),
        ((24, 8, 8), Box((-8, 0, 1), (0, 18, 18))),
        ((8, 8, 24), Line((-8, 0, 1), (8, 0, 1))),
        ((14, 14, 14), Box((0, 0, 11), (22, 22, 0))),
    ],
    ids=["axial", "coronal", "sagittal", "line", "off centre"],
)
def test_a_lesion_is_followed_far_from_the_slice_of_its_prompt(radii_mm, prompt):
    lesion = np.linalg.norm((GRID.compute_centres_ras() - CENTRE) / radii_mm, axis=-1) <= 1
    assert compute_result_dice(segment_breast(create_phantom_exam(lesion), [prompt]), lesion) > 0.9


def test_a_flat_box_bounds_the_outline_on_its_own_slice(ball_exam):
    mask = segment_breast(ball_exam, [Box((-4, 0, 1), (16, 24, 0))]).label_map().array > 0
    assert GRID.compute_centres_ras()[16][mask[16]][:, 0].max() == 3.5


def test_box_segments_all_foci_and_point_only_one():
    one, other = create_ball_mask((-11, 0, 1), 8), create_ball_mask((11, 4, 1), 5)
    series = create_phantom_exam(one + 0.8 * other)
    assert compute_result_dice(segment_breast(series, [Box(CENTRE, (50, 32, 32))]), other | one) > 0.9
    assert compute_result_dice(segment_breast(series, [Point((11, 4, 1))]), other) > 0.85


def test_vessels_and_a_brighter_heart_stay_out():
    r, a, s = np.moveaxis(GRID.compute_centres_ras(), -1, 0)
    vessel, heart = np.hypot(r - 9, s - 1) <= 1.2, a < -19
    result = segment_breast(
        create_phantom_exam(np.maximum(LESION, 1.5 * (vessel | heart))), [Box(CENTRE, (44, 44, 36))]
    )
    assert compute_result_dice(result, LESION) > 0.87
    assert not contains_point(result, (9, 18, 1))


@pytest.mark.parametrize("radius_mm", [2.2, 3])
def test_a_focus_of_a_few_millimetres(radius_mm):
    focus = create_ball_mask(CENTRE, radius_mm)
    for prompt in (Box(CENTRE, (20, 20, 20)), Point(CENTRE)):
        assert compute_result_dice(segment_breast(create_phantom_exam(focus), [prompt]), focus) > 0.7


def test_a_small_lesion_in_a_large_box_is_outlined_finely():
    grid = Grid.from_steps((70, 100, 100), (1, 0.7, 0.7), (-35, -35, -35))
    small = create_ball_mask((5, 0, 0), 3.5, grid)
    assert (
        compute_result_dice(
            segment_breast(create_phantom_exam(small, grid=grid), [Box((0, 0, 0), (66, 66, 66))]), small
        )
        > 0.85
    )


@pytest.mark.parametrize(
    "prompt", [Box((21, 21, 1), (20, 20, 20)), Point((-22, 20, 1)), Line((15, 20, 1), (27, 20, 1))]
)
@pytest.mark.parametrize("background", [0, 0.15])
def test_tissue_that_hardly_enhances_holds_no_lesion(prompt, background):
    assert (
        segment_breast(create_phantom_exam(np.maximum(LESION, background)), [prompt]).lesions[0].status
        == NOT_FOUND
    )


def test_always_outline_segments_weak_enhancement():
    series = create_phantom_exam(0.1 * LESION + create_ball_mask((25, 25, 25), 5), noise=1)
    assert not segment_breast(series, [BOX]).outlines
    assert (
        compute_result_dice(
            segment_breast(series, [BOX], settings=BreastSettings(always_outline=True)), LESION
        )
        > 0.85
    )


def test_a_lower_threshold_gives_a_larger_outline():
    fading = create_phantom_exam(
        np.clip((13 - np.linalg.norm(GRID.compute_centres_ras() - CENTRE, axis=-1)) / 7, 0, 1)
    )
    low, high = (segment_breast(fading, [BOX], settings=BreastSettings(threshold=t)) for t in (0.1, 0.9))
    assert low.lesions[0]["volume_ml"] > high.lesions[0]["volume_ml"]


def test_an_exclude_point_removes_its_lobe_and_an_include_point_adds_its_focus():
    lobe, faint, distant = (
        create_ball_mask((13, 0, 1), 5.5),
        create_ball_mask((-8, 15, 1), 4),
        create_ball_mask((-24, -24, 21), 5),
    )
    first = segment_breast(
        create_phantom_exam((LESION | lobe | distant) + 0.3 * faint), [Box((2, 2, 1), (38, 38, 28))]
    )
    assert contains_point(first, (14, 0, 1))
    assert not contains_point(first, (-8, 15, 1))
    result = correct(first, Corrections([(-8, 15, 1), (-24, -24, 21)], [(14, 0, 1)]))
    mask = result.label_map().array > 0
    assert mask[lobe & ~LESION].mean() < 0.2
    assert min(mask[region].mean() for region in (LESION, faint, distant)) > 0.7


def test_correction_points_are_hard_constraints(ball_exam):
    rng, result = np.random.default_rng(0), segment_breast(ball_exam, [BOX])
    for _ in range(4):
        points = GRID.to_ras(rng.integers((10, 18, 18), (22, 46, 46), (6, 3)))
        corrected = correct(result, Corrections(points[:3], points[3:]))
        assert [contains_point(corrected, point) for point in points] == [True] * 3 + [False] * 3


def test_adjacent_correction_points_are_obeyed(ball_exam):
    neighbours = correct(segment_breast(ball_exam, [BOX]), Corrections([(0.5, 0.5, 1)], [(1.5, 0.5, 1)]))
    assert contains_point(neighbours, (0.5, 0.5, 1))
    assert not contains_point(neighbours, (1.5, 0.5, 1))


def test_an_include_point_outlines_where_nothing_was_found(ball_exam):
    result = segment_breast(
        ball_exam, [Box((21, 21, 1), (20, 20, 20))], corrections=Corrections([(21, 21, 1)])
    )
    assert contains_point(result, (21, 21, 1))
    assert result.lesions[0]["volume_ml"] < 0.2


@pytest.mark.parametrize("settings", [BreastSettings(), PUBLISHED], ids=["default", "published"])
def test_preset_segments_in_3d(ball_exam, settings):
    assert compute_result_dice(segment_breast(ball_exam, [BOX], settings=settings), LESION) > 0.75


@pytest.mark.parametrize("settings", [BreastSettings(), PUBLISHED], ids=["default", "published"])
def test_single_slice_setting_keeps_to_one_slice(ball_exam, settings):
    one = segment_breast(ball_exam, [BOX], settings=replace(settings, single_slice=True))
    assert np.flatnonzero(one.label_map().array.any(axis=(1, 2))).tolist() == [16]


@pytest.mark.parametrize("settings", [BreastSettings(), PUBLISHED], ids=["default", "published"])
def test_single_slice_image_is_segmented(ball_exam, settings):
    image = map_phases(ball_exam, lambda phase: phase.crop(np.s_[16:17, :, :]))
    assert (
        compute_result_dice(
            segment_breast(image, [Box(CENTRE, (36, 36, 0))], settings=settings), LESION[16:17]
        )
        > 0.8
    )


def test_phases_on_different_grids(ball_exam):
    finer = Grid.from_steps((40, 70, 70), (1.5, 0.9, 0.9), (-31, -31, -30))
    series = replace(
        ball_exam, phases=(ball_exam.phases[0], *(phase.resample_to(finer) for phase in ball_exam.phases[1:]))
    )
    assert compute_result_dice(segment_breast(series, [BOX]), LESION) > 0.9


def test_measuring_the_outline_again_gives_its_row(ball_exam):
    result = segment_breast(ball_exam, [BOX])
    again = measure_kinetics(ball_exam, result.label_map(), box=BOX).values
    assert again == {column: result.lesions[0].row[column] for column in again}


def test_exam_without_enhancement_is_refused():
    with pytest.raises(InputError, match="no enhancement"):
        segment_breast(create_phantom_exam(0 * LESION), [BOX])


def test_nan_in_lesion_is_refused(ball_exam):
    array = ball_exam.phases[2].array.copy()
    array[16, 32, 32] = np.nan
    with pytest.raises(InputError, match="NaN"):
        segment_breast(
            replace(ball_exam, phases=(*ball_exam.phases[:2], Volume(array, GRID), ball_exam.phases[3])),
            [BOX],
        )


def test_zero_centred_phases_are_refused(ball_exam):
    with pytest.raises(InputError, match="normalised"):
        segment_breast(map_phases(ball_exam, lambda phase: Volume(phase.array - 100, GRID)), [BOX])


def test_subtraction_as_first_phase_is_refused(ball_exam):
    with pytest.raises(InputError, match="subtraction"):
        segment_breast(
            map_phases(ball_exam, lambda phase: Volume(phase.array - ball_exam.phases[0].array, GRID)), [BOX]
        )


def test_missing_prompt_is_refused(ball_exam):
    with pytest.raises(InputError, match="no prompt"):
        segment_breast(ball_exam, [])


def test_published_preset_requires_times(ball_exam):
    with pytest.raises(InputError, match="times are unknown"):
        segment_breast(replace(ball_exam, times_s=None), [BOX], settings=PUBLISHED)


def test_segmenting_imports_no_learning_library():
    script = (
        f"import sys; sys.path[:0] = {sys.path!r}; import tumorseg;"
        "from tumorseg.study.breast.simulation import simulate_exam as exam;"
        "e = exam(0); assert tumorseg.segment_breast(e.series, [e.box]).outlines;"
        "assert not {'sklearn', 'matplotlib', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
