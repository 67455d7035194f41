"""The kinetic statistics of eq. 20-22: seven for each time-to-peak group."""

from functools import cache

import numpy as np

from tumorseg.breast.kinetics.enhancement import Kinetics
from tumorseg.measure.table import Column, Row, Value

_STATISTICS = (
    ("share", "", "Share of the lesion's voxels that peak"),
    ("pe_mean", "", "Mean peak enhancement of the voxels that peak"),
    ("pe_variance", "", "Variance of the peak enhancement of the voxels that peak"),
    ("wis_mean_per_s", "1/s", "Mean wash-in slope of the voxels that peak"),
    ("wis_variance_per_s2", "1/s2", "Variance of the wash-in slope of the voxels that peak"),
    ("wos_mean_per_s", "1/s", "Mean wash-out slope of the voxels that peak"),
    ("wos_variance_per_s2", "1/s2", "Variance of the wash-out slope of the voxels that peak"),
)


@cache
def create_statistic_columns(post_phases: int) -> tuple[Column, ...]:
    """Return seven columns for each of ``post_phases`` groups: the paper's 21 for three."""
    return tuple(
        Column(f"group{group}_{name}", unit, f"{text} at post-contrast phase {group}")
        for group in range(1, post_phases + 1)
        for name, unit, text in _STATISTICS
    )


def compute_kinetic_statistics(voxels: Kinetics, post_phases: int) -> Row:
    """Compute the statistics of eq. 20-22 for each time-to-peak group.

    Args:
        voxels: The kinetics of the lesion's voxels.
        post_phases: The number of groups.

    Returns:
        A value for each of ``create_statistic_columns``; None for an empty group or unknown times.
    """
    values: list[Value] = []
    for group in range(1, post_phases + 1):
        members = np.flatnonzero(voxels.group == group)
        values.append(members.size / voxels.group.size)
        for feature in (voxels.peak, voxels.wash_in_per_s, voxels.wash_out_per_s):
            if feature is None or not members.size:
                values += [None, None]
            else:
                values += [float(feature[members].mean()), float(feature[members].var())]
    return dict(zip(create_statistic_columns(post_phases), values, strict=True))
