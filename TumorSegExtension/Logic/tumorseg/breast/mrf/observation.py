"""What the MRF observes for one prompt: the patch, its channels and their context."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from tumorseg.breast.contrast import (
    LesionContrast,
    compute_window_shape,
    encloses_voxel,
    estimate_lesion_contrast,
    fill_holes,
)
from tumorseg.breast.model import BreastModel
from tumorseg.breast.mrf.channels import (
    SLOPES,
    compute_context_features,
    compute_paper_channels,
    compute_scale_free_channels,
    compute_tissue_floor,
)
from tumorseg.breast.mrf.graph import SuperpixelGraph, build_slice_graph
from tumorseg.breast.search import (
    PhasePatch,
    compute_search_mask,
    create_cube,
    create_search_box,
    rasterize_box,
    read_patch,
)
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Point, Prompt, to_vector
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume

PAPER_SUPERPIXELS = 100
"""On each slice."""
ANCHOR_MM = 3.0
"""The thickness of a line or a point."""
POINT_SEARCH_MM = (50.0, 120.0)
"""Sides of the cubes in which the extent of a point's lesion is estimated, in turn."""
POINT_SEARCH_VOXELS = 45_000
RIM_SEARCH_FRACTION = 0.72
"""A point may lie in a dark core: a rim around it is sought in this share of the cube's side."""
EDGE_LEVEL, EDGE_WIDTH_MM = 0.3, 6.0
"""A lesion's edge enhances by that fraction of its level, up to this far beyond the thresholded lesion."""
LOBE_GAP_MM, LOBE_LEVEL = 12.0, 0.9
"""Connected parts are lobes of one lesion if their cores are this close and enhance that much of its own."""
MARGIN_MM = 7.0
"""Around a lesion whose extent is roughly known."""


@dataclass(frozen=True)
class SearchTarget:
    prompt: Prompt
    box: Box
    """Holds the whole lesion."""
    anchor: Box
    """The lesion reaches into this."""


@dataclass(frozen=True, eq=False)
class ChannelObservation:
    target: SearchTarget
    patch: PhasePatch
    contrast: LesionContrast
    channels: dict[str, Array]
    image: Grid
    superpixels: SuperpixelGraph | None = None
    """The paper's, over which its channels are averaged."""

    @cached_property
    def search_mask(self) -> Array:
        """(k, j, i) boolean array: the voxels that may belong to the lesion."""
        mask = rasterize_box(self.patch.box, self.patch.grid) | self.contrast.initial_mask
        if isinstance(self.target.prompt, Box):
            mask &= compute_search_mask(self.target.prompt, self.image, self.patch.grid)
        return mask

    def compute_context(self) -> Array:
        """Return the context features as a (CONTEXT_FEATURES, voxels) array."""
        features = compute_context_features(
            self.patch, self.contrast, self.channels, self.target.prompt, self.image
        )
        stacked = np.empty((len(features), *self.patch.grid.shape), np.float32)
        for row, feature in zip(stacked, features, strict=True):
            row[...] = feature
        return stacked.reshape(len(features), -1)

    def compute_evidence(self, model: BreastModel) -> Array:
        """Return (k, j, i) log odds of tumour. Under eq. 5 the channels' log ratios add."""
        ratios = np.array(
            [mixture.compute_log_ratio(self.channels[mixture.channel]).ravel() for mixture in model.mixtures]
        )
        if model.context:
            log_odds = model.context.logits(np.concatenate([self.compute_context(), ratios]).T)
        else:
            log_odds = ratios.sum(axis=0)
        return log_odds.reshape(self.patch.grid.shape)


def locate_target(series: DynamicSeries, prompt: Prompt, floor: float) -> SearchTarget:
    """Determine the box in which a prompt's lesion is sought.

    Args:
        series: The exam.
        prompt: For a point, the lesion's extent is estimated by a threshold.
        floor: The minimum divisor of eq. 8, from ``compute_signal_floor``.
    """
    if isinstance(prompt, Point):
        return _locate_point_target(series, prompt, floor)
    anchor = _create_line_anchor(prompt) if isinstance(prompt, Line) else prompt
    return SearchTarget(prompt, create_search_box(prompt, series.grid), anchor)


def observe_target(
    series: DynamicSeries,
    target: SearchTarget,
    floor: float,
    *,
    post_phases: int | None,
    single_slice: bool = False,
) -> ChannelObservation:
    """Read a target's patch and compute its channels.

    Args:
        series: The exam.
        target: From ``locate_target``.
        floor: The minimum divisor of eq. 8, from ``compute_signal_floor``.
        post_phases: The number of phases of the paper's channels; None for the scale-free channels.
        single_slice: Whether to read only the slice through the target's centre.

    Raises:
        InputError: If a phase is not finite in the patch.
    """
    patch = read_patch(series, target.box, single_slice=single_slice)
    contrast = estimate_lesion_contrast(patch, target.anchor, floor)
    if post_phases is None:
        return ChannelObservation(
            target, patch, contrast, compute_scale_free_channels(contrast, patch.grid), series.grid
        )
    used, elapsed = select_model_phases(series, post_phases), series.compute_elapsed_s()
    pre = patch.signal[0]
    # This limits the floor, since unsuppressed fat is brighter than the lesion.
    lesion_signal = max(float(np.median(pre[contrast.initial_mask])), floor)
    elapsed = None if elapsed is None else elapsed[used - 1]
    channels = compute_paper_channels(
        patch.signal[[0, *used]], elapsed, min(compute_tissue_floor(pre, floor), lesion_signal)
    )
    graph = build_slice_graph(contrast.early_fine, PAPER_SUPERPIXELS, patch.grid.spacing_mm)
    averaged = {name: graph.regions.mean(values)[graph.regions.labels] for name, values in channels.items()}
    return ChannelObservation(target, patch, contrast, averaged, series.grid, graph)


def select_model_phases(series: DynamicSeries, post_phases: int) -> Array:
    """Return the indices of ``post_phases`` phases, evenly spread over the post-contrast ones."""
    return np.rint(np.linspace(1, len(series.phases) - 1, post_phases)).astype(int)


def check_model(series: DynamicSeries, model: BreastModel) -> tuple[str, ...]:
    """Check that a model of the paper's channels can serve an exam.

    Returns:
        A note that lists the phases read, if the exam has more than the model.

    Raises:
        InputError: If the exam has too few phases, or lacks the times that the model's slopes need.
    """
    post_phase_count, required_count = len(series.phases) - 1, model.post_phases
    if required_count is None:
        return ()
    if post_phase_count < required_count:
        raise InputError(
            f"The exam has {post_phase_count} post-contrast phases, but this model was trained on "
            f"{required_count}. Use the default preset, which takes any number."
        )
    if series.times_s is None and set(model.channels) & set(SLOPES):
        raise InputError(
            "The phase times are unknown, and this model's slopes need them. "
            "Give the times, or use the default preset."
        )
    listed = ", ".join(map(str, select_model_phases(series, required_count)))
    return (
        f"The model was trained on {required_count} post-contrast phases, so it outlines on phases {listed}.",
    ) * (post_phase_count > required_count)


def add_margin(box: Box) -> Box:
    """Return ``box`` with ``MARGIN_MM`` added at each face."""
    return replace(box, size_mm=to_vector(np.add(box.size_mm, 2 * MARGIN_MM)))


def _create_line_anchor(line: Line) -> Box:
    direction = np.subtract(line.end_ras, line.start_ras)
    axes = np.linalg.svd(direction[None])[2]
    return Box(line.centre_ras, (line.length_mm, ANCHOR_MM, ANCHOR_MM), tuple(map(to_vector, axes)))


def _locate_point_target(series: DynamicSeries, point: Point, floor: float) -> SearchTarget:
    """Estimate the extent of the enhancing tissue at or around a point, by thresholding a coarse grid."""
    target, cut_off = None, True
    for side_mm in POINT_SEARCH_MM:
        patch = read_patch(series, create_cube(point, side_mm, series.grid), voxels=POINT_SEARCH_VOXELS)
        contrast = estimate_lesion_contrast(
            patch, create_cube(point, RIM_SEARCH_FRACTION * side_mm, series.grid), floor
        )
        clicked = tuple(patch.grid.find_nearest_voxel(point.centre_ras))
        if not (
            surrounded := encloses_voxel(contrast.initial_mask, clicked)
            or _is_in_dim_edge(contrast, clicked, patch.grid)
        ):
            if not cut_off:
                break
            contrast = estimate_lesion_contrast(patch, create_cube(point, ANCHOR_MM, series.grid), floor)
        target, extent_from_point_mm = _estimate_point_extent(point, patch, contrast, series.grid)
        cut_off = extent_from_point_mm >= side_mm / 2 - ANCHOR_MM
        if not cut_off and (surrounded or contrast.is_enhancing):
            break
    assert target is not None
    return target


def _is_in_dim_edge(contrast: LesionContrast, voxel: tuple[int, ...], grid: Grid) -> bool:
    """Test whether a short path of weakly enhancing tissue joins ``voxel`` to the thresholded lesion."""
    distances_mm = np.linalg.norm(grid.compute_centres_ras() - grid.to_ras(voxel), axis=-1)
    labels = ndimage.label((contrast.early_fine >= EDGE_LEVEL) & (distances_mm <= EDGE_WIDTH_MM))[0]
    return bool(labels[voxel] and contrast.initial_mask[labels == labels[voxel]].any())


def _estimate_point_extent(
    point: Point, patch: PhasePatch, contrast: LesionContrast, image: Grid
) -> tuple[SearchTarget, float]:
    """Return the target around the initial estimate, and that estimate's extent from the point."""
    grid = patch.grid
    filled_mask = fill_holes(contrast.initial_mask, grid)
    cores = ndimage.minimum_filter(
        filled_mask, compute_window_shape(ANCHOR_MM + 1, grid)
    )  # drops the vessels
    labels, count = ndimage.label(cores)
    clicked = tuple(grid.find_nearest_voxel(point.centre_ras))
    label = labels[clicked] or labels[contrast.seed]
    if label and contrast.initial_mask[clicked]:
        levels = np.append(-np.inf, ndimage.mean(contrast.early_fine, labels, np.arange(count) + 1))
        cores &= (levels >= min(LOBE_LEVEL * levels[label], levels[label]))[labels]
        groups = ndimage.label(ndimage.maximum_filter(cores, compute_window_shape(LOBE_GAP_MM, grid)))[0]
        filled_mask = cores & (groups == groups[labels == label][0])
    blob = Volume(filled_mask, grid).crop_to_foreground()
    assert blob is not None
    box = Box.from_grid(blob.grid)
    extent_from_point_mm = np.abs(
        (box.get_extreme_points_ras() - point.centre_ras) @ np.array(box.axes_ras).T
    ).max()
    box = add_margin(box)
    seed = (
        Point(to_vector(patch.grid.to_ras(contrast.seed)))
        if rasterize_box(box, patch.grid)[contrast.seed]
        else point
    )
    return SearchTarget(point, box, create_cube(seed, ANCHOR_MM, image)), float(extent_from_point_mm)
