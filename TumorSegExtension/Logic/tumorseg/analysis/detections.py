"""Which of a search's lesions give way to prompted ones. The library and the scene share this rule."""

from collections.abc import Iterable, Sequence

import numpy as np

from tumorseg.imaging.prompts import NO_CORRECTIONS
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import DOUBTFUL, Candidate

MAX_PROMPTED_OVERLAP = 0.3
"""A detection that shares more of the smaller mask with a prompted lesion is dropped, not subtracted."""


def find_superseded_detections(prompted: Iterable[Candidate], detected: Sequence[Candidate]) -> set[int]:
    """Find the detections that overlap a prompted lesion, and would otherwise take its voxels.

    Args:
        prompted: The candidates of the user's prompts. A doubtful one supersedes nothing.
        detected: The candidates of a search of the same image.

    Returns:
        Indices into ``detected``. Correction points do not affect them.
    """
    answers = (candidate.segment(NO_CORRECTIONS) for candidate in prompted)
    if not (detected and (masks := [a.mask for a in answers if a and a.status != DOUBTFUL])):
        return set()
    corners_ras = np.array([mask.grid.compute_corners_ras() for mask in masks])
    lows, highs = corners_ras.min(axis=1), corners_ras.max(axis=1)
    indices = set()
    for index, candidate in enumerate(detected):
        if answer := candidate.segment(NO_CORRECTIONS):
            corners_ras = answer.mask.grid.compute_corners_ras()
            is_near = ((lows <= corners_ras.max(axis=0)) & (highs >= corners_ras.min(axis=0))).all(axis=1)
            if any(_is_overlapping(answer.mask, masks[near]) for near in np.flatnonzero(is_near)):
                indices.add(index)
    return indices


def _is_overlapping(mask: Volume, other: Volume) -> bool:
    shared_count = np.count_nonzero(mask.array & other.resample_mask(mask.grid))
    return bool(shared_count > MAX_PROMPTED_OVERLAP * min(mask.array.sum(), other.array.sum()))
