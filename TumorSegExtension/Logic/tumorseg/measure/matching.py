"""Which masks are the same lesion. The masks are non-empty crops in one world, on any grids."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from tumorseg.imaging.grid import Array
from tumorseg.imaging.volume import Volume

LIVER_SIZED_ML = 700.0
"""A segment this large is more often the liver than a tumour."""
REGISTRATION_ERROR_MM = 8.0
"""How far beyond the larger lesion's radius the other's centre may lie."""
MIN_MERGED_FRACTION = 0.3
"""An unpaired lesion has merged into, or split from, one that covers this fraction of it."""
MIN_REMNANT_MM3 = 20.0
"""Less than this, a ball of 3.4 mm, is noise or stray voxels rather than a remnant of a lesion."""


def compute_volume_mm3(mask: Volume) -> float:
    """Return the volume of the non-zero voxels of ``mask``."""
    return np.count_nonzero(mask.array) * mask.grid.voxel_volume_mm3


def compute_voxel_centres_ras(mask: Volume) -> Array:
    """Return the (voxel_count, 3) centres of the non-zero voxels of ``mask``, in RAS millimetres."""
    return mask.grid.to_ras(np.argwhere(mask.array))


def split_components(mask: Volume) -> list[Volume]:
    """Return the 26-connected components of ``mask``, largest first, each on its smallest crop."""
    labels, _ = ndimage.label(mask.array, np.ones((3, 3, 3)))
    components = (
        Volume(labels[window] == label, mask.grid.crop(window))
        for label, window in enumerate(ndimage.find_objects(labels), 1)
    )
    return sorted(components, key=compute_volume_mm3)[::-1]


def find_adjacent_boxes(masks: Sequence[Volume], others: Sequence[Volume]) -> Array:
    """Return the (pair_count, 2) indices of the crops whose bounding boxes may overlap or touch."""
    (low, high), (other_low, other_high) = _compute_bounds(masks), _compute_bounds(others)
    return np.argwhere(((low[:, None] <= other_high) & (other_low <= high[:, None])).all(axis=2))


def compute_covered_fractions(masks: Sequence[Volume], others: Sequence[Volume]) -> Array:
    """Return (len(masks), len(others)): the fraction of each mask that lies in each of ``others``."""
    fractions = np.zeros((len(masks), len(others)))
    for row, column in find_adjacent_boxes(masks, others):
        mask = masks[row]
        fractions[row, column] = others[column].resample_mask(mask.grid)[mask.array != 0].mean()
    return fractions


def pair_lesions(earlier: Sequence[Volume], later: Sequence[Volume]) -> list[tuple[int, int]]:
    """Find the same lesion at two registered visits.

    Lesions are first paired one to one, by position and size, so that a growing lesion does not absorb a
    neighbour that has a match of its own.

    Args:
        earlier: The lesions of one visit.
        later: The lesions of the next visit.

    Returns:
        Sorted (earlier index, later index) pairs. An index occurs twice in a merge or a split.
    """
    if not earlier or not later:
        return []
    (centres, radii), (later_centres, later_radii) = _fit_balls(earlier), _fit_balls(later)
    distances_mm = cdist(centres, later_centres)
    earlier_fractions = compute_covered_fractions(earlier, later)
    later_fractions = compute_covered_fractions(later, earlier).T
    is_allowed = distances_mm <= np.maximum.outer(radii, later_radii) + REGISTRATION_ERROR_MM
    is_allowed |= np.maximum(earlier_fractions, later_fractions) >= MIN_MERGED_FRACTION
    radius_differences_mm = np.abs(np.subtract.outer(radii, later_radii))
    similarities = np.exp(-(distances_mm + radius_differences_mm) / REGISTRATION_ERROR_MM)
    rows, columns = linear_sum_assignment(similarities * is_allowed, maximize=True)
    pairs = {(row, column) for row, column in zip(rows, columns, strict=True) if is_allowed[row, column]}

    merged = set(np.flatnonzero(earlier_fractions.max(axis=1) >= MIN_MERGED_FRACTION))
    merged -= {row for row, _ in pairs}
    split = set(np.flatnonzero(later_fractions.max(axis=0) >= MIN_MERGED_FRACTION))
    split -= {column for _, column in pairs}
    pairs |= {(row, earlier_fractions[row].argmax()) for row in merged}
    pairs |= {
        (later_fractions[:, column].argmax(), column)
        for column in split
        if compute_volume_mm3(later[int(column)]) >= MIN_REMNANT_MM3
    }
    return sorted((int(row), int(column)) for row, column in pairs)


def _compute_bounds(masks: Sequence[Volume]) -> tuple[Array, Array]:
    """Return the (mask_count, 3) lowest and highest RAS coordinates, with a margin of one voxel."""
    corners = np.reshape([mask.grid.compute_corners_ras() for mask in masks], (-1, 8, 3))
    margins_mm = np.array([mask.grid.spacing_mm.max() for mask in masks])[:, None]
    return corners.min(axis=1) - margins_mm, corners.max(axis=1) + margins_mm


def _fit_balls(masks: Sequence[Volume]) -> tuple[Array, Array]:
    """Return the centres of mass, and the radii of balls of equal volume."""
    volumes_mm3 = np.array([compute_volume_mm3(mask) for mask in masks])
    centres_ras = np.array([compute_voxel_centres_ras(mask).mean(axis=0) for mask in masks])
    return centres_ras, np.cbrt(3 * volumes_mm3 / (4 * np.pi))
