"""Where to look for a lesion: from a prompt to a box, and the exam on a working grid in that box."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Prompt, to_vector
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume

CONTEXT_MM = 2.0
"""Read beyond the box, so that filters see real tissue at its faces."""
MIN_SIDE_MM = 24.0
"""At least this much is read, so that even a tight box shows what the lesion stands out from."""
FINEST_MM = 0.6
WORKING_VOXELS = 110_000
LINE_MARGIN_MM = 7.0
"""Between a line's ends and the box searched."""
FLAT_MARGIN_MM = 5.0
"""Around a box drawn on one slice, since the lesion may be wider on others."""
TOLERANCE_MM = 1e-3


@dataclass(frozen=True, eq=False)
class PhasePatch:
    """The exam in a box, on a canonically oriented grid: the same voxels however the file stored its axes."""

    box: Box
    native: Grid
    """The crop of the image's own grid that the patch covers."""
    grid: Grid
    signal: Array
    """(1 + phases, k, j, i)."""

    def resample_to_native(self, values: Array) -> Volume:
        """Values on the working grid, interpolated to the image's voxels and in its axis order."""
        return Volume(values, self.grid).resample_to(self.native)


def create_search_box(prompt: Line | Box, grid: Grid) -> Box:
    """Create a box that holds the whole lesion of a prompt.

    Args:
        prompt: A line or a box on one slice gains depth and a margin; a 3D box is returned as it is.
        grid: The image's grid, for its axes and slice thickness.
    """
    if isinstance(prompt, Line):
        return create_cube(prompt, prompt.length_mm + 2 * LINE_MARGIN_MM, grid)
    if (flat := prompt.find_flat_side(grid)) is None:
        return prompt
    size = np.add(prompt.size_mm, 2 * FLAT_MARGIN_MM)
    size[flat] = size.max()
    return replace(prompt, size_mm=to_vector(size))


def compute_search_mask(box: Box, image: Grid, grid: Grid) -> Array:
    """Compute where a user's box lets the lesion be.

    Args:
        box: One drawn on a slice widens with the distance from that slice.
        image: The whole image's grid.
        grid: The grid of the mask.

    Returns:
        (k, j, i) boolean array.
    """
    if (flat := box.find_flat_side(image)) is None:
        return rasterize_box(box, grid)
    offsets = [np.abs(offset) for offset in compute_offsets_mm(box, grid)]
    is_inside = np.ones(grid.shape, bool)
    for side in {0, 1, 2} - {flat}:
        is_inside &= offsets[side] <= box.size_mm[side] / 2 + offsets[flat] + TOLERANCE_MM
    return is_inside


def enlarge_to_minimum(box: Box) -> Box:
    """Return ``box`` with each side at least ``MIN_SIDE_MM`` long."""
    return replace(box, size_mm=to_vector(np.maximum(box.size_mm, MIN_SIDE_MM)))


def create_cube(prompt: Prompt, side_mm: float, grid: Grid) -> Box:
    """Create a cube of ``side_mm``, centred on ``prompt``, along the axes of ``grid``."""
    return Box(prompt.centre_ras, (side_mm,) * 3, Box.from_grid(grid).axes_ras)


def read_patch(
    series: DynamicSeries, box: Box, *, voxels: int | None = WORKING_VOXELS, single_slice: bool = False
) -> PhasePatch:
    """Read the phases in a box, with ``CONTEXT_MM`` around it.

    Args:
        series: The exam.
        box: The region, in RAS millimetres.
        voxels: Approximate maximum size of the working grid; None for the image's own voxels.
        single_slice: Whether to read only the slice through the box's centre.

    Raises:
        InputError: If a phase is not finite in the box.
    """
    crop = _crop_canonical(series, box, single_slice)
    native = crop.reorient_like(series.grid).grid
    grid = crop.grid if voxels is None else _coarsen_grid(crop.grid, voxels)
    if grid.shape != crop.grid.shape:
        return PhasePatch(box, native, grid, series.resample_phases(grid))
    phases = [Volume(phase, native).reorient_like(grid).array for phase in series.resample_phases(native)]
    return PhasePatch(box, native, grid, np.stack(phases))


def create_working_grid(series: DynamicSeries, box: Box, voxels: int) -> Grid:
    """Return the grid that ``read_patch`` would read ``box`` on, with about ``voxels`` voxels at most."""
    return _coarsen_grid(_crop_canonical(series, box, False).grid, voxels)


def _crop_canonical(series: DynamicSeries, box: Box, single_slice: bool) -> Volume:
    canonical = Volume(series.phases[0].array, series.grid).reorient_to_canonical()
    window = canonical.grid.compute_window(enlarge_to_minimum(box).get_extreme_points_ras(), CONTEXT_MM)
    if single_slice:
        centre_slice = int(canonical.grid.find_nearest_voxel(box.centre_ras)[0])
        window = (slice(centre_slice, centre_slice + 1), *window[1:])
    return canonical.crop(window)


def _coarsen_grid(grid: Grid, voxels: int) -> Grid:
    """Return the same extent with the finest equal spacing that fits; coarser axes are unchanged."""
    extent_mm, shape = grid.spacing_mm * grid.shape, np.array(grid.shape)
    spacing_mm = FINEST_MM
    while np.prod(shape := np.minimum(shape, np.ceil(extent_mm / spacing_mm))) > voxels:
        spacing_mm *= 1.03
    shape = np.where(shape > 0.9 * np.array(grid.shape), grid.shape, shape).astype(int)  # not worth the blur
    factors = grid.shape / shape
    return Grid.from_steps(shape, grid.steps_mm * factors[:, None], grid.to_ras((factors - 1) / 2))


def compute_offsets_mm(box: Box, grid: Grid) -> list[Array]:
    """Compute each voxel's signed distance from the centre of ``box`` along its three sides.

    Returns:
        Three float32 arrays in millimetres, each of which broadcasts to the shape of ``grid``.
    """
    to_box = np.linalg.inv(np.array(box.axes_ras))
    steps, origin = grid.steps_mm @ to_box, (grid.to_ras((0, 0, 0)) - box.centre_ras) @ to_box
    indices = np.indices(grid.shape, sparse=True)
    return [
        np.asarray(
            sum(
                (step * index for step, index in zip(along, indices, strict=True) if abs(step) > 1e-6), start
            ),
            np.float32,
        )
        for along, start in zip(steps.T, origin, strict=True)
    ]


def compute_relative_offsets(box: Box, grid: Grid) -> list[Array]:
    """Scale ``compute_offsets_mm`` to -1 and 1 at the faces; a side counts as three voxels or more."""
    half_size_mm = np.maximum(box.size_mm, 3 * grid.spacing_mm.max()) / 2
    return [
        offset / half
        for offset, half in zip(compute_offsets_mm(box, grid), half_size_mm.tolist(), strict=True)
    ]


def rasterize_box(box: Box, grid: Grid) -> Array:
    """Select the voxels of ``grid`` whose centres lie in ``box``.

    Returns:
        (k, j, i) boolean array. A side thinner than a voxel takes the nearest layer.
    """
    voxel_mm = 1 / np.abs(np.array(box.axes_ras) @ np.linalg.inv(grid.steps_mm)).max(axis=1)
    is_inside = np.ones(grid.shape, bool)
    for offset, size in zip(compute_offsets_mm(box, grid), np.maximum(box.size_mm, voxel_mm), strict=True):
        is_inside &= np.abs(offset) <= size / 2 + TOLERANCE_MM
    return is_inside


def blur_gaussian(values: Array, sigma_mm: float, grid: Grid) -> Array:
    """Blur with a Gaussian of the same width in millimetres along every axis.

    Args:
        values: (k, j, i) array.
        sigma_mm: Standard deviation.
        grid: Supplies the spacing.

    Returns:
        (k, j, i) float32 array.
    """
    blurred = np.asarray(values, np.float32)
    for count, sigma in zip(values.shape, (sigma_mm / grid.spacing_mm).tolist(), strict=True):
        blurred = blurred.reshape(count, -1).T @ _create_blur_matrix(
            count, sigma
        )  # moves the first axis last
    return blurred.reshape(values.shape)


@lru_cache(maxsize=64)
def _create_blur_matrix(count: int, sigma: float) -> Array:
    """Return the filter as a matrix; on a patch, the product is several times faster than filtering."""
    return ndimage.gaussian_filter1d(np.eye(count, dtype=np.float32), sigma, mode="nearest", truncate=2.5)
