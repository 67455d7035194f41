"""The prompts with which a held-out scan is evaluated: on its lesions, and where it has none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Point, Prompt, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.measure.size import LONGEST_DIAMETER, measure_size
from tumorseg.study.liver.calibration import SIZE_RANGE_MM, sample_healthy_boxes
from tumorseg.study.liver.columns import MEASURABLE_MM
from tumorseg.study.liver.scans import LabelledScan
from tumorseg.synthetic.prompts import PROMPT_SAMPLERS, sample_flat_box, sample_loose_box

NEGATIVE_PROMPT_COUNT = 5
"""Of each kind, in each scan."""
MIN_LIVER_DISTANCE_MM = 20.0
"""Of a line outside the liver."""
MAX_SAMPLING_ATTEMPTS = 200


@dataclass(frozen=True)
class Trial:
    """A prompt, with the number of its reference lesion and its kind, such as 'loose box'."""

    lesion: int
    kind: str
    prompt: Prompt


def create_trials(scan: LabelledScan, prompts: Sequence[Prompt], rng: np.random.Generator) -> list[Trial]:
    """Pair prompts with a scan's reference lesions.

    Args:
        scan: The scan.
        prompts: The case's own. If there are none, a line, a box and a point are simulated on each lesion
            of ``MEASURABLE_MM`` or more.
        rng: Random generator.

    Returns:
        Their trials, in order; then a loose box and two flat boxes for each prompted lesion.
    """
    trials = [
        Trial(_match_prompt(scan, prompt), type(prompt).__name__.lower(), prompt)
        for prompt in prompts
        if scan.masks
    ]
    if not prompts:
        trials = [
            Trial(number, kind, sample_prompt(scan.masks[number], rng))
            for number in list_measurable_lesions(scan)
            for kind, sample_prompt in PROMPT_SAMPLERS.items()
        ]
    for number in sorted({trial.lesion for trial in trials}):
        mask = scan.masks[number]
        trials += [
            Trial(number, "loose box", sample_loose_box(mask, scan.ct.grid, rng)),
            Trial(number, "flat box", sample_flat_box(mask, rng)),
            Trial(number, "coronal flat box", sample_flat_box(mask, rng, axis=1)),
        ]
    return trials


def sample_negative_prompts(scan: LabelledScan, rng: np.random.Generator) -> list[tuple[str, Prompt]]:
    """Return the kind and prompt of points, boxes and lines on healthy liver, and of lines outside it."""
    grid = scan.ct.grid
    prompts: list[tuple[str, Prompt]] = []
    for box in sample_healthy_boxes(scan, NEGATIVE_PROMPT_COUNT, rng):
        line = _sample_line_around(np.array(box.centre_ras), grid, rng)
        prompts += [("healthy point", Point(box.centre_ras)), ("healthy box", box), ("healthy line", line)]
    for voxel in rng.integers(grid.shape, size=(MAX_SAMPLING_ATTEMPTS, 3)):
        centre_ras = grid.to_ras(voxel)
        window = grid.compute_window(centre_ras, MIN_LIVER_DISTANCE_MM)
        is_outside = scan.liver_mask and not scan.liver_mask.array[window].any()
        if is_outside and scan.ct.array[tuple(voxel)] > 0 and len(prompts) < 4 * NEGATIVE_PROMPT_COUNT:
            prompts.append(("line outside the liver", _sample_line_around(centre_ras, grid, rng)))
    return prompts


def list_measurable_lesions(scan: LabelledScan) -> list[int]:
    """Return the numbers of the reference lesions of ``MEASURABLE_MM`` or more."""
    return [n for n, mask in scan.masks.items() if compute_diameter_mm(mask, scan.ct.grid) >= MEASURABLE_MM]


def compute_diameter_mm(mask: Volume, image_grid: Grid) -> float:
    """Return the longest diameter of ``mask`` in the acquired plane of ``image_grid``."""
    return float(measure_size(mask, image_grid)[0][LONGEST_DIAMETER] or 0)


def _sample_line_around(centre_ras: Array, grid: Grid, rng: np.random.Generator) -> Line:
    half_mm = rng.normal(size=2) @ grid.steps_mm[1:]
    half_mm *= rng.uniform(*SIZE_RANGE_MM) / 2 / np.linalg.norm(half_mm)
    return Line(to_vector(centre_ras - half_mm), to_vector(centre_ras + half_mm))


def _match_prompt(scan: LabelledScan, prompt: Prompt) -> int:
    """Return the lesion whose extent best matches a box, or that is nearest a point or a line's ends."""

    def compute_distance_mm(number: int) -> float:
        mask = scan.masks[number]
        if isinstance(prompt, Box):
            lesion_ras = Box.from_grid(mask.grid).get_extreme_points_ras()
        else:
            lesion_ras = mask.grid.to_ras(np.argwhere(mask.array))
        return float(cdist(prompt.get_extreme_points_ras(), lesion_ras).min(axis=1).mean())

    return min(scan.masks, key=compute_distance_mm)
