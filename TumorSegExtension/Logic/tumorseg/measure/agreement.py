"""How well a mask agrees with a reference. Either may be a crop, or lie on another grid."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from tumorseg.imaging.grid import SAME_POSITION_VOXELS, Array, Grid
from tumorseg.imaging.volume import Volume
from tumorseg.measure.boundary import ROUNDING_MM, BoundaryCalculator, enclose_grids
from tumorseg.measure.matching import find_adjacent_boxes
from tumorseg.measure.table import Column, Row, Value

DICE = Column("dice", "", "Twice the shared volume over the sum of both volumes")
OVERLAP_ERROR = Column("overlap_error_percent", "%", "100 x (1 - shared volume / joint volume)")
VOLUME_DIFFERENCE = Column("volume_difference_percent", "%", "Absolute, relative to the reference's volume")
MEAN_DISTANCE = Column("mean_surface_distance_mm", "mm", "Mean distance between the surfaces, both ways")
RMS_DISTANCE = Column("rms_surface_distance_mm", "mm", "Root mean square of those distances")
MAX_DISTANCE = Column("max_surface_distance_mm", "mm", "The largest of them: the Hausdorff distance")
SCORE = Column("challenge_score", "", "Score of the 2008 liver tumour challenge: 100 is exact, 90 a human")
HD95 = Column("hd95_mm", "mm", "95th percentile of the surface distances")
SURFACE_DICE = Column("surface_dice", "", "Share of both surfaces within the tolerance of the other")
AGREEMENT_COLUMNS = (
    DICE,
    OVERLAP_ERROR,
    VOLUME_DIFFERENCE,
    MEAN_DISTANCE,
    RMS_DISTANCE,
    MAX_DISTANCE,
    SCORE,
    HD95,
    SURFACE_DICE,
)

HUMAN_ERRORS = {
    OVERLAP_ERROR: 12.94,
    VOLUME_DIFFERENCE: 9.64,
    MEAN_DISTANCE: 0.40,
    RMS_DISTANCE: 0.72,
    MAX_DISTANCE: 4.0,
}
"""The errors of the challenge's second observer, which score 90 (Kadoury et al., section 2.4)."""
SURFACE_TOLERANCE_MM = 2.0


def compute_dice_from_sizes(shared_size: ArrayLike, size: ArrayLike, other_size: ArrayLike) -> Array:
    """Compute the Dice coefficient from voxel counts or volumes, element-wise with broadcasting.

    Args:
        shared_size: Size of the intersection.
        size: Size of one mask, in the same unit.
        other_size: Size of the other mask.

    Returns:
        ``2 shared_size / (size + other_size)``; 1 where both masks are empty, since they agree exactly.
    """
    total_size = np.add(size, other_size)
    return np.where(
        total_size > 0, 2 * np.asarray(shared_size) / np.where(total_size > 0, total_size, 1), 1.0
    )


def compute_dice(mask: Array, other_mask: Array) -> float:
    """Compute the Dice coefficient of the non-zero elements of two arrays.

    Args:
        mask: Array of any shape.
        other_mask: Array of the same shape.

    Returns:
        A value from 0 to 1; 1 if both masks are empty.
    """
    sizes = map(np.count_nonzero, (np.logical_and(mask, other_mask), mask, other_mask))
    return float(compute_dice_from_sizes(*sizes))


def compute_challenge_score(errors: Row) -> float:
    """Compute the score of the 2008 liver tumour challenge (Kadoury et al., section 2.4).

    Args:
        errors: A value for each column of ``HUMAN_ERRORS``. None scores 0.

    Returns:
        The mean of ``max(0, 100 - 10 error / human error)``.
    """
    scores = [
        0.0 if (error := errors[column]) is None else max(0.0, 100 - 10 * float(error) / human_error)
        for column, human_error in HUMAN_ERRORS.items()
    ]
    return float(np.mean(scores))


def compute_agreement(mask: Volume, reference: Volume, *, tolerance_mm: float = SURFACE_TOLERANCE_MM) -> Row:
    """Compute every measure of ``AGREEMENT_COLUMNS`` on the reference's lattice.

    A surface is the voxels with a face on the background, and the distances of both directions are pooled.

    Args:
        mask: Segmentation on any grid.
        reference: Reference on any grid.
        tolerance_mm: Tolerance of the surface Dice.

    Returns:
        The measures. If one mask is empty, the distances are None; two empty masks agree exactly.
    """
    return MaskPair.from_volumes(mask, reference).compute_agreement(tolerance_mm)


def compute_band_errors_percent(
    mask: Volume, reference: Volume, widths_mm: Sequence[float]
) -> list[float | None]:
    """Compute the percentage of wrong voxels near the reference's boundary (Kadoury et al., Fig. 9).

    The paper does not define its zones. Here a band holds the voxels, inside and outside, whose centre is
    within the width of a voxel of the other class.

    Args:
        mask: Segmentation on any grid.
        reference: Reference on any grid.
        widths_mm: Width of each band.

    Returns:
        One value for each width; None for a band without voxels.
    """
    return MaskPair.from_volumes(mask, reference).compute_band_errors_percent(widths_mm)


class MaskPair:
    """A segmentation and its reference, each the union of any number of crops."""

    def __init__(
        self, masks: Sequence[Volume], references: Sequence[Volume], calculator: BoundaryCalculator
    ) -> None:
        """Take tight boolean crops of one lattice. Pairs that share crops should share ``calculator``."""
        self.masks, self.references = _merge_adjacent_masks(masks), _merge_adjacent_masks(references)
        self._calculator = calculator
        shapes = [
            enclose_grids([crop.grid for crop in crops]).shape for crops in (masks, references) if crops
        ]
        self._flat_axes = tuple(axis for axis in range(3) if all(shape[axis] == 1 for shape in shapes))[:1]

    @classmethod
    def from_volumes(cls, mask: Volume, reference: Volume) -> "MaskPair":
        """Create the pair of two masks on any grids, on the reference's lattice."""
        crops = [resample_to_lattice(volume, reference.grid) for volume in (mask, reference)]
        masks, references = ([crop] if crop else [] for crop in crops)
        return cls(masks, references, BoundaryCalculator())

    def compute_agreement(self, tolerance_mm: float) -> Row:
        """See the function ``compute_agreement``."""
        masks, references = self.masks, self.references
        if not masks and not references:
            return {**dict.fromkeys(AGREEMENT_COLUMNS, 0.0), DICE: 1.0, SURFACE_DICE: 1.0, SCORE: 100.0}
        size, reference_size = (
            sum(int(np.count_nonzero(crop.array)) for crop in crops) for crops in (masks, references)
        )
        shared_size = sum(
            int(np.count_nonzero(masks[index].array & references[other].resample_mask(masks[index].grid)))
            for index, other in find_adjacent_boxes(masks, references)
        )
        row: dict[Column, Value] = dict.fromkeys(AGREEMENT_COLUMNS)
        row[DICE] = float(compute_dice_from_sizes(shared_size, size, reference_size))
        row[OVERLAP_ERROR] = 100 * (1 - shared_size / (size + reference_size - shared_size))
        row[SURFACE_DICE] = 0.0
        if references:
            row[VOLUME_DIFFERENCE] = 100 * abs(size - reference_size) / reference_size
        if masks and references:
            distances_mm = np.concatenate(
                [
                    self._calculator.compute_surface_distances(sources, targets, self._flat_axes)
                    for sources, targets in ((masks, references), (references, masks))
                ]
            )
            row |= {
                MEAN_DISTANCE: float(distances_mm.mean()),
                RMS_DISTANCE: float(np.sqrt(np.mean(distances_mm**2))),
                MAX_DISTANCE: float(distances_mm.max()),
                HD95: float(np.percentile(distances_mm, 95)),
                SURFACE_DICE: float(np.mean(distances_mm <= tolerance_mm + ROUNDING_MM)),
            }
        return {**row, SCORE: compute_challenge_score(row)}

    def compute_band_errors_percent(self, widths_mm: Sequence[float]) -> list[float | None]:
        """See the function ``compute_band_errors_percent``."""
        if not self.references:
            return [None] * len(widths_mm)
        ascending_mm = tuple(sorted(widths_mm))
        counts = self._calculator.count_band_voxels(
            self.masks, self.references, ascending_mm, self._flat_axes
        )
        errors = [
            float(100 * wrong / (correct + wrong)) if correct + wrong else None for correct, wrong in counts
        ]
        return [errors[ascending_mm.index(width_mm)] for width_mm in widths_mm]


def resample_to_lattice(mask: Volume, lattice: Grid) -> Volume | None:
    """Resample a mask by nearest neighbour.

    Args:
        mask: Mask on any grid.
        lattice: The target grid, which is continued past its edges.

    Returns:
        The smallest boolean crop of the lattice that holds the mask, or None if that is empty.
    """
    crop = mask.crop_to_foreground()
    if crop is None:
        return None
    edges = [(-0.5, size - 0.5) for size in crop.grid.shape]
    corners = lattice.to_index(crop.grid.to_ras(list(product(*edges))))
    low = np.ceil(corners.min(axis=0) - SAME_POSITION_VOXELS)
    high = np.maximum(np.floor(corners.max(axis=0) + SAME_POSITION_VOXELS), low)
    grid = Grid.from_steps((high - low + 1).astype(int), lattice.steps_mm, lattice.to_ras(low))
    return Volume(crop.resample_mask(grid), grid).crop_to_foreground()


def merge_masks(masks: Sequence[Volume], lattice: Grid) -> Volume:
    """Return the union of boolean crops of ``lattice``; one empty voxel if ``masks`` is empty."""
    grid = enclose_grids([mask.grid for mask in masks] or [lattice.crop(np.s_[:1, :1, :1])])
    union = np.zeros(grid.shape, bool)
    for mask in masks:
        union[grid.locate_crop(mask.grid)] |= mask.array
    return Volume(union, grid)


def group_linked_indices(pairs: Array, count: int) -> list[list[int]]:
    """Return the connected components of ``count`` nodes with (pair_count, 2) edges, by their lowest node."""
    graph = sparse.csr_array((np.ones(len(pairs)), pairs.T), shape=(count, count))
    group_count, group_indices = sparse.csgraph.connected_components(graph, directed=False)
    groups: list[list[int]] = [[] for _ in range(group_count)]
    for index, group_index in enumerate(group_indices):
        groups[group_index].append(index)
    return groups


def _merge_adjacent_masks(masks: Sequence[Volume]) -> list[Volume]:
    """Return the same voxels as crops that do not touch. An isolated crop stays the same object."""
    if len(masks) < 2:
        return list(masks)
    return [
        merge_masks([masks[index] for index in group], masks[0].grid) if len(group) > 1 else masks[group[0]]
        for group in group_linked_indices(find_adjacent_boxes(masks, masks), len(masks))
    ]
