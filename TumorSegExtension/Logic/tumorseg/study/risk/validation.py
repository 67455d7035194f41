"""Nested leave-one-out validation of the risk classifier, with its interval and permutation test."""

from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.progress import Progress, ignore_progress, scale_progress
from tumorseg.risk.model import Accuracy, Scaling
from tumorseg.risk.settings import RiskSettings
from tumorseg.risk.svm import compute_auc, select_features
from tumorseg.study.folds import split_patients

MAX_LEAVE_ONE_OUT = 300
"""Leave-one-out takes time with the square of the patients. With more, ``LARGE_FOLDS`` folds are used."""
LARGE_FOLDS = 20
NESTED_SD_FACTOR = 2.0
"""A nested cross-validated AUC varies up to this much more than that of fixed scores, as each case also helps
to choose and fit the others' classifiers. Unwidened, the 95% interval misses in about one study of four."""
MAX_EXCEEDANCES = 10
"""The permutation test stops when this many shuffles have done as well as the real scores."""

Folds = list[tuple[Array, Scaling]]
"""Each fold's held-out cases, as a mask, and the scaling learned without them."""


@dataclass(frozen=True, eq=False)
class Validation:
    """The outcome of nested cross-validation, for N cases and F features."""

    accuracy: Accuracy
    scores: Array
    """(N,): each case's SVM score, from a classifier that never saw its patient."""
    selection_frequencies: Array
    """(F,): the share of the folds that chose each feature."""
    stump_aucs: Array
    """(F,): the cross-validated AUC of a decision stump on each feature."""
    shuffled_aucs: Array
    folds: int


def cross_validate(
    values: Array,
    is_high_risk: Array,
    patients: Array,
    settings: RiskSettings,
    progress: Progress = ignore_progress,
) -> Validation:
    """Run nested cross-validation: imputation, scaling, selection and fitting all happen inside each fold.

    Args:
        values: (N, F) features, NaN where missing.
        is_high_risk: (N,) classes.
        patients: (N,) patient indices from 0. A patient's cases share a fold.
        settings: The classifier's and the permutation test's settings.
        progress: Progress callback.

    Returns:
        The held-out scores, their accuracy and the statistics of every feature.
    """
    rng = np.random.default_rng(settings.seed)
    patient_count = patients.max() + 1
    fold_count = patient_count if patient_count <= MAX_LEAVE_ONE_OUT else LARGE_FOLDS
    folds = [
        (is_held_out, Scaling.fit(values[~is_held_out]))
        for is_held_out in split_patients(patients, fold_count, seed=settings.seed)
    ]
    run_fraction = 1 / (settings.permutations + 1)
    scores, frequencies = _compute_held_out_scores(
        values, is_high_risk, folds, settings, scale_progress(progress, 0, run_fraction), "Cross-validating"
    )
    observed_auc = float(compute_auc(scores, is_high_risk))
    cases = [np.flatnonzero(patients == n) for n in range(patient_count)]
    auc_low, auc_high = compute_auc_interval(
        observed_auc, len(set(patients[is_high_risk])), len(set(patients[~is_high_risk]))
    )

    # Besag and Clifford's sequential test: its p value stays valid although it may stop early.
    shuffled_aucs: list[float] = []
    exceedance_count = 0
    while len(shuffled_aucs) < settings.permutations and exceedance_count < MAX_EXCEEDANCES:
        done, classes = len(shuffled_aucs) + 1, _shuffle_classes(is_high_risk, cases, rng)
        stage = scale_progress(progress, done * run_fraction, (done + 1) * run_fraction)
        shuffled_aucs.append(
            float(
                compute_auc(
                    _compute_held_out_scores(values, classes, folds, settings, stage, f"Shuffle {done}")[0],
                    classes,
                )
            )
        )
        exceedance_count += shuffled_aucs[-1] >= observed_auc
    p_value = (
        exceedance_count / len(shuffled_aucs)
        if exceedance_count == MAX_EXCEEDANCES
        else (exceedance_count + 1) * run_fraction
    )
    accuracy = Accuracy(observed_auc, auc_low, auc_high, p_value if shuffled_aucs else None)
    return Validation(
        accuracy,
        scores,
        frequencies,
        _compute_stump_aucs(values, is_high_risk, folds),
        np.array(shuffled_aucs),
        len(folds),
    )


def fit_calibration(scores: Array, is_high_risk: Array) -> tuple[float, float]:
    """Return Platt's slope and intercept, which map (N,) held-out scores to log odds.

    Scores that rank worse than chance carry no information, so every case then gets the share of high risk.
    """
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression().fit(scores[:, None], is_high_risk)
    if regression.coef_.item() <= 0 or compute_auc(scores, is_high_risk) <= 0.5:
        return 0.0, float(np.log(is_high_risk.sum() / (~is_high_risk).sum()))
    return regression.coef_.item(), regression.intercept_.item()


def _compute_held_out_scores(
    values: Array, is_high_risk: Array, folds: Folds, settings: RiskSettings, progress: Progress, step: str
) -> tuple[Array, Array]:
    scores, selection_counts = np.zeros(len(is_high_risk)), np.zeros(values.shape[1])
    for done, (is_held_out, scaling) in enumerate(folds):
        progress(done / len(folds), step)
        if is_high_risk[~is_held_out].all() or not is_high_risk[~is_held_out].any():
            continue
        features = scaling(values)
        columns, weights = select_features(
            features[~is_held_out],
            is_high_risk[~is_held_out],
            cost=settings.svm_cost,
            max_features=settings.max_features,
        )
        scores[is_held_out] = weights[0] + features[is_held_out][:, columns] @ weights[1:]
        selection_counts[columns] += 1
    return scores, selection_counts / len(folds)


def _compute_stump_aucs(values: Array, is_high_risk: Array, folds: Folds) -> Array:
    """Section V-B: a case scores its feature value, signed by the side that the fold's stump calls high risk.

    The stump is the threshold of best balanced accuracy. Values count from the median of all cases, which
    uses no class and only decides how folds of opposite signs interleave.
    """
    median = Scaling.fit(values).median
    scores = np.zeros(values.shape)
    for is_held_out, scaling in folds:
        filled = np.where(np.isnan(values), scaling.median, values)
        classes, order = is_high_risk[~is_held_out], np.argsort(filled[~is_held_out], axis=0)
        # How much more of the low-risk class than of the high-risk class lies at or below each value.
        cdf_difference = np.cumsum(np.where(classes, -(~classes).sum(), classes.sum())[order], axis=0)[:-1]
        cdf_difference *= np.diff(np.take_along_axis(filled[~is_held_out], order, axis=0), axis=0) > 0
        scores[is_held_out] = np.sign(cdf_difference.max(axis=0) + cdf_difference.min(axis=0)) * (
            filled[is_held_out] - median
        )
    return compute_auc(scores.T, is_high_risk)


def compute_auc_interval(
    observed_auc: float, high_risk_count: int, low_risk_count: int, sd_factor: float = NESTED_SD_FACTOR
) -> tuple[float, float]:
    """Compute the 95% score interval of an AUC from Hanley and McNeil's variance.

    Args:
        observed_auc: The estimate.
        high_risk_count: Number of high-risk patients.
        low_risk_count: Number of low-risk patients.
        sd_factor: Multiplies the standard deviation; 1 for the scores of a fixed classifier.

    Returns:
        The lower and the upper limit.
    """
    area = np.arange(10_001) / 10_000
    others = (high_risk_count + low_risk_count) / 2 - 1
    pairs = 1 + others * ((1 - area) / (2 - area) + area / (1 + area))
    sd = np.sqrt(area * (1 - area) * pairs / (high_risk_count * low_risk_count))
    plausible = area[np.abs(area - observed_auc) <= 1.96 * sd_factor * sd]
    return float(plausible[0]), float(plausible[-1])


def _shuffle_classes(is_high_risk: Array, cases: list[Array], rng: np.random.Generator) -> Array:
    """Patients with equally many cases exchange their classes."""
    classes = is_high_risk.copy()
    for size in sorted({len(indices) for indices in cases}):
        case_indices = np.array([indices for indices in cases if len(indices) == size])
        classes[case_indices] = is_high_risk[rng.permutation(case_indices)]
    return classes
