"""The voxels around a lesion, their supervoxels, and the lifted features from which subspaces are made."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.supervoxels import Supervoxels, compute_supervoxels
from tumorseg.imaging.volume import Volume
from tumorseg.liver.ellipsoid import Ellipsoid, EllipsoidSource
from tumorseg.liver.manifold.patches import WINDOW_HU, Patch, estimate_liver_hu

VOXELS_PER_SUPERVOXEL = 12
MAX_SUPERVOXELS = 2000
CLIQUE_SIZES = (6, 24)
"""Supervoxels in a clique, at each of the two scales."""
CONSTANT_FEATURE = 5.0
"""The lift. Without it, a span could not distinguish dark from bright."""
FEATURE_COUNT = 26
_LOG_ODDS_BINS = np.array([-6, -2.5, 0, 2.5, 6], np.float32)


@dataclass(frozen=True, eq=False)
class RegionOfInterest:
    """The downsampled CT around one lesion's ellipsoid."""

    patch: Patch
    ellipsoid: Ellipsoid
    per_slice: bool
    """Use the paper's superpixels in each slice, not supervoxels."""

    @property
    def grid(self) -> Grid:
        return self.patch.fine.grid

    @cached_property
    def centres_ras(self) -> Array:
        return self.grid.compute_centres_ras()

    @cached_property
    def local_coordinates(self) -> Array:
        """(3, k, j, i) voxel centres, in coordinates in which the ellipsoid is the unit ball."""
        return np.moveaxis(self.ellipsoid.to_local(self.centres_ras), -1, 0).astype(np.float32, order="C")

    @cached_property
    def relative_radius(self) -> Array:
        """(k, j, i) distance from the ellipsoid's centre; 1 on its surface."""
        return np.sqrt(np.square(self.local_coordinates).sum(axis=0))

    @cached_property
    def scale_space(self) -> tuple[Array, Array, Array]:
        """The CT in HU at three Gaussian scales, finest first."""
        return self.patch.soft.array, self.patch.smooth.array, self.patch.blur_gaussian(2.8)

    @cached_property
    def noise_hu(self) -> float:
        return float(np.median(np.abs(self.patch.fine.array - self.scale_space[1]).ravel()[::7])) + 0.5

    def create_supervoxels(self, initial_log_odds: Array) -> Supervoxels:
        """Oversegment along the edges of the CT and, unless ``per_slice``, of the (k, j, i) log-odds."""
        count = initial_log_odds.size // VOXELS_PER_SUPERVOXEL
        image = self.scale_space[0] / (8 + self.noise_hu)
        if not self.per_slice:
            image = np.stack([image, np.clip(initial_log_odds, -4, 4) / 2], axis=-1)
            return compute_supervoxels(
                image, min(count, MAX_SUPERVOXELS), contrast=1.5, spacing=self.grid.spacing_mm, iterations=3
            )
        slices = [compute_supervoxels(plane[None], count // len(image), contrast=1.5) for plane in image]
        first_labels = np.cumsum([0, *(superpixels.count for superpixels in slices)])
        return Supervoxels(
            np.concatenate(
                [
                    superpixels.labels + first_label
                    for superpixels, first_label in zip(slices, first_labels, strict=False)
                ]
            )
        )

    def create_cliques(self, regions: Supervoxels) -> list[Array]:
        """Return, for each scale, the (N,) cliques of eq. 12: coarser supervoxels that hold the centres."""
        centres = regions.mean(np.moveaxis(np.indices(self.grid.shape, np.float32), 0, -1))
        steps = np.maximum(1, np.rint(2 * self.patch.resolution_mm / self.grid.spacing_mm)).astype(int)
        coarse = self.scale_space[1][:: steps[0], :: steps[1], :: steps[2]] / (8 + self.noise_hu)
        coarse_indices = tuple(
            np.minimum(np.rint(centres / steps), np.subtract(coarse.shape, 1)).astype(int).T
        )
        spacing = self.grid.spacing_mm * steps
        partitions = (
            compute_supervoxels(coarse, regions.count // size, contrast=1.0, spacing=spacing, iterations=2)
            for size in CLIQUE_SIZES
        )
        return [Supervoxels.from_labels(partition.labels[coarse_indices]).labels for partition in partitions]

    def compute_features(self, initial_log_odds: Array, extra_channels: Sequence[Array] = ()) -> Array:
        """Compute the voxel features that span each supervoxel's subspace.

        The paper uses absolute intensities. Here they run from the liver's (0) to the lesion's (1), so that
        bright and dark lesions have the same features.

        Args:
            initial_log_odds: (k, j, i) first estimate of the lesion.
            extra_channels: Further (k, j, i) features.

        Returns:
            A (k, j, i, FEATURE_COUNT + len(extra_channels)) float32 array.
        """
        sharp, smooth, blurred = self.scale_space
        is_lesion = initial_log_odds >= min(1.5, initial_log_odds.max())
        is_background = (initial_log_odds < -1) & (self.relative_radius < 2)
        liver_hu = estimate_liver_hu(smooth[is_background][::3] if is_background.any() else smooth)
        contrast = float(np.median(smooth[is_lesion])) - liver_hu
        gain = contrast / (contrast**2 + 16 + self.noise_hu**2 / 2)
        contrast_maps = [2 * np.tanh((image - liver_hu) * gain / 2 - 0.25) for image in self.scale_space]
        clipped_log_odds = np.clip(initial_log_odds, _LOG_ODDS_BINS[0], _LOG_ODDS_BINS[-1])
        contrast_to_noise = float(np.arcsinh(abs(contrast) / self.noise_hu)) / 2
        end_hu = self.patch.smooth.sample_points(
            self.ellipsoid.to_ras(np.array([[0, 0, -0.95], [0, 0, 0.95]]))
        )
        channels = [
            contrast_maps[0] * 1.5,
            contrast_maps[1] * 1.5,
            contrast_maps[2],
            self._sample_along_rays(contrast_maps[1], 0.6),
            self._sample_along_rays(contrast_maps[1], 0.8),
            self._sample_along_rays(contrast_maps[1], 1.25),
            np.abs(smooth - blurred) * abs(gain),
            np.arcsinh((smooth - liver_hu) / (4 + self.noise_hu)) / 2,
            np.clip((WINDOW_HU[0] + 45 - sharp) / 25, 0, None),
            _compute_log_likelihood_ratio(smooth, is_lesion, is_background) / 2,
            clipped_log_odds / 3,
            *(np.maximum(0, 1 - np.abs(clipped_log_odds - centre) / 3) for centre in _LOG_ODDS_BINS),
            np.minimum(self.relative_radius, 1.8) * 2 - 2,
            np.abs(self.local_coordinates[0]) / (self.relative_radius + 0.05),
            np.square(self.local_coordinates[2] / (self.relative_radius + 0.05)),
            contrast_to_noise,
            2
            * float(
                np.clip((end_hu - liver_hu) * gain, -0.3, 1).mean()
            ),  # lesion contrast at the prompt's ends
            float(np.log(self.ellipsoid.radius_mm / 12)),
            float(self.ellipsoid.source == EllipsoidSource.LINE) / 2,
            float(self.ellipsoid.source == EllipsoidSource.BOX) / 2,
            min(1.0, self.grid.spacing_mm[0] / self.ellipsoid.radii_mm[0]),
            CONSTANT_FEATURE,
            *extra_channels,
        ]
        return np.stack(np.broadcast_arrays(*channels), axis=-1, dtype=np.float32)

    def _sample_along_rays(self, image: Array, factor: float) -> Array:
        """Return ``image`` at ``factor`` times each voxel's offset from the ellipsoid's centre."""
        centre = self.grid.to_index(self.ellipsoid.centre_ras)
        indices = (
            np.clip(np.rint(c + factor * (np.arange(n) - c)), 0, n - 1).astype(int)
            for c, n in zip(centre, image.shape, strict=True)
        )
        return image[np.ix_(*indices)]

    def smooth_values(self, values: Array) -> Volume:
        """Blur (k, j, i) ``values`` that are constant within each supervoxel."""
        sigma = 0.9 * self.patch.resolution_mm / self.grid.spacing_mm
        return Volume(
            ndimage.gaussian_filter(values.astype(np.float32), sigma, mode="nearest", truncate=2.5), self.grid
        )


def _compute_log_likelihood_ratio(image: Array, is_lesion: Array, is_background: Array) -> Array:
    """Return each voxel's log ratio of the lesion's and the background's smoothed histograms."""
    bins = np.maximum((image - WINDOW_HU[0]) / 2, 0).astype(int)
    counts = np.array(
        [np.bincount(bins[mask], minlength=bins.max() + 1) for mask in (is_lesion, is_background)], np.float32
    )
    frequencies = (
        ndimage.gaussian_filter1d(counts / (counts.sum(axis=1, keepdims=True) + 1), 1.5, axis=1) + 2e-3
    )
    return np.log(frequencies[0] / frequencies[1])[bins]
