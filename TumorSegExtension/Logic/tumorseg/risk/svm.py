"""Forward selection with a linear SVM (the breast paper's section V-C).

The SVM has the squared hinge loss and balanced classes, as scikit-learn's ``LinearSVC``. Nested validation
fits it millions of times, so all the candidates of a selection step are solved at once, by Newton's method.
"""

import numpy as np

from tumorseg.imaging.grid import Array

MIN_IMPROVEMENT = 1e-4
"""The paper's threshold: selection stops at a feature that adds less."""
MAX_NEWTON_STEPS = 100


def compute_auc(scores: Array, is_high_risk: Array) -> Array:
    """Return the (...) areas under the ROC curve of (..., N) scores for (N,) classes; ties count half."""
    rows = scores.reshape(-1, len(is_high_risk))
    negative_scores, positive_scores = np.sort(rows[:, ~is_high_risk]), rows[:, is_high_risk]
    win_counts = [
        (negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")).sum()
        for negatives, positives in zip(negative_scores, positive_scores, strict=True)
    ]
    return np.reshape(win_counts, scores.shape[:-1]) / (
        2 * negative_scores.shape[1] * positive_scores.shape[1]
    )


def select_features(
    features: Array, is_high_risk: Array, *, cost: float, max_features: int
) -> tuple[list[int], Array]:
    """Add, one at a time, the feature that gives the best leave-one-out AUC.

    Args:
        features: (N, F) standardised values.
        is_high_risk: (N,) classes.
        cost: The SVM's C.
        max_features: The largest number of features to select.

    Returns:
        The selected column indices, and the SVM's intercept followed by their weights.
    """
    selected: list[int] = []
    remaining = list(range(features.shape[1]))
    design, weights, best_auc = np.ones((1, len(is_high_risk))), np.zeros(1), -np.inf
    while remaining and len(selected) < max_features:
        designs = np.empty((len(remaining), len(design) + 1, len(is_high_risk)))
        designs[:, :-1], designs[:, -1] = design, features.T[remaining]
        fitted_weights, held_out_scores = fit_svms(
            designs, is_high_risk, cost=cost, start=np.append(weights, 0)
        )
        auc_scores = compute_auc(held_out_scores, is_high_risk)
        # Among equal areas, as when several features separate the classes, take the widest margins.
        margins = np.minimum(np.where(is_high_risk, held_out_scores, -held_out_scores), 1).sum(axis=1)
        best = np.lexsort((-margins, -auc_scores))[0]
        if auc_scores[best] < best_auc + MIN_IMPROVEMENT:
            break
        selected.append(remaining.pop(best))
        design, weights, best_auc = designs[best], fitted_weights[best], auc_scores[best]
    return selected, weights


def fit_svms(designs: Array, is_high_risk: Array, *, cost: float, start: Array) -> tuple[Array, Array]:
    """Fit one SVM per design matrix by Newton's method.

    Given the cases within its margin, the SVM is a ridge regression on them, so a case's score when left out
    has a closed form. That is exact unless leaving it out moves another case across the margin.

    Args:
        designs: (B, K, N) design matrices, each with one constant row.
        is_high_risk: (N,) classes.
        cost: The SVM's C.
        start: (K,) initial weights.

    Returns:
        (B, K) weights and (B, N) leave-one-out scores.
    """
    signs = np.where(is_high_risk, 1.0, -1.0)
    costs = cost * len(is_high_risk) / np.where(is_high_risk, is_high_risk.sum(), (~is_high_risk).sum())
    signed_designs = designs * signs
    identity = np.eye(designs.shape[1])

    def compute_slack_and_loss(weights: Array) -> tuple[Array, Array]:
        slack = 1 - (weights[:, None] @ signed_designs)[:, 0]
        return slack, np.square(weights).sum(axis=1) + np.square(np.maximum(slack, 0)) @ costs

    weights = np.tile(start, (len(designs), 1))
    slack, loss = compute_slack_and_loss(weights)
    for _ in range(MAX_NEWTON_STEPS):
        is_in_margin = slack > 0
        weighted_designs = signed_designs * (is_in_margin * costs)[:, None]
        inverse = np.linalg.inv(identity + weighted_designs @ signed_designs.transpose(0, 2, 1))
        new_weights = (inverse @ weighted_designs.sum(axis=2, keepdims=True))[..., 0]
        slack, new_loss = compute_slack_and_loss(new_weights)
        is_converged = ((slack > 0) == is_in_margin).all()
        while (is_overshoot := new_loss > loss * (1 + 1e-9)).any():
            new_weights[is_overshoot] = (new_weights[is_overshoot] + weights[is_overshoot]) / 2
            slack, new_loss = compute_slack_and_loss(new_weights)
        weights, loss = new_weights, new_loss
        if is_converged:
            break
    leverage = np.einsum("bkn,bkn->bn", inverse @ signed_designs, weighted_designs)
    return weights, signs * (1 - slack / (1 - leverage))
