"""Diameters of a mask whose first axis runs across the acquired plane.

Distances between pixel centres fall short of the true outline, and those between pixel corners overshoot
it. Every diameter here joins two centres and then reaches ``EDGE_PIXELS`` further at each end.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Line, to_vector
from tumorseg.imaging.volume import Volume

EDGE_PIXELS = 0.25
"""How far, on average, a smooth outline lies beyond the two pixel centres that are farthest apart."""
PLANE_DIRECTION_COUNT = 60
"""Over half a turn. The widest of them is within 0.04% of the longest diameter."""
SPACE_DIRECTION_COUNT = 400
"""Over half the sphere. The widest of them is within 0.5% of the 3D diameter."""
TIE_DECIMALS = 6
"""Lengths in mm that agree to here are equal, so that rounding noise does not choose between them."""


def measure_diameters(mask: Volume) -> tuple[Line, Line, float]:
    """Measure a lesion's diameters.

    Args:
        mask: Non-empty and boolean, with its first axis across the acquired plane.

    Returns:
        The longest diameter within a slice, the longest chord perpendicular to it in that slice, and the
        3D diameter in mm.
    """
    slices, extreme_points = _find_slice_extremes(mask)
    spans = np.linalg.norm(
        extreme_points[:, :PLANE_DIRECTION_COUNT] - extreme_points[:, PLANE_DIRECTION_COUNT:], axis=2
    ).round(TIE_DECIMALS)
    areas = np.array([np.count_nonzero(mask.array[slice_index]) for slice_index in slices])
    longest_index = np.lexsort((areas, spans.max(axis=1)))[-1]
    pixel_steps = mask.grid.steps_mm[1:]
    longest = _extend_to_boundary(*_find_farthest_pair(extreme_points[longest_index]), pixel_steps)
    points = np.concatenate([extreme_points.reshape(-1, 3), _estimate_poles(mask, slices, areas)])
    longest_3d = _extend_to_boundary(
        *_find_farthest_pair(_find_extreme_points(points, _create_hemisphere_directions())), pixel_steps
    )
    return (
        longest,
        _measure_perpendicular(mask, slices[longest_index], longest),
        max(longest_3d.length_mm, longest.length_mm),
    )


def _find_slice_extremes(mask: Volume) -> tuple[Array, Array]:
    """Return the occupied slices and their outermost pixel centres by direction: (slices, n, 3) RAS."""
    steps = mask.grid.steps_mm
    along = steps[2] / mask.grid.spacing_mm[2]
    angles = np.linspace(0, np.pi, PLANE_DIRECTION_COUNT, endpoint=False)[:, None]
    directions = np.cos(angles) * along + np.sin(angles) * _rotate_in_plane(along, steps[1:])
    occupied = np.asarray(mask.array.any(axis=2))
    slices = np.flatnonzero(occupied.any(axis=1))
    # Only a row's first and last pixel can be outermost. An empty row repeats an occupied one.
    rows = np.where(occupied, np.arange(occupied.shape[1]), occupied.argmax(axis=1)[:, None])[slices]
    first = mask.array.argmax(axis=2)[slices[:, None], rows]
    last = mask.array.shape[2] - 1 - mask.array[:, :, ::-1].argmax(axis=2)[slices[:, None], rows]
    ends = np.stack(
        np.broadcast_arrays(slices[:, None], np.hstack([rows, rows]), np.hstack([first, last])), -1
    )
    return slices, np.array([_find_extreme_points(points, directions) for points in mask.grid.to_ras(ends)])


def _find_extreme_points(points: Array, directions: Array) -> Array:
    """Return the farthest points along each direction, then the farthest against it."""
    # Rounded offsets from the first point, so that ties break alike wherever the grid's origin lies.
    offsets = (points - points[0]).round(TIE_DECIMALS).astype(np.float32)
    projections = directions.astype(np.float32) @ offsets.T
    return points[np.concatenate([projections.argmax(axis=1), projections.argmin(axis=1)])]


def _create_hemisphere_directions() -> Array:
    """Evenly spread unit vectors (a Fibonacci spiral)."""
    heights = (np.arange(SPACE_DIRECTION_COUNT) + 0.5) / SPACE_DIRECTION_COUNT
    angles = np.arange(SPACE_DIRECTION_COUNT) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def _find_farthest_pair(points: Array) -> tuple[Array, Array]:
    distinct = points[np.sort(np.unique(points @ [1, np.e, np.pi], return_index=True)[1])]
    first_index, second_index = divmod(
        int(squareform(pdist(distinct).round(TIE_DECIMALS)).argmax()), len(distinct)
    )
    return distinct[first_index], distinct[second_index]


def _estimate_poles(mask: Volume, slices: Array, areas: Array) -> Array:
    """(2, 3): where the lesion ends beyond its end slices.

    Near a smooth pole the cross-section's area falls linearly. A blunt end lies half a slice out.
    """
    poles = []
    for end, outwards in ((0, -1), (-1, 1)):
        growth = areas[end - outwards] - areas[end] if len(areas) > 1 else 0
        overhang = areas[end] / max(growth, 2 * areas[end])
        poles.append([slices[end] + outwards * overhang, *np.argwhere(mask.array[slices[end]]).mean(axis=0)])
    return mask.grid.to_ras(poles)


def _measure_perpendicular(mask: Volume, slice_index: int, longest: Line) -> Line:
    """Return the slice's longest chord among strips, one pixel wide, at right angles to ``longest``."""
    pixel_steps = mask.grid.steps_mm[1:]
    start = np.array(longest.start_ras)
    along = (longest.end_ras - start) / longest.length_mm
    across = _rotate_in_plane(along, pixel_steps)
    offsets = np.argwhere(mask.array[slice_index]) @ pixel_steps + (
        mask.grid.to_ras((slice_index, 0, 0)) - start
    )
    width_mm = np.linalg.norm(pixel_steps @ along)
    strips = np.maximum(np.rint(offsets @ along / width_mm - EDGE_PIXELS), 0).astype(int)
    low, high = np.full(strips.max() + 1, np.inf), np.full(strips.max() + 1, -np.inf)
    np.minimum.at(low, strips, offsets @ across)
    np.maximum.at(high, strips, offsets @ across)
    chords = (high - low).round(TIE_DECIMALS)
    widest = np.flatnonzero(chords == chords.max())
    strip = widest[len(widest) // 2]
    strip_origin = start + (strip + EDGE_PIXELS) * width_mm * along
    return _extend_to_boundary(
        strip_origin + low[strip] * across, strip_origin + high[strip] * across, pixel_steps, across
    )


def _rotate_in_plane(direction: Array, pixel_steps: Array) -> Array:
    """Return the unit vector that is ``direction`` rotated by 90 degrees in the slice plane."""
    rotated = np.cross(np.cross(*pixel_steps), direction)
    return rotated / np.linalg.norm(rotated)


def _extend_to_boundary(start: Array, end: Array, pixel_steps: Array, direction: Array | None = None) -> Line:
    """Extend the line through two pixel centres, which may coincide, to the mask's boundary."""
    if direction is None:
        direction = end - start if (end != start).any() else pixel_steps[1]
    unit = direction / np.linalg.norm(direction)
    extension = unit * EDGE_PIXELS * np.linalg.norm(pixel_steps @ unit)
    return Line(to_vector(start - extension), to_vector(end + extension))
