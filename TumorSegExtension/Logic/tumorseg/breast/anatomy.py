"""Where a lesion lies in the body: in which breast, or behind the chest wall."""

import numpy as np

from tumorseg.breast.search import blur_gaussian
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.series import DynamicSeries

BILATERAL_WIDTH_MM = 250.0
"""An image that is this wide shows both breasts."""
MIN_LATERAL_OFFSET_MM = 15.0
MIN_UNILATERAL_OFFSET_MM = 30.0
"""A narrower image must be centred this far from the scanner's axis to tell where the midline is."""
MIN_CHEST_DEPTH_MM = 140.0
"""An image that is shorter from front to back is a crop, without the landmarks of the chest."""
SURFACE_SPACING_MM = 3.0
SURFACE_LEVEL_FRACTION = 0.2
"""The body surface, between the 5th and the 99th percentile of the blurred signal."""
STERNUM_HALF_WIDTH_MM, MAX_STERNUM_GAP_MM, SLAB_HALF_HEIGHT_MM = 15.0, 50.0, 15.0
MIN_BREAST_HEIGHT_MM = 25.0
THORAX_DEPTH_MM = (15.0, 150.0)
THORAX_HALF_WIDTH_MM, THORAX_SAG_MM = 100.0, 40.0
"""The thorax starts that far behind the skin over the sternum, and by the sag further back at its sides."""


def find_midline_mm(grid: Grid) -> float | None:
    """Estimate the R coordinate of the patient's midline.

    Args:
        grid: The whole image's grid.

    Returns:
        The centre of a bilateral image, or the scanner's axis (0) for a unilateral one. None if the image
        starts at the origin, as one does that has lost its position, or is unilateral and near the axis.
    """
    corners = grid.compute_corners_ras()
    if (np.abs(corners[:, :2]) < 1e-3).all(axis=1).any():
        return None
    centre_mm = float(corners[:, 0].mean())
    if np.ptp(corners[:, 0]) >= BILATERAL_WIDTH_MM:
        return centre_mm
    return 0.0 if abs(centre_mm) >= MIN_UNILATERAL_OFFSET_MM else None


def find_laterality(grid: Grid, position_ras: Array) -> str | None:
    """Return 'left' or 'right' for a position on the whole image's ``grid``, or None if that is unknown."""
    midline_mm = find_midline_mm(grid)
    if midline_mm is None or abs(position_ras[0] - midline_mm) < MIN_LATERAL_OFFSET_MM:
        return None
    return "right" if position_ras[0] > midline_mm else "left"


def is_in_thorax(series: DynamicSeries, position_ras: Array) -> bool:
    """Test whether a position lies behind the chest wall, which is located from the skin over the sternum.

    Args:
        series: The exam.
        position_ras: (3,) position in millimetres.

    Returns:
        False also if the image does not show both the sternal region and a breast in front of it.
    """
    corners, midline_mm = series.grid.compute_corners_ras(), find_midline_mm(series.grid)
    if midline_mm is None or np.ptp(corners[:, 1]) < MIN_CHEST_DEPTH_MM:
        return False
    lateral_fraction = abs(position_ras[0] - midline_mm) / THORAX_HALF_WIDTH_MM
    if lateral_fraction > 1:
        return False
    right_mm, surface_mm = _find_anterior_surface(series, float(position_ras[2]))
    offsets_mm = np.abs(right_mm - midline_mm)
    if not offsets_mm.size or offsets_mm.min() > MAX_STERNUM_GAP_MM:
        return False
    sternum_mm = surface_mm[offsets_mm <= offsets_mm.min() + STERNUM_HALF_WIDTH_MM].min()
    if surface_mm.max() - sternum_mm < MIN_BREAST_HEIGHT_MM:
        return False
    min_depth_mm = THORAX_DEPTH_MM[0] + THORAX_SAG_MM * lateral_fraction**2
    return bool(min_depth_mm <= sternum_mm - position_ras[1] <= THORAX_DEPTH_MM[1])


def _find_anterior_surface(series: DynamicSeries, superior_mm: float) -> tuple[Array, Array]:
    """Return the R coordinates that hold tissue in an axial slab, and its greatest A coordinate at each."""
    corners = series.grid.compute_corners_ras()
    low, high = corners.min(axis=0), corners.max(axis=0)
    low[2] = max(low[2], superior_mm - SLAB_HALF_HEIGHT_MM)
    high[2] = min(high[2], superior_mm + SLAB_HALF_HEIGHT_MM)
    shape = (np.maximum(high - low, 0) // SURFACE_SPACING_MM).astype(int)[::-1] + 1
    slab = Grid.from_steps(shape, (SURFACE_SPACING_MM,) * 3, low)
    signal = sum(
        series.phases[index].resample_to(slab).array.mean(axis=0, keepdims=True) for index in (1, -1)
    )
    plane = blur_gaussian(np.nan_to_num(signal), SURFACE_SPACING_MM / 2, slab)[0]
    air, bright = np.percentile(plane, (5, 99))
    is_tissue = plane > air + SURFACE_LEVEL_FRACTION * (bright - air)
    columns = np.flatnonzero(is_tissue.any(axis=0))
    rows = len(plane) - 1 - is_tissue[::-1, columns].argmax(axis=0)
    return low[0] + SURFACE_SPACING_MM * columns, low[1] + SURFACE_SPACING_MM * rows
