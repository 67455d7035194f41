"""The higher-order CRF on embedded supervoxels (the liver paper's eq. 11-13).

Mean field solves the fully connected term and hands its marginals to the cut, which handles neighbours and
cliques. Label 0 is everything but the lesion.
"""

from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.inference.cut import Cliques
from tumorseg.inference.mean_field import mean_field
from tumorseg.inference.primal_dual import Solution, primal_dual

BANDWIDTH = 1.5
"""Eq. 13's sigma_f, in standard deviations of the embedding."""
TRUNCATION = 0.3
"""The paper's T, as a fraction of a clique's size."""
OVERRULED_LOG_ODDS = 0.3
"""Magnitude of the log-odds of a supervoxel whose mean-field label the cut has changed."""


@dataclass(frozen=True)
class CrfWeights:
    """Weights of the energy's terms, in log-odds. The field names are keys of model files."""

    network: float
    """The network's fraction of the unary term; the manifold's is 1 minus this."""
    bias: float
    dense: float
    neighbours: float
    cliques: float


@dataclass(frozen=True, eq=False)
class CrfGraph:
    """The CRF's nodes, which are one lesion's N supervoxels, with their edges and cliques."""

    embedding: Array
    """(N, d)."""
    sizes: Array
    """(N,), with mean 1."""
    edges: Array
    """(E, 2) indices of adjacent nodes."""
    contacts: Array
    """(E,): shared areas, scaled so that a typical node's sum to 1."""
    cliques: list[Array]
    """For each scale, the (N,) index of each node's clique."""


def solve_crf(graph: CrfGraph, unary: Array, weights: CrfWeights) -> tuple[Array, Solution]:
    """Minimise the CRF's energy (eq. 11).

    The paper does not say how its two solvers meet: here the mean-field marginals are the cut's unary term.
    Eq. 13 is printed without its minus sign and its factor for different labels; both are restored.

    Args:
        graph: Nodes, edges and cliques.
        unary: (N, L) costs; infinity forbids a label.
        weights: Weights of the pairwise and higher-order terms.

    Returns:
        The (N,) tumour log-odds, whose signs agree with the cut's labels, and the cut.
    """
    features = graph.embedding / BANDWIDTH
    marginals = mean_field(unary, features, weights.dense, sizes=graph.sizes, iterations=2)
    costs = np.where(np.isinf(unary), np.inf, -np.log(np.maximum(marginals, 1e-6)))
    similarities = np.exp(
        -np.square(features[graph.edges[:, 0]] - features[graph.edges[:, 1]]).sum(axis=1) / 2
    )
    cliques = [
        _create_cliques(members, features, graph.sizes, weights.cliques)
        for members in graph.cliques
        if weights.cliques
    ]
    solution = primal_dual(
        costs * graph.sizes[:, None], graph.edges, weights.neighbours * graph.contacts * similarities, cliques
    )
    log_odds = np.log((marginals[:, 1:].sum(axis=1) + 1e-6) / (marginals[:, 0] + 1e-6))
    is_tumour = solution.labels > 0
    return np.where(
        is_tumour == (log_odds > 0), log_odds, np.where(is_tumour, OVERRULED_LOG_ODDS, -OVERRULED_LOG_ODDS)
    ), solution


def _create_cliques(members: Array, features: Array, sizes: Array, weight: float) -> Cliques:
    """Return robust P^n cliques (eq. 12) whose lambda_q falls with their embedding's variance, Q(s)."""
    clique_sizes = np.bincount(members, sizes)
    means = (
        np.column_stack([np.bincount(members, sizes * column) for column in features.T])
        / clique_sizes[:, None]
    )
    variances = np.bincount(members, sizes * np.square(features - means[members]).sum(axis=1)) / clique_sizes
    return Cliques(
        members, weight * TRUNCATION * clique_sizes * np.exp(-variances), TRUNCATION * clique_sizes, sizes
    )
