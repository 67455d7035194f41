"""From the MRF's probabilities to one lesion: its foci, its dark cores, and the user's correction points."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from tumorseg.breast.contrast import INITIAL_MASK_LEVEL, fill_holes
from tumorseg.breast.mrf.observation import ChannelObservation
from tumorseg.breast.search import blur_gaussian, rasterize_box
from tumorseg.imaging.grid import Array, Grid

MIN_FOCUS_FRACTION = 0.05
"""Minimum size of a further component in a box, as a fraction of the main one's."""
MAX_EXTERNAL_CONTACT_FRACTION = 0.6
"""A component is dropped if more of its cross-section touches enhancing tissue from outside the box."""
EXTERNAL_CONTACT_VOXELS = 3
"""That tissue is dilated this far into the box, since the MRF's mask ends before the box's faces."""
CONNECTIVITY_26 = np.ones((3, 3, 3), bool)
POINT_RADIUS_MM = 2.0
INCLUDE_RADIUS_MM = 15.0
MIN_INCLUDED_LEVEL = 0.2
"""An include point spreads only over tissue that enhances at least this share as much as the lesion."""
SIMILAR_FRACTION = 0.6
LOBE_BLUR_MM = 2.0

Voxel = tuple[int, ...]


def select_lesion(thresholded: Array, observation: ChannelObservation, *, postprocess: bool) -> Array:
    """Select the connected components that reach the prompt.

    Args:
        likely: (k, j, i) boolean array on the patch: the voxels at or above the threshold.
        observation: The prompt's observation.
        postprocess: Whether to drop specks and fill cores, which the paper does not.

    Returns:
        (k, j, i) boolean array.
    """
    labels, count = ndimage.label(thresholded, CONNECTIVITY_26)
    sizes = np.bincount(labels.ravel())
    anchored = rasterize_box(observation.target.anchor, observation.patch.grid)
    anchored[observation.contrast.seed] = True
    kept = np.bincount(labels[anchored], minlength=count + 1) > 0
    kept[0] = False
    if not (postprocess and kept.any()):
        return kept[labels]
    main = labels[observation.contrast.seed] or np.where(kept, sizes, 0).argmax()
    bright = observation.contrast.early_fine > INITIAL_MASK_LEVEL
    external_tissue = ndimage.binary_dilation(
        bright & ~observation.search_mask, iterations=EXTERNAL_CONTACT_VOXELS, mask=bright
    )
    is_external = np.bincount(
        labels[external_tissue], minlength=count + 1
    ) > MAX_EXTERNAL_CONTACT_FRACTION * sizes ** (2 / 3)
    kept &= ~is_external | (np.arange(count + 1) == main)
    kept &= sizes >= MIN_FOCUS_FRACTION * sizes[main]
    return fill_holes(kept[labels], observation.patch.grid)


def apply_include_points(mask: Array, voxels: list[Voxel], observation: ChannelObservation) -> Array:
    """Add a small ball at each point outside the mask, or the tissue there that enhances like it.

    Args:
        mask: (k, j, i) boolean array on the patch.
        voxels: The include points' (k, j, i) indices.
        observation: Supplies the subtraction.

    Returns:
        A superset of ``mask``.
    """
    grid = observation.patch.grid
    for voxel in voxels:
        if mask[voxel]:
            continue
        early = observation.contrast.early_fine
        distance_mm = _compute_distances_mm(voxel, grid)
        added = distance_mm <= POINT_RADIUS_MM
        if early[voxel] >= max(MIN_INCLUDED_LEVEL, 3 * observation.contrast.noise):
            similar = (early >= SIMILAR_FRACTION * early[voxel]) & (distance_mm <= INCLUDE_RADIUS_MM) & ~mask
            labels = ndimage.label(similar)[0]
            added = labels == labels[voxel]
        mask = mask | added
    return mask


def apply_exclude_points(mask: Array, excluded: list[Voxel], included: list[Voxel], grid: Grid) -> Array:
    """Remove the focus, lobe or vessel that each exclude point lies in, by a watershed on thickness.

    Args:
        mask: (k, j, i) boolean array on ``grid``.
        excluded: The exclude points' (k, j, i) indices.
        included: The include points' indices, which stay in the mask.
        grid: Supplies the spacing.

    Returns:
        A subset of ``mask``.
    """
    excluded_in_mask = [voxel for voxel in excluded if mask[voxel]]
    if not excluded_in_mask:
        return mask
    thickness = blur_gaussian(mask, LOBE_BLUR_MM, grid)
    markers = np.zeros(mask.shape, np.int8)
    markers[mask & (thickness >= 0.98 * thickness[mask].max())] = 1
    for voxel in excluded_in_mask:
        markers[_compute_distances_mm(voxel, grid) <= POINT_RADIUS_MM] = 2
    for voxel in included:
        markers[voxel] = 1
    return mask & (watershed(-thickness, markers, connectivity=CONNECTIVITY_26, mask=mask) != 2)


def _compute_distances_mm(voxel: Voxel, grid: Grid) -> Array:
    axes = zip(np.indices(grid.shape, sparse=True), voxel, grid.spacing_mm, strict=True)
    return np.sqrt(sum(((index - centre) * step) ** 2 for index, centre, step in axes))
