"""The methods that the breast paper compares with, and a plain threshold. Each outlines within a box."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, ndimage, spatial, special
from skimage.filters import threshold_otsu

from tumorseg.analysis.breast import segment_breast
from tumorseg.breast.kinetics.enhancement import (
    WASH_OUT,
    compute_enhancement,
    compute_signal_floor,
    create_enhancement_column,
)
from tumorseg.breast.model import BreastModel
from tumorseg.breast.mrf.channels import compute_paper_channels, compute_tissue_floor
from tumorseg.breast.search import PhasePatch, blur_gaussian, rasterize_box, read_patch
from tumorseg.files.models import resolve_model
from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Box, Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.supervoxels import Supervoxels, compute_supervoxels
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import LesionSegmentation

Method = Callable[[DynamicSeries, Box], LesionSegmentation | None]

OTSU_BLUR_MM = 1.0
FCM_ITERATIONS, FCM_IMPROVEMENT = 100, 1e-5
CUT_NODES = 1000
CUT_WIDTH_FRACTION, CUT_REACH_FRACTION = 0.5, 0.25
"""Widths of the affinity: in enhancement, as a share of its spread; in space, of the box's longest side."""


def segment_otsu(series: DynamicSeries, box: Box) -> LesionSegmentation | None:
    """Segment by Otsu's threshold on the smoothed first subtraction.

    Args:
        series: The exam.
        box: The region to segment.

    Returns:
        The segmentation on the image's voxels, or None if it is empty.
    """
    patch, within = _read_box(series, box)
    values = blur_gaussian(patch.signal[1] - patch.signal[0], OTSU_BLUR_MM, patch.grid)[within]
    return _create_outline(patch, within, _scale_scores(values, threshold_otsu(values)), largest=False)


def segment_fcm(series: DynamicSeries, box: Box) -> LesionSegmentation | None:
    """Segment by fuzzy C-means (eq. 18-19) on E1 and WOS, and keep the largest component.

    WOS is per minute, or per phase without times.

    Args:
        series: The exam.
        box: The region to segment.

    Returns:
        The segmentation on the image's voxels, or None if it is empty.
    """
    patch, within = _read_box(series, box)
    elapsed = series.compute_elapsed_s()
    steps = np.arange(1.0, len(series.phases)) if elapsed is None else elapsed / 60
    channels = compute_paper_channels(patch.signal[:, within], steps, _compute_floor(series, patch, within))
    features = np.array([channels[create_enhancement_column(1).name], channels[WASH_OUT.name]])
    return _create_outline(patch, within, compute_fuzzy_membership(features), largest=True)


def segment_fcm_variance(series: DynamicSeries, box: Box) -> LesionSegmentation | None:
    """Segment by fuzzy C-means on each kinetic curve's variance, and keep the largest component.

    Args:
        series: The exam.
        box: The region to segment.

    Returns:
        The segmentation on the image's voxels, or None if it is empty.
    """
    patch, within = _read_box(series, box)
    curves = np.pad(
        compute_enhancement(patch.signal[:, within], _compute_floor(series, patch, within)), ((1, 0), (0, 0))
    )
    return _create_outline(patch, within, compute_fuzzy_membership(curves.var(axis=0)[None]), largest=True)


def segment_normalised_cuts(series: DynamicSeries, box: Box) -> LesionSegmentation | None:
    """Segment by normalised cuts (eq. 17) on E1. Unlike in the paper, the nodes are supervoxels.

    Args:
        series: The exam.
        box: The region to segment.

    Returns:
        The segmentation on the image's voxels, or None if it is empty.
    """
    patch, within = _read_box(series, box)
    first = compute_enhancement(patch.signal[:2], _compute_floor(series, patch, within))[0]
    first = np.clip(first, *np.percentile(first[within], (0.5, 99.5)))
    spread = float(first[within].std())
    if not spread:
        return None
    blurred = blur_gaussian(first, OTSU_BLUR_MM, patch.grid)
    count = round(CUT_NODES / within.mean())
    labels = compute_supervoxels(blurred, count, contrast=spread, spacing=patch.grid.spacing_mm).labels
    regions = Supervoxels.from_labels(
        labels[within][None, None]
    )  # or the cut could split off what lies outside
    if regions.count < 2:
        return None
    values, centres = (
        regions.mean(subtraction[within][None, None])
        for subtraction in (first, patch.grid.compute_centres_ras())
    )
    features = np.column_stack(
        [values / (CUT_WIDTH_FRACTION * spread), centres / (CUT_REACH_FRACTION * max(box.size_mm))]
    )
    scores, level = solve_normalised_cut(
        np.exp(-spatial.distance.cdist(features, features, "sqeuclidean") / 2) + 1e-6
    )
    sign = 1 if values[scores > level].mean() > values[scores <= level].mean() else -1
    return _create_outline(
        patch, within, _scale_scores(sign * scores[regions.labels.ravel()], sign * level), largest=False
    )


def compute_fuzzy_membership(features: Array) -> Array:
    """Eq. 18-19 for two clusters and b = 2: each of (d, N) points' membership of the higher cluster."""
    points = features.astype(float)
    member = (points[0] > points[0].mean()).astype(float)
    objective = np.inf
    for _ in range(FCM_ITERATIONS if member.any() else 0):
        weights = np.array([1 - member, member]) ** 2
        centres = weights @ points.T / weights.sum(axis=1, keepdims=True)
        low, high = (np.square(points - centre[:, None]).sum(axis=0) for centre in centres)
        member = low / (low + high)
        previous, objective = objective, weights[0] @ low + weights[1] @ high
        if previous - objective < FCM_IMPROVEMENT:
            break
    return member


def solve_normalised_cut(affinity: Array) -> tuple[Array, float]:
    """Return the generalised eigenvector that relaxes eq. 17, and the threshold with the lowest cut cost."""
    degree = affinity.sum(axis=1)
    second = [len(degree) - 2] * 2
    scores = linalg.eigh(affinity / np.sqrt(np.outer(degree, degree)), subset_by_index=second)[1][
        :, 0
    ] / np.sqrt(degree)
    order = scores.argsort()
    volume = degree[order].cumsum()[:-1]
    cut = volume - affinity[np.ix_(order, order)].cumsum(axis=0).cumsum(axis=1).diagonal()[:-1]
    best = int(np.argmin(cut / volume + cut / (degree.sum() - volume)))
    return scores, float(scores[order[best : best + 2]].mean())


def segment_mrf(series: DynamicSeries, prompt: Prompt, *, model: BreastModel) -> LesionSegmentation | None:
    """Segment ``prompt`` by the MRF with ``model``; None if it finds no lesion."""
    return segment_breast(series, [prompt], model=model).outlines.get(1)


def _segment_with_preset(
    series: DynamicSeries, box: Box, *, preset: str, single: bool = False
) -> LesionSegmentation | None:
    model = resolve_model(BreastModel, None, preset)
    return segment_mrf(series, box, model=model.reduce_to_single_channel() if single else model)


METHODS: dict[str, Method] = {
    "otsu": segment_otsu,
    "fcm": segment_fcm,
    "fcm_variance": segment_fcm_variance,
    "normalised_cuts": segment_normalised_cuts,
}
"""The methods that need no training."""
ALL_METHODS: dict[str, Method] = {
    "default": partial(_segment_with_preset, preset="default"),
    "published": partial(_segment_with_preset, preset="published"),
    "single_channel_mrf": partial(_segment_with_preset, preset="published", single=True),
    **METHODS,
}
"""With the MRFs of the shipped models."""


def _read_box(series: DynamicSeries, box: Box) -> tuple[PhasePatch, Array]:
    patch = read_patch(series, box, voxels=None)
    return patch, rasterize_box(box, patch.grid)


def _compute_floor(series: DynamicSeries, patch: PhasePatch, within: Array) -> float:
    return compute_tissue_floor(patch.signal[0][within], compute_signal_floor(series))


def _scale_scores(scores: Array, level: float) -> Array:
    """Scores in the same order, as values from 0 to 1 that pass one half at ``level``."""
    return special.expit((scores - level) / (2 * scores.std() or 1))


def _create_outline(
    patch: PhasePatch, within: Array, scores: Array, *, largest: bool
) -> LesionSegmentation | None:
    probability = np.zeros(within.shape, np.float32)
    probability[within] = scores
    mask = probability > 0.5
    if not mask.any():
        return None
    if largest:
        labels = ndimage.label(mask)[0]
        mask = labels == np.bincount(labels[mask]).argmax()
    outlined, scored = (
        Volume(array, patch.grid).reorient_like(patch.native) for array in (mask, probability)
    )
    return LesionSegmentation(outlined, scored)
