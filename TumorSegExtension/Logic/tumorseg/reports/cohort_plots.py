"""Plots over a whole cohort: Bland-Altman, waterfall and spider."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.longitudinal import recist
from tumorseg.reports.plots import create_figure, escape_mathtext

RESPONSE_COLOURS = {
    recist.COMPLETE: "#0072b2",
    recist.PARTIAL: "#009e73",
    recist.STABLE: "#e69f00",
    recist.PROGRESSION: "#d55e00",
}
OTHER_COLOUR = "#8a8f98"
MAX_LABELLED_PATIENTS = 30
MAX_LABEL_LENGTH = 14
MAX_CHANGE_PERCENT = 100
"""Larger increases are drawn at this value and marked, as is customary."""


class Trajectory(NamedTuple):
    """One patient's change from baseline over the measured visits, the baseline included."""

    patient: str
    best_response: str
    best_change_percent: float
    times: Sequence[float]
    changes_percent: Sequence[float]


def compute_limits_of_agreement(differences: Array) -> tuple[float, float, float]:
    """Return the mean of two or more ``differences``, then that mean minus and plus 1.96 sample SDs."""
    bias, margin = float(np.mean(differences)), 1.96 * float(np.std(differences, ddof=1))
    return bias, bias - margin, bias + margin


def compute_differences(pairs: Array, *, relative: bool) -> Array:
    """Return measured minus reference for (N, 2) ``pairs``; if ``relative``, in percent of their mean."""
    differences = pairs[:, 0] - pairs[:, 1]
    return np.asarray(100 * differences / pairs.mean(axis=1) if relative else differences)


def plot_bland_altman(pairs: Array, quantity: str, unit: str, *, relative: bool) -> Any:
    """Plot the difference between two measurements against their mean.

    Args:
        pairs: (N, 2) measured and reference values.
        quantity: The title.
        unit: Of the values.
        relative: Plot percentages over a logarithmic axis, for a quantity whose error grows with its size.

    Returns:
        A matplotlib figure, with the bias and the limits of agreement if N > 1.
    """
    from matplotlib.ticker import LogLocator

    figure, axes = create_figure(size_in=(5.4, 3.8))
    differences = compute_differences(pairs, relative=relative)
    axes.axhline(0, color="0.8", linewidth=0.8)
    axes.plot(pairs.mean(axis=1), differences, "o", color=RESPONSE_COLOURS[recist.COMPLETE], alpha=0.7)
    if len(pairs) > 1:
        for limit, style in zip(compute_limits_of_agreement(differences), ("-", "--", "--"), strict=True):
            axes.axhline(limit, color="0.35", linestyle=style, linewidth=1)
    if relative:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        decade_count = np.ptp(np.log10(pairs.mean(axis=1)))
        if decade_count < 2.5:  # powers of ten alone can give a single label
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter("{x:g}" if decade_count < 0.8 else "")
    axes.set(
        title=quantity,
        xlabel=f"Mean of result and reference ({unit})",
        ylabel=f"Result \N{MINUS SIGN} reference ({'% of mean' if relative else unit})",
    )
    return figure


def plot_waterfall(trajectories: Sequence[Trajectory], quantity: str, thresholds: Sequence[float]) -> Any:
    """Plot every patient's best change from baseline, largest first, coloured by best response.

    Args:
        trajectories: One per patient.
        quantity: What changes, for the axis label.
        thresholds: Changes in percent to mark.

    Returns:
        A matplotlib figure.
    """
    figure, axes = create_figure(size_in=(5.4, 4.0))
    ordered = sorted(trajectories, key=lambda trajectory: -trajectory.best_change_percent)
    changes = np.array([trajectory.best_change_percent for trajectory in ordered])
    colours = [_get_colour(trajectory.best_response) for trajectory in ordered]
    positions = np.arange(len(ordered))
    axes.bar(positions, changes.clip(max=MAX_CHANGE_PERCENT), color=colours)
    _mark_clipped(axes, positions, changes)
    if len(ordered) <= MAX_LABELLED_PATIENTS:
        labels = [_format_label(trajectory.patient) for trajectory in ordered]
        axes.set_xticks(positions, labels, rotation=0 if len(ordered) <= 4 else 90, fontsize="small")
    else:
        axes.set(xticks=[], xlabel=f"{len(ordered)} patients")
    axes.set_ylabel(f"Best change in {quantity} (%)")
    _decorate_axes(figure, axes, trajectories, thresholds)
    return figure


def plot_spider(
    trajectories: Sequence[Trajectory],
    quantity: str,
    thresholds: Sequence[float],
    *,
    in_weeks: bool,
) -> Any:
    """Plot every patient's change from baseline over time.

    Args:
        trajectories: One per patient.
        quantity: What changes, for the axis label.
        thresholds: Changes in percent to mark.
        in_weeks: Whether the times are weeks since baseline, or else visit numbers.

    Returns:
        A matplotlib figure.
    """
    figure, axes = create_figure(size_in=(5.4, 4.0))
    for trajectory in trajectories:
        times, changes = np.array(trajectory.times), np.array(trajectory.changes_percent)
        drawn_changes, colour = changes.clip(max=MAX_CHANGE_PERCENT), _get_colour(trajectory.best_response)
        axes.plot(times, drawn_changes, "o-", color=colour, markersize=3.5, linewidth=1.2)
        _mark_clipped(axes, times, changes)
        if len(trajectories) <= MAX_LABELLED_PATIENTS // 3:
            label, end = _format_label(trajectory.patient), (times[-1], drawn_changes[-1])
            axes.annotate(label, end, (5, 0), textcoords="offset points", va="center", fontsize="small")
    axes.locator_params("x", integer=True)
    axes.set(xlabel="Weeks since baseline" if in_weeks else "Visit", ylabel=f"Change in {quantity} (%)")
    _decorate_axes(figure, axes, trajectories, thresholds)
    return figure


def _get_colour(response: str) -> str:
    return RESPONSE_COLOURS.get(response, OTHER_COLOUR)


def _format_label(patient: str) -> str:
    """Keep the end of a long ID, where IDs differ."""
    return escape_mathtext(
        patient if len(patient) <= MAX_LABEL_LENGTH else f"\u2026{patient[1 - MAX_LABEL_LENGTH :]}"
    )


def _mark_clipped(axes: Any, positions: Array, changes: Array) -> None:
    clipped_positions = positions[changes > MAX_CHANGE_PERCENT]
    axes.plot(clipped_positions, [MAX_CHANGE_PERCENT + 5] * len(clipped_positions), "k^", markersize=4)


def _decorate_axes(
    figure: Any, axes: Any, trajectories: Sequence[Trajectory], thresholds: Sequence[float]
) -> None:
    """Draw the zero line, the thresholds and the legend of best responses."""
    from matplotlib.patches import Patch

    axes.axhline(0, color="0.2", linewidth=0.8)
    for threshold in thresholds:
        axes.axhline(threshold, color="0.5", linestyle="--", linewidth=0.8)
    present = {trajectory.best_response for trajectory in trajectories} - {""}
    responses = [
        response for response in dict.fromkeys([*RESPONSE_COLOURS, *sorted(present)]) if response in present
    ]
    if responses:
        handles = [Patch(color=_get_colour(response), label=response) for response in responses]
        figure.legend(handles=handles, loc="outside upper center", ncols=6, frameon=False, fontsize="small")
