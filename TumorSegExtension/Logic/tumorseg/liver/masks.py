"""From a lesion's CRF to its mask on the CT's voxels."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Corrections, Prompt, Vector
from tumorseg.imaging.volume import Volume
from tumorseg.inference.primal_dual import Solution
from tumorseg.liver.corrections import compute_correction_terms
from tumorseg.liver.ellipsoid import compute_box_membership
from tumorseg.liver.manifold.crf import CrfWeights
from tumorseg.liver.manifold.patches import WINDOW_HU
from tumorseg.liver.manifold.segmenter import RandomField
from tumorseg.measure.lesion import LesionSegmentation
from tumorseg.measure.table import Column

ENERGY = Column("crf_energy", "", "Energy of the CRF's labelling, for a model with several tumour classes")
BOUND = Column("crf_lower_bound", "", "No labelling has less energy than this")
MIN_COMPONENT_FRACTION = 0.15
"""Components smaller than this fraction of the largest are dropped."""
OUTSIDE_LOG_ODDS = -6.0


def solve_mask(
    field: RandomField,
    weights: CrfWeights,
    grid: Grid,
    box: Prompt | None,
    corrections: Corrections,
    threshold: float,
) -> LesionSegmentation | None:
    """Solve the CRF and interpolate its log-odds to the CT's voxels.

    Args:
        field: The lesion's CRF.
        weights: The weights of its terms.
        grid: The whole CT's grid, with the slice axis first.
        box: If a ``Box``, the mask stays within it, unless an include point lies outside.
        corrections: Hard constraints, within the field's region of interest.
        threshold: Tumour probability at the mask's boundary.

    Returns:
        The segmentation on a crop of ``grid``, or None if it is empty.
    """
    threshold_log_odds, roi = float(logit(threshold)), field.roi
    log_odds, solution = field.infer_log_odds(weights)
    is_allowed = roi.scale_space[1] > WINDOW_HU[0] + 0.5  # neither fat nor air
    if isinstance(box, Box):
        is_allowed &= compute_box_membership(box, roi.centres_ras, grid)
    if corrections:
        bounded = Volume(
            np.where(is_allowed, log_odds.array - threshold_log_odds, OUTSIDE_LOG_ODDS), log_odds.grid
        )
        offset, fixed_labels = compute_correction_terms(field, bounded, corrections)
        log_odds, solution = field.infer_log_odds(weights, offset, fixed_labels)
        is_allowed |= offset > 1
    excess_log_odds = np.minimum(log_odds.array - threshold_log_odds, np.where(is_allowed, np.inf, -1))
    margin = _clean_components(Volume(excess_log_odds, log_odds.grid), corrections)

    support = Volume(margin.array > OUTSIDE_LOG_ODDS / 2, margin.grid).crop_to_foreground() or margin
    points = np.vstack([support.grid.pad(1).compute_corners_ras(), *corrections.include_ras])
    crop = grid.crop(grid.compute_window(points))
    native_margin = margin.resample_to(crop).array.copy()
    for sign, points_ras in ((1, corrections.include_ras), (-1, corrections.exclude_ras)):
        for point in filter(crop.contains, points_ras):
            native_margin[tuple(crop.find_nearest_voxel(point))] = sign * 20
    if not (native_margin > 0).any():
        return None
    segmentation = LesionSegmentation(
        Volume(native_margin > 0, crop), Volume(expit(native_margin + threshold_log_odds), crop)
    )
    if field.log_probabilities.shape[1] == 2:
        return segmentation
    classes = _compute_classes(field, solution).resample_to(crop, order=0).array * (native_margin > 0)
    return replace(
        segmentation,
        classes=Volume(classes, crop),
        values={ENERGY: solution.energy, BOUND: solution.lower_bound},
    )


def _clean_components(margin: Volume, corrections: Corrections) -> Volume:
    """Remove small components of ``margin > 0`` and fill its holes, unless a correction point is in them."""
    values = margin.array.copy()

    def get_labels_at(labels: Array, points: tuple[Vector, ...]) -> Array:
        return labels[tuple(margin.grid.find_nearest_voxel(np.reshape(points, (-1, 3))).T)]

    components, count = ndimage.label(values > 0)
    if count > 1:
        sizes = np.bincount(components.ravel())
        is_dropped = sizes < MIN_COMPONENT_FRACTION * sizes[1:].max()
        is_dropped[[0, *get_labels_at(components, corrections.include_ras)]] = False
        values[is_dropped[components]] = -1
    background, count = ndimage.label(np.pad(values <= 0, 1, constant_values=True))
    if count > 1:
        background = background[1:-1, 1:-1, 1:-1]
        values[~np.isin(background, [0, 1, *get_labels_at(background, corrections.exclude_ras)])] = 1
    return Volume(values, margin.grid)


def _compute_classes(field: RandomField, solution: Solution) -> Volume:
    """Return each voxel's tumour class: the cut's, or the most probable one where that is background."""
    best_tumour_classes = field.log_probabilities[:, 1:].argmax(axis=1) + 1
    labels = np.where(solution.labels > 0, solution.labels, best_tumour_classes).astype(np.uint8)
    return Volume(labels[field.regions.labels], field.roi.grid)
