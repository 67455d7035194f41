"""Write a liver evaluation as a directory of tables and plots."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from sklearn.metrics import auc, roc_curve

from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.tables import write_table
from tumorseg.liver.manifold.embedding import select_dimension_count
from tumorseg.measure.agreement import DICE
from tumorseg.measure.lesion import CONFIDENCE
from tumorseg.measure.table import Row, Table
from tumorseg.reports import plots
from tumorseg.study.liver import columns
from tumorseg.study.liver.evaluation import LiverEvaluation
from tumorseg.study.liver.manifold_study import ManifoldStudy
from tumorseg.study.liver.summary import group_rows, list_values, summarize_evaluation


def write_evaluation(
    evaluation: LiverEvaluation, output_directory: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write ``summary.csv``, a table for each kind of row, and the plots.

    Args:
        evaluation: From ``evaluate_liver``.
        output_directory: A new directory.
        overwrite: Replace an earlier evaluation there.

    Raises:
        InputError: If the directory exists and cannot be replaced.
    """
    tables = {"prompts": evaluation.prompts, "searches": evaluation.searches, "phantoms": evaluation.phantoms}
    figures = {"confidence": _plot_confidence(evaluation.prompts)}
    if studies := evaluation.manifolds:
        box_rows = [row for row in evaluation.prompts if row[columns.PROMPT] == "box"]
        figures |= {
            "kernels": _plot_kernels(studies),
            "dimensions": _plot_dimensions(studies),
            "embedding": _plot_embedding(studies[0]),
        }
        figures["robustness"] = _plot_robustness(box_rows)
    with stage_directory(output_directory, overwrite=overwrite, command="evaluate liver") as staged:
        write_table(summarize_evaluation(evaluation), staged / "summary.csv")
        for name, rows in tables.items():
            if rows:
                write_table(Table.from_rows(rows), staged / f"{name}.csv")
        for name, figure in figures.items():
            plots.save_figure(figure, staged / f"{name}.png")


def _plot_confidence(rows: Sequence[Row]) -> Any:
    figure, axes = plots.create_figure(size_in=(5.2, 5))
    axes.plot([0, 1], [0, 1], color="0.75", linestyle=":")
    for (prompt,), group in group_rows(
        (row for row in rows if row.get(CONFIDENCE) is not None and DICE in row), columns.PROMPT
    ).items():
        axes.plot(list_values(group, CONFIDENCE), list_values(group, DICE), ".", label=prompt)
    axes.set(xlabel="Confidence", ylabel="Dice", aspect="equal")
    axes.legend(frameon=False, fontsize="small")
    return figure


def _plot_kernels(studies: Sequence[ManifoldStudy]) -> Any:
    """Plot the ROC curve of each kernel (the paper's Fig. 4a)."""
    is_tumour, curves = np.concatenate([study.is_tumour for study in studies]), {}
    for name in studies[0].log_odds:
        false_positive_rate, true_positive_rate, _ = roc_curve(
            is_tumour, np.concatenate([study.log_odds[name] for study in studies])
        )
        curves[f"{name} (AUC {auc(false_positive_rate, true_positive_rate):.3f})"] = (
            false_positive_rate,
            true_positive_rate,
        )
    return plots.plot_roc_curves(curves, title="Superpixels in and near held-out lesions")


def _plot_dimensions(studies: Sequence[ManifoldStudy]) -> Any:
    errors = np.mean([study.residual_errors for study in studies], axis=0)
    figure, axes = plots.create_figure()
    axes.plot(np.arange(len(errors)) + 1, errors, "o-")
    axes.axvline(select_dimension_count(errors), color="0.6", linestyle=":")
    axes.set(xlabel="Dimensions", ylabel="Residual error")
    return figure


def _plot_embedding(study: ManifoldStudy) -> Any:
    """Plot the first coordinate against the next two (Fig. 4b)."""
    figure, panels = plots.create_figure(1, 2, size_in=(8, 4))
    for index, axes in enumerate(panels[: study.embedding.shape[1] - 1], 1):
        for name, mask in (("not tumour", ~study.is_tumour), ("tumour", study.is_tumour)):
            axes.plot(*study.embedding[mask][:, [0, index]].T, ".", markersize=2, alpha=0.5, label=name)
        axes.set(xlabel="Coordinate 1", ylabel=f"Coordinate {index + 1}")
    panels[0].legend(frameon=False, markerscale=4)
    return figure


def _plot_robustness(box_rows: Sequence[Row]) -> Any:
    """Plot Dice against added noise (Fig. 8), and errors against distance from the boundary (Fig. 9)."""
    figure, (noise_axes, band_axes) = plots.create_figure(1, 2, size_in=(9, 4))
    for (method,), group in group_rows(box_rows, columns.METHOD).items():
        rows_by_noise = group_rows(group, columns.NOISE)
        if len(rows_by_noise) > 1:
            style = "x:" if method == "no cliques" else "o-"  # it lies on top of the default
            noise_axes.plot(
                [noise_hu for (noise_hu,) in rows_by_noise],
                [np.mean(list_values(rows, DICE)) for rows in rows_by_noise.values()],
                style,
                label=method,
            )
            band_axes.plot(
                columns.BAND_WIDTHS_MM,
                [np.mean(list_values(group, column) or np.nan) for column in columns.BANDS],
                style,
            )
    noise_axes.set(xlabel="Added noise (HU)", ylabel="Mean Dice from a box")
    band_axes.set(xlabel="Distance from the reference's edge (mm)", ylabel="Wrong voxels within it (%)")
    noise_axes.legend(frameon=False, fontsize="small")
    return figure
