"""Find the rows and columns of a feature table that must not enter a risk study."""

import re
from collections.abc import Sequence

import numpy as np
from scipy import stats

from tumorseg.imaging.grid import Array

MIN_EXPLAINED_VARIANCE = 0.8
"""Of a column's ranks, by a monotonic function of the score. A binary copy of the outcome with one wrong
cell in 40 reaches 0.87; a continuous feature that separates two scores perfectly reaches only 0.75."""
MAX_CATEGORY_COUNT = 5
SIGNIFICANCE_LEVEL = 0.05
MAX_SUMMARY_ROWS = 10

_SUMMARY_LABEL = re.compile(
    r"((grand|sub) ?)?(mean|average|avg|median|total|sum|count|std|stdev|std\.? ?dev|standard deviation"
    r"|variance|minimum|maximum)\b\D*",
    re.IGNORECASE,
)
_STATISTICS = (
    np.ma.mean,
    np.ma.median,
    np.ma.sum,
    np.ma.min,
    np.ma.max,
    np.ma.count,
    np.ma.std,
    lambda values, axis: np.ma.std(values, axis=axis, ddof=1),
)


def restates_score(values: Array, scores: Array) -> bool:
    """Test whether a column is derived from the score, as a copy, a rescaling or a risk category is.

    Args:
        values: (N,) column, NaN where missing.
        scores: (N,) recurrence scores.

    Returns:
        True if a monotonic function of the score explains ``MIN_EXPLAINED_VARIANCE`` of the column's ranks,
        and their correlation is significant. Category codes may be in any order.
    """
    from sklearn.isotonic import IsotonicRegression

    is_known = ~np.isnan(values)
    values, scores = values[is_known], scores[is_known]
    levels, level_indices = np.unique(values, return_inverse=True)
    if len(levels) < 2 or len(values) < 3 or np.ptp(scores) == 0:
        return False
    if len(levels) <= MAX_CATEGORY_COUNT and len(values) >= 4 * len(levels):
        values = (np.bincount(level_indices, scores) / np.bincount(level_indices))[level_indices]
    ranks = stats.rankdata(values)
    if np.ptp(ranks) == 0:
        return False
    correlation = stats.spearmanr(ranks, scores)
    if correlation.pvalue >= SIGNIFICANCE_LEVEL:
        return False
    regression = IsotonicRegression(increasing=bool(correlation.statistic > 0)).fit(scores, ranks)
    return bool(regression.score(scores, ranks) >= MIN_EXPLAINED_VARIANCE)


def find_summary_rows(labels: Sequence[str], values: Array) -> Array:
    """Find rows such as 'Mean' or 'SD' that a spreadsheet computed from the patients' rows.

    Args:
        labels: (N,) ID or other leading text of every row; empty if it has none.
        values: (N, C) scores and features, NaN where missing.

    Returns:
        (N,) booleans. A row is a summary if its label names a statistic, or if it belongs to a final block
        of rows without a digit in their labels, all of which hold a statistic of the rows above.
    """
    is_summary = np.array([bool(_SUMMARY_LABEL.fullmatch(label)) for label in labels])
    row_count = len(labels)
    for start in range(max(row_count - MAX_SUMMARY_ROWS, 3), row_count):
        if any(re.search(r"\d", label) for label in labels[start:]):
            continue
        patient_values = np.ma.masked_invalid(values[:start][~is_summary[:start]])
        if len(patient_values) and all(
            is_summary[index] or _matches_statistic(values[index], patient_values)
            for index in range(start, row_count)
        ):
            is_summary[start:] = True
            break
    return is_summary


def _matches_statistic(row: Array, patient_values: Array) -> bool:
    """Test whether one statistic of (N, C) ``patient_values`` rounds to every filled cell of (C,) ``row``."""
    is_filled = ~np.isnan(row)
    cells = row[is_filled]
    decimal_counts = np.array([len(np.format_float_positional(cell).partition(".")[2]) for cell in cells])
    if len(cells) < 2 or not decimal_counts.any():  # A patient can match a few integers by chance.
        return not len(cells)
    tolerances = 0.51 * 10.0 ** -decimal_counts.clip(max=6)
    expected_rows = (np.ma.filled(statistic(patient_values, axis=0), np.nan) for statistic in _STATISTICS)
    return any((np.abs(expected[is_filled] - cells) <= tolerances).all() for expected in expected_rows)
