"""Training batches: warped real lesions, simulated lesions, and negatives."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from tumorseg.liver import encoding
from tumorseg.liver.encoding import PromptBatch, broadcast
from tumorseg.study.liver.network.prompts import draw_prompts
from tumorseg.study.liver.network.random_fields import (
    create_positions,
    draw_bernoulli,
    draw_indices,
    draw_log_uniform,
    draw_uniform,
)
from tumorseg.study.liver.network.scan_store import ScanStore, Warp, draw_warp
from tumorseg.study.liver.network.simulation import (
    ShapeLibrary,
    Slices,
    augment_intensity,
    simulate_lesion_change,
    simulate_other_body,
)
from tumorseg.study.liver.training_set import TrainingSet

REAL, SIMULATED, HEALTHY, OUTSIDE = range(4)
"""What a sample is centred on: a real lesion, a simulated one, healthy liver, or tissue outside the liver."""


@dataclass(frozen=True)
class SamplingConfig:
    crop_size: int
    source_weights: tuple[float, float, float, float]
    """In the order of ``REAL`` to ``OUTSIDE``."""
    large_probability: float
    """Of a simulated lesion with a radius of 18 to 70 mm."""
    min_gain: float


CONFIGS = {
    "lesion": SamplingConfig(encoding.VIEW_SIZE, (0.36, 0.44, 0.14, 0.06), 0.12, 0.55),
    "detector": SamplingConfig(32, (0.35, 0.42, 0.15, 0.08), 0.12, 0.5),
    "organ": SamplingConfig(40, (0.05, 0.4, 0.2, 0.35), 0.7, 0.1),
}


@dataclass(frozen=True, eq=False)
class Batch:
    inputs: Tensor
    """(batch, k, j, i, channel)."""
    targets: Tensor
    """(batch, k, j, i, 4): the shares of lesion, tumour and liver, and the weight in the loss."""
    presence: Tensor
    """(batch,): 1 if the prompt is on a lesion, 0 if not, and -1 if that is ambiguous."""
    positions: Tensor


@dataclass(frozen=True, eq=False)
class _Anchors:
    """What each sample of a batch shows at the origin of its augmented space."""

    source: Tensor
    scan_index: Tensor
    label: Tensor
    extent_mm: Tensor
    warp: Warp
    compute_distance: Callable[[Tensor], Tensor]
    radius_mm: Tensor
    is_uniform: Tensor
    """The scan is replaced by a uniform background, as in a phantom or a crop within the liver."""
    is_exophytic: Tensor
    slices: Slices
    is_thickened: Tensor


class BatchSampler:
    """Draws batches for one ``task``: "organ", "detector" or "lesion"."""

    def __init__(self, training_set: TrainingSet, task: str) -> None:
        self.task, self.config = task, CONFIGS[task]
        self.store = ScanStore(
            [scan for scan in training_set.scans if scan.has_lesion_labels or task == "organ"]
        )
        self.shapes = ShapeLibrary(training_set)
        self.scan_weights = self.store.spacing_mm[:, 0].clamp(min=2) ** -0.6
        self.scan_weights *= torch.where(self.store.has_lesion_labels, 1, 4)
        scan_index, size_weight = (
            self.store.lesions[:, 0].long(),
            (self.store.lesions[:, 6] / 12).clamp(max=1) ** 2,
        )
        scan_totals = (scan_index[:, None] == scan_index).float() @ size_weight
        self.lesion_weights = size_weight / scan_totals.clamp(min=1) ** 0.4

    def draw_batch(self, count: int) -> Batch:
        """Return ``count`` new samples."""
        anchors, size = self._draw_anchors(count), self.config.crop_size
        if self.task == "lesion":
            prompts, centre, fov_mm = self._draw_prompts(anchors)
        else:
            voxel_size = encoding.ORGAN_VOXEL_MM if self.task == "organ" else encoding.DETECTOR_VOXEL_MM
            fov_mm = torch.full((count,), size * voxel_size)
            centre = (
                draw_uniform(-1, 1, count, 3)
                * torch.maximum(0.36 * fov_mm, 0.45 * anchors.extent_mm)[:, None]
            )
        positions, voxel_mm = create_positions(centre, fov_mm, size), fov_mm / size
        hu, liver_hu, targets = self._render_views(anchors, positions, voxel_mm)
        presence = (anchors.source <= SIMULATED).float()
        if self.task == "organ":
            inputs = encoding.encode_organ_inputs(hu)
        elif self.task == "detector":
            inputs = encoding.encode_detector_inputs(hu, broadcast(liver_hu + 4 * torch.randn(count)), torch)
        else:
            slices = anchors.slices
            inputs = encoding.encode_lesion_inputs(
                hu, positions, prompts, voxel_mm, slices.spacing_mm, slices.origin_mm, torch
            )
            presence -= (presence == 0) * _touches_tumor(prompts, positions, targets[..., encoding.TUMOR])
        return Batch(inputs, targets, presence, positions)

    def _draw_anchors(self, count: int) -> _Anchors:
        store, rows = self.store, torch.arange(count)
        source = draw_indices(self.config.source_weights, count)
        is_real = source == REAL
        compute_distance, radius = self.shapes.draw_shapes(count, self.config.large_probability)
        real = store.lesions[draw_indices(self.lesion_weights, count)]
        scan_index = torch.where(is_real, real[:, 0].long(), draw_indices(self.scan_weights, count))
        site_kind = torch.where(
            (source == HEALTHY) & draw_bernoulli(0.35, count), 0, (source - 1).clamp(min=0)
        )
        sites = store.sites[
            scan_index[:, None], site_kind[:, None], torch.randint(store.sites.shape[2], (count, 4))
        ]
        preferred_depth = (source == SIMULATED) * (0.6 * radius + 1)
        site = sites[rows, torch.minimum(sites[..., 3], preferred_depth[:, None]).argmax(1), :3]
        extent = torch.where(is_real, real[:, 5], 2 * radius)
        warp = draw_warp(
            torch.where(is_real[:, None], real[:, 2:5], site), extent, is_anatomical=self.task == "organ"
        )
        extent = torch.where(is_real, extent / warp.scale.amin(1), extent)
        slice_mm, thick_mm = store.spacing_mm[scan_index, 0] / warp.scale[:, 0], draw_uniform(2.5, 7, count)
        is_thickened = draw_bernoulli(0.2, count) & (thick_mm > 1.6 * slice_mm) & (thick_mm < extent / 1.8)
        slices = Slices(
            torch.where(is_thickened, thick_mm, slice_mm),
            -warp.centre[:, 0] / warp.matrix[:, 0, 0],
            draw_uniform(0.45, 1, count),
            draw_uniform(0.3, 0.55, count),
        )
        is_uniform = ((source == SIMULATED) | (source == HEALTHY)) & draw_bernoulli(0.04, count)
        is_exophytic = draw_bernoulli(0.15, count) & (radius > 10)
        label = torch.where(is_real, real[:, 1], -1)
        return _Anchors(
            source,
            scan_index,
            label,
            extent,
            warp,
            compute_distance,
            radius,
            is_uniform,
            is_exophytic,
            slices,
            is_thickened,
        )

    def _sample_masks(self, anchors: _Anchors, positions: Tensor) -> tuple[Tensor, ...]:
        """Return scan coordinates; the shares of lesion, tumour and liver; and a mask of the scan."""
        coordinates = self.store.normalize_positions(
            anchors.scan_index, anchors.warp.map_positions(positions)
        )
        lesion, tumor, liver = self.store.sample_masks(anchors.scan_index, coordinates, anchors.label)
        is_uniform = broadcast(anchors.is_uniform)
        is_valid = (coordinates.abs().amax(-1) < 1) | is_uniform
        return coordinates, lesion, tumor * ~is_uniform, liver.maximum(is_uniform), is_valid

    def _draw_prompts(self, anchors: _Anchors) -> tuple[PromptBatch, Tensor, Tensor]:
        extent, source, size = anchors.extent_mm, broadcast(anchors.source), self.config.crop_size
        fov_mm = torch.maximum(1.35 * extent, extent + 1.2 * anchors.slices.spacing_mm)
        positions = create_positions(torch.zeros(len(extent), 3), fov_mm, size)
        _, lesion, _, liver, is_valid = self._sample_masks(anchors, positions)
        allowed = liver.maximum(broadcast(anchors.is_exophytic) | (source > SIMULATED))
        shape = (0.5 + anchors.compute_distance(positions) / broadcast(fov_mm / size)).clamp(0, 1) * allowed
        resample = anchors.slices.create_resampler(positions, torch.ones_like(anchors.is_thickened))
        mask = resample(torch.where(source == REAL, lesion, shape), is_label=True, is_nearest=True)
        mask = (
            torch.where((source == REAL) & broadcast(~anchors.is_thickened), lesion, mask) > 0.5
        ) & is_valid
        middle = slice(size // 2 - 1, size // 2 + 1)
        mask[:, middle, middle, middle] |= ~broadcast(mask.flatten(1).any(1))
        return draw_prompts(mask, positions)

    def _render_views(self, anchors: _Anchors, positions: Tensor, voxel_mm: Tensor) -> tuple[Tensor, ...]:
        """Return each view's HU, its parenchymal HU, and ``Batch.targets``."""
        count, is_simulated = len(positions), anchors.source == SIMULATED
        coordinates, lesion, tumor, liver, is_valid = self._sample_masks(anchors, positions)
        liver_hu = torch.where(
            anchors.is_uniform, draw_uniform(30, 150, count), self.store.liver_hu[anchors.scan_index]
        )
        hu = self.store.sample_hu(anchors.scan_index, coordinates, voxel_mm * anchors.warp.scale[:, 1])
        hu = torch.where(broadcast(anchors.is_uniform), broadcast(liver_hu), hu)
        strength = torch.where(anchors.is_uniform, draw_log_uniform(0.12, 1, count), 1)
        weight = is_valid.float()

        distance = torch.where(broadcast(is_simulated), anchors.compute_distance(positions), -1e3)
        neighbours = self._draw_neighbours(anchors, positions, distance)
        parenchyma = liver - tumor
        allowed = torch.where(
            distance > neighbours,
            parenchyma.maximum(broadcast(anchors.is_exophytic) * (1 - tumor)),
            parenchyma,
        )
        any_distance = torch.maximum(distance, neighbours)
        change = simulate_lesion_change(
            hu, liver_hu, any_distance, anchors.radius_mm, voxel_mm, strength**0.5
        )
        resample = anchors.slices.create_resampler(positions, ~anchors.is_thickened)
        hu = hu + resample(change * allowed)
        added_lesion, added_tumor = (
            resample((0.5 + field / broadcast(voxel_mm)).clamp(0, 1) * allowed, is_label=True)
            for field in (distance, any_distance)
        )
        lesion, tumor, liver = lesion + added_lesion, tumor + added_tumor, liver.maximum(added_tumor)

        if self.task == "organ":
            rows = slice(count // 8 or 1)
            hu[rows], liver[rows], weight[rows] = simulate_other_body(positions[rows]), 0, 1
        hu, liver_hu = augment_intensity(
            hu, liver, liver_hu, voxel_mm, strength, min_gain=self.config.min_gain
        )
        resample = anchors.slices.create_resampler(positions, anchors.is_thickened)
        targets = [resample(share.clamp(0, 1), is_label=True) for share in (lesion, tumor, liver)]
        hu = resample(hu)
        if self.task == "organ":
            hu, weight = _crop_randomly(hu, weight)
        return hu, liver_hu, torch.stack([*targets, weight], -1)

    def _draw_neighbours(self, anchors: _Anchors, positions: Tensor, distance: Tensor) -> Tensor:
        """Return the signed distance to further simulated lesions, which keep a gap from the first."""
        count, neighbours = len(positions), torch.full_like(distance, -1e3)
        is_detector = self.task == "detector"
        for _ in range({"organ": 1, "lesion": 2, "detector": 3}[self.task]):
            compute_distance, radius = self.shapes.draw_shapes(count, 0.0)
            gap_mm = (anchors.radius_mm + radius) * draw_uniform(0.75, 1.8, count)
            gap_mm += is_detector * draw_uniform(0, 30, count)
            shift = functional.normalize(torch.randn(count, 3), dim=1) * gap_mm[:, None]
            is_present = draw_bernoulli(0.5 if is_detector else 0.3, count) & (anchors.source == SIMULATED)
            field = compute_distance(positions - broadcast(shift))
            neighbours = torch.maximum(neighbours, torch.where(broadcast(is_present), field, -1e3))
        return torch.minimum(neighbours, -distance - broadcast(draw_uniform(1.5, 4, count)))


def _touches_tumor(prompts: PromptBatch, positions: Tensor, tumor: Tensor) -> Tensor:
    reach = prompts.half_size.norm(dim=1) + 4
    is_near = encoding.compute_norm(positions - broadcast(prompts.centre)) < broadcast(reach)
    return ((tumor * is_near).flatten(1).amax(1) > 0.5).float()


def _crop_randomly(hu: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Continue the values outwards from a random box, as inference does at the edge of a partial scan."""
    count, size = hu.shape[:2]
    axis = torch.arange(size)
    for probability in (0.2, 0.06, 0.06):
        low, high = (
            draw_bernoulli(probability, 2, count, 1) * draw_uniform(0, 0.45 * size, 2, count, 1)
        ).long()
        index = axis.clamp(low, size - 1 - high)[..., None, None]
        hu = hu.gather(1, index.expand_as(hu)).permute(0, 2, 3, 1)
        weight = (weight * (index == axis[:, None, None])).permute(0, 2, 3, 1)
    return hu, weight
