"""Affine registration of two scans of one patient. Transforms are 4 x 4 matrices on RAS millimetres."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage.feature import match_template
from skimage.registration import phase_cross_correlation

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.itk import LPS_TO_RAS, to_sitk
from tumorseg.imaging.volume import Volume

SOFT_TISSUE_HU = (-40.0, 160.0)
"""The liver moves against the ribs and lungs with each breath, so those must not dominate the metric."""
CONTEXT_MM = 120.0
SEARCH_SPACING_MM = 8.0
FIT_SPACING_MM = 4.0
FIT_MARGIN_MM = 30.0
MIN_OVERLAP_RATIO = 0.3
FIT_SAMPLE_COUNT = 15_000
SEED = 1
HIGH_PASS_MM = 16.0
"""Wider structure, such as the body contour, correlates between any two patients, so it is subtracted."""
MAX_STRETCH = 1.25
MIN_OVERLAP_ML = 300.0

CORRELATION_RANGE = (0.35, 0.7)
"""Below this range a registration fails and above it succeeds; within it, block matching decides."""
MIN_BLOCK_CORRELATION = 0.59
"""Halfway between the scores of different patients and of repeat scans in the public data."""
BLOCK_SPACING_MM = 3.0
BLOCK_VOXELS = 10
BLOCK_SEARCH_VOXELS = 4
BLOCK_HIGH_PASS_MM = 4.5
BLOCK_COUNT_RANGE = (10, 200)

LOCAL_SPACING_MM = 2.5
LOCAL_VOXELS = 28
LOCAL_CONTEXT_MM = 20.0
LOCAL_SEARCH_MM = 15.0
LOCAL_COST_PER_MM2 = 0.0004
"""The gain in correlation that a local shift must bring, so that featureless liver is not shifted."""


@dataclass(frozen=True, eq=False)
class Registration:
    """The outcome of ``register_images``."""

    matrix: Array
    """From the fixed image to the moving one."""
    correlation: float
    """Of the registered high-pass images; 0 if they hardly overlap."""
    block_correlation: float | None = None
    """The median over 30 mm blocks of their best local correlation; None where it was not needed."""

    @property
    def is_reliable(self) -> bool:
        """Whether the two images show the same anatomy under ``matrix``."""
        if self.block_correlation is None:
            return self.correlation >= CORRELATION_RANGE[1]
        return self.block_correlation >= MIN_BLOCK_CORRELATION


def transform_volume(volume: Volume, matrix: Array) -> Volume:
    """Return the same voxels, without a copy, at the positions that the 4 x 4 ``matrix`` maps them to."""
    return Volume(volume.array, Grid(volume.grid.shape, matrix @ volume.grid.ijk_to_ras))


def transform_points(points_ras: Array, matrix: Array) -> Array:
    """Apply the 4 x 4 ``matrix`` to (..., 3) points."""
    return np.asarray(points_ras @ matrix[:3, :3].T + matrix[:3, 3])


def register_images(fixed: Volume, moving: Volume, region_ras: Array) -> Registration:
    """Fit an affine transform to the region around some points of the fixed image.

    Fourier correlation tries every translation at once, so table position and field of view do not matter.
    SimpleITK then fits an affine transform on seeded samples, starting from the best translation or from the
    scanner's own coordinates.

    Args:
        fixed: CT in HU, or any image whose tissue contrast lies within ``SOFT_TISSUE_HU``.
        moving: The other image, on the same intensity scale.
        region_ras: (n, 3) points of ``fixed``; the fit uses their bounding box plus ``CONTEXT_MM``.

    Returns:
        The transform and its similarity scores. Check ``is_reliable`` before using it.
    """
    region = fixed.crop(fixed.grid.compute_window(region_ras, CONTEXT_MM))
    coarse_fixed = _resample_isotropic(region, FIT_SPACING_MM)
    overviews = [_resample_isotropic(image, SEARCH_SPACING_MM) for image in (region, moving)]
    initial_guesses = (
        Registration(matrix, _compute_correlation(overviews[0], overviews[1], matrix))
        for matrix in (np.eye(4), _search_translation(overviews))
    )
    initial = max(initial_guesses, key=lambda registration: registration.correlation)
    if initial.correlation <= 0:
        return initial
    corners_ras = transform_points(region.grid.compute_corners_ras(), initial.matrix)
    moving = moving.crop(moving.grid.compute_window(corners_ras, FIT_MARGIN_MM))
    coarse_moving = _resample_isotropic(moving, FIT_SPACING_MM)
    matrix = _fit_affine(coarse_fixed, coarse_moving, initial.matrix)
    correlation = _compute_correlation(coarse_fixed, coarse_moving, matrix)
    if not CORRELATION_RANGE[0] <= correlation < CORRELATION_RANGE[1]:
        return Registration(matrix, correlation)
    registered = transform_volume(moving, np.linalg.inv(matrix))
    return Registration(matrix, correlation, _compute_block_correlation(region, registered))


def refine_registration(fixed: Volume, mask: Volume, moving: Volume, matrix: Array) -> Array:
    """Shift a transform to where one lesion's neighbourhood fits best, since tissue deforms between visits.

    Args:
        fixed: The image that the lesion was segmented in.
        mask: The lesion, on its smallest crop.
        moving: The other image.
        matrix: 4 x 4, from ``fixed`` to ``moving``.

    Returns:
        ``matrix`` with a translation of up to ``LOCAL_SEARCH_MM`` along each axis.
    """
    corners_ras = mask.grid.compute_corners_ras()
    size_mm = np.ptp(corners_ras, axis=0).max() + 2 * LOCAL_CONTEXT_MM
    spacing_mm = max(LOCAL_SPACING_MM, size_mm / LOCAL_VOXELS)
    search_voxels = int(np.ceil(LOCAL_SEARCH_MM / spacing_mm))
    patch = fixed.crop(fixed.grid.compute_window(corners_ras, LOCAL_CONTEXT_MM))
    template = _resample_isotropic(patch, spacing_mm)
    registered = transform_volume(moving, np.linalg.inv(matrix))
    search_region = _resample_soft_tissue(registered, template.grid.pad(search_voxels))
    correlations = match_template(search_region.array.astype(float), template.array.astype(float))
    shifts_mm = (np.moveaxis(np.indices(correlations.shape), 0, -1) - search_voxels) @ template.grid.steps_mm
    best_index = np.argmax(correlations - LOCAL_COST_PER_MM2 * (shifts_mm**2).sum(axis=-1))
    return matrix @ _create_translation(shifts_mm.reshape(-1, 3)[best_index])


def _create_translation(shift_mm: Array) -> Array:
    matrix = np.eye(4)
    matrix[:3, 3] = shift_mm
    return matrix


def _resample_isotropic(image: Volume, spacing_mm: float) -> Volume:
    """Resample the soft tissue to an isotropic grid along S, A and R."""
    corners_ras = image.grid.compute_corners_ras()
    shape = np.ptp(corners_ras, axis=0)[::-1] // spacing_mm + 1
    grid = Grid.from_steps(shape.astype(int), [spacing_mm] * 3, corners_ras.min(axis=0))
    return _resample_soft_tissue(image, grid)


def _resample_soft_tissue(image: Volume, grid: Grid) -> Volume:
    """Window, smooth and resample to a coarser grid. Subsampling first keeps the cost of fine scans low."""
    sigma_mm = grid.spacing_mm.min() / 2
    crop = image.crop(image.grid.compute_window(grid.compute_corners_ras(), 2 * sigma_mm))
    strides = np.maximum(np.rint(sigma_mm / image.grid.spacing_mm), 1).astype(int)
    subsampled = crop.crop(tuple(slice(None, None, stride) for stride in strides))
    windowed = np.clip(subsampled.array.astype(np.float32), *SOFT_TISSUE_HU)
    windowed = np.nan_to_num(windowed, copy=False, nan=SOFT_TISSUE_HU[0])
    smoothed = ndimage.gaussian_filter(windowed, sigma_mm / subsampled.grid.spacing_mm, truncate=2)
    return Volume(smoothed, subsampled.grid).resample_to(grid)


def _search_translation(images: list[Volume]) -> Array:
    """Return the best translation from the first of two images, on grids of one spacing, to the second."""
    shape = np.max([image.grid.shape for image in images], axis=0)

    def pad_array(array: Array) -> Array:
        return np.pad(array, [(0, count) for count in shape - array.shape])

    fixed_mask, moving_mask = (pad_array(np.ones(image.grid.shape, bool)) for image in images)
    shift, *_ = phase_cross_correlation(
        *(pad_array(_filter_high_pass(image)) for image in images),
        reference_mask=fixed_mask,
        moving_mask=moving_mask,
        overlap_ratio=MIN_OVERLAP_RATIO,
    )
    return _create_translation(images[1].grid.to_ras((0, 0, 0)) - images[0].grid.to_ras(shift))


def _filter_high_pass(image: Volume, sigma_mm: float = HIGH_PASS_MM) -> Array:
    return image.array - ndimage.gaussian_filter(image.array, sigma_mm / image.grid.spacing_mm, truncate=2)


def _fit_affine(fixed: Volume, moving: Volume, translation: Array) -> Array:
    """Return the affine optimum near ``translation``; ``translation`` if there is no plausible one."""
    centre_lps = fixed.grid.compute_corners_ras().mean(axis=0) * LPS_TO_RAS
    affine = sitk.AffineTransform(np.eye(3).ravel(), translation[:3, 3] * LPS_TO_RAS, centre_lps)
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)
    method.SetMetricAsCorrelation()
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1.0, FIT_SAMPLE_COUNT / fixed.array.size), SEED)
    method.SetOptimizerAsRegularStepGradientDescent(1.0, 1e-3, 60, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetInitialTransform(affine)
    try:
        method.Execute(*(to_sitk(Volume(_filter_high_pass(image), image.grid)) for image in (fixed, moving)))
    except RuntimeError:  # ITK refuses images under four voxels thick
        return translation
    matrix = _create_translation(np.array(affine.TransformPoint((0, 0, 0))) * LPS_TO_RAS)
    matrix[:3, :3] = np.reshape(affine.GetMatrix(), (3, 3)) * np.outer(LPS_TO_RAS, LPS_TO_RAS)
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    return matrix if stretches.min() > 1 / MAX_STRETCH and stretches.max() < MAX_STRETCH else translation


def _compute_correlation(fixed: Volume, moving: Volume, matrix: Array) -> float:
    registered = transform_volume(moving, np.linalg.inv(matrix))
    overlap = registered.grid.contains(fixed.grid.compute_centres_ras())
    min_voxel_count = min(1000 * MIN_OVERLAP_ML / fixed.grid.voxel_volume_mm3, overlap.size / 2)
    if overlap.sum() < min_voxel_count:
        return 0.0
    first, second = (
        _filter_high_pass(image)[overlap] for image in (fixed, registered.resample_to(fixed.grid))
    )
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


def _compute_block_correlation(fixed: Volume, registered: Volume) -> float:
    """Return the median, over soft-tissue blocks of ``fixed``, of their best correlation within 12 mm.

    Organs lie alike in all patients, but vessels and other fine structure match only in the same patient.
    The local search absorbs the deformation that the affine transform leaves.
    """
    fixed = _resample_isotropic(fixed, BLOCK_SPACING_MM)
    moving = _resample_soft_tissue(registered, fixed.grid.pad(BLOCK_SEARCH_VOXELS))
    if min(fixed.grid.shape) < BLOCK_VOXELS:
        return 0.0

    def split_blocks(array: Array, size: int = BLOCK_VOXELS) -> Array:
        return sliding_window_view(array, (size,) * 3)[::BLOCK_VOXELS, ::BLOCK_VOXELS, ::BLOCK_VOXELS]

    overlap_share = split_blocks(registered.grid.contains(fixed.grid.compute_centres_ras())).mean(
        axis=(3, 4, 5)
    )
    tissue_share = split_blocks(fixed.array > 0).mean(axis=(3, 4, 5))
    indices = np.argwhere((overlap_share >= 0.8) & (tissue_share >= 0.5))
    if len(indices) < BLOCK_COUNT_RANGE[0]:
        return 0.0
    templates = split_blocks(_filter_high_pass(fixed, BLOCK_HIGH_PASS_MM))
    search_regions = split_blocks(
        _filter_high_pass(moving, BLOCK_HIGH_PASS_MM), BLOCK_VOXELS + 2 * BLOCK_SEARCH_VOXELS
    )
    sampled = map(tuple, indices[:: -(-len(indices) // BLOCK_COUNT_RANGE[1])])
    return float(np.median([match_template(search_regions[i], templates[i]).max() for i in sampled]))
