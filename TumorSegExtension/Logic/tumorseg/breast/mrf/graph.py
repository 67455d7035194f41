"""The MRF's nodes and edges: superpixels along the edges of the early subtraction."""

from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.imaging.supervoxels import Supervoxels, compute_supervoxels

SUPERVOXEL_WIDTH = 4.0
"""In voxels of the working grid."""
MAX_ANISOTROPY = 2.0
"""With slices further apart than this many pixels, each has its own superpixels."""
EDGE_CONTRAST = 0.2
"""The step in the subtraction that weighs as much as a superpixel's width."""
SUBTRACTION_RANGE = (-0.5, 1.5)


@dataclass(frozen=True, eq=False)
class SuperpixelGraph:
    regions: Supervoxels
    edges: Array
    contacts: Array
    """Beta's factor on each edge."""


def build_supervoxel_graph(subtraction: Array, spacing_mm: Array) -> SuperpixelGraph:
    """Build a graph of small supervoxels, whose edges are weighted by their contact area.

    Args:
        subtraction: (k, j, i) early subtraction on the lesion's scale.
        spacing_mm: (3,) spacing. Thick slices each get their own superpixels.
    """
    if spacing_mm[0] > MAX_ANISOTROPY * spacing_mm[1:].min() or len(subtraction) < SUPERVOXEL_WIDTH:
        return build_slice_graph(subtraction, round(subtraction[0].size / SUPERVOXEL_WIDTH**2), spacing_mm)
    image, count = np.clip(subtraction, *SUBTRACTION_RANGE), round(subtraction.size / SUPERVOXEL_WIDTH**3)
    regions = compute_supervoxels(image, count, contrast=EDGE_CONTRAST, spacing=spacing_mm, iterations=2)
    edges, auc_scores = regions.compute_adjacency()
    return SuperpixelGraph(regions, edges, auc_scores / SUPERVOXEL_WIDTH**2)


def build_slice_graph(subtraction: Array, count: int, spacing_mm: Array) -> SuperpixelGraph:
    """Build superpixels on each slice, joined as in eq. 3, and across slices by overlap and distance.

    Args:
        subtraction: (k, j, i) early subtraction on the lesion's scale.
        count: Superpixels on each slice.
        spacing_mm: (3,) spacing.
    """
    layers, first = [], 0
    for layer in np.clip(subtraction, *SUBTRACTION_RANGE):
        regions = compute_supervoxels(layer[None], count, contrast=EDGE_CONTRAST, spacing=spacing_mm)
        layers.append(regions.labels + first)
        first += regions.count
    regions = Supervoxels(np.concatenate(layers))
    edges, overlaps = regions.compute_adjacency(
        (1, 1e-9, 1e-9)
    )  # next to nothing marks an edge within a slice
    size = regions.sizes.mean()
    nearness = min(np.sqrt(size * spacing_mm[1:].prod()) / spacing_mm[0], 1)
    return SuperpixelGraph(regions, edges, np.where(overlaps < 0.5, 1.0, nearness * overlaps / size))
