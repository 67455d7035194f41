"""Train and validate a recurrence-risk model, from exams or from a table of features."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike

from tumorseg import __version__
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case, read_cases
from tumorseg.progress import Progress, ignore_progress, scale_progress
from tumorseg.risk.model import RiskModel, Scaling
from tumorseg.risk.settings import RiskSettings
from tumorseg.risk.svm import select_features
from tumorseg.study.risk.exams import ScoredExam, measure_exam_features
from tumorseg.study.risk.features import FeatureSet, check_scores, parse_feature_sets, read_scored_rows
from tumorseg.study.risk.validation import Validation, cross_validate, fit_calibration

Cases = str | PathLike[str] | Sequence[Case | ScoredExam]
"""Cases, or the path of a table of cases or of features."""


@dataclass(frozen=True, eq=False)
class RiskStudy:
    """How well one segmentation method's features predict the score."""

    features: FeatureSet
    validation: Validation | None
    """None if too few cases were measured; the notes say so."""
    notes: tuple[str, ...]


def evaluate_risk(
    cases: Cases, *, settings: RiskSettings | None = None, progress: Progress = ignore_progress
) -> list[RiskStudy]:
    """Run nested cross-validation under every segmentation method that the cases allow.

    Args:
        cases: Scored cases, or the path of a case table or a feature table.
        settings: None for the defaults.
        progress: Progress callback.

    Returns:
        One study per method.

    Raises:
        InputError: If the table is invalid, or no method has enough patients in both classes.
    """
    settings = settings or RiskSettings()
    feature_sets = load_feature_sets(cases, settings, compare=True, progress=scale_progress(progress, 0, 0.3))
    studies, errors = [], []
    for index, features in enumerate(feature_sets):
        stage = scale_progress(
            scale_progress(progress, 0.3, 1), index / len(feature_sets), (index + 1) / len(feature_sets)
        )
        try:
            studies.append(RiskStudy(features, *_validate_features(features, settings, stage)))
        except InputError as error:
            errors.append(error)
            studies.append(RiskStudy(features, None, (*features.notes, str(error))))
    if len(errors) == len(feature_sets):
        raise errors[0]
    return studies


def train_risk(
    cases: Cases, *, settings: RiskSettings | None = None, progress: Progress = ignore_progress
) -> RiskModel:
    """Select features and fit the classifier on all cases.

    Args:
        cases: Scored cases, or the path of a case table or a feature table.
        settings: None for the defaults.
        progress: Progress callback.

    Returns:
        The model. Its accuracy and calibration come from nested cross-validation.

    Raises:
        InputError: If the table is invalid, or a class has too few patients.
    """
    settings = settings or RiskSettings()
    features = load_feature_sets(cases, settings, compare=False, progress=scale_progress(progress, 0, 0.3))[0]
    validation, notes = _validate_features(features, settings, scale_progress(progress, 0.3, 1))
    values, is_high_risk = features.values, features.classify_scores(settings.cutoff)
    scaling = Scaling.fit(values)
    columns, weights = select_features(
        scaling(values), is_high_risk, cost=settings.svm_cost, max_features=settings.max_features
    )
    slope, intercept = fit_calibration(validation.scores, is_high_risk)
    weights = slope * weights
    weights[0] += intercept
    if not slope:
        notes += ("The model gives every lesion the same risk: the share of high scores among its cases.",)
    metadata = {
        "version": __version__,
        "trained_on": f"{len(is_high_risk)} cases ({is_high_risk.sum()} high risk) "
        f"of {features.patient_indices.max() + 1} patients",
        "terms": "Those of the training data. For research, not diagnosis.",
        "method": features.method,
        "settings": asdict(settings),
        "accuracy": asdict(validation.accuracy),
        "notes": list(notes),
    }
    names = tuple(features.names[index] for index in columns)
    return RiskModel(
        names,
        scaling.select_columns(columns),
        weights,
        settings.cutoff,
        features.protocol,
        validation.accuracy,
        metadata,
    )


def load_feature_sets(
    cases: Cases, settings: RiskSettings, *, compare: bool, progress: Progress
) -> list[FeatureSet]:
    """Parse a feature table, or measure exams with ``measure_exam_features``, which takes these arguments."""
    if isinstance(cases, str | PathLike):
        rows = read_scored_rows(cases)
        if "images" not in rows[0]:
            return parse_feature_sets(rows, settings)
        cases = read_cases(cases, required=("score", ("reference", "markups")))
    return measure_exam_features(cases, settings, compare=compare, progress=progress)


def _validate_features(
    features: FeatureSet, settings: RiskSettings, progress: Progress
) -> tuple[Validation, tuple[str, ...]]:
    patients, scores = [case.patient for case in features.cases], [case.score for case in features.cases]
    notes = check_scores(patients, scores, settings.cutoff, "Among the cases that have features")
    validation = cross_validate(
        features.values,
        features.classify_scores(settings.cutoff),
        features.patient_indices,
        settings,
        progress,
    )
    if not validation.accuracy.beats_chance:
        notes.append("These features have not been shown to predict the score better than chance.")
    return validation, (*features.notes, *notes)
