"""Kinetic maps of a whole exam, computed in blocks, so that little memory is needed beyond the maps."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import ndimage

from tumorseg.breast.kinetics import enhancement as k
from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Window
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.progress import Progress

BLOCK_VOXELS = 2**18
THREADS = 2
AIR_PERCENTILE, AIR_FACTOR, MAX_AIR_FRACTION = 10, 2.0, 0.25
"""Air has up to that factor of this percentile of the signal, but no more than that fraction of the 99th."""


def compute_kinetic_maps(
    series: DynamicSeries, settings: BreastSettings, progress: Progress
) -> dict[str, Volume]:
    """Compute the maps of eq. 8-12, the subtraction, its MIP and SER for a whole exam.

    Args:
        series: The exam.
        settings: Supplies the early and late times.
        progress: Progress callback.

    Returns:
        float32 maps by name. Ratios and times are 0 in air; maps that need unknown times are absent.

    Raises:
        InputError: If the exam holds NaN or infinite values.
    """
    grid, floor, elapsed = series.grid, k.compute_signal_floor(series), series.compute_elapsed_s()
    pair = k.select_early_and_late_phases(series, settings)
    early = pair[0] if pair else 1
    sources, relative = [], []
    for phase in series.phases[1:]:
        # A phase on another grid is resampled into the array that then becomes its map.
        is_on_grid = phase.grid.matches(grid)
        relative.append(
            np.empty(grid.shape, np.float32) if is_on_grid else np.array(phase.resample_to(grid).array)
        )
        sources.append(phase.array if is_on_grid else relative[-1])
    timed = () if elapsed is None else (k.TIME_TO_PEAK, k.WASH_IN, k.WASH_OUT)
    maps = {k.create_enhancement_column(n): array for n, array in enumerate(relative, 1)}
    for column in (k.PEAK, *timed, k.SUBTRACTION, *([k.SER] if pair else [])):
        maps[column] = np.empty(grid.shape, np.float32)

    air_level = _estimate_air_level(series, floor)
    floats = any(phase.array.dtype.kind == "f" for phase in series.phases)
    outputs = [maps[column] for column in (k.PEAK, *timed)]

    def fill(block: Window) -> None:
        pre = outputs[0][block]  # scratch space until the peak is written there
        pre[...] = series.phases[0].array[block]
        changes = [array[block] for array in relative]
        total = pre.copy()
        for source, change in zip(sources, changes, strict=True):
            change[...] = source[block]
            total += change
            change -= pre
        maps[k.SUBTRACTION][block] = changes[early - 1]
        if pair:
            _divide_or_zero(changes[early - 1], changes[pair[1] - 1], out=maps[k.SER][block])
        is_air = ndimage.uniform_filter(total, (1, 3, 3)) < air_level * len(series.phases)
        pre.clip(floor, np.inf, out=pre)
        for change in changes:
            change /= pre
            if floats and not np.isfinite(change).all():
                raise InputError("The exam holds NaN or infinite values; replace them first.")
            np.copyto(change, 0, where=is_air)
        k.compute_kinetics(changes, elapsed, out=[array[block] for array in outputs])
        for column in maps.keys() & {k.TIME_TO_PEAK, k.SER}:
            np.copyto(maps[column][block], 0, where=is_air)

    blocks = list(_iterate_blocks(grid.shape))
    with ThreadPoolExecutor(THREADS) as pool:
        for done, _ in enumerate(pool.map(fill, blocks)):
            progress(done / len(blocks), "Kinetic maps")

    volumes = {column.name: Volume(array, grid) for column, array in maps.items()}
    across = grid.slice_axis
    middle = tuple(
        slice(n // 2, n // 2 + 1) if a == across else slice(None) for a, n in enumerate(grid.shape)
    )
    volumes[k.MIP.name] = Volume(maps[k.SUBTRACTION].max(axis=across, keepdims=True), grid.crop(middle))
    progress(1.0, "Done")
    return volumes


def _estimate_air_level(series: DynamicSeries, floor: float) -> float:
    """Return the mean signal over phases and neighbours below which a voxel holds only noise."""
    sample = k.subsample_volume(series.phases[0])
    points = sample.grid.compute_centres_ras()[np.isfinite(sample.array) & (sample.array > 0)]
    points += 0.499 * series.phases[0].reorient_to_canonical().grid.steps_mm.sum(
        axis=0
    )  # the mean of eight voxels
    mean_signal = np.mean([series.phases[index].sample_points(points) for index in (0, 1, -1)], axis=0)
    air_level = AIR_FACTOR * float(np.percentile(mean_signal, AIR_PERCENTILE))
    return min(max(air_level, AIR_FACTOR * floor), MAX_AIR_FRACTION * floor / k.FLOOR_FRACTION)


def _divide_or_zero(early: Array, late: Array, *, out: Array) -> None:
    with np.errstate(divide="ignore", invalid="ignore"):
        np.divide(early, late, out=out)
    np.copyto(out, 0, where=late == 0)


def _iterate_blocks(shape: tuple[int, ...]) -> Iterator[Window]:
    rows = max(BLOCK_VOXELS // shape[2], 1)
    slices = max(rows // shape[1], 1)
    for first in range(0, shape[0], slices):
        for row in range(0, shape[1], rows):
            yield slice(first, first + slices), slice(row, row + rows)
