"""The exact minimum of a two-label energy, by one cut."""

from collections.abc import Sequence

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.inference.energy import Cliques
from tumorseg.inference.flow import Network, select_nodes

__all__ = ["Cliques", "minimum_cut"]


def minimum_cut(unary: Array, edges: Array, weights: Array, cliques: Sequence[Cliques] = ()) -> Array:
    """Minimise a two-label energy exactly (the liver paper's eq. 11).

    Args:
        unary: (N, 2) cost of each label; infinity forbids it.
        edges: (E, 2) node indices.
        weights: (E,) finite, non-negative cost of different labels at the ends of each edge.
        cliques: Any number of partitions into cliques.

    Returns:
        (N,) labels, 0 or 1. A tie goes to 0.

    Raises:
        ValueError: If a cost is NaN, a node has no finite cost, or a weight is negative or not finite.
    """
    require_solvable(unary, weights)
    first, second = np.asarray(edges, dtype=np.intp).reshape(-1, 2).T
    gains = np.subtract(unary[:, 0], unary[:, 1], dtype=float)
    network = Network(
        gains, np.concatenate([first, second]), np.concatenate([second, first]), np.tile(weights, 2)
    )
    # Up to a constant, a clique costs min(max cost, member costs of its 0s) plus the same for its 1s.
    # Each minimum is the selection of one auxiliary node.
    for partition in cliques:
        network = network.add_auxiliary_nodes(
            partition.max_costs,
            partition.clique_indices,
            partition.nodes,
            partition.member_costs,
            are_tails=True,
        )
        network = network.add_auxiliary_nodes(
            -partition.max_costs,
            partition.clique_indices,
            partition.nodes,
            partition.member_costs,
            are_tails=False,
        )
    return select_nodes(network)[: len(unary)].astype(np.intp)


def require_solvable(unary: Array, weights: Array) -> None:
    """Check that a cut can minimise an energy.

    Args:
        unary: (N, L) costs.
        weights: (E,) edge weights.

    Raises:
        ValueError: If a node's lowest cost is not finite, or a weight is negative or not finite.
    """
    if (nodes := np.flatnonzero(~np.isfinite(unary.min(axis=1)))).size:
        raise ValueError(
            f"unary[{nodes[0]}] is {unary[nodes[0]]}; expected a finite lowest cost and no NaN. "
            "Allow at least one label at every node."
        )
    if (edges := np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))).size:
        raise ValueError(f"weights[{edges[0]}] is {weights[edges[0]]}; give finite weights of 0 or more.")
