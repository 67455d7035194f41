"""The public breast cases as examples: four with expert outlines, the rest with model-labelled ones."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from tumorseg.breast.contrast import IN_PLANE, fill_holes
from tumorseg.files.images.reading import read_labels, read_series
from tumorseg.files.markups import read_prompts
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.study.breast.examples import BreastExample

DUKE_LEVEL = 0.5
"""Of the lesion's enhancement: the edge of a blurred step."""
LEVEL_RANGE = (0.4, 0.6)
"""An I-SPY count that needs a level outside this range counted something other than the visible lesion."""
UNUSABLE_FLAGS = {"box_not_brighter"}


@dataclass(frozen=True)
class PublicCase:
    example: BreastExample
    expert: bool
    """Its reference is an expert's outline. These cases are never trained or tuned on."""
    trainable: bool
    reference_box: Volume
    pixels_per_slice: list[int] | None
    """From the I-SPY analysis masks; Duke has only the radiologist's box."""


def read_public_cases(data: Path) -> list[PublicCase]:
    return [_read_case(directory) for directory in sorted((data / "breast").iterdir()) if directory.is_dir()]


def _read_case(directory: Path) -> PublicCase:
    metadata = json.loads((directory / "case.json").read_text())
    series = read_series(sorted(directory.glob("phase*.nii.gz")), times_s=metadata["times"])
    box, counts = read_labels(directory / "box.nii.gz"), metadata.get("reference_pixels_per_slice")
    expert = (directory / "tumor.nii.gz").exists()
    if expert:
        mask = read_labels(directory / "tumor.nii.gz").array > 0
    else:
        mask = create_model_label(series, box.array > 0, counts)
    example = BreastExample(
        directory.name,
        metadata["patient_id"],
        series,
        Volume(mask, series.grid).crop_to_foreground(),
        read_prompts(directory / "box.mrk.json")[0],
    )
    return PublicCase(
        example, expert, not (expert or UNUSABLE_FLAGS & set(metadata["qc_flags"])), box, counts
    )


def create_model_label(series: DynamicSeries, box: np.ndarray, counts: list[int] | None) -> np.ndarray:
    """Threshold the subtraction in the reference box, then smooth, fill cores and drop specks."""
    signal, spacing = series.resample_phases(series.grid), series.grid.spacing_mm

    def blur_gaussian(values: np.ndarray, sigma_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter(values.astype(np.float32), sigma_mm / spacing, mode="nearest")

    change = max(
        (blur_gaussian(phase - signal[0], 0.8) for phase in signal[1:3]), key=lambda image: image[box].mean()
    )
    change = (change + blur_gaussian(signal[1] - signal[0], 0.8)) / 2
    change -= max(np.percentile(change[ndimage.binary_dilation(box, IN_PLANE, 12)], 20), 0)
    top = blur_gaussian(change, 1.5)[box].max()
    change /= np.percentile(change[box & (change > top / 2)], 80)
    level = DUKE_LEVEL if counts is None else float(np.sort(change[box])[-min(sum(counts), box.sum())])
    allowed = ndimage.binary_dilation(box, IN_PLANE, 2)
    mask = fill_holes((change > np.clip(level, *LEVEL_RANGE)) & allowed, series.grid)
    mask = fill_holes(
        ndimage.gaussian_filter(mask.astype(np.float32), (0, *(1.2 / spacing[1:]))) > 0.46, series.grid
    )
    labels = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    sizes = np.bincount(labels.ravel())
    return mask & (sizes >= 0.1 * sizes[1:].max())[labels]
