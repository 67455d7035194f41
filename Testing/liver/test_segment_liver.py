import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tumorseg
from tumorseg import (
    Box,
    Cancelled,
    Corrections,
    Grid,
    InputError,
    Line,
    LiverSettings,
    Point,
    Volume,
    segment_liver,
)
from tumorseg.measure.agreement import compute_dice

LINE, BOX, POINT = Line((-12, 0, 0), (12, 0, 0)), Box((1, -1, 1), (35, 36, 34)), Point((2, 1, 0))


def create_sphere_scan(spacing=(2, 0.8, 0.8), contrast=-50, rotation=None, rim=0, core=0):
    """A 24 mm lesion at the origin of a 100 mm cube of liver."""
    shape = [int(50 / mm) * 2 + 1 for mm in spacing]
    steps = np.diag(spacing)[:, ::-1] @ (np.eye(3) if rotation is None else rotation)
    grid = Grid.from_steps(shape, steps, -(np.array(shape) // 2) @ steps)
    radius = np.linalg.norm(grid.compute_centres_ras(), axis=-1)
    hu = (
        110
        + np.clip(12.5 - radius, 0, 1) * np.where(radius > 9.5, rim or contrast, contrast)
        + core * (radius < 6)
    )
    return Volume((hu + np.random.default_rng(0).normal(0, 10, shape)).astype(np.int16), grid), radius <= 12


@pytest.fixture(scope="module")
def scan():
    return create_sphere_scan()


def segment_mask(ct, prompt, **options):
    return segment_liver(ct, [prompt], **options).label_map().array > 0


@pytest.mark.parametrize(
    "prompt",
    [
        LINE,
        BOX,
        POINT,
        Box((12, -9, 8), (72, 72, 72)),
        Box((0, 0, 0), (34, 34, 0)),
        Line((0, 0, -12), (0, 0, 12)),
    ],
)
def test_every_prompt_segments_the_sphere(scan, prompt):
    assert compute_dice(segment_mask(scan[0], prompt), scan[1]) > 0.85


@pytest.mark.parametrize(
    "options",
    [
        {"spacing": (0.6, 0.9, 0.9)},
        {"spacing": (8, 0.7, 0.7)},
        {"contrast": 45},
        {"rim": 35},
        {"contrast": -25, "core": -60},
        {"rotation": Rotation.from_euler("xz", (20, 35), degrees=True).as_matrix()},
    ],
)
def test_box_segments_across_spacing_contrast_and_rotation(options):
    ct, reference = create_sphere_scan(**options)
    assert compute_dice(segment_mask(ct, BOX), reference) > 0.75


def test_the_published_preset_segments_without_the_network(scan):
    result = segment_liver(scan[0], [BOX], settings=LiverSettings(preset="published"))
    assert not result.candidates[1].segmenter.config.uses_network
    assert compute_dice(result.label_map().array > 0, scan[1]) > 0.8


def test_every_prompt_works_on_a_single_slice(scan):
    middle = np.s_[25:26, :, :]
    for prompt in (LINE, BOX, POINT):
        assert compute_dice(segment_mask(scan[0].crop(middle), prompt), scan[1][middle]) > 0.85


def test_the_stored_axis_order_changes_nothing(scan):
    ct = scan[0]
    array = ct.array.transpose(2, 0, 1)
    stored = Volume(
        array, Grid.from_steps(array.shape, ct.grid.steps_mm[[2, 0, 1]], ct.grid.to_ras((0, 0, 0)))
    )
    stored = stored.crop(np.s_[::-1, ::-1, :])
    for prompt in (LINE, BOX, POINT):
        assert (
            compute_dice(
                segment_liver(stored, [prompt]).label_map().resample_mask(ct.grid), segment_mask(ct, prompt)
            )
            > 0.995
        )


def test_each_prompt_gets_a_row(scan):
    result = segment_liver(scan[0], [Point((32, 32, 30)), LINE, POINT, Box((-30, 30, -28), (24, 24, 24))])
    assert [lesion.status for lesion in result.lesions] == [
        "no lesion found",
        "ok",
        "same as lesion 2",
        "no lesion found",
    ]
    assert set(np.unique(result.label_map().array)) == {0, 2}


def test_measurements_match_the_sphere(scan):
    (lesion,) = segment_liver(scan[0], [LINE]).lesions
    assert lesion["volume_ml"] == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.2)
    assert lesion["longest_diameter_mm"] == pytest.approx(24, abs=2.5)
    assert lesion["intensity_median"] == pytest.approx(60, abs=5)
    assert 0.7 < lesion["confidence"] < 1


def test_lower_threshold_gives_larger_mask(scan):
    low, high = (segment_mask(scan[0], LINE, settings=LiverSettings(threshold=t)) for t in (0.1, 0.9))
    assert (low >= high).all() and low.sum() > high.sum()


@pytest.mark.parametrize("seed", range(4))
def test_corrections_are_obeyed_and_stay_local(scan, seed):
    ct, rng = scan[0], np.random.default_rng(seed)
    direction = rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    include, exclude = tuple(direction * rng.uniform(15, 26)), tuple(-direction * rng.uniform(0, 10))
    first = segment_liver(ct, [[LINE, BOX][seed % 2]])
    before = first.label_map().array > 0
    after = tumorseg.correct(first, Corrections([include], [exclude])).label_map().array > 0
    assert (
        after[tuple(ct.grid.find_nearest_voxel(include))]
        and not after[tuple(ct.grid.find_nearest_voxel(exclude))]
    )
    assert (after & ~before).sum() > 20 and (before & ~after).sum() > 20
    assert compute_dice(after, before) > 0.7


def test_removing_corrections_restores_the_mask(scan):
    original = segment_liver(scan[0], [LINE])
    corrected = tumorseg.correct(original, Corrections([(0, 18, 0)], [(0, -6, 0)]))
    restored = tumorseg.correct(corrected, Corrections())
    assert not np.array_equal(corrected.label_map().array, original.label_map().array)
    assert np.array_equal(restored.label_map().array, original.label_map().array)


@pytest.mark.parametrize("corrections", [Corrections([(0, 6, 0)]), Corrections(exclude_ras=[(0, 17, 0)])])
def test_satisfied_correction_point_changes_nothing(scan, corrections):
    original = segment_liver(scan[0], [BOX])
    assert tumorseg.correct(original, corrections).table.records() == original.table.records()


def test_line_on_healthy_liver_is_doubtful_with_low_confidence(scan):
    result = segment_liver(scan[0], [Line((22, 32, 30), (42, 32, 30)), LINE])
    healthy, lesion = result.lesions
    assert (healthy.status, lesion.status) == ("doubtful", "ok")
    assert healthy["confidence"] < 0.4 < lesion["confidence"]
    assert result.notes == ["Lesion 1: it looks like healthy liver; check that it is a liver lesion."]


def test_confidence_follows_corrections(scan):
    result = segment_liver(scan[0], [LINE])
    corrected = tumorseg.correct(result, Corrections([(0, 22, 0)], [(0, -3, 0)]))
    assert corrected.lesions[0]["confidence"] < result.lesions[0]["confidence"]


@pytest.mark.parametrize("click_ras", [(0, 0, 0), (25, 5, 0)])
def test_click_in_large_necrotic_lesion_takes_whole_lesion(click_ras):
    grid = Grid.from_steps((65, 131, 131), (2.5, 1.2, 1.2), (-78, -78, -80))
    radius = np.linalg.norm(grid.compute_centres_ras(), axis=-1)
    hu = np.select([radius < 18, radius < 38], [25, 72], 115) + np.random.default_rng(0).normal(
        0, 12, grid.shape
    )
    assert compute_dice(segment_mask(Volume(hu, grid), Point(click_ras)), radius < 38) > 0.85


def test_include_point_overrides_no_lesion_found(scan):
    point_ras = (32, 32, 30)
    assert segment_mask(scan[0], Point(point_ras), corrections=Corrections([point_ras]))[
        tuple(scan[0].grid.find_nearest_voxel(point_ras))
    ]


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda hu: hu + 1024, "rescale intercept"),
        (lambda hu: hu / 200, "normalised"),
        (lambda hu: np.where(np.indices(hu.shape)[1] < 20, 0, hu).astype(np.uint8), "display window"),
    ],
)
def test_ct_that_is_not_in_hu_is_refused(scan, convert, cause):
    with pytest.raises(InputError, match=cause):
        segment_liver(Volume(convert(scan[0].array), scan[0].grid), [LINE])


def test_a_few_nan_voxels_in_the_lesion_are_refused(scan):
    hu = scan[0].array.astype(np.float32)
    hu[25, 60:66, 60:66] = np.nan
    with pytest.raises(InputError, match="NaN"):
        segment_liver(Volume(hu, scan[0].grid), [LINE])


def test_prompt_outside_the_image_is_refused(scan):
    with pytest.raises(InputError, match=r"Prompt 2 .* outside the image"):
        segment_liver(scan[0], [LINE, Point((0, 0, 300))])


def test_empty_liver_mask_is_refused(scan):
    with pytest.raises(InputError, match="liver mask is empty"):
        segment_liver(scan[0], liver_mask=Volume(np.zeros(scan[0].grid.shape, bool), scan[0].grid))


def test_tumour_mask_as_liver_mask_is_refused(scan):
    ct, sphere = scan
    with pytest.raises(InputError, match=r"holds 7\.\d+ mL.*mask of the tumours"):
        segment_liver(ct, liver_mask=Volume(sphere, ct.grid))


def test_small_liver_mask_at_image_edge_is_accepted(scan):
    dome = np.zeros(scan[0].grid.shape, bool)
    dome[:5, 30:90, 30:90] = True
    result = segment_liver(scan[0], [LINE], liver_mask=Volume(dome, scan[0].grid))
    assert result.organ_mask.array.sum() == dome.sum()


def test_opposite_corrections_in_one_voxel_are_refused(scan):
    with pytest.raises(InputError, match="same voxel"):
        segment_liver(scan[0], [LINE], corrections=Corrections([(0, 0, 0)], [(0.1, 0, 0)]))


def test_progress_rises_to_one(scan):
    fractions = []
    segment_liver(scan[0], [LINE, BOX], progress=lambda fraction, _: fractions.append(fraction))
    assert fractions == sorted(fractions) and fractions[-1] == 1


def test_progress_callback_can_cancel(scan):
    def cancel(fraction, step):
        raise Cancelled

    with pytest.raises(Cancelled):
        segment_liver(scan[0], [LINE], progress=cancel)
