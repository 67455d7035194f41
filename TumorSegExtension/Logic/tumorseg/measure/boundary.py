"""Surface distances and boundary bands of masks that are given as separate crops of one lattice.

Nothing here works on the box around all crops, most of which is far from every lesion.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.matching import split_components

ROUNDING_MM = 1e-4
"""Keeps a distance of exactly a limit within it, however the header rounded the spacing."""


class BoundaryCalculator:
    """Caches its work for each crop, so that a scan's total reuses what its single lesions needed.

    Every method takes non-empty boolean crops of one lattice. Crops in one list must not touch.
    ``flat_axes`` holds the axis, if any, along which the masks are one slice thick: they are then contours.
    """

    def __init__(self) -> None:
        self._get_surface = cache(_build_surface_tree)
        self._get_pair_distances = cache(self._compute_pair_distances)
        self._get_bands = cache(_compute_bands)

    def compute_surface_distances(
        self, masks: Sequence[Volume], targets: Sequence[Volume], flat_axes: tuple[int, ...]
    ) -> Array:
        """Return the distance in mm from each surface voxel of ``masks`` to the surface of ``targets``."""
        trees = [self._get_surface(target, flat_axes) for target in targets]
        mins, maxes = np.array([(tree.mins, tree.maxes) for tree in trees]).swapaxes(0, 1)
        distances_mm = []
        for mask in masks:
            surface = self._get_surface(mask, flat_axes)
            gaps_mm = np.linalg.norm(np.maximum(mins - surface.maxes, surface.mins - maxes).clip(0), axis=1)
            nearest_index = int(gaps_mm.argmin())
            mask_distances_mm = self._get_pair_distances(mask, targets[nearest_index], flat_axes)
            gaps_mm[nearest_index] = np.inf
            if closer := [trees[index].data for index in np.flatnonzero(gaps_mm < mask_distances_mm.max())]:
                other_distances_mm = KDTree(np.concatenate(closer)).query(surface.data)[0]
                mask_distances_mm = np.minimum(mask_distances_mm, other_distances_mm)
            distances_mm.append(mask_distances_mm)
        return np.concatenate(distances_mm)

    def count_band_voxels(
        self,
        masks: Sequence[Volume],
        references: Sequence[Volume],
        widths_mm: tuple[float, ...],
        flat_axes: tuple[int, ...],
    ) -> Array:
        """Count the voxels in bands around the boundary of ``references``.

        Args:
            masks: The segmentation; may be an empty list.
            references: At least one crop.
            widths_mm: Ascending. A band holds the voxels whose centre is this near to one of the other class.
            flat_axes: See the class.

        Returns:
            (len(widths_mm), 2): for each band, the voxels that ``masks`` labels correctly, and wrongly.
        """
        bands = [band for crop in references for band in self._get_bands(crop, widths_mm, flat_axes)]
        grid = enclose_grids([band.grid for band in bands])
        # Twice the number of bands that hold a voxel, plus one if it is wrong. Only the windows are touched.
        states = np.zeros(grid.shape, np.uint8)
        band_states = [states[grid.locate_crop(band.grid)] for band in bands]
        for band, window_states in zip(bands, band_states, strict=True):
            np.maximum(window_states, band.array * np.uint8(2), out=window_states)
        for crop in (*masks, *references):
            window = grid.locate_crop(crop.grid)
            is_inside = grid.contains(crop.grid.compute_corners_ras()).all()
            states[window] ^= crop.array if is_inside else crop.resample_mask(grid.crop(window))
        counts = np.zeros(2 * len(widths_mm) + 2, int)
        for window_states in band_states:
            counts += np.bincount(window_states.ravel(), minlength=len(counts))
            window_states[...] = 0  # windows overlap
        return counts.reshape(-1, 2)[:0:-1].cumsum(axis=0)

    def _compute_pair_distances(self, mask: Volume, target: Volume, flat_axes: tuple[int, ...]) -> Array:
        return self._get_surface(target, flat_axes).query(self._get_surface(mask, flat_axes).data)[0]


def enclose_grids(grids: Sequence[Grid]) -> Grid:
    """Return the smallest grid that holds all of ``grids``, which are crops of one lattice."""
    lattice = grids[0]
    corners = np.rint(
        lattice.to_index(np.concatenate([grid.compute_corners_ras() for grid in grids]))
    ).astype(int)
    return Grid.from_steps(np.ptp(corners, axis=0) + 1, lattice.steps_mm, lattice.to_ras(corners.min(axis=0)))


def _build_surface_tree(mask: Volume, flat_axes: tuple[int, ...]) -> KDTree:
    """Index the RAS centres of the voxels that have a face on the background."""
    faces = ndimage.generate_binary_structure(3, 1)
    for axis in flat_axes:
        faces = faces.take([1], axis)
    indices = np.argwhere(mask.array & ~ndimage.binary_erosion(mask.array, faces))
    return KDTree(mask.grid.to_ras(indices), balanced_tree=False, compact_nodes=False)


def _compute_bands(mask: Volume, widths_mm: tuple[float, ...], flat_axes: tuple[int, ...]) -> list[Volume]:
    """Return, around each connected component, how many of the bands hold each voxel."""
    spacing_mm = mask.grid.spacing_mm
    limits_mm = np.add(widths_mm, ROUNDING_MM)
    margins = (limits_mm[-1] // spacing_mm).astype(int)
    margins[list(flat_axes)] = 0
    borders = np.minimum(margins, 1)
    bands = []
    for component in split_components(mask):
        inside = component.array
        squares = _compute_squared_distances(inside, spacing_mm, margins)
        background = np.pad(~inside, borders[:, None], constant_values=True)
        inside_squares = _compute_squared_distances(background, spacing_mm, margins, grow=False)
        np.copyto(_strip_margins(squares, margins), _strip_margins(inside_squares, borders), where=inside)
        band_counts = np.zeros(squares.shape, np.uint8)
        for limit_mm in limits_mm:
            band_counts += squares <= np.float32(limit_mm**2)
        grid = Grid.from_steps(squares.shape, mask.grid.steps_mm, component.grid.to_ras(-margins))
        bands.append(Volume(band_counts, grid))
    return bands


def _compute_squared_distances(mask: Array, spacing_mm: Array, margins: Array, *, grow: bool = True) -> Array:
    """Return the squared distance in mm2 to ``mask``, among its voxels within ``margins`` along each axis.

    With ``grow``, the result is padded by ``margins``. For a short range, this separable minimum filter is
    several times as fast as SciPy's distance transform.
    """
    squares = np.where(mask, np.float32(0), np.float32(np.inf))
    for step_mm, margin in zip(spacing_mm, margins, strict=True):
        size = len(squares)
        padded = np.full((size + 2 * margin, *squares.shape[1:]), np.inf, np.float32)
        for shift in range(margin + 1):
            shifted = squares + np.float32((shift * step_mm) ** 2)
            for start in {margin - shift, margin + shift}:
                np.minimum(padded[start : start + size], shifted, out=padded[start : start + size])
        squares = np.ascontiguousarray(np.moveaxis(padded if grow else padded[margin : margin + size], 0, -1))
    return squares


def _strip_margins(array: Array, margins: Array) -> Array:
    return array[
        tuple(slice(margin, size - margin) for margin, size in zip(margins, array.shape, strict=True))
    ]
