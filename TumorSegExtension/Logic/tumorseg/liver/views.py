"""The lesion network applied to one prompt, through cubic views that follow the lesion's size."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import NO_CORRECTIONS, Box, Corrections, Line, Point, Prompt
from tumorseg.imaging.resampling import resample_by_averaging
from tumorseg.imaging.volume import Volume
from tumorseg.inference.unet import UNet
from tumorseg.liver import encoding
from tumorseg.liver.ellipsoid import Ellipsoid, create_prompt_ellipsoid, fit_ellipsoid
from tumorseg.liver.encoding import FOV_PER_EXTENT, FOV_RANGE_MM, VIEW_SIZE, PromptBatch, PromptKind

MAX_REFINEMENTS = 3
MIN_PRESENCE = 0.5
WIDE_VIEW_EXTENT_MM = 35.0
"""A clicked lesion at least this large is followed from the wide view; a smaller one from the narrow view."""
PROMPT_WEIGHT = 0.6
"""How far the boundary's level moves from the network's towards the one that the prompt's size implies."""
MAX_PROMPT_OFFSET = 3.0
"""In log-odds, so that a sharp edge stays where it is."""
TYPICAL_BOX_FILL = 0.123
"""The share of a box that its lesion fills. A lesion under a third of that lies in a loose box."""
_CONNECTIVITY = np.ones((3, 3, 3), bool)


@dataclass(frozen=True, eq=False)
class LesionView:
    """The lesion network's ``Localization``: its outputs in one cube, parallel to ``ct``."""

    network: UNet
    ct: Volume
    prompt: Prompt
    corrections: Corrections
    centre_mm: Array
    """Along the axes of ``ct``, from its first voxel."""
    fov_mm: float
    presence_offset: float = 0.0
    """Log-odds from other evidence, which add to the network's own for the presence of a lesion."""

    @cached_property
    def grid(self) -> Grid:
        factors = self.fov_mm / VIEW_SIZE / self.ct.grid.spacing_mm
        first = self.centre_mm / self.ct.grid.spacing_mm - factors * (VIEW_SIZE - 1) / 2
        return Grid.from_steps(
            [VIEW_SIZE] * 3, self.ct.grid.steps_mm * factors[:, None], self.ct.grid.to_ras(first)
        )

    @cached_property
    def logits(self) -> Array:
        """(channel, k, j, i)."""
        grid, voxel_mm = self.ct.grid, np.array([self.fov_mm / VIEW_SIZE], np.float32)
        steps = np.moveaxis(np.indices((VIEW_SIZE,) * 3, np.float32), 0, -1)[None] - (VIEW_SIZE - 1) / 2
        positions = steps * voxel_mm + self.centre_mm.astype(np.float32)
        hu = resample_by_averaging(self.ct, self.grid, encoding.WINDOW_HU)[None]
        slice_mm = grid.spacing_mm[:1].astype(np.float32)
        prompts = _encode_prompt(self.prompt, grid)
        inputs = encoding.encode_lesion_inputs(hu, positions, prompts, voxel_mm, slice_mm, 0 * slice_mm, np)
        for channel, points_ras in (
            (encoding.INCLUDE_CHANNEL, self.corrections.include_ras),
            (encoding.EXCLUDE_CHANNEL, self.corrections.exclude_ras),
        ):
            for point in _convert_positions(points_ras, grid):
                inputs[..., channel] = np.maximum(
                    inputs[..., channel], encoding.encode_point(positions, point[None], voxel_mm, np)
                )
        return np.moveaxis(self.network.compute_logits(inputs[0].astype(np.float32)), -1, 0).copy()

    @cached_property
    def prompt_offset(self) -> float:
        """Log-odds that move the boundary towards a line's ends, or towards the volume that a box implies.

        Readers differ in how generously they segment a faint edge, and only the prompt shows that.
        """
        log_odds, prompt, level = self.log_odds, self.prompt, 0.0
        if isinstance(prompt, Line):
            level = float(Volume(log_odds, self.grid).sample_points(prompt.get_extreme_points_ras()).mean())
        elif isinstance(prompt, Box) and prompt.find_flat_side(self.ct.grid) is None:
            expected_count = TYPICAL_BOX_FILL * np.prod(prompt.size_mm) / self.grid.voxel_volume_mm3
            (centre_mm,) = _convert_positions(prompt.centre_ras, self.ct.grid)
            is_first_view = np.array_equal(centre_mm, self.centre_mm)
            if is_first_view and self.mask.sum() >= expected_count / 3:
                level = float(np.quantile(log_odds, max(0, 1 - expected_count / log_odds.size)))
        return float(np.clip(-PROMPT_WEIGHT * level, -MAX_PROMPT_OFFSET, MAX_PROMPT_OFFSET))

    @cached_property
    def log_odds(self) -> Array:
        """Of the prompted lesion: never all negative, and without components that no point is in."""
        is_inside = self._compute_image_mask()
        log_odds = self.logits[encoding.LESION]
        log_odds = log_odds + max(0, 1 - log_odds[is_inside].max())
        labels, count = ndimage.label((log_odds > 0) & is_inside, _CONNECTIVITY)
        if count == 1:
            return log_odds
        prompt_points = [self.prompt.centre_ras] if isinstance(self.prompt, Point) else []
        clicked, included = (
            labels[tuple(self.grid.find_nearest_voxel(np.reshape(points, (-1, 3))).T)]
            for points in (prompt_points, self.corrections.include_ras)
        )
        main = (
            clicked[0]
            if clicked.any()
            else np.bincount(labels[labels > 0], expit(log_odds[labels > 0])).argmax()
        )
        return np.where(np.isin(labels, np.r_[0, main, included]), log_odds, -1 - MAX_PROMPT_OFFSET)

    def _compute_image_mask(self) -> Array:
        """Return which voxels of the view lie in the CT, beyond which its edge is merely continued."""
        half_mm = self.ct.grid.spacing_mm * self.ct.grid.shape / 2
        axis = (np.arange(VIEW_SIZE) - (VIEW_SIZE - 1) / 2) * self.fov_mm / VIEW_SIZE
        offsets = (self.centre_mm + self.ct.grid.spacing_mm / 2 - half_mm)[:, None] + axis
        k, j, i = np.abs(offsets) <= half_mm[:, None] + self.fov_mm / VIEW_SIZE / 2
        return k[:, None, None] & j[:, None] & i

    @cached_property
    def mask(self) -> Array:
        return (self.log_odds > 0) & self._compute_image_mask()

    @cached_property
    def _voxels_ras(self) -> Array:
        return self.grid.to_ras(np.argwhere(self.mask))

    @cached_property
    def ellipsoid(self) -> Ellipsoid:
        if isinstance(self.prompt, Line) and not self.corrections:
            return self.prompt_ellipsoid
        return fit_ellipsoid(self._voxels_ras, np.ones(len(self._voxels_ras)), self.ct.grid)

    @cached_property
    def prompt_ellipsoid(self) -> Ellipsoid:
        if isinstance(self.prompt, Point):
            return self.ellipsoid
        ellipsoid = create_prompt_ellipsoid(self.prompt, self.ct.grid)
        is_loose = isinstance(self.prompt, Box) and self.ellipsoid.radius_mm < 0.7 * ellipsoid.radius_mm
        return self.ellipsoid if is_loose else ellipsoid

    @property
    def support_ras(self) -> Array:
        is_near = (self.log_odds + max(0, self.prompt_offset) > 0) & self._compute_image_mask()
        return self.grid.to_ras(np.argwhere(is_near))

    def _pool_channel(self, channel: int) -> float:
        weights = expit(self.log_odds) * self._compute_image_mask()
        return float(expit(np.average(self.logits[channel], weights=weights)))

    @cached_property
    def presence(self) -> float:
        """The probability that the prompt is on a lesion."""
        return float(expit(logit(self._pool_channel(encoding.PRESENCE)) + self.presence_offset))

    @property
    def liver_probability(self) -> float:
        """That the lesion lies in the liver, judged from this view alone."""
        return self._pool_channel(encoding.LIVER)

    @property
    def is_present(self) -> bool:
        return self.presence >= MIN_PRESENCE

    @property
    def confidence(self) -> float:
        return self._pool_channel(encoding.QUALITY) * self.presence

    def sample_outputs(self, grid: Grid) -> list[Array]:
        """Return the (k, j, i) lesion log-odds, then the tumour and liver features, resampled to ``grid``."""
        outputs = (
            self.log_odds + self.prompt_offset,
            *np.tanh(self.logits[[encoding.TUMOR, encoding.LIVER]] / 3),
        )
        return [resample_by_averaging(Volume(output, self.grid), grid, (-12, 12)) for output in outputs]

    def apply_corrections(self, corrections: Corrections) -> "LesionView":
        """Return a view with the points as input channels, enlarged if an include point needs it."""
        view = replace(self, corrections=corrections)
        offsets_mm = _convert_positions(corrections.include_ras, self.ct.grid) - self.centre_mm
        if (np.abs(offsets_mm) > 0.4 * self.fov_mm).any():
            view = view.enclose_points(np.vstack([self._voxels_ras, corrections.include_ras]))
        return view.refine_view()

    def enclose_points(self, points_ras: Array) -> "LesionView":
        """Return the view that suits a lesion made of the (N, 3) points."""
        positions = _convert_positions(points_ras, self.ct.grid)
        low, high = positions.min(axis=0), positions.max(axis=0)
        fov_mm = float(
            np.clip(FOV_PER_EXTENT * ((high - low).max() + self.fov_mm / VIEW_SIZE), *FOV_RANGE_MM)
        )
        centre = (low + high) / 2
        if isinstance(self.prompt, Point):
            (click,) = _convert_positions(self.prompt.centre_ras, self.ct.grid)
            centre = click + np.clip(centre - click, -0.3 * fov_mm, 0.3 * fov_mm)
        return replace(self, centre_mm=centre, fov_mm=fov_mm)

    def refine_view(self) -> "LesionView":
        """Return a view that neither cuts the lesion off nor shows it much too small."""
        view, is_point = self, isinstance(self.prompt, Point)
        for _ in range(MAX_REFINEMENTS):
            refined = view.enclose_points(view._voxels_ras)
            ratio = refined.fov_mm / view.fov_mm
            is_cut_off = view.mask.sum() > view.mask[1:-1, 1:-1, 1:-1].sum() and ratio > 1
            is_too_small = ratio < (0.75 if is_point else 0.65) and not view.corrections
            if not (is_cut_off or is_too_small or (is_point and ratio > 1.3)):
                break
            view = refined
        return view


def locate_lesion(network: UNet, ct: Volume, prompt: Prompt) -> LesionView:
    """Run the lesion network on one prompt.

    Args:
        network: The lesion network.
        ct: In HU, with the slice axis first.
        prompt: A line, box or point within ``ct``.

    Returns:
        The last view, which frames the lesion.
    """
    (centre_mm,) = _convert_positions(prompt.centre_ras, ct.grid)

    def create_view(fov_mm: float) -> LesionView:
        return LesionView(network, ct, prompt, NO_CORRECTIONS, centre_mm, float(fov_mm))

    if not isinstance(prompt, Point):
        return create_view(encoding.compute_initial_fov(_encode_prompt(prompt, ct.grid), np)[0]).refine_view()
    narrow, wide = map(create_view, encoding.POINT_FOVS_MM)
    is_large = wide.is_present and np.ptp(wide.support_ras, axis=0).max() >= WIDE_VIEW_EXTENT_MM
    return (wide if is_large else narrow).refine_view()


def _convert_positions(points_ras: object, grid: Grid) -> Array:
    """Return (N, 3) millimetres along the axes of ``grid``, from its first voxel."""
    return (grid.to_index(np.asarray(points_ras).reshape(-1, 3)) * grid.spacing_mm).astype(np.float32)


def _encode_prompt(prompt: Prompt, grid: Grid) -> PromptBatch:
    kind, half_size, axes = PromptKind.POINT, np.zeros(3), np.eye(3)
    if isinstance(prompt, Line):
        kind, half_size = (
            PromptKind.LINE,
            np.diff(_convert_positions(prompt.get_extreme_points_ras(), grid), axis=0)[0] / 2,
        )
    elif isinstance(prompt, Box):
        kind, half_size = PromptKind.BOX, np.divide(prompt.size_mm, 2)
        axes = prompt.axes_ras @ grid.inverse_steps * grid.spacing_mm
        if (flat_side := prompt.find_flat_side(grid)) is not None:
            kind, half_size[flat_side] = PromptKind.FLAT_BOX, 0
    centre = _convert_positions(prompt.centre_ras, grid)
    return PromptBatch(
        np.array([kind]), centre, half_size[None].astype(np.float32), axes[None].astype(np.float32)
    )
