"""Supervoxels and the graph of their neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from skimage.segmentation import slic

from tumorseg.imaging.grid import Array


@dataclass(frozen=True, eq=False)
class Supervoxels:
    """A partition of a 3D array."""

    labels: Array
    """(k, j, i) integers that use every value from 0 to ``count - 1``."""

    @classmethod
    def from_labels(cls, labels: Array) -> "Supervoxels":
        """Renumber non-negative labels to close their gaps."""
        return cls((np.cumsum(np.bincount(labels.ravel()) > 0) - 1)[labels])

    @cached_property
    def sizes(self) -> Array:
        """Voxels in each region."""
        return np.bincount(self.labels.ravel())

    @property
    def count(self) -> int:
        return len(self.sizes)

    @cached_property
    def _averaging_matrix(self) -> sparse.csc_array:
        flat = self.labels.ravel()
        return sparse.csc_array(((1 / self.sizes).astype(np.float32)[flat], flat, np.arange(flat.size + 1)))

    def mean(self, values: Array) -> Array:
        """Average (k, j, i) or (k, j, i, channel) ``values`` by region, to (count,) or (count, channel)."""
        return self._averaging_matrix @ values.reshape(self.labels.size, *values.shape[3:])

    def compute_adjacency(self, face_areas: ArrayLike = (1, 1, 1)) -> tuple[Array, Array]:
        """Find the pairs of regions that share a voxel face.

        Args:
            face_areas: (3,) area of a voxel's face across each axis.

        Returns:
            (edge_count, 2) labels, the lower one first, and the (edge_count,) areas that they share.
        """
        lows, highs, areas = [], [], []
        for axis, area in enumerate(np.asarray(face_areas, dtype=float)):
            labels = np.moveaxis(self.labels, axis, 0)
            differs = labels[:-1] != labels[1:]
            before, after = labels[:-1][differs], labels[1:][differs]
            lows.append(np.minimum(before, after))
            highs.append(np.maximum(before, after))
            areas.append(np.full(len(before), area))
        pairs = np.concatenate(lows), np.concatenate(highs)
        shared_areas = sparse.csr_array(
            (np.concatenate(areas), pairs), shape=(self.count, self.count)
        ).tocoo()
        return np.column_stack(shared_areas.coords), shared_areas.data


def compute_supervoxels(
    image: Array, count: int, *, contrast: float, spacing: ArrayLike = (1, 1, 1), iterations: int = 4
) -> Supervoxels:
    """Partition an image into compact regions that follow its edges (SLIC).

    Args:
        image: (k, j, i) or (k, j, i, channel) values.
        count: The approximate number of regions.
        contrast: The difference in value that weighs as much as a distance of one region's width.
        spacing: (3,) voxel spacing, in any unit.
        iterations: The number of k-means iterations.

    Returns:
        The partition. A region need not be connected.
    """
    channels = image.reshape(*image.shape[:3], -1).astype(np.float32)
    steps = np.asarray(spacing, dtype=float)
    labels = slic(
        channels,
        n_segments=max(count, 1),
        compactness=contrast / (float(np.ptp(channels)) or 1.0),  # slic rescales the image to 0..1
        max_num_iter=iterations,
        spacing=steps / steps.min(),
        convert2lab=False,
        enforce_connectivity=False,
        start_label=0,
    )
    return Supervoxels.from_labels(labels)
