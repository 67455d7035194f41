"""A generated treatment-response study: three patients with two visits each. No patient is in it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.synthetic.samples import Sample, create_breast_sample, create_liver_sample

PATIENTS = (("P01", "Drug", 0.55), ("P02", "Drug", 0.95), ("P03", "Placebo", 1.35))
"""ID, arm, and the lesions' diameter at the second visit relative to baseline."""
FIRST_DATE = date(2026, 1, 12)
FOLLOW_UP_WEEKS = 8
SHIFT_MM = (6.0, -4.0, 9.0)
"""Of the patient in the scanner between the visits."""
NOISE_SD = 5.0
"""Added at the second visit, in the image's units."""


class StudyVisit(NamedTuple):
    """One scan of the study. Only a baseline has prompts."""

    patient: str
    arm: str
    label: str
    date: date
    sample: Sample


def generate_study(organ: str) -> Iterator[StudyVisit]:
    """Yield the six visits of a 'liver' or 'breast' study, one at a time."""
    create_sample = {"liver": create_liver_sample, "breast": create_breast_sample}[organ]
    for seed, (patient, arm, lesion_scale) in enumerate(PATIENTS):
        baseline_date = FIRST_DATE + timedelta(days=9 * seed)
        yield StudyVisit(patient, arm, "Baseline", baseline_date, create_sample(seed))
        later = _simulate_rescan(create_sample(seed, lesion_scale), np.random.default_rng(seed))
        later_date = baseline_date + timedelta(weeks=FOLLOW_UP_WEEKS, days=seed)
        yield StudyVisit(patient, arm, f"Week {FOLLOW_UP_WEEKS}", later_date, later)


def _simulate_rescan(sample: Sample, rng: np.random.Generator) -> Sample:
    """Shift ``sample``, add noise to its image, and drop its prompts."""
    ijk_to_ras: Array = sample.image.grid.ijk_to_ras.copy()
    ijk_to_ras[:3, 3] += SHIFT_MM
    grid = Grid(sample.image.grid.shape, ijk_to_ras)

    def rescan(volume: Volume) -> Volume:
        noisy = np.maximum(volume.array + rng.normal(0, NOISE_SD, grid.shape), volume.array.min())
        return Volume(np.rint(noisy).astype(volume.array.dtype), grid)

    image = sample.image
    if isinstance(image, DynamicSeries):
        image = replace(image, phases=tuple(map(rescan, image.phases)))
    else:
        image = rescan(image)
    return Sample(image, (), Volume(sample.reference.array, grid))
