"""An outlined lesion to learn from, and the prompts that a user might give for it."""

from dataclasses import dataclass, replace

import numpy as np

from tumorseg.breast.search import create_cube, rasterize_box
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Point, Prompt, to_vector
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.size import measure_size
from tumorseg.synthetic.prompts import (
    crop_largest_section,
    perturb_line_length,
    sample_point,
    sample_voxel_box,
)

USUAL_MARGIN_MM, TIGHT_MARGIN_MM, LOOSE_MARGIN_MM = (4.0, 14.0), (0.0, 4.0), (2.0, 30.0)
BACKGROUND_BOX_MM, BACKGROUND_ATTEMPTS = (16.0, 36.0), 20


@dataclass(frozen=True, eq=False)
class BreastExample:
    case: str
    patient: str
    series: DynamicSeries
    reference: Volume
    """The lesion, on the smallest crop of the series' grid that holds it."""
    box: Box
    """The prompt on which it is scored."""
    known: Box | None = None
    """For a lesion outlined on one slice only, that slice: nothing is learned or scored elsewhere."""

    def get_labelled_mask(self, grid: Grid) -> Array:
        """Return the (k, j, i) boolean mask of the voxels of ``grid`` whose class is known."""
        return rasterize_box(self.known, grid) if self.known else np.ones(grid.shape, bool)

    def sample_prompt(self, rng: np.random.Generator) -> Prompt:
        """Sample a prompt: mostly a box, loose, tight or on one slice; otherwise a line."""
        draw = rng.random()
        if draw < 0.22:
            return self.sample_line(rng)
        if draw < 0.34:
            return self.sample_flat_box(rng)
        margin_mm = TIGHT_MARGIN_MM if draw < 0.46 else LOOSE_MARGIN_MM if draw < 0.6 else USUAL_MARGIN_MM
        return sample_voxel_box(self.reference, self.series.grid, rng, margin_mm)

    def sample_flat_box(self, rng: np.random.Generator) -> Box:
        """Sample a tight box on the acquired slice where the lesion is largest."""
        grid = self.series.grid
        section = crop_largest_section(self.reference.reorient_to_canonical()).reorient_like(grid)
        return sample_voxel_box(section, grid, rng, TIGHT_MARGIN_MM)

    def sample_line(self, rng: np.random.Generator) -> Prompt:
        """Sample the longest diameter in the acquired plane, with an error at each end."""
        diameters = measure_size(self.reference, self.series.grid)[1]
        return perturb_line_length(diameters[0], rng) if diameters else self.box

    def sample_background_prompt(self, rng: np.random.Generator) -> Prompt | None:
        """Sample a box or a point on tissue away from the lesion; None if the exam has no room for one."""
        grid = self.series.grid
        side_mm = rng.uniform(*BACKGROUND_BOX_MM)
        lesion = self.reference.grid.to_ras(np.argwhere(self.reference.array))
        pre = self.series.phases[0].array
        for voxel in rng.integers(0, grid.shape, (BACKGROUND_ATTEMPTS, 3)):
            if self.known:
                voxel[grid.slice_axis] = grid.find_nearest_voxel(self.known.centre_ras)[grid.slice_axis]
            point = Point(to_vector(grid.to_ras(voxel)))
            if (
                np.abs(lesion - point.centre_ras).max(axis=1).min() > side_mm / 2 + 4
                and pre[tuple(voxel)] > pre.mean() / 2
            ):
                return point if rng.random() < 0.3 else create_cube(point, side_mm, grid)
        return None

    def sample_point(self, rng: np.random.Generator) -> Point:
        """Sample a point deep in the lesion."""
        return sample_point(self.reference, rng, ignore_flat_axes=True)


def create_example(
    case: str, patient: str, series: DynamicSeries, reference: Volume, box: Box
) -> BreastExample:
    """Create a training example. A reference on a single slice counts as labelled on that slice only.

    Args:
        case: The case ID.
        patient: The patient ID, which decides the fold.
        series: The exam.
        reference: The lesion's mask, cropped to its foreground.
        box: The lesion's box prompt.
    """
    example = BreastExample(case, patient, series, reference, box)
    across = series.grid.slice_axis
    if reference.grid.shape[across] > 1:
        return example
    window = tuple(
        span if a == across else slice(None) for a, span in enumerate(series.grid.locate_crop(reference.grid))
    )
    return replace(example, known=Box.from_grid(series.grid.crop(window)))
