from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from support.breast_phantoms import create_array_series
from tumorseg.analysis.breast import create_series_notes, kinetic_maps, measure_kinetics
from tumorseg.breast.kinetics.enhancement import describe_map, select_early_and_late_phases
from tumorseg.breast.kinetics.statistics import create_statistic_columns
from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume

TIMES = (0, 100, 200, 400)


def create_voxel_series(*curves, times_s=TIMES):
    """A series with one voxel for each curve."""
    return create_array_series(np.transpose(curves)[:, None, None], times_s)


def measure_all_voxels(series, **options):
    found = measure_kinetics(series, Volume(np.ones(series.grid.shape, bool), series.grid), **options)
    return {column.name: value for column, value in found.values.items()}, found


def test_kinetic_statistics_by_hand():
    row, found = measure_all_voxels(
        create_voxel_series((100, 300, 250, 240), (100, 200, 190, 170), (100, 150, 180, 220))
    )
    expected = {
        "group1": (2 / 3, 1.5, 0.25, 0.015, 0.005**2, -0.0015, 0.0005**2),
        "group2": (0, *[None] * 6),
        "group3": (1 / 3, 1.2, 0, 0.003, 0, 0, 0),
    }
    assert [row[column.name] for column in create_statistic_columns(3)] == pytest.approx(
        sum(expected.values(), ())
    )
    assert found.maps["ttp_groups"].array.ravel().tolist() == [1, 1, 3]
    assert found.curves.enhancement_percent["whole lesion"] == pytest.approx([0, 350 / 3, 320 / 3, 110])


@pytest.mark.parametrize(
    ("times_s", "injection_s", "elapsed_s"),
    [((0, 100, 200, 400), None, 100), ((0, 100, 200, 400), 40, 60), ((0, 1371, 1493, 1615), None, 122)],
)
def test_slopes_run_from_the_start_of_enhancement(times_s, injection_s, elapsed_s):
    series = replace(create_voxel_series((100, 300, 250, 240), times_s=times_s), injection_s=injection_s)
    assert measure_all_voxels(series)[0]["group1_wis_mean_per_s"] == pytest.approx(2 / elapsed_s)


def test_without_times_what_needs_them_stays_empty():
    series = create_voxel_series((100, 300, 250, 240), times_s=None)
    row, found = measure_all_voxels(series)
    assert row["group1_pe_mean"] == 2
    assert row["group1_wis_mean_per_s"] is row["ftv_ml"] is row["worst_curve"] is found.curves.times_s is None
    assert "times are unknown" in create_series_notes(series)[0]
    assert not {"wash_in_slope", "time_to_peak", "ser"} & kinetic_maps(series).keys()


def test_curve_classes_divide_by_the_signal_not_the_enhancement():
    curves = [(100, 200, 185), (100, 200, 180), (100, 200, 179), (100, 200, 221), (100, 150, 100)]
    row, _ = measure_all_voxels(create_voxel_series(*curves, times_s=(0, 90, 400)))
    assert [row[f"{name}_share"] for name in ("classed", "persistent", "plateau", "washout")] == [
        0.8,
        0.25,
        0.5,
        0.25,
    ]
    assert (row["predominant_curve"], row["worst_curve"], row["initial_class"]) == (
        "plateau",
        "plateau",
        "medium",
    )


@pytest.mark.parametrize(
    ("times_s", "expected_percent"),
    [
        ((0, 150, 300, 450), 100),
        ((0, 30, 140, 450), 150),
        ((0, 240, 360, 480), None),
        ((0, 20, 300, 450), None),
    ],
)
def test_initial_enhancement_needs_phase_near_two_minutes(times_s, expected_percent):
    row, _ = measure_all_voxels(create_voxel_series((100, 200, 250, 240), times_s=times_s))
    assert row["initial_enhancement_percent"] == expected_percent


@pytest.mark.parametrize(("washout_count", "expected"), [(1, "persistent"), (3, "washout")])
def test_worst_curve_needs_more_than_one_voxel(washout_count, expected):
    curves = [(100, 200, 250)] * 4 + [(100, 200, 170)] * washout_count + [(100, 200, 250)] * 4
    row, _ = measure_all_voxels(create_voxel_series(*curves, times_s=(0, 90, 400)))
    assert row["worst_curve"] == expected


def test_the_initial_phase_is_the_peak_of_the_first_two_minutes():
    row, _ = measure_all_voxels(
        create_voxel_series((100, 160, 250, 400, 240), times_s=(0, 60, 120, 180, 400))
    )
    assert (row["initial_enhancement_percent"], row["worst_curve"]) == (150, "plateau")


@pytest.mark.parametrize(
    ("times_s", "pair"),
    [((0, 60, 140, 300, 440, 600), (2, 4)), ((0, 20, 40, 60), (2, 3)), ((0, 290, 800, 900), (1, 2))],
)
def test_early_and_late_are_two_different_phases(times_s, pair):
    assert (
        select_early_and_late_phases(
            create_voxel_series([100] * len(times_s), times_s=times_s), BreastSettings()
        )
        == pair
    )


def test_functional_volume_against_a_loop_over_voxels():
    rng = np.random.default_rng(0)
    pre = rng.integers(30, 120, (9, 10, 11))
    early, late = (pre + rng.integers(-20, 160, pre.shape) for _ in range(2))
    series = create_array_series([pre, early, late], (0, 150, 450), spacing=(2, 1, 1))
    window, omitted = np.s_[2:7, 0:8, 3:10], np.s_[2:4, 2:5, 3:6]
    kept = np.ones(pre.shape, bool)
    kept[omitted] = False
    passed = (pre >= 0.6 * np.percentile((pre * kept)[window], 95)) & (100 * (early - pre) >= 70 * pre)
    ratios = []
    for voxel in product(*(range(span.start, span.stop) for span in window)):
        neighbours = passed[tuple(slice(max(n - 1, 0), n + 2) for n in voxel)].sum() - 1
        if passed[voxel] and kept[voxel] and neighbours >= 4 and late[voxel] >= pre[voxel]:
            ratios.append((early - pre)[voxel] / (late - pre)[voxel] if late[voxel] > pre[voxel] else np.inf)
    ser = np.array(ratios)
    row, _ = measure_all_voxels(
        series,
        settings=BreastSettings(correct_motion=False),
        box=Box.from_grid(series.grid.crop(window)),
        omit=[Box.from_grid(series.grid.crop(omitted))],
    )
    assert len(ser) > 20
    assert row["ftv_ml"] == pytest.approx(0.002 * len(ser))
    assert row["ftv_high_ser_ml"] == pytest.approx(0.002 * (ser > 0.9).sum())
    assert row["ftv_blue_ml"] == pytest.approx(0.002 * (ser <= 0.9).sum())
    assert row["ftv_yellow_ml"] == pytest.approx(0.002 * ((ser > 1.75) & (ser <= 3)).sum())


def test_maps_against_their_equations_across_blocks():
    signal = np.random.default_rng(0).integers(50, 400, (4, 2, 600, 450)).astype(np.uint16)
    grid = Grid.from_steps(signal.shape[1:], (2, 1, 1))
    series = replace(
        create_array_series(signal, TIMES), phases=tuple(Volume(array, grid) for array in signal)
    )
    change = signal[1:].astype(float) - signal[0]
    relative = change / signal[0]
    peak, when = relative.max(axis=0), np.array(TIMES[1:])[relative.argmax(axis=0)]
    with np.errstate(all="ignore"):
        expected = {
            **{f"enhancement_{n}": array for n, array in enumerate(relative, 1)},
            "peak_enhancement": peak,
            "time_to_peak": when,
            "wash_in_slope": peak / when,
            "wash_out_slope": np.where(when < 400, (relative[-1] - peak) / (400 - when), 0),
            "subtraction": change[0],
            "ser": np.where(change[2] != 0, change[0] / change[2], 0),
            "mip": change[0].max(axis=0, keepdims=True),
        }
    maps = kinetic_maps(series)
    assert maps.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(maps[name].array, values, rtol=1e-4, atol=1e-7)
        assert describe_map(name).name == name


def test_air_gets_a_floor_that_follows_the_scale():
    for scale in (1, 1000):
        series = create_voxel_series(*scale * np.array([(0, 5, 5, 5), (100, 200, 200, 200)]))
        assert kinetic_maps(series)["peak_enhancement"].array.ravel() == pytest.approx([1, 1])


def test_maps_resample_a_phase_on_another_grid_and_leave_it_unchanged():
    series = create_array_series(np.multiply.outer([100, 200, 300], np.ones((4, 4, 4))))
    larger = Volume(np.full((6, 6, 6), 300, np.float32), Grid.from_steps((6, 6, 6), (1, 1, 1)))
    maps = kinetic_maps(replace(series, phases=(*series.phases[:2], larger)))
    assert (maps["enhancement_2"].array == 2).all()
    assert (larger.array == 300).all()


def test_maps_refuse_nan():
    with pytest.raises(InputError, match="NaN"):
        kinetic_maps(create_voxel_series((100, np.nan, 200, 200)))


def test_empty_mask_without_box_is_refused():
    series = create_voxel_series((100, 200, 200, 200))
    with pytest.raises(InputError, match="no voxel"):
        measure_kinetics(series, Volume(np.zeros((1, 1, 1)), series.grid))
