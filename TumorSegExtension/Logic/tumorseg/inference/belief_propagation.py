"""Sum-product loopy belief propagation on a Potts graph (the breast paper's eq. 6-7)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from tumorseg.imaging.grid import Array

MIN_LOG_POTENTIAL = -1e6
"""Stands for a log potential of minus infinity, so that differences stay defined."""
MAX_EXPONENT = 300.0
"""Products of two exponentials this large still fit a float."""


@dataclass(frozen=True, eq=False)
class Beliefs:
    """The result of belief propagation."""

    marginals: Array
    """(N, L); each row sums to 1."""
    converged: bool
    iterations: int


def propagate(
    log_potentials: Array,
    edges: Array,
    weights: Array,
    *,
    damping: float = 0.2,
    tolerance: float = 1e-6,
    max_iterations: int = 200,
) -> Beliefs:
    """Compute the marginals of p(x) ~ exp(sum_i log_potentials[i, x_i] - sum_ij weights_ij [x_i != x_j]).

    They are exact on trees. Messages are log odds against label 0.

    Args:
        log_potentials: (N, L); minus infinity forbids a label.
        edges: (E, 2) node indices.
        weights: (E,) Potts weights.
        damping: Fraction of its previous value that a message keeps.
        tolerance: A node sends again only once its messages, in and out, have changed by this much.
        max_iterations: Limit on the parallel updates.

    Returns:
        The (N, L) marginals. They have converged if no node would send again.
    """
    node_count = len(log_potentials)
    potentials = np.maximum(log_potentials - log_potentials.max(axis=1, keepdims=True), MIN_LOG_POTENTIAL).T
    log_odds = np.array(potentials[1:] - potentials[0], dtype=float, order="C")
    # Messages 2e and 2e + 1 run along edge e in opposite directions.
    pairs = np.asarray(edges, dtype=np.intp).reshape(-1, 2)
    senders, receivers = pairs.ravel(), pairs[:, ::-1].ravel()
    disagreement = np.repeat(np.exp(-np.clip(weights, -MAX_EXPONENT, MAX_EXPONENT), dtype=float), 2)
    messages = np.zeros((len(log_odds), len(senders)))
    residuals = np.full(node_count, np.inf)

    iterations = 0
    while (is_active := residuals > tolerance).any() and iterations < max_iterations:
        active = np.flatnonzero(is_active[senders])
        source, target, previous_messages = senders[active], receivers[active], messages.take(active, axis=1)
        cavity = log_odds.take(source, axis=1) - messages.take(active ^ 1, axis=1)
        steps = _compute_messages(cavity, disagreement[active]) - previous_messages
        residuals[is_active] = 0
        momentum = damping if iterations else 0.0
        for label, step in enumerate(steps):
            size = np.abs(step)
            step *= 1 - momentum
            messages[label, active] = previous_messages[label] + step
            log_odds[label] += np.bincount(target, step, node_count)
            residuals += (1 - momentum) * np.bincount(target, size, node_count)
            if momentum:
                residuals += momentum * np.bincount(source, size, node_count)
        iterations += 1
    return Beliefs(_convert_to_probabilities(log_odds).T, not is_active.any(), iterations)


def _compute_messages(cavity: Array, disagreement: Array) -> Array:
    """Return the messages of nodes with (L - 1, M) ``cavity`` log odds; ``disagreement`` is exp(-weight)."""
    if len(cavity) == 1:
        ratio = np.exp(np.clip(cavity, -MAX_EXPONENT, MAX_EXPONENT))
        return np.log((ratio + disagreement) / (1 + ratio * disagreement))
    belief = _convert_to_probabilities(cavity)
    sent = belief + (1 - belief) * disagreement
    return np.log(sent[1:] / sent[0])


def _convert_to_probabilities(log_odds: Array) -> Array:
    """Convert (L - 1, M) log odds against label 0 to (L, M) probabilities."""
    return softmax(np.vstack([np.zeros(log_odds.shape[1]), log_odds]), axis=0)
