"""Small random energies, and their values by enumeration."""

from itertools import combinations, product

import numpy as np

from tumorseg.inference.cut import Cliques


def create_random_problem(seed, nodes, labels, partitions=2):
    """(unary, edges, weights, cliques), with forbidden labels, repeated edges and empty cliques."""
    rng = np.random.default_rng(seed)
    unary = rng.uniform(0, 3, (nodes, labels))
    unary[rng.random(nodes) < 0.15, rng.integers(labels)] = np.inf
    pairs = np.array(list(combinations(range(nodes), 2)))
    edges = rng.permuted(pairs[rng.integers(len(pairs), size=rng.integers(2 * nodes))], axis=1)
    weights = rng.exponential(rng.choice([0.2, 0.6, 2]), len(edges))
    sizes = rng.integers(1, 4, nodes) if seed % 2 else None
    cliques = [
        Cliques(rng.integers(-1, 2, nodes), rng.uniform(0, 3, 3), rng.uniform(0.5, 4, 3), sizes)
        for _ in range(partitions)
    ]
    return unary, edges, weights, cliques


def enumerate_labellings(nodes, labels):
    return np.array(list(product(range(labels), repeat=nodes)))


def compute_energies(labellings, unary, edges, weights, cliques=()):
    """Of each row of ``labellings``, straight from the definitions."""
    nodes, labels = unary.shape
    total = unary[np.arange(nodes), labellings].sum(axis=1)
    for (first, second), weight in zip(edges, weights, strict=True):
        total += weight * (labellings[:, first] != labellings[:, second])
    for partition in cliques:
        for number, (penalty, truncation) in enumerate(
            zip(partition.penalties, partition.truncations, strict=True)
        ):
            sizes = (partition.members == number) * (1 if partition.sizes is None else partition.sizes)
            disagreement = np.min([(labellings != label) @ sizes for label in range(labels)], axis=0)
            total += penalty * np.minimum(np.minimum(disagreement, sizes.sum() / 2) / truncation, 1)
    return total
