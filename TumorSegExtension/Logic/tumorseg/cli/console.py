"""Tables on the terminal."""

from collections.abc import Sequence

from tumorseg.measure.table import Column, Table, format_cell


def print_table(table: Table, columns: Sequence[Column]) -> None:
    """Print ``columns`` of ``table``, aligned and rounded."""
    lines = [
        [column.name for column in columns],
        *([format_cell(row.get(column)) for column in columns] for row in table.rows),
    ]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for cells in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())
