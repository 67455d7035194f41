"""The compact arrays that the liver networks are trained on."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.resampling import resample_by_averaging
from tumorseg.imaging.volume import Volume
from tumorseg.liver.encoding import WINDOW_HU

HU_STEP = 3.5
"""Quantisation of the stored CT, well below its noise."""
MIN_SPACING_MM = 0.9
ORGAN_SPACING_MM = 3.0
LESION_MARGIN_MM = 30.0
SITE_COUNT = 2000
SHAPE_SIZE = 32
SHAPE_RADII = 1.5
"""A shape's distance field spans this many of its radii on each side."""


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """A CT with the slice axis first. Positions are millimetres from its first voxel."""

    patient: str
    ct: Array
    """uint8 steps of ``HU_STEP`` from the bottom of ``WINDOW_HU``."""
    labels: Array
    """uint8: 1 for liver, and from 2 for each lesion."""
    spacing_mm: Array
    sites: Array
    """(3, SITE_COUNT, 4) rows of position and depth in the liver: in parenchyma, in parenchyma of atypical
    density such as vessels, and outside the liver."""
    liver_hu: float
    has_lesion_labels: bool
    """If not, the scan trains the organ network alone."""


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Everything that the networks are trained on."""

    scans: tuple[TrainingScan, ...]
    shape_fields: Array
    """(N, 32, 32, 32) int8 signed distances of lesion shapes, in hundredths of a radius; positive inside."""
    shape_radii_mm: Array


def create_training_scan(
    patient: str, ct: Volume, liver: Volume, lesions: Volume | None, rng: np.random.Generator
) -> TrainingScan:
    """Resample, crop and quantise one case.

    Args:
        patient: The patient's identifier, for folds.
        ct: In HU, with the slice axis first.
        liver: A non-empty boolean mask on the grid of ``ct``, tumours included.
        lesions: On the same grid, with label n for lesion n; None if the lesions were not segmented.
        rng: Draws the sites.
    """
    extent = ct.grid
    if lesions is not None:
        extent = extent.crop(
            extent.compute_window(
                (liver.crop_to_foreground() or liver).grid.compute_corners_ras(), LESION_MARGIN_MM
            )
        )
    grid = create_coarse_grid(extent, MIN_SPACING_MM if lesions else ORGAN_SPACING_MM)
    hu = resample_by_averaging(ct, grid, WINDOW_HU)
    labels = (resample_by_averaging(liver, grid, (0, 1)) > 0.5).astype(np.uint8)
    if lesions is not None:
        nearest = lesions.resample_to(grid, order=0).array
        numbers = ndimage.maximum_filter(nearest, 3)
        is_tumor = (resample_by_averaging(lesions, grid, (0, 1)) > 0.5) & (numbers > 0)
        labels[is_tumor] = (np.where(nearest > 0, nearest, numbers)[is_tumor] - 1) % 254 + 2
    sites, liver_hu = _sample_sites(hu, labels, grid.spacing_mm, rng)
    quantised = np.rint((hu - WINDOW_HU[0]) / HU_STEP).astype(np.uint8)
    return TrainingScan(patient, quantised, labels, grid.spacing_mm, sites, liver_hu, lesions is not None)


def create_coarse_grid(grid: Grid, min_spacing_mm: float) -> Grid:
    """Return a grid over the same field of view, with no spacing below ``min_spacing_mm``."""
    factors = np.maximum(grid.spacing_mm, min_spacing_mm) / grid.spacing_mm
    shape = np.maximum(np.floor(grid.shape / factors), 1).astype(int)
    return Grid.from_steps(shape, grid.steps_mm * factors[:, None], grid.to_ras((factors - 1) / 2))


def compute_shape_fields(masks: Iterable[Volume]) -> tuple[Array, Array]:
    """Return ``TrainingSet.shape_fields`` and ``shape_radii_mm`` for the masks that are large enough."""
    fields, radii = [], []
    for mask in filter(None, (mask.crop_to_foreground() for mask in masks)):
        extent = mask.grid.spacing_mm * mask.grid.shape
        if extent[1:].max() < 7 or mask.grid.shape[0] < 3:
            continue
        radius = extent.max() / 2
        step = 2 * SHAPE_RADII * radius / (SHAPE_SIZE - 1)
        axes = mask.grid.steps_mm / mask.grid.spacing_mm[:, None] * step
        centre = mask.grid.compute_corners_ras().mean(axis=0)
        grid = Grid.from_steps([SHAPE_SIZE] * 3, axes, centre - axes.sum(axis=0) * (SHAPE_SIZE - 1) / 2)
        inside = resample_by_averaging(Volume(np.pad(mask.array, 1), mask.grid.pad(1)), grid, (0, 1)) > 0.5
        distance = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
        field = ndimage.gaussian_filter(distance - np.sign(distance) / 2, 0.7) * step / radius
        if inside.any() and field.max() > 0.15:
            fields.append(np.rint(field.clip(-0.6, 1.2) * 100).astype(np.int8))
            radii.append(radius)
    return np.array(fields), np.array(radii, np.float32)


def _sample_sites(hu: Array, labels: Array, spacing: Array, rng: np.random.Generator) -> tuple[Array, float]:
    stride = np.maximum(np.rint(2.5 / spacing), 1).astype(int)
    window, step = tuple(slice(None, None, n) for n in stride), spacing * stride
    smoothed, labels = ndimage.gaussian_filter(hu[window], 0.8), labels[window]
    depth = ndimage.distance_transform_edt(labels == 1, step)
    outside_mm = ndimage.distance_transform_edt(labels == 0, step)
    liver_hu = float(np.median(smoothed[labels == 1]))
    weights = (
        labels == 1,
        (depth > 2) * (smoothed - liver_hu).clip(-60, 30) ** 2,
        (outside_mm > 4) * np.where(smoothed > -20, 1, 0.05) * np.where(outside_mm < 20, 3, 1),
    )
    sites = []
    for weight in weights:
        probability = weight.ravel() + 1e-12
        chosen = rng.choice(probability.size, SITE_COUNT, p=probability / probability.sum())
        positions = np.transpose(np.unravel_index(chosen, depth.shape)) * step
        sites.append(np.column_stack([positions, depth.ravel()[chosen]]))
    return np.array(sites, np.float32), liver_hu
