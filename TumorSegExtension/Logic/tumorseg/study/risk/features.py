"""The features and scores that a risk study works on, and how they are read from a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import product
from os import PathLike

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.tables import TableRow, normalize_heading, read_rows
from tumorseg.imaging.grid import Array
from tumorseg.measure.radiomics import BIN_COUNT, FEATURE_PREFIX, SPACING
from tumorseg.risk.model import Protocol, parse_group_number
from tumorseg.risk.settings import RiskSettings
from tumorseg.study.risk.screening import find_summary_rows, restates_score

MAX_CASES = 2000
MAX_FEATURES = 2000
MIN_PATIENTS_PER_CLASS = 3
"""Nested validation leaves two out, and must still have one to learn from."""
FEW_PATIENTS = 10
SCORE_HEADINGS = ("score", "oncotype_score")
CASE_HEADINGS = ("case", "case_id", "id")
PATIENT_HEADINGS = ("patient", "patient_id", "patientid", "subject", "subject_id")
TABLE = "table"
"""Stands for the method of a table that names none."""

_ID_OR_OUTCOME = re.compile(
    r"(?<![a-z])((case|patient|subject|study|record)?id|mrn|accession|unnamed|date|fold|score|oncotype|odx|rs|risk"
    r"|recur[a-z]*|relapse|outcome|label|target|event|survival|death|chemo[a-z]*)(?![a-z])"
    r"|^(case|patient|subject|lesion|index|no|number|row|class|category|group|high|y)$"
)
_DECORATED_NUMBER = re.compile(r"\W?\d+([.,]\d+\D*|\W\D*)")
"""Such as '20 mm' or '(0.13)': meant as a number, so its column must not pass for text."""


@dataclass(frozen=True)
class ScoredCase:
    """One case's recurrence score and features."""

    case: str
    patient: str
    score: float
    values: Mapping[str, float | None]
    """By feature name; None where one is missing."""


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """The cases as one segmentation method measured them."""

    method: str
    cases: tuple[ScoredCase, ...]
    names: tuple[str, ...]
    """The candidates for selection."""
    protocol: Protocol
    notes: tuple[str, ...] = ()

    @property
    def values(self) -> Array:
        """(cases, names), NaN where missing."""
        return np.array([[case.values.get(name) for name in self.names] for case in self.cases], dtype=float)

    @property
    def patient_indices(self) -> Array:
        """Each case's patient, numbered from 0."""
        return np.unique([case.patient.casefold() for case in self.cases], return_inverse=True)[1]

    def classify_scores(self, cutoff: float) -> Array:
        """Return (cases,) booleans: whether the score is ``cutoff`` or more."""
        return np.array([case.score >= cutoff for case in self.cases], dtype=bool)


def check_scores(patients: Sequence[str], scores: Sequence[float], cutoff: float, context: str) -> list[str]:
    """Check that both classes have enough patients.

    Args:
        patients: Every case's patient ID.
        scores: Every case's score.
        cutoff: The lowest high-risk score.
        context: Starts the error message.

    Returns:
        A note if a class has fewer than ``FEW_PATIENTS``.

    Raises:
        InputError: If a class has fewer than ``MIN_PATIENTS_PER_CLASS``, or there are over ``MAX_CASES``.
    """
    if len(scores) > MAX_CASES:
        raise InputError(f"There are {len(scores)} cases; a risk study takes at most {MAX_CASES}.")
    patient_classes = {
        (patient.casefold(), score >= cutoff) for patient, score in zip(patients, scores, strict=True)
    }
    high = sum(is_high_risk for _, is_high_risk in patient_classes)
    low = len(patient_classes) - high
    counts = f"{high} patients score {cutoff:g} or more and {low} score less"
    if min(high, low) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"{context}, {counts}; at least {MIN_PATIENTS_PER_CLASS} of each are needed. "
            "Add cases, or change the cutoff."
        )
    return [f"Only {counts}, so every figure is very uncertain."] * (min(high, low) < FEW_PATIENTS)


def require_score(score: float | None, source_location: str) -> float:
    """Return ``score``, or raise ``InputError`` naming ``source_location`` unless it is from 0 to 100."""
    if score is None or not 0 <= score <= 100:
        formatted_score = "missing" if score is None else f"{score:g}"
        raise InputError(
            f"{source_location}: the score is {formatted_score}; a recurrence score from 0 to 100 is needed."
        )
    return score


def select_candidates(available: Sequence[str], settings: RiskSettings) -> tuple[str, ...]:
    """Return the ``available`` columns that the settings ``features`` and ``radiomics`` name.

    Raises:
        InputError: If a pattern matches no column, or there are none or over ``MAX_FEATURES``.
    """
    if settings.features == "auto":
        names = [name for name in available if parse_group_number(name)]
        if settings.radiomics:
            names += select_candidates(available, replace(settings, features=f"{FEATURE_PREFIX}*"))
        names = names or [name for name in available if not _ID_OR_OUTCOME.search(name)]
    else:
        patterns = _parse_patterns(settings.features)
        for pattern in patterns:
            if not any(_matches_pattern(name, pattern) for name in available):
                raise InputError(
                    f"No numeric column matches {pattern!r}. There are: {format_names(available)}."
                )
        names = [name for name in available if any(_matches_pattern(name, pattern) for pattern in patterns)]
    if not 0 < len(names) <= MAX_FEATURES:
        raise InputError(
            f"There are {len(names)} candidate features; 1 to {MAX_FEATURES} numeric columns are needed. "
            "Name them with --features, or give an images column to have them measured."
        )
    return tuple(names)


def read_scored_rows(path: str | PathLike[str]) -> list[TableRow]:
    """Read a table's rows; raise ``InputError`` if it has no score column or no row."""
    errors = []
    for heading in SCORE_HEADINGS:
        try:
            rows = read_rows(path, [heading])
        except InputError as error:
            errors.append(error)
            continue
        if not rows:
            raise InputError(f"{path} has a header but no cases; add a row for each.")
        return rows
    raise errors[0]


def parse_feature_sets(rows: Sequence[TableRow], settings: RiskSettings) -> list[FeatureSet]:
    """Parse a feature table, without its summary rows and the columns that restate the score.

    Returns:
        One feature set, or one per value of the table's ``method`` column.

    Raises:
        InputError: If a cell is not a valid number, or no column is a candidate.
    """
    by_method: dict[str, list[TableRow]] = {}
    for row in rows:
        by_method.setdefault(normalize_heading(row["method"]) or TABLE, []).append(row)
    if settings.method == "auto":
        return [
            _parse_feature_set(method, method_rows, settings) for method, method_rows in by_method.items()
        ]
    if settings.method not in by_method:
        raise InputError(
            f"No row has the method {settings.method}; leave that setting at auto for this table."
        )
    return [_parse_feature_set(settings.method, by_method[settings.method], settings)]


def _parse_feature_set(method: str, rows: Sequence[TableRow], settings: RiskSettings) -> FeatureSet:
    score_heading = next(heading for heading in SCORE_HEADINGS if heading in rows[0])
    id_headings = [heading for heading in (*CASE_HEADINGS, *PATIENT_HEADINGS) if heading in rows[0]]
    columns = [name for name in rows[0] if name not in (*SCORE_HEADINGS, *id_headings, "method")]
    numeric_columns = [name for name in columns if _is_numeric(rows, name)]
    names = select_candidates(numeric_columns, settings)
    text_columns = [name for name in columns if name not in numeric_columns]
    labels = [next(filter(None, map(row.get, id_headings or text_columns[:1])), "") for row in rows]
    values = np.array([[row.parse_number(name) for name in (score_heading, *names)] for row in rows], float)
    is_summary = find_summary_rows(labels, values)

    cases, case_rows, incomplete_cases, summary_labels = [], [], [], []
    for index, row in enumerate(rows):
        case = (labels[index] if id_headings else "") or f"entry {index + 1}"
        score, *features = (None if np.isnan(value) else float(value) for value in values[index])
        if score is None or all(value is None for value in features):
            incomplete_cases.append(case)
        elif is_summary[index]:
            summary_labels.append(labels[index] or case)
        else:
            patient = next((row[heading] for heading in PATIENT_HEADINGS if row[heading]), case)
            score = require_score(score, row.source_location)
            cases.append(ScoredCase(case, patient, score, dict(zip(names, features, strict=True))))
            case_rows.append(row)

    if any(name.startswith(FEATURE_PREFIX) for name in names):
        _require_radiomics_parameters(case_rows, settings)

    notes = []
    if unused := [name for name in columns if name not in names]:
        notes.append(f"Columns not used as features: {format_names(unused)}.")
    if not id_headings:
        notes.append("There is no case or patient column, so each row counts as another patient.")
    if incomplete_cases:
        notes.append(f"Rows left out for lack of a score or of features: {format_names(incomplete_cases)}.")
    if summary_labels:
        notes.append(f"Rows left out as summaries of the others: {format_names(summary_labels)}.")
    feature_set = FeatureSet(method, tuple(cases), names, _infer_protocol(case_rows), tuple(notes))
    return _remove_leaking_columns(feature_set, settings.features)


def _require_radiomics_parameters(rows: Sequence[TableRow], settings: RiskSettings) -> None:
    """Check the resampling and binning that a table records, since a model applies those of ``settings``."""
    for row, column in product(rows, (SPACING, BIN_COUNT)):
        value, expected = row.parse_number(column.name), getattr(settings, column.name)
        if value is not None and not np.isclose(value, expected):
            raise InputError(
                f"{row.source_location}: {column.name} is {value:g}; expected {expected:g}, the value of "
                "that setting in this study or model. Measure every case with one value, and train with it."
            )


def _remove_leaking_columns(features: FeatureSet, requested: str) -> FeatureSet:
    """Remove the columns that restate the score. One that ``requested`` names exactly stays, with a note."""
    scores = np.array([case.score for case in features.cases])
    leaking = [
        name
        for name, values in zip(features.names, features.values.T, strict=False)
        if not parse_group_number(name) and restates_score(values, scores)
    ]
    kept = [name for name in leaking if name in _parse_patterns(requested)]
    removed = [name for name in leaking if name not in kept]
    names = tuple(name for name in features.names if name not in removed)
    if not names:
        raise InputError(
            f"Every candidate feature restates the score: {format_names(removed)}. Add measured features."
        )
    notes = list(features.notes)
    if removed:
        notes.append(f"Columns left out because their values restate the score: {format_names(removed)}.")
    if kept:
        notes.append(f"The AUC is inflated if these features derive from the score: {format_names(kept)}.")
    return replace(features, names=names, notes=tuple(notes))


def _parse_patterns(requested: str) -> list[str]:
    return [normalize_heading(word) for word in re.split("[,;]", requested) if word.strip()]


def _infer_protocol(rows: Sequence[TableRow]) -> Protocol:
    """The number of post-contrast phases is that of the groups, if their shares add up to 1."""
    headings = [
        name for name in (rows[0] if rows else ()) if parse_group_number(name) and name.endswith("_share")
    ]
    shares = np.array([[row.parse_number(name) for name in headings] for row in rows], dtype=float, ndmin=2)
    groups = np.isfinite(shares).sum(axis=1)
    if not headings or not np.allclose(np.nansum(shares, axis=1), 1, atol=0.03):
        return Protocol()
    for row, count in zip(rows, groups, strict=True):
        if count != groups[0]:
            raise InputError(
                f"{row.source_location} has the shares of {count} time-to-peak groups, but the first row has "
                f"{groups[0]}. A risk model needs exams with one number of phases; split the table, or "
                "write 0 for an empty group."
            )
    return Protocol(int(groups[0]))


def _is_numeric(rows: Sequence[TableRow], name: str) -> bool:
    """Return whether most filled cells are meant as numbers. Any that cannot be read are then refused."""
    balance = 0
    for row in rows:
        try:
            balance += row.parse_number(name) is not None
        except InputError:
            balance += 1 if _DECORATED_NUMBER.fullmatch(row[name]) else -1
    return balance > 0


def _matches_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Join the first ``max_count`` names with commas, and count the rest."""
    return ", ".join(names[:max_count]) + (
        f" and {len(names) - max_count} more" if len(names) > max_count else ""
    )
