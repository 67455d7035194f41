"""BI-RADS curve classes. The delayed change is a share of the initial signal, not of its enhancement."""

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.measure.table import Column, Row

INITIAL_PHASE_S = 120.0
INITIAL_RANGE_S = (60.0, 180.0)
"""The initial phase is measured only if it ends with an acquisition in this range."""
ROI_MM = 3.0
MEDIUM_PERCENT, FAST_PERCENT = 50, 100
PLATEAU_PERCENT = 10
CLASSES = ("persistent", "plateau", "washout")
"""From best to worst."""

INITIAL = Column(
    "initial_enhancement_percent", "%", "Enhancement of the lesion's mean signal in the initial phase"
)
INITIAL_CLASS = Column("initial_class", "", "slow (below 50%), medium (to 100%) or fast", str)
CLASSED = Column(
    "classed_share", "", "Share of the lesion with initial enhancement above 50%, which is classed"
)
SHARES = tuple(
    Column(f"{name}_share", "", f"Share of the classed voxels whose signal {change} after the initial phase")
    for name, change in zip(CLASSES, ("rises over 10%", "stays within 10%", "falls over 10%"), strict=True)
)
PREDOMINANT = Column("predominant_curve", "", "The BI-RADS curve class with the largest share", str)
WORST = Column("worst_curve", "", "The worst BI-RADS curve class of any 3 mm region", str)
CURVE_COLUMNS = (INITIAL, INITIAL_CLASS, CLASSED, *SHARES, PREDOMINANT, WORST)


def count_initial_phases(post_phases: int, elapsed_s: Array | None) -> int | None:
    """Count the post-contrast phases that make up BI-RADS' initial phase, the first two minutes.

    Args:
        post_phases: The number of post-contrast phases. The last is never an initial one.
        elapsed_s: (post_phases,) seconds from the start of enhancement, or None if unknown.

    Returns:
        The count; None if no phase is near two minutes, or if only unknown times could tell.
    """
    if elapsed_s is None:
        return 1 if post_phases == 2 else None
    count = int(np.count_nonzero(elapsed_s[:-1] <= INITIAL_PHASE_S))
    if count and elapsed_s[count - 1] >= INITIAL_RANGE_S[0]:
        return count
    return count + 1 if count + 1 < post_phases and elapsed_s[count] <= INITIAL_RANGE_S[1] else None


def classify_curves(signal: Array, initial_count: int, floor: float) -> Array:
    """Assign each voxel its delayed-phase class.

    Args:
        signal: (1 + phases, voxels) signal.
        initial_count: From ``count_initial_phases``.
        floor: The minimum divisor of eq. 8.

    Returns:
        (voxels,) indices into ``CLASSES``; -1 where the initial enhancement is 50% or less.
    """
    pre, peak = signal[0], signal[1 : initial_count + 1].max(axis=0)
    change = 100 * (signal[-1] - peak)
    classes = 1 + (change < -PLATEAU_PERCENT * peak).astype(int) - (change > PLATEAU_PERCENT * peak)
    return np.where(100 * (peak - pre) > MEDIUM_PERCENT * np.maximum(pre, floor), classes, -1)


def average_in_rois(signal: Array, mask: Array, grid: Grid) -> Array:
    """Average the signal over the lesion's voxels in a 3 mm cube around each, as a reader's ROI does.

    Args:
        signal: (1 + phases, k, j, i) signal on ``grid``.
        mask: (k, j, i) boolean mask of the lesion.
        grid: Supplies the spacing.

    Returns:
        (1 + phases, voxels) mean signal.
    """
    window = (2 * np.floor(ROI_MM / grid.spacing_mm / 2) + 1).astype(int)
    weights = ndimage.uniform_filter(mask.astype(np.float32), window, mode="constant")[mask]
    return (
        np.array([ndimage.uniform_filter(phase * mask, window, mode="constant")[mask] for phase in signal])
        / weights
    )


def summarize_classes(classes: Array, roi_classes: Array, initial_percent: float) -> Row:
    """Compute the lesion's ``CURVE_COLUMNS``. Of equally common classes, the worse predominates.

    Args:
        classes: (voxels,) from ``classify_curves``.
        roi_classes: The same for ``average_in_rois``. They set the worst class, so that noise does not.
        initial_percent: The initial enhancement of the lesion's mean signal.
    """
    counts = np.bincount(classes[classes >= 0], minlength=len(CLASSES))
    speed = ("slow", "medium", "fast")[(initial_percent >= MEDIUM_PERCENT) + (initial_percent > FAST_PERCENT)]
    row: Row = {INITIAL: initial_percent, INITIAL_CLASS: speed, CLASSED: float(counts.sum() / classes.size)}
    if not counts.any():
        return row
    predominant = int(np.flatnonzero(counts == counts.max())[-1])
    return {
        **row,
        **{column: float(count / counts.sum()) for column, count in zip(SHARES, counts, strict=True)},
        PREDOMINANT: CLASSES[predominant],
        WORST: CLASSES[max(predominant, int(roi_classes.max()))],
    }
