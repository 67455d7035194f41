"""Prompts for a later scan, made from the lesions of an earlier one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Box, Line, Point, Prompt, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.projection import Projection
from tumorseg.longitudinal.registration import transform_points

BOX_GROWTH_FACTOR = 1.4
"""A carried box is at least this much wider than the earlier lesion, so that it cannot hide progression."""


def create_carried_prompt(projection: Projection) -> Prompt | None:
    """Create the prompt that segments a projected lesion in the destination scan.

    A liver lesion gets its earlier longest diameter, scaled and shifted to fit the later image. If the later
    image cannot be fitted, it gets a point, which does not assert that a lesion is there. A breast lesion
    gets its earlier diameter if it was segmented from a line or point, and otherwise a box.

    Args:
        projection: The lesion, and its transform into the later scan.

    Returns:
        A prompt in the later scan's coordinates, or None if the lesion has visibly vanished.
    """
    if projection.source.organ == "breast":
        return _create_breast_prompt(projection)
    return None if projection.has_vanished() else _create_liver_prompt(projection)


def carry_ftv_regions(projections: Sequence[Projection]) -> dict[str, list[Box]]:
    """Return ``ftv_boxes`` and ``ftv_omit`` for ``segment_breast``: the lesions' own, each moved once."""
    regions: dict[str, dict[Box, Box]] = {"ftv_boxes": {}, "ftv_omit": {}}
    for projection in projections:
        if lesion := projection.source.lesions.get(projection.observation.number):
            if box := lesion.measurement.ftv_box:
                regions["ftv_boxes"].setdefault(box, translate_box(box, projection.matrix))
            for box in lesion.measurement.ftv_omit:
                regions["ftv_omit"].setdefault(box, translate_box(box, projection.matrix))
    return {name: list(boxes.values()) for name, boxes in regions.items()}


def translate_box(box: Box, matrix: Array) -> Box:
    """Move a box's centre by the 4 x 4 ``matrix``. Its size and axes stay fixed, as FTV requires."""
    return replace(box, centre_ras=to_vector(transform_points(np.array(box.centre_ras), matrix)))


def _create_liver_prompt(projection: Projection) -> Prompt:
    observation, grid = projection.observation, projection.destination.grid
    if (change := projection.scale_change) is None:
        deepest_ras = transform_points(_find_deepest_point(observation.mask), projection.matrix)
        return Point(to_vector(grid.to_ras(grid.find_nearest_voxel(deepest_ras))))
    ends = grid.to_index(
        transform_points(observation.diameter.get_extreme_points_ras(), projection.matrix @ change)
    )
    axis = grid.slice_axis
    ends[:, axis] = np.clip(np.rint(ends[:, axis].mean()), 0, grid.shape[axis] - 1)
    line = Line(*map(to_vector, grid.to_ras(ends)))
    return (
        line
        if grid.contains(line.centre_ras)
        else Point(to_vector(grid.to_ras(grid.find_nearest_voxel(line.centre_ras))))
    )


def _create_breast_prompt(projection: Projection) -> Prompt:
    observation = projection.observation
    lesion = projection.source.lesions.get(observation.number)
    if lesion and isinstance(lesion.prompt, Line | Point):
        return Line(
            *map(
                to_vector, transform_points(observation.diameter.get_extreme_points_ras(), projection.matrix)
            )
        )
    tight = Box.from_grid(observation.mask.grid)
    box = replace(tight, size_mm=to_vector(np.multiply(tight.size_mm, BOX_GROWTH_FACTOR)))
    if lesion and isinstance(lesion.prompt, Box):
        offsets_mm = (box.get_extreme_points_ras() - lesion.prompt.centre_ras) @ np.linalg.inv(
            lesion.prompt.axes_ras
        )
        size_mm = np.maximum(lesion.prompt.size_mm, 2 * np.abs(offsets_mm).max(axis=0))
        box = replace(lesion.prompt, size_mm=to_vector(size_mm))
    return translate_box(box, projection.matrix)


def _find_deepest_point(mask: Volume) -> Array:
    depths_mm = ndimage.distance_transform_edt(np.pad(mask.array, 1), mask.grid.spacing_mm)
    return mask.grid.pad(1).to_ras(np.unravel_index(depths_mm.argmax(), depths_mm.shape))
