"""Visits of one generated patient, whose anatomy is a function of position and so can be moved exactly."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.visits import Visit
from tumorseg.synthetic.samples import LIVER_HU, LIVER_LESIONS, create_liver_sample

GRID = Grid.from_steps((48, 84, 100), (2.5, 1.6, 1.6), (-79.2, -66.4, -58.75))
A, B, C, D = (30, 10, 16), (-28, -14, 8), (0, 22, -24), (14, -28, -16)
"""Positions in the liver, well apart."""


def create_pose(shift=(0, 0, 0), degrees=(0, 0, 0)):
    """Return the matrix from the patient's own coordinates to the scanner's."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    matrix[:3, 3] = shift
    return matrix


@cache
def _create_anatomy(patient):
    rng = np.random.default_rng(patient)
    grid = Grid.from_steps((80, 80, 90), (2, 2, 2), (-89, -79, -79))
    vessels, organs = (ndimage.gaussian_filter(rng.normal(size=grid.shape), sigma) for sigma in (2, 4))
    radius = np.linalg.norm(grid.compute_centres_ras() / (66, 55, 50), axis=-1) + 0.06 * organs / organs.std()
    liver = np.where(vessels > 1.6 * vessels.std(), 150.0, 105.0)
    return Volume(np.where(radius < 1, liver, np.where(organs > 0, 60, -90)), grid)


def create_ball_visit(lesions, *, outlined=None, matrix=None, window=None, patient=0, offset_hu=0, seed=0):
    """``lesions`` maps a number to a centre and a diameter, or to several; by default all are outlined."""
    matrix = np.eye(4) if matrix is None else matrix
    grid = Grid(GRID.shape, create_pose(matrix[:3, 3]) @ GRID.ijk_to_ras).crop(window or (slice(None),) * 3)
    own = Grid(grid.shape, np.linalg.inv(matrix) @ grid.ijk_to_ras)
    hu = _create_anatomy(patient).resample_to(own).array.copy()
    outlines = {}
    for number, balls in lesions.items():
        mask = np.zeros(grid.shape, bool)
        for centre, diameter in balls if isinstance(balls, list) else [balls]:
            near = own.compute_window(centre, diameter / 2 + 2)
            depth = diameter / 2 - np.linalg.norm(own.crop(near).compute_centres_ras() - centre, axis=-1)
            hu[near] += (50 - hu[near]) * np.clip(0.5 + depth / 1.6, 0, 1)
            mask[near] |= depth > 0
        if mask.any() and (outlined is None or number in outlined):
            outlines[number] = Volume(mask, grid).crop_to_foreground()
    hu += offset_hu + np.random.default_rng(seed).normal(0, 10, grid.shape)
    return Visit(Volume(hu.astype(np.int16), grid), outlines)


def create_ct(lesions, **options):
    """Return the image of ``create_ball_visit``."""
    return create_ball_visit(lesions, **options).image


def create_breast_exam(diameter_mm, *, shift_mm=(0, 0, 0), early_percent=150, seed=0):
    """Return a three-phase exam in which only a ball at ``A`` enhances; its FTV is the ball's volume."""
    tissue = create_ball_visit({}, matrix=create_pose(shift_mm), seed=seed).image
    pre_contrast = 500 + tissue.array.astype(np.float32)
    is_tumour = np.linalg.norm(tissue.grid.compute_centres_ras() - shift_mm - A, axis=-1) < diameter_mm / 2
    rng = np.random.default_rng(seed)
    phases = [
        pre_contrast * (1 + np.where(is_tumour, percent, percent / 20) / 100)
        + rng.normal(0, 8, is_tumour.shape)
        for percent in (0, early_percent, 0.85 * early_percent)
    ]
    return DynamicSeries(
        tuple(Volume(phase.astype(np.int16), tissue.grid) for phase in phases), (0, 150, 450)
    )


@cache
def _create_healthy_abdomen():
    sample = create_liver_sample(lesion_scale=0.1)
    is_lesion = ndimage.binary_dilation(sample.reference.array != 0, iterations=2)
    return Volume(np.where(is_lesion, LIVER_HU, sample.image.array), sample.image.grid)


def create_abdomen_visit(diameters_mm, *, shift_mm=(0, 0, 0), seed=0):
    """Return the sample abdomen, whose liver the model recognises, with balls by lesion number, 1 to 3."""
    ct = _create_healthy_abdomen()
    grid = Grid(ct.grid.shape, create_pose(shift_mm) @ ct.grid.ijk_to_ras)
    hu, outlines = ct.array + np.random.default_rng(seed).normal(0, 4, grid.shape), {}
    for number, diameter_mm in diameters_mm.items():
        centre = np.add(LIVER_LESIONS[number - 1][0], shift_mm)
        window = grid.compute_window(centre, diameter_mm / 2 + 2)
        depth_mm = diameter_mm / 2 - np.linalg.norm(grid.crop(window).compute_centres_ras() - centre, axis=-1)
        hu[window] += (50 - hu[window]) * 0.9 * np.clip(0.5 + depth_mm / 2, 0, 1)
        outlines[number] = Volume(depth_mm > 0, grid.crop(window)).crop_to_foreground()
    return Visit(Volume(np.maximum(hu, -1024).astype(np.int16), grid), outlines)


def measure_visit(visit, name="T0{}"):
    """Return a liver result with the visit's masks, named by formatting ``name`` with their numbers."""
    segments = [Segment(number, name.format(number), mask) for number, mask in visit.outlines.items()]
    return measure_segmentation(visit.image, segments, organ="liver")
