"""Tables whose columns carry their unit and meaning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

Value = float | int | str | None
"""None is an empty cell: a measure that does not exist for this row."""


@dataclass(frozen=True)
class Column:
    """A column, declared once beside the code that computes it.

    Columns are equal if their names are, since stored results keep the descriptions of their own version.
    """

    name: str
    unit: str = field(compare=False)
    description: str = field(compare=False)
    kind: type[float] | type[int] | type[str] = field(default=float, compare=False)


Row = Mapping[Column, Value]


@dataclass(frozen=True)
class Table:
    """Rows of cells, with the order of their columns."""

    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    """A row may lack a column; that cell is empty."""

    @classmethod
    def from_rows(cls, rows: Iterable[Row], leading: Sequence[Column] = ()) -> "Table":
        """Create a table whose columns are those of its rows.

        Args:
            rows: The rows, which may have different columns.
            leading: Columns that come first, even if there are no rows. The others follow as they appear.
        """
        all_rows = tuple(rows)
        columns: dict[Column, Value] = dict.fromkeys(leading)
        for row in all_rows:
            columns.update(row)  # reuses the row's stored hashes
        return cls(tuple(columns), all_rows)

    def records(self) -> list[dict[str, Value]]:
        """Return one dictionary a row, by column name, as ``pandas.DataFrame`` takes them."""
        return [{column.name: row.get(column) for column in self.columns} for row in self.rows]


def format_cell(value: Value) -> str:
    """Format a cell for display: three significant digits, or a large number's integer part."""
    if value is None or isinstance(value, str | int):
        return "" if value is None else str(value)
    return f"{value:.0f}" if abs(value) >= 99.95 or value == 0 else f"{value:#.3g}"
