"""Score a cohort's results against reference segmentations."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tumorseg.analysis.comparison import group_overlapping_masks, merge_masks, split_lesions
from tumorseg.cohort.case_task import identify_image
from tumorseg.cohort.task import FileIdentifier, Revision, Task, identify_result
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.images.reading import read_segments
from tumorseg.files.results.directory import read_result
from tumorseg.files.results.serialization import serialize_row
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import AGREEMENT_COLUMNS, compute_agreement, compute_dice_from_sizes
from tumorseg.measure.matching import LIVER_SIZED_ML, compute_covered_fractions, compute_volume_mm3
from tumorseg.measure.result import Result
from tumorseg.measure.size import LONGEST_DIAMETER, VOLUME, measure_size
from tumorseg.measure.table import Column, Row

AGREEMENT_DIRECTORY, AGREEMENT_FILE = "agreement", "agreement.json"
MATCHED, GROUPED, EXTRA, MISSED = "matched", "grouped", "extra", "missed"

MATCH = Column("reference_match", "", f"'{MATCHED}', '{GROUPED}', '{EXTRA}' or '{MISSED}'", str)
REFERENCE_LESION = Column("reference_lesion", "", "The labels of the matching reference lesions", str)
REFERENCE_VOLUME = Column("reference_volume_ml", "mL", "Their volume")
REFERENCE_DIAMETER = Column("reference_diameter_mm", "mm", "Their longest diameter in the acquired plane")
VALIDATION_COLUMNS = (MATCH, REFERENCE_LESION, REFERENCE_VOLUME, REFERENCE_DIAMETER, *AGREEMENT_COLUMNS)
SCAN_DICE = Column("dice", "", "Dice of all lesions together against the whole reference")
MISSED_COUNT = Column("missed_reference_lesions", "", "Reference lesions that no segment overlaps", int)
MIN_TUMOUR_COVERAGE = 0.05
"""An organ-sized reference segment is a tumour if a lesion mostly inside it covers this fraction of it."""


@dataclass(frozen=True)
class Agreement:
    """A result's agreement with its reference. Rows are keyed by column name."""

    lesions: list[dict[str, Any]]
    """``lesion`` and ``VALIDATION_COLUMNS``, for every lesion with a segmentation or a missed reference."""
    scan: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True)
class ValidationTask(Task):
    """Compares the result in ``result_directory`` with the segmentation ``reference``."""

    result_directory: Path
    reference: Path
    cohort_directory: Path
    trust_mask: bool = False

    def describe_inputs(self, identify: FileIdentifier) -> Any:
        """Return the identities of the result and the reference, as JSON values."""
        reference = identify_image(self.reference, identify, self.cohort_directory)
        return [identify_result(self.result_directory, identify), reference, self.trust_mask]

    def write(self, revision: Revision) -> None:
        """Score the result against the reference and write the agreement to ``revision``."""
        result = read_result(self.result_directory)
        segments = read_segments(self.reference, grid=result.grid, trust_mask=self.trust_mask)
        scores = score_result(result, segments)
        with stage_directory(
            revision.directory, overwrite=True, command="cohort agreement"
        ) as staged_directory:
            text = json.dumps(vars(scores), indent=1, default=lambda scalar: scalar.item())
            (staged_directory / AGREEMENT_FILE).write_text(text, encoding="utf-8")
            revision.write_stamp(staged_directory)


def read_agreement(directory: Path) -> Agreement:
    """Read the output of a ``ValidationTask``."""
    return Agreement(**json.loads((directory / AGREEMENT_FILE).read_bytes()))


def score_result(result: Result, reference: Sequence[Segment]) -> Agreement:
    """Match the lesions of ``result`` with those of ``reference`` and measure their agreement.

    Lesions that overlap the same reference lesion are scored together. A prompt that lies on a reference
    lesion but gave no segmentation scores a Dice of 0.

    Args:
        result: The segmented case.
        reference: A segment per lesion, or one segment whose connected components are the lesions.

    Returns:
        The measures, taken on the image's grid.

    Raises:
        InputError: If the reference lies outside the image, or its header shows that it belongs to another.
    """
    grid = result.grid
    reference = [
        segment._replace(mask=match_mask_to_image(segment.mask, result.image)) for segment in reference
    ]
    masks = {str(number): outline.mask for number, outline in result.outlines.items()}
    tumours, notes = (
        _exclude_organs(reference, list(masks.values())) if result.organ == "liver" else (reference, [])
    )
    reference_masks = split_lesions(tumours, grid)
    if reference_masks and not any(
        grid.contains(mask.grid.compute_corners_ras().mean(axis=0)) for mask in reference_masks.values()
    ):
        raise InputError("The reference lies outside the image; check that it was made for this scan.")

    def measure_group(labels: Sequence[str], reference_labels: Sequence[str], match: str) -> Row:
        mask = merge_masks([masks[label] for label in labels], grid)
        reference_mask = merge_masks([reference_masks[label] for label in reference_labels], grid)
        size = measure_size(reference_mask, grid)[0] if reference_labels else {}
        return {
            MATCH: match,
            REFERENCE_LESION: "+".join(reference_labels),
            REFERENCE_VOLUME: size.get(VOLUME),
            REFERENCE_DIAMETER: size.get(LONGEST_DIAMETER),
            **compute_agreement(mask, reference_mask),
        }

    rows: dict[int, Row] = {}
    missed_count = 0
    for labels, reference_labels in group_overlapping_masks(masks, reference_masks):
        if labels:
            is_pair = len(labels) == len(reference_labels) == 1
            match = MATCHED if is_pair else GROUPED if reference_labels else EXTRA
            rows |= dict.fromkeys(map(int, labels), measure_group(labels, reference_labels, match))
            continue
        missed_count += 1
        if (number := _find_failed_prompt(result, reference_masks[reference_labels[0]], rows)) is not None:
            rows[number] = measure_group([], reference_labels, MISSED)
    whole_masks = (merge_masks(list(group.values()), grid) for group in (masks, reference_masks))
    scan = {SCAN_DICE: _compute_mask_dice(*whole_masks), MISSED_COUNT: missed_count}
    lesions = [{"lesion": number, **serialize_row(rows[number])} for number in sorted(rows)]
    return Agreement(lesions, serialize_row(scan), notes)


def _compute_mask_dice(mask: Volume, reference_mask: Volume) -> float:
    """Return the Dice of two crops of one lattice."""
    shared_count = np.count_nonzero(mask.array & reference_mask.resample_mask(mask.grid))
    sizes = np.count_nonzero(mask.array), np.count_nonzero(reference_mask.array)
    return float(compute_dice_from_sizes(shared_count, *sizes))


def _exclude_organs(reference: Sequence[Segment], masks: Sequence[Volume]) -> tuple[list[Segment], list[str]]:
    """Drop the liver from a reference that labels it too, as public data sets do."""
    tumours, notes = [], []
    for segment in reference:
        is_organ = segment.name.casefold() == "liver"
        if not is_organ and (segment_mm3 := compute_volume_mm3(segment.mask)) > 1000 * LIVER_SIZED_ML:
            inside_fractions = compute_covered_fractions(masks, [segment.mask])[:, 0]
            is_organ = not any(
                fraction > 0.5 and fraction * compute_volume_mm3(mask) > MIN_TUMOUR_COVERAGE * segment_mm3
                for mask, fraction in zip(masks, inside_fractions, strict=True)
            )
        if is_organ:
            notes.append(f"Reference label {segment.number} was taken for the liver and is not scored.")
        else:
            tumours.append(segment)
    return tumours, notes


def _find_failed_prompt(result: Result, reference_mask: Volume, scored: Mapping[int, Row]) -> int | None:
    """Return an unscored lesion without a segmentation whose prompt is centred in the mask's extent."""
    for lesion in result.lesions:
        is_failed = lesion.outline is None and lesion.number not in scored
        if is_failed and lesion.prompt and reference_mask.grid.contains(np.array(lesion.prompt.centre_ras)):
            return lesion.number
    return None
