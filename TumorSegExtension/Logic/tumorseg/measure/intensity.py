"""Statistics of the image's values within a lesion."""

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.measure.table import Column, Row

_PERCENTILES = {
    "median": (50, "Median"),
    "min": (0, "Lowest"),
    "p10": (10, "10th percentile of the"),
    "p90": (90, "90th percentile of the"),
    "max": (100, "Highest"),
}


def measure_intensity(values: Array, unit: str) -> Row:
    """Compute the mean, standard deviation and percentiles of a lesion's voxel values.

    Args:
        values: At least one finite value, in any shape.
        unit: Unit of the columns, such as 'HU'.

    Returns:
        The ``intensity_*`` cells.
    """
    voxels = np.asarray(values, dtype=float).ravel()
    percentiles = np.percentile(voxels, [percent for percent, _ in _PERCENTILES.values()])
    statistics = [("mean", "Mean", voxels.mean()), ("sd", "Standard deviation of the", voxels.std())]
    statistics += [
        (name, description, value)
        for (name, (_, description)), value in zip(_PERCENTILES.items(), percentiles, strict=True)
    ]
    return {
        Column(f"intensity_{name}", unit, f"{description} image value in the lesion"): float(value)
        for name, description, value in statistics
    }
