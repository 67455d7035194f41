"""The I-SPY functional tumour volume (FTV), as UCSF's Slicer extension defines it."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.grid import Array
from tumorseg.measure.table import Column, Row

BACKGROUND_PERCENTILE = 95
MIN_NEIGHBOURS = 4
SER_BOUNDS = (0.0, 0.9, 1.0, 1.3, 1.75, 3.0)

FTV_MAP = "ftv_ser"
"""The name of the label map from ``classify_ftv_voxels``."""
FTV_MAP_LABELS = {
    "SER 0 to 0.9": (0.0, 0.0, 1.0),
    "SER 0.9 to 1": (0.5, 0.0, 0.5),
    "SER 1 to 1.3": (0.0, 0.8, 0.0),
    "SER 1.3 to 1.75": (1.0, 0.0, 0.0),
    "SER 1.75 to 3": (1.0, 1.0, 0.0),
    "SER above 3": (0.6, 0.6, 0.6),
}
"""The name and RGB colour of its labels 1 to 6. The last counts in FTV, but I-SPY gives it no colour."""

FTV = Column(
    "ftv_ml", "mL", "I-SPY functional tumour volume in the box: enhancing voxels with SER of 0 or more"
)
FTV_HIGH_SER = Column("ftv_high_ser_ml", "mL", "The part of the functional tumour volume with SER above 0.9")
SER_CLASSES = tuple(
    Column(f"ftv_{colour}_ml", "mL", f"The part of the functional tumour volume with SER {low:g} to {high:g}")
    for colour, (low, high) in zip(
        ("blue", "purple", "green", "red", "yellow"), pairwise(SER_BOUNDS), strict=True
    )
)
FTV_COLUMNS = (FTV, FTV_HIGH_SER, *SER_CLASSES)


def classify_ftv_voxels(signal: Array, in_box: Array, is_omitted: Array, settings: BreastSettings) -> Array:
    """Label the voxels that count in FTV by their class of signal enhancement ratio (SER).

    The neighbour test is one pass, before the SER test and before clipping to the box. Omitted voxels enter
    the background percentile as zeros. There is no floor under the pre-contrast signal here.

    Args:
        signal: (3, k, j, i) pre-contrast, early and late signal, on a crop one voxel wider than the box.
        in_box: (k, j, i) boolean mask of the box.
        is_omitted: (k, j, i) boolean mask of the omit regions.
        settings: The background and enhancement thresholds.

    Returns:
        (k, j, i) uint8: 0 outside FTV, else the position in ``FTV_MAP_LABELS``, from 1.
    """
    pre, early, late = signal
    background = np.percentile((pre * ~is_omitted)[in_box], BACKGROUND_PERCENTILE)
    rise = early - pre
    passes = (pre > 0) & (100 * pre >= settings.ftv_background_percent * background)
    passes &= 100 * rise >= settings.ftv_enhancement_percent * pre
    neighbour_counts = passes.astype(np.uint8)
    for axis in range(3):
        neighbour_counts = ndimage.correlate1d(neighbour_counts, [1, 1, 1], axis, mode="constant")
    is_counted = passes & (neighbour_counts > MIN_NEIGHBOURS) & in_box & ~is_omitted  # a voxel counts itself
    with np.errstate(divide="ignore", invalid="ignore"):
        ser = rise[is_counted].astype(float) / (late[is_counted] - pre[is_counted])
    labels = np.zeros(pre.shape, np.uint8)
    labels[is_counted] = np.where(ser >= 0, np.searchsorted(SER_BOUNDS[1:], ser) + 1, 0)
    return labels


def compute_ftv_row(labels: Array, voxel_ml: float) -> Row:
    """Return ``FTV_COLUMNS`` in millilitres, from the ``labels`` of ``classify_ftv_voxels``."""
    class_counts = np.bincount(labels.ravel(), minlength=len(FTV_MAP_LABELS) + 1)[1:]
    counts = (class_counts.sum(), class_counts[1:].sum(), *class_counts[:-1])
    return {column: float(count * voxel_ml) for column, count in zip(FTV_COLUMNS, counts, strict=True)}
