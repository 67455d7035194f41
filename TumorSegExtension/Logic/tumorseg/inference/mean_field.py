"""Mean field for a fully connected CRF with one Gaussian kernel (the liver paper's eq. 13)."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from tumorseg.imaging.grid import Array

TREE_DEPTH = 7
"""The features are halved this many times, into at most 2 ** TREE_DEPTH clusters."""
MIN_LOG_KERNEL = -50.0
"""Nodes over ten bandwidths apart count as ten apart, which keeps float32 from underflowing."""


def mean_field(
    unary: Array, features: Array, weight: float, *, sizes: Array | None = None, iterations: int = 5
) -> Array:
    """Compute the mean-field marginals of a fully connected CRF (the liver paper's eq. 13).

    All nodes update at once: Q_i(l) ~ exp(-unary[i, l] + weight * M_i(l)), where M_i is the mean of the other
    nodes' marginals weighted by sizes_j * exp(-|features_i - features_j|^2 / 2). The paper sums where this
    averages, which would tie ``weight`` to the number of nodes.

    Args:
        unary: (N, L) cost of each label; infinity forbids it.
        features: (N, d), in units of the kernel's bandwidth.
        weight: Weight of the pairwise term.
        sizes: (N,) weight of each node; 1 by default.
        iterations: Number of updates.

    Returns:
        (N, L) marginals.
    """
    scores = np.ascontiguousarray(-unary.T, dtype=float)
    marginals = softmax(scores, axis=0)
    if len(unary) > 1 and weight and iterations:
        apply_kernel = _create_kernel_sum(features, np.ones(len(unary)) if sizes is None else sizes)
        total = apply_kernel(np.ones(len(unary)))
        for _ in range(iterations):
            means = np.array([apply_kernel(marginal) for marginal in marginals[1:]]) / total
            marginals = softmax(scores + weight * np.vstack([1 - means.sum(axis=0), means]), axis=0)
    return marginals.T


def _create_kernel_sum(features: Array, sizes: Array) -> Callable[[Array], Array]:
    """v -> sum over j != i of kernel(i, j) sizes_j v_j, with each j moved to the centre of its cluster."""
    points = np.ascontiguousarray(features.T, dtype=float)
    points = points - points.mean(axis=1, keepdims=True)
    nodes = np.arange(len(sizes))
    clusters = nodes if len(nodes) <= 2**TREE_DEPTH else _assign_clusters(points)
    centres = _compute_cluster_means(points, clusters, sizes)
    # -|x - c|^2 / 2 as one matrix product.
    point_terms = np.vstack([points, -0.5 * np.square(points).sum(axis=0), np.ones(len(nodes))])
    centre_terms = np.vstack([centres, np.ones(centres.shape[1]), -0.5 * np.square(centres).sum(axis=0)])
    kernel = centre_terms.T.astype(np.float32) @ point_terms.astype(np.float32)
    np.exp(np.clip(kernel, MIN_LOG_KERNEL, 0, out=kernel), out=kernel)
    # A node's own cluster is summed apart, in full precision, as the node itself is subtracted from it.
    own_cluster_kernel = kernel[clusters, nodes].astype(float)
    kernel[clusters, nodes] = 0

    def apply_kernel(values: Array) -> Array:
        weighted = sizes * values
        masses = np.bincount(clusters, weighted)
        # The offset keeps tiny masses from making subnormal products, which are very slow.
        other_cluster_sums = (masses + 1e-12 * sizes[0]).astype(np.float32) @ kernel
        return other_cluster_sums + own_cluster_kernel * (masses[clusters] - weighted)

    return apply_kernel


def _assign_clusters(points: Array) -> Array:
    """The leaves of a k-d tree over (d, N) points: each cluster splits at the mean of its widest axis."""
    nodes = np.arange(points.shape[1])
    clusters = np.zeros_like(nodes)
    for _ in range(TREE_DEPTH):
        offsets = points - _compute_cluster_means(points, clusters, None).take(clusters, axis=1)
        widest = np.argmax([np.bincount(clusters, row * row) for row in offsets], axis=0)
        clusters = 2 * clusters + (offsets[widest[clusters], nodes] > 0)
    return clusters


def _compute_cluster_means(points: Array, clusters: Array, weights: Array | None) -> Array:
    """Return the (d, cluster_count) means; zero for an empty cluster."""
    totals = np.bincount(clusters, weights)
    sums = [np.bincount(clusters, row if weights is None else row * weights) for row in points]
    return np.array(sums) / np.where(totals > 0, totals, 1)
