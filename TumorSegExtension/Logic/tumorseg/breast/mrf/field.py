"""The Markov random field over superpixels (eq. 1-7)."""

from dataclasses import dataclass

import numpy as np

from tumorseg.breast.model import BreastModel, Weights
from tumorseg.breast.mrf.graph import SuperpixelGraph, build_supervoxel_graph
from tumorseg.breast.mrf.observation import ChannelObservation
from tumorseg.imaging.grid import Array, Window
from tumorseg.inference.belief_propagation import propagate

PAPER_TOLERANCE, TOLERANCE = 1e-6, 1e-2
MAX_ITERATIONS = 300
PLAUSIBLE_ODDS = -3.0
MAX_ODDS = 12.0


@dataclass(frozen=True, eq=False)
class MarkovRandomField:
    """A graph of superpixels over a window of the patch, with the evidence of their voxels."""

    evidence: Array
    window: Window
    graph: SuperpixelGraph
    per_voxel: bool
    """Whether voxels keep their own evidence, with their superpixel's messages added."""

    def infer_log_odds(self, weights: Weights) -> tuple[Array, bool]:
        """Run sum-product belief propagation (eq. 6-7).

        Args:
            weights: The evidence's weight and bias, and beta of eq. 3.

        Returns:
            (k, j, i) log odds of tumour, and whether the messages converged.
        """
        odds = weights.evidence * self.evidence + weights.bias
        nodes = np.clip(self.graph.regions.mean(odds[self.window]), -MAX_ODDS, MAX_ODDS)
        beliefs = propagate(
            np.column_stack([np.zeros_like(nodes), nodes]),
            self.graph.edges,
            weights.beta * self.graph.contacts,
            damping=0.2,
            tolerance=TOLERANCE if self.per_voxel else PAPER_TOLERANCE,
            max_iterations=MAX_ITERATIONS,
        )
        logs = np.log(np.maximum(beliefs.marginals, np.finfo(np.float32).tiny))
        believed = logs[:, 1] - logs[:, 0]
        if self.per_voxel:
            odds[self.window] += (believed - nodes)[self.graph.regions.labels]
        else:
            odds[self.window] = believed[self.graph.regions.labels]
        return odds, beliefs.converged


def build_field(observation: ChannelObservation, model: BreastModel) -> MarkovRandomField:
    """Build the random field of eq. 1-5 for one prompt.

    Args:
        observation: With the paper's superpixels, those are the nodes; else small supervoxels near
            the lesion.
        model: Supplies the node potentials.
    """
    evidence = observation.compute_evidence(model)
    if observation.superpixels:
        return MarkovRandomField(evidence, (slice(None),) * 3, observation.superpixels, per_voxel=False)
    plausible = np.argwhere(
        (evidence > PLAUSIBLE_ODDS) & observation.search_mask | observation.contrast.initial_mask
    )
    window = tuple(map(slice, np.maximum(plausible.min(axis=0) - 2, 0), plausible.max(axis=0) + 3))
    graph = build_supervoxel_graph(observation.contrast.early_fine[window], observation.patch.grid.spacing_mm)
    return MarkovRandomField(evidence, window, graph, per_voxel=True)
