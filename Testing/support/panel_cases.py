"""The samples, cut down to the tissue around their lesions so that the panel's tests are quick."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from support.mrml import export_label_array
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import compute_dice
from tumorseg.measure.size import measure_size
from tumorseg.synthetic.samples import create_breast_sample, create_liver_sample

MARGIN_MM = 30


@dataclass(frozen=True)
class Case:
    image: Volume | DynamicSeries
    reference: Volume
    liver_mask: Volume | None = None

    def get_mask(self, number):
        return Volume(self.reference.array == number, self.reference.grid)

    def get_diameter_ends(self, number):
        """The ends of a lesion's longest diameter."""
        longest: Line = measure_size(self.get_mask(number).crop_to_foreground(), self.reference.grid)[1][0]
        return longest.get_extreme_points_ras()

    def get_centre_ras(self, number):
        return self.reference.grid.to_ras(np.rint(np.argwhere(self.get_mask(number).array).mean(axis=0)))

    def get_box_corners(self, number):
        """Opposite corners of a box around a lesion, on the slice through its centre."""
        half = np.linalg.norm(np.subtract(*self.get_diameter_ends(number))) / 2 + 2
        return self.get_centre_ras(number) + np.outer([-half, half], [1, 1, 0])

    def compute_dice(self, number, segmentation, segment_id, volume_node):
        return compute_dice(
            export_label_array(segmentation, volume_node, [segment_id]) != 0, self.get_mask(number).array
        )


def _compute_crop_window(sample):
    grid = sample.reference.grid
    return grid.compute_window(sample.reference.crop_to_foreground().grid.compute_corners_ras(), MARGIN_MM)


@cache
def create_liver_case():
    sample = create_liver_sample()
    return Case(
        *(
            volume.crop(_compute_crop_window(sample))
            for volume in (sample.image, sample.reference, sample.liver_mask)
        )
    )


@cache
def create_breast_case():
    sample = create_breast_sample()
    phases = tuple(phase.crop(_compute_crop_window(sample)) for phase in sample.image.phases)
    return Case(
        DynamicSeries(phases, sample.image.times_s), sample.reference.crop(_compute_crop_window(sample))
    )
