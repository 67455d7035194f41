"""Any number of labels, by primal-dual expansion moves in the manner of FastPD."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tumorseg.imaging.grid import Array
from tumorseg.inference.bound import compute_lower_bound
from tumorseg.inference.cut import minimum_cut, require_solvable
from tumorseg.inference.energy import Cliques, compute_energy
from tumorseg.inference.flow import Network, solve_maximum_flow


@dataclass(frozen=True, eq=False)
class Solution:
    """A labelling and how near to optimal it is."""

    labels: Array
    energy: float
    lower_bound: float
    """No labelling has less energy. Where it equals ``energy``, the labels are optimal."""


def primal_dual(unary: Array, edges: Array, weights: Array, cliques: Sequence[Cliques] = ()) -> Solution:
    """Find labels that no expansion move improves. With two labels, that is one exact cut.

    Each edge keeps a balance for each label: cost moved from one of its nodes to the other. A move's flow
    is added to them, so the next move on that label starts from it and has little left to push.

    Args:
        unary: (N, L) cost of each label; infinity forbids it.
        edges: (E, 2) node indices.
        weights: (E,) finite, non-negative cost of different labels at the ends of each edge.
        cliques: Any number of partitions into cliques.

    Returns:
        The (N,) labels, their energy, and a lower bound on the least energy.

    Raises:
        ValueError: If a cost is NaN, a node has no finite cost, or a weight is negative or not finite.
    """
    count, label_count = unary.shape
    pairs = np.asarray(edges, dtype=np.intp).reshape(-1, 2)
    if label_count == 2:
        labels = minimum_cut(unary, pairs, weights, cliques)
        min_energy = compute_energy(labels, unary, pairs, weights, cliques)
        return Solution(labels, min_energy, min_energy)
    require_solvable(unary, weights)
    merged = sparse.triu(sparse.csr_array((weights, np.sort(pairs).T), (count, count), dtype=float), k=1)
    pairs, weights = np.column_stack(merged.coords).astype(np.intp), merged.data
    costs = _clip_costs(unary, pairs, weights, cliques)

    labels = costs.argmin(axis=1)
    min_energy = compute_energy(labels, costs, pairs, weights, cliques)
    balances = np.zeros((label_count, len(pairs)))
    ends = labels[pairs.T]
    for end, sign in zip(ends, (0.5, -0.5), strict=True):
        balances[end, np.arange(len(pairs))] += sign * weights
    label, unimproved_count = 0, 0
    while unimproved_count < label_count:
        new_labels = _expand_label(label, labels, balances, costs, pairs, weights, cliques)
        unimproved_count += 1
        if (new_energy := compute_energy(new_labels, costs, pairs, weights, cliques)) < min_energy:
            labels, min_energy, unimproved_count = new_labels, new_energy, 1
        label = (label + 1) % label_count
    return Solution(
        labels, min_energy, compute_lower_bound(costs, pairs, weights, cliques, balances, min_energy)
    )


def _clip_costs(unary: Array, edges: Array, weights: Array, cliques: Sequence[Cliques]) -> Array:
    """Return finite costs with the same minima: a label that costs more than any coupling is never taken."""
    coupling_costs = np.bincount(edges.ravel(), np.repeat(weights, 2), len(unary)).astype(float)
    for partition in cliques:
        coupling_costs[partition.nodes] += partition.member_costs
    return np.minimum(
        unary, (unary.min(axis=1) + 2 * coupling_costs + (coupling_costs.max() or 1.0))[:, None]
    )


def _expand_label(
    label: int,
    labels: Array,
    balances: Array,
    costs: Array,
    edges: Array,
    weights: Array,
    cliques: Sequence[Cliques],
) -> Array:
    """The best labelling in which any nodes switch to ``label``. Updates that label's ``balances``.

    Throughout, an edge's balance for its first node's label exceeds that for its second's by what it costs.
    """
    count = len(labels)
    first, second = edges.T
    first_balances, second_balances = (balances[labels[end], np.arange(len(end))] for end in (first, second))
    lowest = first_balances - weights * (labels[first] != label)
    highest = np.maximum(second_balances + weights * (labels[second] != label), lowest)
    label_balances = balances[label] = np.clip(balances[label], lowest, highest)

    gains = costs[np.arange(count), labels] - costs[:, label]
    gains += np.bincount(first, first_balances - label_balances, count) - np.bincount(
        second, second_balances - label_balances, count
    )
    capacities = np.concatenate([highest - label_balances, label_balances - lowest])
    network = Network(gains, np.concatenate([first, second]), np.concatenate([second, first]), capacities)
    for partition in cliques:
        # A clique may gain by uniting under the label, and may lose the majority that it has under another.
        disagreement_costs, member_labels = (
            partition.compute_disagreement_costs(labels, costs.shape[1]),
            labels[partition.nodes],
        )
        network = network.add_auxiliary_nodes(
            np.minimum(partition.max_costs, disagreement_costs[label]),
            partition.clique_indices,
            partition.nodes,
            partition.member_costs * (member_labels != label),
            are_tails=True,
        )
        majority = (member_labels == disagreement_costs.argmin(axis=0)[partition.clique_indices]) & (
            member_labels != label
        )
        majority_savings = np.maximum(partition.max_costs - disagreement_costs.min(axis=0), 0)
        network = network.add_auxiliary_nodes(
            -majority_savings,
            partition.clique_indices,
            partition.nodes,
            partition.member_costs * majority,
            are_tails=False,
        )
    is_selected, flow = solve_maximum_flow(network)
    if len(edges):
        balances[label] += flow[first, second]
    return np.where(is_selected[:count], label, labels)
