"""A lesion's size, shape and position."""

import numpy as np

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.volume import Volume
from tumorseg.measure.diameters import measure_diameters
from tumorseg.measure.sphericity import compute_sphericity
from tumorseg.measure.table import Column, Row, Value


def _create_position_columns(name: str, description: str) -> tuple[Column, ...]:
    directions = {"r": "right", "a": "anterior", "s": "superior"}
    return tuple(
        Column(f"{name}_{axis}_mm", "mm", f"{description}, {word} coordinate")
        for axis, word in directions.items()
    )


VOLUME = Column("volume_ml", "mL", "Volume of the lesion's voxels; empty for a single-slice image")
LONGEST_DIAMETER = Column("longest_diameter_mm", "mm", "Longest diameter in the acquired plane, as in RECIST")
PERPENDICULAR_DIAMETER = Column(
    "perpendicular_diameter_mm", "mm", "Longest chord at right angles to the longest diameter, on its slice"
)
DIAMETER_3D = Column(
    "diameter_3d_mm", "mm", "Longest diameter in any direction; empty for a single-slice image"
)
LARGEST_AREA = Column("largest_area_mm2", "mm2", "Area of the largest cross-section in the acquired plane")
SPHERICITY = Column(
    "sphericity",
    "",
    "Surface of a ball of equal volume over the lesion's, 0 to 1; empty for a single-slice image",
)
AT_EDGE = Column(
    "at_image_edge",
    "",
    "'yes' if the outline reaches the image's edge; its size may then be too small",
    str,
)
CENTROID = _create_position_columns("centroid", "Centre of mass")
SIZE_COLUMNS = (
    VOLUME,
    LONGEST_DIAMETER,
    PERPENDICULAR_DIAMETER,
    DIAMETER_3D,
    LARGEST_AREA,
    SPHERICITY,
    *CENTROID,
    AT_EDGE,
)
END_POINT_COLUMNS = tuple(
    column
    for line in ("longest", "perpendicular")
    for end in ("start", "end")
    for column in _create_position_columns(f"{line}_{end}", f"The {end} of the {line} diameter")
)


def measure_size(mask: Volume, image_grid: Grid) -> tuple[Row, tuple[Line, ...]]:
    """Measure a lesion's size, shape and position.

    Args:
        mask: Non-empty mask on a crop of ``image_grid``.
        image_grid: Grid of the whole image, which decides the acquired plane and the image's edge.

    Returns:
        The cells of ``SIZE_COLUMNS`` and ``END_POINT_COLUMNS``; the longest diameter and its perpendicular.
    """
    upright = mask.reorient_like(
        Volume(np.broadcast_to(False, image_grid.shape), image_grid).reorient_to_canonical().grid
    )
    grid = upright.grid
    voxels = np.ascontiguousarray(upright.array, dtype=bool)
    upright_mask = Volume(voxels, grid)
    longest, perpendicular, diameter_3d_mm = measure_diameters(upright_mask)

    per_row, per_column = (voxels.sum(axis=axis, dtype=np.int32) for axis in (2, 1))
    profiles = per_row.sum(axis=1), per_row.sum(axis=0), per_column.sum(axis=0)
    centroid = grid.to_ras([np.average(np.arange(len(counts)), weights=counts) for counts in profiles])
    ends = np.concatenate([longest.get_extreme_points_ras(), perpendicular.get_extreme_points_ras()])
    row: dict[Column, Value] = dict.fromkeys(SIZE_COLUMNS)
    row[LONGEST_DIAMETER] = longest.length_mm
    row[PERPENDICULAR_DIAMETER] = perpendicular.length_mm
    row[LARGEST_AREA] = float(profiles[0].max() * np.linalg.norm(np.cross(*grid.steps_mm[1:])))
    row.update(zip((*CENTROID, *END_POINT_COLUMNS), np.append(centroid, ends).tolist(), strict=True))
    index_ranges = [np.flatnonzero(counts)[[0, -1]] for counts in profiles]
    bounds = np.sort(np.rint(image_grid.to_index(grid.to_ras(np.transpose(index_ranges)))), axis=0)
    last = np.subtract(image_grid.shape, 1)
    row[AT_EDGE] = "yes" if ((last > 0) & ((bounds[0] <= 0) | (bounds[1] >= last))).any() else "no"
    if min(image_grid.shape) > 1:
        row[VOLUME] = int(profiles[0].sum()) * grid.voxel_volume_mm3 / 1000
        row[DIAMETER_3D] = diameter_3d_mm
        row[SPHERICITY] = compute_sphericity(upright_mask)
    return row, (longest, perpendicular)
