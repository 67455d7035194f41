"""Table nodes and plots."""

from collections.abc import Sequence

import slicer
import vtk

from tumorseg.files.tables import escape_formula
from tumorseg.measure.lesion import Curves
from tumorseg.measure.table import Column, Table, Value
from tumorseg.scene.host import Node, Scene, add_node

Series = slicer.vtkMRMLPlotSeriesNode
LINE_STYLES = (Series.LineStyleDash, Series.LineStyleDot, Series.LineStyleDashDot, Series.LineStyleDashDotDot)
TIME = Column("time_s", "s", "Time from the start of enhancement")
PHASE = Column("phase", "", "Phase number; 0 is pre-contrast")


def add_table(scene: Scene, table: Table, name: str) -> Node:
    """Add a locked table node with the content of ``table``, and return it."""
    node = add_node(scene, "vtkMRMLTableNode", name)
    node.SetLocked(True)
    node.SetUseColumnTitleAsColumnHeader(True)
    set_table(node, table)
    return node


def set_table(node: Node, table: Table) -> None:
    """Replace the content. An empty cell among numbers is NaN."""
    batch = node.StartModify()
    node.RemoveAllColumns()
    for column in table.columns:
        node.AddColumn(_create_column_array(column, [row.get(column) for row in table.rows]))
        node.SetColumnUnitLabel(column.name, column.unit)
        node.SetColumnDescription(column.name, column.description)
    node.EndModify(batch)


def _create_column_array(column: Column, values: Sequence[Value]) -> vtk.vtkAbstractArray:
    empty: Value
    if column.kind is str:
        array, empty = vtk.vtkStringArray(), ""
    else:
        is_integer = column.kind is int and None not in values
        array, empty = vtk.vtkIntArray() if is_integer else vtk.vtkDoubleArray(), float("nan")
    array.SetName(column.name)
    for value in values:
        cell = empty if value is None else column.kind(value)
        # A saved scene holds the table as a .tsv file, which a spreadsheet may open.
        array.InsertNextValue(escape_formula(cell) if isinstance(cell, str) else cell)
    return array


def add_chart(scene: Scene, name: str, y_title: str) -> Node:
    """Add an empty plot chart node, and return it."""
    chart = add_node(scene, "vtkMRMLPlotChartNode", name)
    chart.SetYAxisTitle(y_title)
    for part in ("Title", "Legend", "AxisTitle", "AxisLabel"):
        getattr(chart, f"Set{part}FontSize")(12)
    return chart


def add_series(chart: Node, table: Node, x: Column, y: Column, name: str, colour: Sequence[float]) -> Node:
    """Add a series to a plot.

    Args:
        chart: The plot chart node.
        table: The table node that holds the values.
        x: The column of the horizontal axis.
        y: The column of the vertical axis.
        name: The series node's name.
        colour: Red, green and blue, 0 to 1.

    Returns:
        The series node.
    """
    series = chart.GetScene().AddNewNodeByClass("vtkMRMLPlotSeriesNode", name)
    series.SetPlotType(Series.PlotTypeScatter)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName(x.name)
    series.SetYColumnName(y.name)
    series.SetColor(*colour)
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return series


def add_curves(chart: Node, curves: Curves, name: str, colour: Sequence[float]) -> list[Node]:
    """Plot a lesion's kinetic curves, the first one solid. Returns their table, then the series."""
    columns = {Column(key, "%", "Relative enhancement"): y for key, y in curves.enhancement_percent.items()}
    x = PHASE if curves.times_s is None else TIME
    count = len(next(iter(columns.values())))
    cells = {x: range(count) if curves.times_s is None else curves.times_s, **columns}
    table = Table.from_rows({column: values[n] for column, values in cells.items()} for n in range(count))
    nodes = [add_table(chart.GetScene(), table, f"{name} curves")]
    chart.SetXAxisTitle("Phase" if curves.times_s is None else "Time (s)")
    for n, column in enumerate(columns):
        nodes.append(add_series(chart, nodes[0], x, column, f"{name}: {column.name}", colour))
        if n:
            nodes[-1].SetLineStyle(LINE_STYLES[(n - 1) % len(LINE_STYLES)])
            nodes[-1].SetMarkerStyle(Series.MarkerStyleNone)
    return nodes
