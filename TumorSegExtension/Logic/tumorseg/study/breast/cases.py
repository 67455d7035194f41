"""From a user's outlined cases to examples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumorseg.breast.contrast import compute_window_shape
from tumorseg.breast.search import rasterize_box
from tumorseg.breast.validation import validate_phases
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.files.images.reading import read_labels, read_series
from tumorseg.files.markups import read_prompts
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume
from tumorseg.progress import Progress, ignore_progress, track_progress
from tumorseg.study.breast.examples import USUAL_MARGIN_MM, BreastExample, create_example
from tumorseg.synthetic.prompts import sample_voxel_box

SAME_LESION_MM = 20.0
"""Outlined parts closer together than about this are foci of one lesion."""
KEPT_MM = 25.0
"""Only this much of an exam around a lesion and its box stays in memory."""


def read_examples(
    cases: Sequence[Case], *, seed: int = 0, progress: Progress = ignore_progress
) -> list[BreastExample]:
    """Read an example for each box that holds tumour, and one with a random box for any other lesion.

    Args:
        cases: Exams with references.
        seed: Seed of the random boxes.
        progress: Progress callback.

    Returns:
        Examples whose series are cropped around their lesions.

    Raises:
        InputError: If there is no case, a reference is missing or empty, or an exam's phases are
            inconsistent.
    """
    rng = np.random.default_rng(seed)
    examples = []
    for case in track_progress(cases, progress, "Reading case"):
        try:
            examples += _read_case_examples(case, rng)
        except InputError as error:
            raise InputError(f"Case {case.case}: {error}") from error
    if not examples:
        raise InputError("There are no cases; give at least one exam with a reference outline.")
    return examples


def _read_case_examples(case: Case, rng: np.random.Generator) -> list[BreastExample]:
    if case.reference is None:
        raise InputError("There is no reference; training and evaluation need an outline of the tumour.")
    series = read_series(case.images, times_s=case.times_s, injection_s=case.injection_s, series=case.series)
    validate_phases(series)
    grid = series.grid
    whole = Volume(
        match_mask_to_image(read_labels(case.reference, grid=grid), series).resample_mask(grid), grid
    ).crop_to_foreground()
    if whole is None:
        raise InputError(f"The reference {case.reference} is empty, or lies outside the exam.")
    boxes = [prompt for path in case.markups for prompt in read_prompts(path) if isinstance(prompt, Box)]
    groups, count = ndimage.label(
        ndimage.maximum_filter(whole.array, compute_window_shape(SAME_LESION_MM, grid))
    )
    groups *= whole.array
    members: dict[Box | int, list[int]] = defaultdict(list)
    held = {box: np.bincount(groups[rasterize_box(box, whole.grid)], minlength=count + 1) for box in boxes}
    for number, size in enumerate(np.bincount(groups.ravel())[1:], 1):
        members[next((box for box in boxes if held[box][number] > size / 2), number)].append(number)
    examples = []
    for own, numbers in members.items():
        lesion = Volume(np.isin(groups, numbers), whole.grid).crop_to_foreground()
        assert lesion is not None
        box = own if isinstance(own, Box) else sample_voxel_box(lesion, grid, rng, USUAL_MARGIN_MM)
        kept = grid.crop(
            grid.compute_window([*box.get_extreme_points_ras(), *lesion.grid.compute_corners_ras()], KEPT_MM)
        )
        example = create_example(case.case, case.patient, series, lesion, box)
        phases = tuple(Volume(phase, kept) for phase in series.resample_phases(kept))
        examples.append(replace(example, series=replace(series, phases=phases)))
    return examples
