import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

from support.graphs import compute_energies, enumerate_labellings
from tumorseg.inference.belief_propagation import propagate
from tumorseg.inference.mean_field import mean_field


def compute_exact_marginals(log_potentials, edges, weights):
    labellings = enumerate_labellings(*log_potentials.shape)
    probabilities = softmax(-compute_energies(labellings, -log_potentials, edges, weights))
    return np.column_stack(
        [probabilities @ (labellings == label) for label in range(log_potentials.shape[1])]
    )


def create_lattice_edges(side):
    nodes = np.arange(side * side).reshape(side, side)
    return np.vstack([np.column_stack([n[:-1].ravel(), n[1:].ravel()]) for n in (nodes, nodes.T)])


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("damping", [0, 0.6])
@pytest.mark.parametrize("strength", [1, 40])
def test_propagation_is_exact_on_trees(labels, damping, strength):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        potentials = rng.normal(0, strength, (7, labels)) - 5000
        potentials[3, seed % labels] = -np.inf
        edges = np.array([(rng.integers(node), node) for node in range(1, 7)])
        weights = rng.uniform(-0.2, 2, 6) * strength
        beliefs = propagate(potentials, edges, weights, damping=damping)
        assert beliefs.converged
        np.testing.assert_allclose(
            beliefs.marginals, compute_exact_marginals(potentials, edges, weights), atol=1e-5
        )


def test_propagation_is_close_on_a_graph_with_loops():
    potentials, edges = np.random.default_rng(0).normal(size=(16, 2)), create_lattice_edges(4)
    weights = np.full(len(edges), 0.6)
    exact = compute_exact_marginals(potentials, edges, weights)
    assert np.abs(softmax(potentials, axis=1) - exact).max() > 0.1
    np.testing.assert_allclose(propagate(potentials, edges, weights).marginals, exact, atol=0.01)


@pytest.fixture(scope="module")
def large_problem():
    edges = create_lattice_edges(30)
    return np.random.default_rng(0).normal(size=(900, 2)), edges, np.full(len(edges), 0.8)


def test_propagation_reports_iteration_limit(large_problem):
    beliefs = propagate(*large_problem, max_iterations=3)
    assert (beliefs.converged, beliefs.iterations) == (False, 3)


def test_propagation_stops_when_converged(large_problem):
    beliefs = propagate(*large_problem)
    assert beliefs.converged
    assert 3 < beliefs.iterations < 200


def test_skipping_converged_nodes_does_not_change_marginals(large_problem):
    expected = propagate(*large_problem, tolerance=-1).marginals
    np.testing.assert_allclose(propagate(*large_problem).marginals, expected, atol=1e-5)


def test_propagation_keeps_potentials_of_isolated_node():
    beliefs = propagate(np.log([[0.2, 0.8]]), np.zeros((0, 2)), np.zeros(0))
    np.testing.assert_allclose(beliefs.marginals, [[0.2, 0.8]])


def test_mean_field_keeps_potentials_of_single_node():
    np.testing.assert_allclose(mean_field(-np.log([[0.2, 0.8]]), np.zeros((1, 3)), 2.0), [[0.2, 0.8]])


def compute_dense_mean_field(unary, features, weight, sizes, iterations=5):
    kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2) * sizes
    np.fill_diagonal(kernel, 0)
    marginals = softmax(-unary, axis=1)
    for _ in range(iterations):
        marginals = softmax(weight * kernel @ marginals / kernel.sum(axis=1, keepdims=True) - unary, axis=1)
    return marginals


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize(
    ("nodes", "dimensions", "mean_error"),
    [(100, 6, 1e-6), (1000, 1, 1e-4), (1000, 3, 0.004), (1000, 6, 0.015)],
)
def test_mean_field_matches_dense_computation(nodes, dimensions, mean_error, labels):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(nodes, dimensions)) + 1000
    unary = rng.normal(size=(nodes, labels)) + np.outer(features[:, 0] - 1000, np.arange(labels))
    unary[:5, 0] = np.inf
    sizes = rng.integers(1, 30, nodes)
    dense, actual = (
        compute_dense_mean_field(unary, features, 2.0, sizes),
        mean_field(unary, features, 2.0, sizes=sizes),
    )
    assert np.abs(softmax(-unary, axis=1) - dense).mean() > 2 * mean_error
    assert np.abs(actual - dense).mean() < mean_error
    assert (actual[:5, 0] == 0).all()


def test_mean_field_ignores_distant_outlier():
    unary, features = np.random.default_rng(0).normal(size=(500, 2)), np.zeros((500, 2))
    features[0] = 500
    expected = compute_dense_mean_field(unary[1:], features[1:], 2.0, 1)
    actual = mean_field(unary, features, 2.0)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual[1:], expected, atol=1e-5)


def test_mean_field_memory_is_linear_in_node_count():
    rng = np.random.default_rng(0)
    unary, features = rng.normal(size=(30_000, 2)), rng.normal(size=(30_000, 6))
    tracemalloc.start()
    mean_field(unary, features, 1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * len(unary)
