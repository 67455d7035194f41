"""A segmentation against a reference, as a whole and lesion by lesion."""

from collections.abc import Mapping, Sequence

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.segments import Segment, split_labels
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import (
    AGREEMENT_COLUMNS,
    SURFACE_TOLERANCE_MM,
    MaskPair,
    group_linked_indices,
    resample_to_lattice,
)
from tumorseg.measure.agreement import merge_masks as merge_masks
from tumorseg.measure.boundary import BoundaryCalculator
from tumorseg.measure.matching import (
    LIVER_SIZED_ML,
    compute_covered_fractions,
    compute_volume_mm3,
    split_components,
)
from tumorseg.measure.table import Column, Row, Table
from tumorseg.progress import Progress, ignore_progress, track_progress

REFERENCE_LESION = Column("reference_lesion", "", "'all', or the reference's labels in this row", str)
LESION = Column("lesion", "", "'all', or the segmentation's labels in this row", str)
STATUS = Column("status", "", "'whole', 'matched', 'missed' or 'extra'", str)
VOLUME = Column("volume_ml", "mL", "In the segmentation")
REFERENCE_VOLUME = Column("reference_volume_ml", "mL", "In the reference")
BANDS = {
    width_mm: Column(
        f"band_error_{width_mm}mm_percent", "%", f"Wrong voxels within {width_mm} mm of the boundary"
    )
    for width_mm in (2, 5, 10)
}
MIN_MATCHED_FRACTION = 0.1
"""Two lesions match if they share more than this much of either."""
MAX_LESIONS = 5000


def compare(
    segmentation: Volume | Sequence[Segment],
    reference: Volume | Sequence[Segment],
    *,
    tolerance_mm: float = SURFACE_TOLERANCE_MM,
    progress: Progress = ignore_progress,
) -> Table:
    """Compare a segmentation with a reference, on the reference's grid.

    Each label is a lesion; where there is only one label, each of its connected components is.

    Args:
        segmentation: A label map or segments, on any grid.
        reference: Likewise.
        tolerance_mm: Tolerance of the surface Dice.
        progress: Progress callback.

    Returns:
        A row for all labels together, then a row for each group of lesions that overlap.

    Raises:
        InputError: If ``tolerance_mm`` is negative, or either side has over ``MAX_LESIONS`` lesions.
    """
    if not 0 <= tolerance_mm < np.inf:
        raise InputError(f"tolerance_mm is {tolerance_mm}; give a finite distance of 0 or more.")
    segments, reference_segments = _convert_to_segments(segmentation), _convert_to_segments(reference)
    recorded_masks = (mask for _, _, mask in reference_segments if mask.header_grids or mask.source)
    if reference_mask := next(recorded_masks, None):
        segments = [
            segment._replace(mask=match_mask_to_image(segment.mask, reference_mask)) for segment in segments
        ]
    grids = (segment.mask.grid for segment in (*reference_segments, *segments))
    lattice = next(grids, Grid((1, 1, 1), np.eye(4)))
    masks, reference_masks = split_lesions(segments, lattice), split_lesions(reference_segments, lattice)
    calculator = BoundaryCalculator()

    def compare_group(labels: Sequence[str], reference_labels: Sequence[str]) -> Row:
        pair = MaskPair(
            [masks[label] for label in labels],
            [reference_masks[label] for label in reference_labels],
            calculator,
        )
        return {
            REFERENCE_LESION: "+".join(reference_labels),
            LESION: "+".join(labels),
            STATUS: "extra" if not reference_labels else "matched" if labels else "missed",
            REFERENCE_VOLUME: sum(map(compute_volume_mm3, pair.references)) / 1000,
            VOLUME: sum(map(compute_volume_mm3, pair.masks)) / 1000,
            **pair.compute_agreement(tolerance_mm),
            **dict(zip(BANDS.values(), pair.compute_band_errors_percent(list(BANDS)), strict=True)),
        }

    groups = group_overlapping_masks(masks, reference_masks)
    rows = [compare_group(*group) for group in track_progress(groups, progress, "Comparing lesion")]
    overall_row = {
        **compare_group(list(masks), list(reference_masks)),
        REFERENCE_LESION: "all",
        LESION: "all",
        STATUS: "whole",
    }
    leading_columns = (REFERENCE_LESION, LESION, STATUS, REFERENCE_VOLUME, VOLUME, *AGREEMENT_COLUMNS)
    return Table.from_rows([overall_row, *rows], leading_columns)


def list_comparison_warnings(table: Table) -> list[str]:
    """Signs that two files do not hold what the user meant to compare."""
    overall_row, *rows = table.rows
    notes = []
    for column, side in ((VOLUME, "segmentation"), (REFERENCE_VOLUME, "reference")):
        if not overall_row[column]:
            notes.append(f"The {side} is empty.")
        elif any(float(row[column] or 0) > LIVER_SIZED_ML for row in rows):
            notes.append(
                f"The {side} has a segment as large as an organ; if it is one, choose the lesions' only."
            )
    if (
        overall_row[VOLUME]
        and overall_row[REFERENCE_VOLUME]
        and not any(row[STATUS] == "matched" for row in rows)
    ):
        notes.append("No lesion matches. Check that both files keep the image's origin and orientation.")
    return notes


def split_lesions(segments: Sequence[Segment], lattice: Grid) -> dict[str, Volume]:
    """Return the lesions of a segmentation, by label, as tight boolean crops of ``lattice``.

    The components of a single label 1 are '1 part 1', '1 part 2', ... by descending volume.

    Raises:
        InputError: If there are over ``MAX_LESIONS``.
    """
    masks = {
        str(segment.number): mask
        for segment in segments
        if (mask := resample_to_lattice(segment.mask, lattice))
    }
    if len(masks) == 1:
        ((label, mask),) = masks.items()
        if len(components := split_components(mask)) > 1:
            masks = {f"{label} part {number}": component for number, component in enumerate(components, 1)}
    if len(masks) > MAX_LESIONS:
        raise InputError(
            f"A mask holds {len(masks)} lesions, more than {MAX_LESIONS}; remove its small islands."
        )
    return masks


def group_overlapping_masks(
    masks: Mapping[str, Volume], reference_masks: Mapping[str, Volume]
) -> list[tuple[list[str], list[str]]]:
    """Return the (labels, reference labels) of each set of lesions that overlap, in the reference's order."""
    crops, references = list(masks.values()), list(reference_masks.values())
    fractions = np.maximum(
        compute_covered_fractions(references, crops), compute_covered_fractions(crops, references).T
    )
    labels, offset = [*reference_masks, *masks], len(references)
    pairs = np.argwhere(fractions > MIN_MATCHED_FRACTION) + np.array([0, offset])
    return [
        (
            [labels[index] for index in group if index >= offset],
            [labels[index] for index in group if index < offset],
        )
        for group in group_linked_indices(pairs, len(labels))
    ]


def _convert_to_segments(source: Volume | Sequence[Segment]) -> Sequence[Segment]:
    return split_labels(source) if isinstance(source, Volume) else source
