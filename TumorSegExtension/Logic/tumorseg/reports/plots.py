"""Matplotlib figures without pyplot, so that they need no display and work in any thread."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

DOTS_PER_INCH = 150


def create_figure(
    rows: int = 1, columns: int = 1, *, size_in: tuple[float, float] = (6.0, 4.2), **options: Any
) -> tuple[Any, Any]:
    """Create a figure in the project's style.

    Args:
        rows: The number of subplot rows.
        columns: The number of subplot columns.
        size_in: Width and height in inches.
        **options: Passed to ``Figure.subplots``.

    Returns:
        The figure and its axes, as from ``pyplot.subplots``.
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=size_in, dpi=DOTS_PER_INCH, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for subplot in figure.axes:
        subplot.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Any, path: str | PathLike[str]) -> None:
    """Write a figure in the format that the suffix names."""
    figure.savefig(path)


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs in a user's ``text``, which matplotlib would parse as mathtext."""
    return text.replace("$", r"\$")


def plot_roc_curves(curves: Mapping[str, tuple[ArrayLike, ArrayLike]], *, title: str = "") -> Any:
    """Plot ROC curves in one figure.

    Args:
        curves: False and true positive rates, by legend label.
        title: The plot's title.

    Returns:
        The matplotlib figure.
    """
    figure, axes = create_figure(size_in=(5.4, 5.2))
    axes.plot([0, 1], [0, 1], color="0.75", linestyle=":", linewidth=1)
    for label, (false_rate, true_rate) in curves.items():
        axes.plot(false_rate, true_rate, label=escape_mathtext(label), linewidth=1.6)
    axes.set(
        xlabel="False positive rate",
        ylabel="True positive rate",
        title=escape_mathtext(title),
        aspect="equal",
    )
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01))
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    return figure
