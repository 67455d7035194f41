"""Breast exams of plain shapes, whose right answers are known."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import compute_dice

GRID = Grid.from_steps((32, 64, 64), (2, 1, 1), (-31.5, -31.5, -31))


def create_ball_mask(centre, radius_mm, grid=GRID):
    return np.linalg.norm(grid.compute_centres_ras() - centre, axis=-1) <= radius_mm


def create_phantom_exam(uptake, *, curve=(1.5, 1.4, 1.3), noise=4.0, grid=GRID, timed=True):
    """Textured tissue of signal 100 that enhances by ``uptake`` times each step of ``curve``."""
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(size=grid.shape), 2 / grid.spacing_mm)
    pre = 100 + 12 * texture / texture.std()
    uptake = ndimage.gaussian_filter(np.asarray(uptake, float), 0.5 / grid.spacing_mm)
    phases = [pre * (1 + step * uptake) + rng.normal(0, noise, grid.shape) for step in (0, *curve)]
    times = (0, *np.linspace(90, 450, len(curve))) if timed else None
    return DynamicSeries(tuple(Volume(array.astype(np.float32), grid) for array in phases), times)


def create_array_series(phases, times_s=None, spacing=(1, 1, 1)):
    arrays = np.asarray(phases, np.float32)
    grid = Grid.from_steps(arrays.shape[1:], spacing)
    return DynamicSeries(tuple(Volume(array, grid) for array in arrays), times_s)


def shift_phases(series, shifts_ras):
    """Translate each phase's content by its (3,) RAS shift in millimetres, on the same grid."""
    steps = np.asarray(shifts_ras) @ np.linalg.inv(series.grid.steps_mm)
    phases = tuple(
        Volume(ndimage.shift(phase.array.astype(np.float32), step, mode="nearest"), phase.grid)
        if step.any()
        else phase
        for phase, step in zip(series.phases, steps, strict=True)
    )
    return replace(series, phases=phases)


def compute_result_dice(result, truth):
    return compute_dice(result.label_map().array > 0, truth)
