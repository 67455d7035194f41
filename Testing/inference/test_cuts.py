from functools import cache

import numpy as np
import pytest

from support.graphs import compute_energies, create_random_problem, enumerate_labellings
from tumorseg.inference.cut import Cliques, minimum_cut
from tumorseg.inference.primal_dual import primal_dual

NO_EDGES = np.zeros((0, 2), int), np.zeros(0)


@pytest.mark.parametrize("partitions", [0, 2])
def test_cut_finds_minimum_energy(partitions):
    labellings = enumerate_labellings(9, 2)
    for seed in range(150):
        problem = create_random_problem(seed, 9, 2, partitions)
        actual = compute_energies(minimum_cut(*problem)[None], *problem)[0]
        assert actual == pytest.approx(compute_energies(labellings, *problem).min(), abs=1e-6)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_cut_is_scale_invariant(scale):
    for seed in range(20):
        unary, edges, weights, _ = create_random_problem(seed, 30, 2)
        assert (
            minimum_cut(unary * scale, edges, weights * scale) == minimum_cut(unary, edges, weights)
        ).all()


def test_huge_cost_does_not_reduce_precision():
    for seed in range(20):
        unary, edges, weights, _ = create_random_problem(seed, 60, 2)
        huge = np.minimum(unary, 1e15)
        assert (minimum_cut(huge, edges, weights) == minimum_cut(unary, edges, weights)).all()


def test_total_flow_may_exceed_32_bits():
    chains = np.arange(4000).reshape(-1, 4)
    edges = np.stack([chains[:, :-1], chains[:, 1:]], axis=-1).reshape(-1, 2)
    unary = np.tile([[0.99, 0], [0, 0], [0, 0], [0, 0.99]], (len(chains), 1))
    labels = minimum_cut(unary, edges, np.tile([1, 0.9, 1], len(chains)))
    assert (labels[chains] == [1, 1, 0, 0]).all()


def test_clique_overrides_only_cheap_disagreement():
    clique = Cliques(np.zeros(6, int), np.array([2.0]), np.array([2.0]))
    for disagreement_cost, label in ((0.9, 1), (1.1, 0)):
        unary = np.array([[5, 0]] * 5 + [[0, disagreement_cost]])
        assert minimum_cut(unary, *NO_EDGES, [clique]).tolist() == [1] * 5 + [label]


@pytest.mark.parametrize("solve", [minimum_cut, primal_dual])
@pytest.mark.parametrize(("costs", "weight"), [([np.inf, np.inf], 1), ([0, np.nan], 1), ([0, 1], -1)])
def test_invalid_energy_is_rejected(solve, costs, weight):
    with pytest.raises(ValueError, match="finite"):
        solve(np.array([costs, [0, 1]]), np.array([[0, 1]]), np.array([weight]))


@cache
def solve_random_problems(label_count, partition_count):
    """Return (problem, solution, minimum energy by enumeration) for 40 problems."""
    labellings = enumerate_labellings(7, label_count)
    problems = [create_random_problem(seed, 7, label_count, partition_count) for seed in range(40)]
    return [
        (problem, primal_dual(*problem), compute_energies(labellings, *problem).min()) for problem in problems
    ]


@pytest.fixture(params=[(2, 2), (3, 0), (3, 2), (4, 1)], ids=str)
def solved_problems(request):
    return solve_random_problems(*request.param)


def test_primal_dual_reports_energy_of_its_labels(solved_problems):
    for problem, solution, _ in solved_problems:
        assert solution.energy == pytest.approx(compute_energies(solution.labels[None], *problem)[0])


def test_no_expansion_move_improves_primal_dual(solved_problems):
    switches = enumerate_labellings(7, 2)
    for problem, solution, _ in solved_problems:
        for label in range(problem[0].shape[1]):
            moves = np.where(switches, label, solution.labels)
            assert compute_energies(moves, *problem).min() > solution.energy - 1e-6


def test_primal_dual_is_usually_optimal(solved_problems):
    assert (
        np.mean([solution.energy < min_energy + 1e-6 for _, solution, min_energy in solved_problems]) >= 0.9
    )


def test_lower_bound_does_not_exceed_minimum_energy(solved_problems):
    assert all(solution.lower_bound <= min_energy + 1e-9 for _, solution, min_energy in solved_problems)


def test_lower_bound_is_tight_on_average(solved_problems):
    assert np.mean([solution.lower_bound / min_energy for _, solution, min_energy in solved_problems]) > 0.98


def test_lower_bound_without_cliques_is_at_least_half_the_energy():
    assert all(solution.energy <= 2 * solution.lower_bound for _, solution, _ in solve_random_problems(3, 0))
