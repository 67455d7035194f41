"""A result as one HTML page that needs no other file and no network."""

from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tumorseg import __version__
from tumorseg.imaging.grid import Array
from tumorseg.measure.burden import summarize_scan
from tumorseg.measure.lesion import CONFIDENCE, LESION, STATUS, Curves
from tumorseg.measure.radiomics import FEATURE_PREFIX
from tumorseg.measure.result import Result
from tumorseg.measure.size import (
    DIAMETER_3D,
    END_POINT_COLUMNS,
    LONGEST_DIAMETER,
    PERPENDICULAR_DIAMETER,
    VOLUME,
)
from tumorseg.measure.table import Column, Table, format_cell
from tumorseg.measure.terminology import get_segment_hex_colour
from tumorseg.reports.views import SliceRenderer

if TYPE_CHECKING:
    from jinja2 import Environment

HEADLINE_TITLES = {
    VOLUME: "Volume",
    LONGEST_DIAMETER: "Longest diameter",
    PERPENDICULAR_DIAMETER: "Perpendicular",
    DIAMETER_3D: "3D diameter",
    CONFIDENCE: "Confidence",
}
"""The measures that a summary shows, with their short titles."""
KINETIC_SUMMARY_TITLES = {
    "peak_enhancement_percent": "Peak enhancement",
    "initial_class": "Initial rise",
    "predominant_curve": "Predominant curve",
    "worst_curve": "Worst curve",
    "washout_share": "Wash-out share",
    "ftv_ml": "Functional tumour volume",
    "motion_mm": "Motion",
    "recurrence_risk": "Recurrence risk",
    "risk_model_auc": "AUC of the risk model",
}
THUMBNAIL = "thumbnails/lesion-{}.svg"
PLOT_AREA = (56, 12, 440, 200)
"""Left, top, width and height of a curve plot's axes."""


def write_report(result: Result, path: Path, *, title: str = "") -> None:
    """Write a result's self-contained HTML report.

    Args:
        result: The result, with its image.
        path: The file to write; it is replaced if it exists.
        title: Names the case in the heading.
    """
    renderer = SliceRenderer(result)
    segmented_lesions = [lesion for lesion in result.lesions if lesion.outline]
    largest = max(segmented_lesions, key=lambda lesion: lesion.row.get(LONGEST_DIAMETER) or 0, default=None)
    sections = (
        {
            "lesion": lesion,
            "views": renderer.render_close_ups(lesion),
            "plot": _lay_out_curve_plot(lesion.measurement.curves) if lesion.measurement.curves else None,
            "details": {column: value for column, value in lesion.row.items() if _is_detail(column)},
        }
        for lesion in segmented_lesions
    )
    render_template(
        "report.html",
        path,
        title=title,
        result=result,
        headline={column: HEADLINE_TITLES[column] for column in select_headline_columns(result.table)},
        ftv_column=next((column for column in result.table.columns if column.name == "ftv_ml"), None),
        scan_summary=summarize_scan(result.scan_row),
        overview=renderer.render_overview(largest),
        phase=renderer.phase,
        sections=sections,
        beside_curves=KINETIC_SUMMARY_TITLES,
        settings=asdict(result.settings),
    )


def _is_detail(column: Column) -> bool:
    """Return whether a lesion's section lists ``column``. The hundreds of radiomic features are left out."""
    return column not in (LESION, STATUS, *END_POINT_COLUMNS) and not column.name.startswith(FEATURE_PREFIX)


def write_thumbnails(result: Result, output_directory: Path) -> None:
    """Write an SVG of each lesion in the acquired plane to ``THUMBNAIL`` under ``output_directory``."""
    renderer = SliceRenderer(result)
    for lesion in result.lesions:
        if lesion.outline:
            path = output_directory / THUMBNAIL.format(lesion.number)
            path.parent.mkdir(exist_ok=True)
            (view,) = renderer.render_close_ups(lesion, planes=1)
            lesion_contours = [contour for contour in view.contours if contour.number == lesion.number]
            render_template("thumbnail.svg", path, view=replace(view, contours=lesion_contours))


def select_headline_columns(table: Table) -> list[Column]:
    """Return the columns of ``HEADLINE_TITLES`` that have a value in some row of ``table``."""
    return [column for column in HEADLINE_TITLES if any(row.get(column) is not None for row in table.rows)]


def render_template(template: str, path: Path, **values: Any) -> None:
    """Render a Jinja template to a file.

    Args:
        template: A file name in ``templates/``.
        path: The file to write.
        **values: The template's variables. All are HTML-escaped.
    """
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(_get_template_environment().get_template(template).generate(values))


@cache
def _get_template_environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "rounded": format_cell,
        "colour": get_segment_hex_colour,
    }
    environment.globals["version"] = __version__
    return environment


def _lay_out_curve_plot(curves: Curves) -> dict[str, Any]:
    """Return the SVG coordinates of a curve plot's points and ticks."""
    left, top, width, height = PLOT_AREA
    enhancement_percent = np.array(list(curves.enhancement_percent.values()))
    times = np.arange(enhancement_percent.shape[1]) if curves.times_s is None else curves.times_s
    x_ticks, y_ticks = _compute_ticks(times), _compute_ticks(enhancement_percent)

    def to_svg_x(values: Array) -> Array:
        return np.interp(values, x_ticks[[0, -1]], (left, left + width)).round(1)

    def to_svg_y(values: Array) -> Array:
        return np.interp(values, y_ticks[[0, -1]], (top + height, top)).round(1)

    return {
        "area": PLOT_AREA,
        "timed": curves.times_s is not None,
        "x_ticks": list(zip(to_svg_x(x_ticks), x_ticks, strict=True)),
        "y_ticks": list(zip(to_svg_y(y_ticks), y_ticks, strict=True)),
        "curves": {
            name: np.column_stack([to_svg_x(times), to_svg_y(curve)]).tolist()
            for name, curve in curves.enhancement_percent.items()
        },
    }


def _compute_ticks(values: Array) -> Array:
    """Return about six round integer ticks that span ``values`` and zero."""
    low, high = min(values.min(), 0), max(values.max(), 1)
    power = 10 ** max(0, np.floor(np.log10((high - low) / 6)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6 >= high - low)
    return np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step
