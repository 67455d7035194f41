"""From a located lesion to tumour log-odds: supervoxels, subspaces, the manifold and the CRF."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from tumorseg.imaging.grid import Array
from tumorseg.imaging.supervoxels import Supervoxels
from tumorseg.imaging.volume import Volume
from tumorseg.inference.perceptron import Perceptron
from tumorseg.inference.primal_dual import Solution
from tumorseg.liver.localization import NETWORK_FEATURES, Localization
from tumorseg.liver.manifold.crf import CrfGraph, CrfWeights, solve_crf
from tumorseg.liver.manifold.embedding import Manifold
from tumorseg.liver.manifold.features import FEATURE_COUNT, RegionOfInterest
from tumorseg.liver.manifold.patches import MIN_RESOLUTION_MM, Patch, downsample_ct
from tumorseg.liver.manifold.subspaces import compute_subspaces

MAX_VOXELS = 50_000
"""A larger region of interest is downsampled to this many voxels."""
ROI_RADII = 1.5
"""Without the network, the region of interest spans this many radii of the lesion's ellipsoid."""


@dataclass(frozen=True, eq=False)
class Classifier:
    """A manifold, and the posterior P(c | v) on it: the unary term of eq. 11."""

    manifold: Manifold
    posterior: Perceptron

    def __post_init__(self) -> None:
        found, expected = self.manifold.landmarks.shape[2], (FEATURE_COUNT, FEATURE_COUNT + NETWORK_FEATURES)
        if found not in expected:
            raise ValueError(f"the manifold was fitted to {found} features; expected one of {expected}")

    def classify_subspaces(self, points: Array) -> tuple[Array, Array]:
        """Return the (N, d) embedding and the (N, L) log-probabilities of (N, 2, D) bases."""
        embedding = self.manifold.embed_subspaces(points)
        logits = self.posterior.logits(embedding)
        return embedding, log_softmax(np.pad(logits, ((0, 0), (int(logits.shape[1] == 1), 0))), axis=1)


@dataclass(frozen=True, eq=False)
class RandomField:
    """The parts of one lesion's CRF that depend neither on its weights nor on corrections."""

    roi: RegionOfInterest
    regions: Supervoxels
    graph: CrfGraph
    log_probabilities: Array
    """(N, L), from the manifold."""
    network_log_odds: Array
    """(k, j, i); zero for a model that segments without the network."""

    def infer_log_odds(
        self, weights: CrfWeights, log_odds_offset: Array | float = 0.0, fixed_labels: Array | None = None
    ) -> tuple[Volume, Solution]:
        """Solve the CRF (eq. 11) and return voxel log-odds.

        The paper's unary term is the manifold's alone; here it is blended with the network's. The CRF gives
        one value to a supervoxel, so detail within it comes from the network and the offset.

        Args:
            weights: Weights of the energy's terms.
            log_odds_offset: (k, j, i) values added to the network's log-odds.
            fixed_labels: (N,) array: 1 for tumour, -1 for background, 0 for unconstrained.

        Returns:
            The tumour log-odds on the grid of ``roi``, and the cut.
        """
        voxel_log_odds = self.network_log_odds + log_odds_offset
        network, mean_log_odds = self.regions.mean(self.network_log_odds), self.regions.mean(voxel_log_odds)
        manifold = compute_tumour_log_odds(self.log_probabilities)
        log_odds = (1 - weights.network) * (manifold - network) + mean_log_odds + weights.bias
        class_log_probabilities = log_softmax(self.log_probabilities[:, 1:], axis=1)
        unary = np.column_stack([log_odds, -class_log_probabilities])
        if fixed_labels is not None:
            unary[fixed_labels > 0, 0] = unary[fixed_labels < 0, 1:] = np.inf
        crf_log_odds, solution = solve_crf(self.graph, unary, weights)
        change = self.roi.smooth_values((crf_log_odds - mean_log_odds)[self.regions.labels])
        return Volume(change.array + voxel_log_odds, change.grid), solution


@dataclass(frozen=True, eq=False)
class ManifoldObservation:
    """One lesion's supervoxels as points on the Grassmannian (eq. 1-2), before any learned term."""

    roi: RegionOfInterest
    initial_log_odds: Array
    """(k, j, i) initial log-odds."""
    regions: Supervoxels
    subspaces: Array
    """(N, 2, D)."""


@dataclass(frozen=True)
class SegmenterConfig:
    """How a lesion becomes subspaces. The field names are keys of model files."""

    per_slice: bool
    uses_network: bool
    """If not, the initial estimate is the lesion's ellipsoid, and no network output is a feature."""

    def observe_lesion(
        self, ct: Volume, localization: Localization, include_ras: Array | None = None
    ) -> ManifoldObservation:
        """Crop the CT around a lesion, and compute its supervoxels and their subspaces.

        Args:
            ct: In HU, with the slice axis first.
            localization: A network's estimate of the lesion.
            include_ras: (N, 3) further points in millimetres that the crop must cover.

        Returns:
            The input of ``ManifoldSegmenter.create_field``.
        """
        ellipsoid = localization.ellipsoid if self.uses_network else localization.prompt_ellipsoid
        if self.uses_network:
            covered_ras = np.vstack([localization.support_ras, ellipsoid.compute_bounds_ras(0.5)])
        else:
            covered_ras = ellipsoid.compute_bounds_ras(ROI_RADII)
        margin_mm = 2 + 0.25 * ellipsoid.radius_mm * (self.uses_network or include_ras is not None)
        if include_ras is not None:
            covered_ras = np.vstack([covered_ras, include_ras])
        crop = ct.crop(ct.grid.compute_window(covered_ras, margin_mm))
        resolution_mm = max(
            MIN_RESOLUTION_MM, (crop.array.size * crop.grid.voxel_volume_mm3 / MAX_VOXELS) ** (1 / 3)
        )
        roi = RegionOfInterest(
            Patch(downsample_ct(crop, resolution_mm), resolution_mm), ellipsoid, self.per_slice
        )
        raw_log_odds, *network_features = (
            localization.sample_outputs(roi.grid) if self.uses_network else [8 * (0.92 - roi.relative_radius)]
        )
        initial_log_odds = np.clip(raw_log_odds, -12, 12)
        regions = roi.create_supervoxels(initial_log_odds)
        return ManifoldObservation(
            roi,
            initial_log_odds,
            regions,
            compute_subspaces(regions, roi.compute_features(initial_log_odds, network_features)),
        )


@dataclass(frozen=True, eq=False)
class ManifoldSegmenter:
    """The learned part of the paper's method. The field names are keys of model files."""

    config: SegmenterConfig
    classifier: Classifier
    weights: CrfWeights

    def create_field(self, observation: ManifoldObservation) -> RandomField:
        """Embed the supervoxels (eq. 10) and build the CRF's graph and cliques (eq. 11-12)."""
        roi, regions = observation.roi, observation.regions
        embedding, log_probabilities = self.classifier.classify_subspaces(observation.subspaces)
        edges, areas = regions.compute_adjacency(1 / roi.grid.spacing_mm)
        contacts = areas * regions.count / (2 * areas.sum()) if len(areas) else areas
        graph = CrfGraph(
            embedding, regions.sizes / regions.sizes.mean(), edges, contacts, roi.create_cliques(regions)
        )
        return RandomField(
            roi, regions, graph, log_probabilities, observation.initial_log_odds * self.config.uses_network
        )


def compute_tumour_log_odds(log_probabilities: Array) -> Array:
    """Return the (N,) log-odds of any tumour class against class 0, from (N, L) log-probabilities."""
    return logsumexp(log_probabilities[:, 1:], axis=1) - log_probabilities[:, 0]
