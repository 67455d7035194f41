"""A lower bound on the energy, from its Lagrangian dual.

Shift any cost between the nodes and the edges or cliques that hold them, then let every node, edge and
clique pick its cheapest labels alone. The sum cannot exceed the least energy, whatever was shifted.
"""

from collections.abc import Sequence

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.inference.energy import Cliques

ASCENT_STEPS = 40
MOMENTUM = 0.7
"""The fraction of the last direction that a step keeps, which damps the zigzag of supergradient ascent."""


def compute_lower_bound(
    unary: Array,
    edges: Array,
    weights: Array,
    cliques: Sequence[Cliques],
    balances: Array,
    primal_energy: float,
) -> float:
    """Compute a lower bound on the least energy.

    Halved balances give FastPD's own bound. Supergradient steps of Polyak's length then tighten it.

    Args:
        unary: (N, L) finite costs.
        edges: (E, 2) node indices.
        weights: (E,) edge weights.
        cliques: Any number of partitions into cliques.
        balances: (L, E) dual variables of FastPD.
        primal_energy: Energy of the best labelling known.

    Returns:
        The highest dual value found, at most ``primal_energy``.
    """
    unshifted = [np.zeros((len(balances), len(partition.nodes))) for partition in cliques]
    best = _evaluate_dual(unary, edges, weights, cliques, [balances / 2, *unshifted])[0]
    # An edge whose balances span no more than its weight gives up nothing.
    spans = np.ptp(balances, axis=0)
    shifts = [
        balances * np.divide(weights, spans, out=np.ones_like(spans), where=spans > weights),
        *unshifted,
    ]
    directions = [np.zeros_like(shift) for shift in shifts]
    for step in range(ASCENT_STEPS):
        value, gradients = _evaluate_dual(unary, edges, weights, cliques, shifts)
        best = max(best, value)
        if np.isclose(best, primal_energy, rtol=1e-9, atol=0) or not any(
            gradient.any() for gradient in gradients
        ):
            break
        directions = [
            gradient + MOMENTUM * previous for gradient, previous in zip(gradients, directions, strict=True)
        ]
        length = (
            (1 - step / ASCENT_STEPS)
            * (primal_energy - value)
            / sum(np.vdot(direction, direction) for direction in directions)
        )
        shifts = [shift + length * direction for shift, direction in zip(shifts, directions, strict=True)]
    return min(best, primal_energy)


def _evaluate_dual(
    unary: Array, edges: Array, weights: Array, cliques: Sequence[Cliques], shifts: Sequence[Array]
) -> tuple[float, list[Array]]:
    """The bound and its supergradient, for the edges' (L, E) shifts and then each partition's (L, M)."""
    count, label_count = unary.shape
    first, second = edges.T
    balances = shifts[0]
    heights = unary.T + [np.bincount(first, row, count) - np.bincount(second, row, count) for row in balances]
    for partition, shift in zip(cliques, shifts[1:], strict=True):
        heights[:, partition.nodes] += shift
    best_labels, one_hot = heights.argmin(axis=0), np.eye(label_count)

    def encode_labels(labels: Array) -> Array:
        return one_hot.take(labels, axis=1)

    # An edge costs nothing with equal labels, and otherwise its weight less the span of its balances.
    excess = np.minimum(weights - np.ptp(balances, axis=0), 0)
    value = heights.min(axis=0).sum() + excess.sum()
    gradients = [encode_labels(best_labels[first]) - encode_labels(best_labels[second])]
    split = np.flatnonzero(excess)
    gradients[0][:, split] -= encode_labels(balances[:, split].argmax(axis=0)) - encode_labels(
        balances[:, split].argmin(axis=0)
    )

    # A clique pays its maximum cost, or takes one label, from which a member may differ at its own cost.
    for partition, shift in zip(cliques, shifts[1:], strict=True):
        free_costs, members = -shift.max(axis=0), np.arange(len(partition.nodes))
        label_costs = [
            partition.sum_by_clique(np.minimum(-row, free_costs + partition.member_costs)) for row in shift
        ]
        options = np.array([*label_costs, partition.max_costs + partition.sum_by_clique(free_costs)])
        value += options.min(axis=0).sum()
        option = options.argmin(axis=0)[partition.clique_indices]
        clique_labels = np.minimum(option, label_count - 1)
        is_following = (option < label_count) & (
            -shift[clique_labels, members] <= free_costs + partition.member_costs
        )
        gradients.append(
            encode_labels(best_labels[partition.nodes])
            - encode_labels(np.where(is_following, clique_labels, shift.argmax(axis=0)))
        )
    return float(value), gradients
