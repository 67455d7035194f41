"""Combine a segmentation that a user has edited with the case's current inputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from tumorseg.analysis.measurement import measure_edits, measure_segment
from tumorseg.files.results.directory import Inputs, read_result, read_run
from tumorseg.files.results.serialization import deserialize_columns, deserialize_lesion
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import REMOVED, Lesion, create_tracking_uid
from tumorseg.measure.matching import MIN_MERGED_FRACTION, compute_covered_fractions
from tumorseg.measure.result import Result

KEPT_NOTE = "its prompt is new or has moved, but its edited segmentation was kept."


def read_edited_result(directory: Path, inputs: Inputs) -> Result:
    """Read a result and measure its edited segments.

    Args:
        directory: The result directory.
        inputs: Where its image is now.

    Returns:
        The result. A deleted segment stays as a ``REMOVED`` lesion, so that its prompt does not restore it.

    Raises:
        InputError: If the directory is damaged, or the image has changed.
    """
    result, run = measure_edits(read_result(directory, inputs=inputs)), read_run(directory)
    lesions, columns = (
        {lesion.number: lesion for lesion in result.lesions},
        deserialize_columns(run["columns"]),
    )
    for record in run["lesions"]:
        if record["lesion"] not in lesions:
            lesion = deserialize_lesion({"tracking_uid": create_tracking_uid(), **record}, columns)
            lesions[lesion.number] = replace(
                lesion,
                status=REMOVED,
                measurement=lesion.measurement.drop_mask_measures(),
                prompt=lesion.prompt or next(iter(lesion.diameters), None),
                diameters=(),
                edited=True,
            )
    return replace(result, lesions=tuple(lesions[number] for number in sorted(lesions)))


def merge_edited_result(edited: Result, recomputed: Result, *, keep_organ_mask: bool = False) -> Result:
    """Put the reviewed lesions of ``edited`` into ``recomputed``, a segmentation from the current inputs.

    An edited or accepted lesion is always kept. Another keeps its mask while its prompt and the correction
    points are unchanged. Kept masks are measured under the settings of ``recomputed``.

    Args:
        edited: From ``read_edited_result``.
        recomputed: A result on the same image.
        keep_organ_mask: Take the liver mask from ``edited``.

    Returns:
        A result numbered as ``recomputed``, followed by the kept lesions that match no prompt.
    """
    unmatched = list(edited.lesions)
    kept: dict[int, Lesion] = {}
    for is_match in (_has_same_prompt, _has_same_location):
        for lesion in recomputed.lesions:
            stored = next((stored for stored in unmatched if is_match(stored, lesion)), None)
            if stored is None or lesion.number in kept:
                continue
            unmatched.remove(stored)
            is_unchanged = (
                stored.prompt in (None, lesion.prompt) and edited.corrections == recomputed.corrections
            )
            if _is_reviewed(stored) or is_unchanged:
                kept[lesion.number] = _measure_kept_lesion(recomputed, stored, lesion)
    spare_numbers = count(max((lesion.number for lesion in recomputed.lesions), default=0) + 1)
    for stored in unmatched:
        if stored.outline and (_is_reviewed(stored) or stored.prompt is None):
            number = next(spare_numbers)
            kept[number] = _measure_kept_lesion(recomputed, stored, replace(stored, number=number))

    kept_masks = [lesion.outline.mask for lesion in kept.values() if lesion.outline]
    lesions = {
        lesion.number: _subtract_masks(recomputed, lesion, kept_masks)
        for lesion in recomputed.lesions
        if lesion.number not in kept
    } | kept
    return replace(
        recomputed,
        lesions=tuple(lesions[number] for number in sorted(lesions)),
        organ_mask=edited.organ_mask if keep_organ_mask else recomputed.organ_mask,
        candidates={},
    )


def _is_reviewed(lesion: Lesion) -> bool:
    return lesion.edited or lesion.accepted


def _has_same_prompt(stored: Lesion, recomputed: Lesion) -> bool:
    return stored.prompt is not None and stored.prompt == recomputed.prompt


def _has_same_location(stored: Lesion, recomputed: Lesion) -> bool:
    if stored.outline and recomputed.outline:
        masks = [stored.outline.mask, recomputed.outline.mask]
        covered_fractions = compute_covered_fractions(masks, masks)
        return bool(max(covered_fractions[0, 1], covered_fractions[1, 0]) > MIN_MERGED_FRACTION)
    outline, prompt = (
        (stored.outline, recomputed.prompt) if stored.outline else (recomputed.outline, stored.prompt)
    )
    return bool(outline and prompt and outline.mask.grid.contains(np.array(prompt.centre_ras)))


def _measure_kept_lesion(result: Result, stored: Lesion, current: Lesion) -> Lesion:
    """Measure the mask of ``stored`` with the number, prompt and FTV region of ``current``."""
    lesion = replace(
        stored,
        number=current.number,
        name=stored.name or current.name,
        tracking_uid=current.tracking_uid,
        prompt=current.prompt,
        measurement=current.measurement.drop_mask_measures(),
    )
    if stored.outline is None:
        return lesion
    measured = measure_segment(result, Segment(lesion.number, "", stored.outline.mask), lesion)
    notes = [KEPT_NOTE] if stored.prompt not in (None, current.prompt) else []
    values = {**stored.measurement.values, **measured.measurement.values}
    measurement = replace(measured.measurement, values=values, notes=(*measured.measurement.notes, *notes))
    return replace(measured, outline=stored.outline, measurement=measurement)


def _subtract_masks(result: Result, lesion: Lesion, masks: Sequence[Volume]) -> Lesion:
    """Remove from ``lesion`` the voxels of ``masks``, which a label map could not hold twice."""
    if lesion.outline is None:
        return lesion
    own_mask = lesion.outline.mask
    remainder = own_mask.array != 0
    for mask in masks:
        remainder &= ~mask.resample_mask(own_mask.grid)
    if np.count_nonzero(remainder) == np.count_nonzero(own_mask.array):
        return lesion
    return measure_segment(result, Segment(lesion.number, "", Volume(remainder, own_mask.grid)), lesion)
