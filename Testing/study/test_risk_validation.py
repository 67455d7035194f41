import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from tumorseg.risk.settings import RiskSettings
from tumorseg.risk.svm import compute_auc, fit_svms
from tumorseg.study.risk import validation as risk_validation
from tumorseg.study.risk.validation import cross_validate, fit_calibration

QUICK = RiskSettings(permutations=0, max_features=3)


def simulate_cohort(seed, patients=60, features=21, shift=0.0):
    """A third is high risk; feature 0 is higher in them, and feature 1 lower."""
    is_high_risk = np.arange(patients) % 3 == 0
    values = np.random.default_rng(seed).normal(size=(patients, features))
    values[:, :2] += np.outer(is_high_risk, [shift, -shift])
    return values, is_high_risk, np.arange(patients)


def test_auc_matches_scikit_learn_with_ties():
    values, is_high_risk, _ = simulate_cohort(0, shift=1)
    scores = values.T.round()
    np.testing.assert_allclose(
        compute_auc(scores, is_high_risk), [roc_auc_score(is_high_risk, row) for row in scores]
    )


@pytest.mark.parametrize(("cost", "shift"), [(0.1, 0), (0.1, 1.5), (1, 1), (100, 3)])
def test_svm_weights_match_scikit_learn(cost, shift):
    values, is_high_risk, _ = simulate_cohort(1, features=4, shift=shift)
    weights, _ = fit_svms(
        np.vstack([np.ones(60), values.T])[None], is_high_risk, cost=cost, start=np.zeros(5)
    )
    reference_svm = LinearSVC(C=cost, class_weight="balanced", tol=1e-12).fit(values, is_high_risk)
    np.testing.assert_allclose(
        weights[0], np.append(reference_svm.intercept_, reference_svm.coef_), atol=1e-5
    )


def test_closed_form_leave_one_out_scores_match_refitting():
    values, is_high_risk, cases = simulate_cohort(2, features=4, shift=1)
    design = np.vstack([np.ones(60), values.T])
    weights, held_out = fit_svms(design[None], is_high_risk, cost=0.1, start=np.zeros(5))
    reference_svm = LinearSVC(C=0.1, class_weight={True: 1.5, False: 0.75}, tol=1e-12)
    refitted = [
        reference_svm.fit(values[cases != n], is_high_risk[cases != n]).decision_function(values[[n]])[0]
        for n in cases
    ]
    assert np.abs(weights[0] @ design - refitted).mean() > 0.04
    assert np.abs(held_out[0] - refitted).mean() < 0.004


def test_shuffled_labels_give_chance():
    validation = [cross_validate(*simulate_cohort(seed, 45, 10), QUICK) for seed in range(25)]
    assert np.mean([fold_result.accuracy.auc for fold_result in validation]) == pytest.approx(0.5, abs=0.07)
    assert np.mean([fold_result.stump_aucs for fold_result in validation]) == pytest.approx(0.5, abs=0.04)
    assert (
        sum(
            fold_result.accuracy.auc_low <= 0.5 <= fold_result.accuracy.auc_high for fold_result in validation
        )
        >= 23
    )


def test_signal_is_selected_despite_missing_and_constant_columns():
    values, is_high_risk, patients = simulate_cohort(3, shift=2)
    values[::7, 0], values[:, 2], values[:, 3], values[5, 1] = np.nan, np.nan, 4.2, 1e9
    validation = cross_validate(values, is_high_risk, patients, RiskSettings(permutations=19, max_features=3))
    assert validation.accuracy.auc == pytest.approx(roc_auc_score(is_high_risk, validation.scores))
    assert 0.5 < validation.accuracy.auc_low < 0.9 < validation.accuracy.auc <= validation.accuracy.auc_high
    assert validation.accuracy.p_value == 1 / 20
    assert validation.selection_frequencies[:4].tolist() == [1, 1, 0, 0]
    assert (validation.stump_aucs[:2] > 0.8).all()
    assert validation.stump_aucs[2:4].tolist() == [0.5, 0.5]


def test_the_permutation_test_stops_early_on_noise():
    validation = cross_validate(*simulate_cohort(0, 24, 4), RiskSettings())
    assert (validation.shuffled_aucs >= validation.accuracy.auc).sum() == 10
    assert validation.accuracy.p_value == 10 / len(validation.shuffled_aucs) > 0.1
    assert not validation.accuracy.beats_chance


def test_held_out_scores_are_independent_of_own_labels():
    values, is_high_risk, cases = simulate_cohort(4, 36, 8, shift=1)
    patients = cases // 2
    before = cross_validate(values, is_high_risk, patients, QUICK).scores
    after = cross_validate(values, is_high_risk ^ (patients == 0), patients, QUICK).scores
    assert (before[:2] == after[:2]).all()
    assert (before[2:] != after[2:]).all()


def test_a_large_cohort_is_split_into_folds(monkeypatch):
    monkeypatch.setattr(risk_validation, "MAX_LEAVE_ONE_OUT", 50)
    validation = cross_validate(*simulate_cohort(5, shift=2), QUICK)
    assert validation.folds == 20
    assert validation.accuracy.auc > 0.9


def test_calibration_of_inverted_scores_gives_base_rate():
    values, is_high_risk, _ = simulate_cohort(6, shift=1)
    assert fit_calibration(values[:, 1], is_high_risk) == pytest.approx((0, np.log(1 / 2)))
