"""The headline figures of a liver evaluation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from tumorseg.liver.manifold.embedding import select_dimension_count
from tumorseg.measure.agreement import DICE, MEAN_DISTANCE, OVERLAP_ERROR, SCORE
from tumorseg.measure.lesion import CONFIDENCE
from tumorseg.measure.table import Column, Row, Table
from tumorseg.study.liver import columns
from tumorseg.study.liver.evaluation import PHANTOM_NOISE, LiverEvaluation

MEASURE = Column("measure", "", "What is measured", str)
GROUP = Column("group", "", "The lesions that it is measured on; empty for all", str)
COUNT = Column("n", "", "How many prompts, scans or supervoxels", int)
VALUE = Column("value", "", "The figure")
COLUMNS = (MEASURE, columns.PROMPT, columns.METHOD, GROUP, COUNT, VALUE)

_BINS = {
    columns.DIAMETER: ((20, 50), ("under 20 mm", "20 to 50 mm", "50 mm or more")),
    columns.SLICE_STEP: ((2.1, 4.1), ("slices to 2 mm", "slices of 2 to 4 mm", "slices over 4 mm")),
    columns.CONTRAST: ((-25, -8), ("dark", "faint", "as bright as liver, or brighter")),
    CONFIDENCE: ((0.7, 0.8), ("confidence under 0.7", "confidence 0.7 to 0.8", "confidence 0.8 or more")),
}


def summarize_evaluation(evaluation: LiverEvaluation) -> Table:
    """Return one row for each measure, prompt, method and group of lesions: ``summary.csv``."""
    rows = [*_summarize_prompts(evaluation.prompts), *_summarize_searches(evaluation.searches)]
    for (noise, method), group in group_rows(evaluation.phantoms, PHANTOM_NOISE, columns.METHOD).items():
        rows += _summarize_values(
            "mean overlap error, %",
            "box",
            method,
            f"phantoms at {noise:g} HU",
            list_values(group, OVERLAP_ERROR),
        )
    if studies := evaluation.manifolds:
        is_tumour = np.concatenate([study.is_tumour for study in studies])
        for name in studies[0].log_odds:
            auc = roc_auc_score(is_tumour, np.concatenate([study.log_odds[name] for study in studies]))
            rows.append(("supervoxel AUC", "", "published", f"kernel: {name}", len(is_tumour), float(auc)))
        dimension_count = select_dimension_count(
            np.mean([study.residual_errors for study in studies], axis=0)
        )
        rows.append(("dimensions by residual error", "", "published", "", len(studies), dimension_count))
    return Table(COLUMNS, tuple(dict(zip(COLUMNS, row, strict=True)) for row in rows))


def group_rows(rows: Iterable[Row], *keys: Column) -> dict[Any, list[Row]]:
    """Return the rows by the tuple of their cells in the columns ``keys``."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row.get(column) for column in keys)].append(row)
    return groups


def list_values(rows: Iterable[Row], column: Column) -> list[Any]:
    """Return the cells of ``column`` that are not empty."""
    return [row[column] for row in rows if row.get(column) is not None]


def _summarize_values(
    measure: str,
    prompt: str,
    method: str,
    group: str,
    values: Sequence[float],
    statistic: Callable[..., Any] = np.mean,
) -> Iterator[tuple[Any, ...]]:
    """Yield a summary row with the ``statistic`` of ``values``, unless there are none."""
    if values:
        yield measure, prompt, method, group, len(values), float(statistic(values))


def _summarize_groups(rows: Sequence[Row], prompt: str, method: str) -> Iterator[tuple[Any, ...]]:
    """Yield the mean Dice for each value of each further column of the case table."""
    for column in dict.fromkeys(
        column for row in rows for column in row if column.description == columns.GROUPING
    ):
        for (text,), selected_rows in group_rows(rows, column).items():
            yield from _summarize_values(
                "mean Dice", prompt, method, f"{column.name}: {text}", list_values(selected_rows, DICE)
            )


def _summarize_prompts(rows: Sequence[Row]) -> Iterator[tuple[Any, ...]]:
    for (prompt, method, noise), group in group_rows(
        rows, columns.PROMPT, columns.METHOD, columns.NOISE
    ).items():
        yield from _summarize_values(
            "mean Dice",
            prompt,
            method,
            f"{noise:g} HU of noise added" if noise else "",
            list_values(group, DICE),
        )
        if method != "default" or noise:
            continue
        yield from _summarize_values(
            "share with no lesion found",
            prompt,
            method,
            "",
            [1 - n for n in list_values(group, columns.OUTLINED)],
        )
        yield from _summarize_values(
            "share not 'ok'", prompt, method, "", list_values(group, columns.FLAGGED)
        )
        yield from _summarize_values("mean confidence", prompt, method, "", list_values(group, CONFIDENCE))
        yield from _summarize_groups(group, prompt, method)
        if prompt not in ("line", "box", "point"):
            continue
        yield from _summarize_values(
            "median diameter error, %",
            prompt,
            method,
            "",
            list_values(group, columns.DIAMETER_ERROR),
            np.median,
        )
        yield from _summarize_values(
            "mean surface distance, mm", prompt, method, "", list_values(group, MEAN_DISTANCE)
        )
        yield from _summarize_values("mean challenge score", prompt, method, "", list_values(group, SCORE))
        yield from _summarize_values(
            "median seconds", prompt, method, "", list_values(group, columns.SECONDS), np.median
        )
        for column, (edges, names) in _BINS.items():
            rated_rows = [row for row in group if row.get(column) is not None]
            bins = np.digitize(list_values(rated_rows, column), edges)
            for index, name in enumerate(names):
                selected_rows = (
                    row for row, bin_index in zip(rated_rows, bins, strict=True) if bin_index == index
                )
                yield from _summarize_values(
                    "mean Dice", prompt, method, name, list_values(selected_rows, DICE)
                )
        for (site,), site_rows in group_rows(group, columns.SITE).items():
            yield from _summarize_values(
                "mean Dice", prompt, method, site, list_values(site_rows, DICE) if site else []
            )
    rated = [row for row in rows if row.get(CONFIDENCE) is not None and DICE in row]
    if len(rated) > 2:
        correlation = spearmanr(list_values(rated, CONFIDENCE), list_values(rated, DICE)).statistic
        yield "rank correlation of confidence and Dice", "", "default", "", len(rated), float(correlation)


def _summarize_searches(rows: Sequence[Row]) -> Iterator[tuple[Any, ...]]:
    for (prompt, method), group in group_rows(rows, columns.PROMPT, columns.METHOD).items():
        yield from _summarize_values("mean Dice", prompt, method, "", list_values(group, DICE))
        yield from _summarize_groups(group, prompt, method)
        yield from _summarize_values(
            "mean liver Dice", prompt, method, "", list_values(group, columns.LIVER_DICE)
        )
        if measurable := sum(list_values(group, columns.MEASURABLE)):
            yield (
                "recall",
                prompt,
                method,
                "",
                measurable,
                sum(list_values(group, columns.DETECTED)) / measurable,
            )
        yield from _summarize_values(
            "false lesions a scan", prompt, method, "", list_values(group, columns.FALSE_LESIONS)
        )
