"""Score a trained risk model on new cases, without fitting anything."""

from dataclasses import dataclass, replace

from scipy import stats

from tumorseg.analysis.risk import get_radiomics_parameters
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array
from tumorseg.progress import Progress, ignore_progress
from tumorseg.risk.model import Accuracy, RiskModel
from tumorseg.risk.settings import RiskSettings
from tumorseg.risk.svm import compute_auc
from tumorseg.study.risk.features import FeatureSet, check_scores
from tumorseg.study.risk.validation import compute_auc_interval
from tumorseg.study.risk_training import Cases, load_feature_sets


@dataclass(frozen=True, eq=False)
class ExternalValidation:
    """A trained model's predictions for new cases, and their accuracy."""

    features: FeatureSet
    probabilities: Array
    """(N,): the predicted probability of a score at or above the model's cut-off."""
    accuracy: Accuracy
    notes: tuple[str, ...]


def validate_risk_model(
    cases: Cases, model: RiskModel, *, method: str = "auto", progress: Progress = ignore_progress
) -> ExternalValidation:
    """Compute the AUC of ``model`` on ``cases``, at the model's own cut-off.

    Args:
        cases: As for ``train_risk``. A feature table must have the model's features.
        model: The trained model.
        method: The segmentation method to measure, as in ``RiskSettings``.
        progress: Progress callback.

    Returns:
        The predictions, and the AUC with its interval and the one-sided Mann-Whitney p value.

    Raises:
        InputError: If a feature is absent, a patient has several cases, a class has too few patients, or the
            exams' phases differ from those of the model's training exams.
    """
    settings = RiskSettings(
        cutoff=model.cutoff,
        method=method,
        features=",".join(model.features),
        **get_radiomics_parameters(model),
    )
    features = load_feature_sets(cases, settings, compare=False, progress=progress)[0]
    patients = [case.patient for case in features.cases]
    scores = [case.score for case in features.cases]
    notes = check_scores(patients, scores, model.cutoff, "Among the cases that have features")
    if features.patient_indices.max() + 1 < len(patients):
        raise InputError(
            f"{len(patients)} cases belong to {features.patient_indices.max() + 1} patients; the interval "
            "and the p value of a trained model need one case per patient. Keep one row for each."
        )
    model.protocol.require_match(features.protocol)

    features = replace(features, names=model.features)
    probabilities = model.predict_probability(features.values)
    is_high_risk = features.classify_scores(model.cutoff)
    auc = float(compute_auc(probabilities, is_high_risk))
    interval = compute_auc_interval(auc, is_high_risk.sum(), (~is_high_risk).sum(), sd_factor=1)
    test = stats.mannwhitneyu(
        probabilities[is_high_risk], probabilities[~is_high_risk], alternative="greater"
    )
    accuracy = Accuracy(auc, *interval, float(test.pvalue))
    return ExternalValidation(features, probabilities, accuracy, (*features.notes, *notes))
