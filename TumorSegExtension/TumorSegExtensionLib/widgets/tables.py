"""Fills tables and combo boxes, and provides a table whose rows the user checks and reorders."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import qt

from tumorseg.measure.table import Column, Value, format_cell
from TumorSegExtensionLib.resources import Widget
from TumorSegExtensionLib.state import SceneState

MAX_VISIBLE_ROWS = 8
ROW_PADDING_PX = 8


@contextmanager
def block_signals(widget: Widget) -> Iterator[None]:
    """Suppress the signals of ``widget`` inside the ``with`` block."""
    was_blocked = widget.blockSignals(True)
    try:
        yield
    finally:
        widget.blockSignals(was_blocked)


def fill_combo_box(combo_box: Widget, texts: Sequence[str], current_index: int) -> None:
    """Show ``texts`` without emitting signals. Unchanged items are kept, so an open pop-up stays intact."""
    with block_signals(combo_box):
        if list(texts) != [combo_box.itemText(index) for index in range(combo_box.count)]:
            combo_box.clear()
            combo_box.addItems(list(texts))
        combo_box.currentIndex = current_index


def format_change(percent: float | None) -> str:
    """Return a relative change with its sign, or empty text for None."""
    return "" if percent is None else f"{percent:+.1f} %"


def set_headings(table: Widget, headings: Mapping[Column, str], last_heading: str = "") -> None:
    """Give ``table`` a column for each of ``headings``, described by a tooltip, and any ``last_heading``."""
    labels = [*headings.values(), *filter(None, [last_heading])]
    table.setColumnCount(len(labels))
    table.setHorizontalHeaderLabels(labels)
    for index, column in enumerate(headings):
        table.horizontalHeaderItem(index).setToolTip(column.description)


def fill_table(
    table: Widget,
    rows: Sequence[Sequence[Value]],
    *,
    stretch_column: int = 0,
    editable_column: int | None = None,
) -> None:
    """Show values without emitting signals, and fit the table's height to at most ``MAX_VISIBLE_ROWS``.

    Args:
        table: A ``QTableWidget`` with its columns set.
        rows: The cell values. Numbers are rounded for display.
        stretch_column: Index of the left-aligned column that takes the remaining width.
        editable_column: Index of the column that the user can edit, or None.
    """
    flags = qt.Qt.ItemIsEnabled | qt.Qt.ItemIsSelectable
    with block_signals(table):
        table.setRowCount(len(rows))
        for row, values in enumerate(rows):
            for column, value in enumerate(values):
                item = table.item(row, column)
                if item is None:  # Replacing an existing item would close its open editor.
                    item = qt.QTableWidgetItem()
                    table.setItem(row, column, item)
                item.setText(format_cell(value))
                item.setFlags(flags | qt.Qt.ItemIsEditable if column == editable_column else flags)
                alignment = qt.Qt.AlignLeft if column == stretch_column else qt.Qt.AlignHCenter
                item.setTextAlignment(alignment | qt.Qt.AlignVCenter)
    header = table.horizontalHeader()
    header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
    header.setSectionResizeMode(stretch_column, qt.QHeaderView.Stretch)
    row_px = table.fontMetrics().height() + ROW_PADDING_PX
    table.verticalHeader().minimumSectionSize = table.verticalHeader().defaultSectionSize = row_px
    body_px = row_px * min(max(len(rows), 1), MAX_VISIBLE_ROWS)
    table.setFixedHeight(header.sizeHint.height() + body_px + 2 * table.frameWidth)


class Checklist:
    """A table whose rows the user checks, reorders and annotates. The edits are stored by row ID.

    Args:
        table: A ``QTableWidget`` with its columns set.
        state: The state that stores the edits, in the fields "order", "ticks" and "texts".
        editable: Whether the user can edit the last column.
    """

    def __init__(self, table: Widget, state: SceneState, *, editable: bool = False) -> None:
        self._table, self._state = table, state
        self._editable_column = table.columnCount - 1 if editable else None
        self._key = ""
        self._row_ids: list[str] = []
        table.connect("cellChanged(int,int)", self._on_cell_changed)

    def connect_move_buttons(self, up_button: Widget, down_button: Widget) -> None:
        """Make two buttons move the current row."""
        up_button.connect("clicked()", lambda: self._move_row(-1))
        down_button.connect("clicked()", lambda: self._move_row(1))

    def show_rows(
        self,
        key: str,
        rows: Mapping[str, Sequence[Value]],
        is_checked_by_default: Callable[[str], bool] = lambda row_id: True,
    ) -> list[str]:
        """Show rows with the user's edits applied.

        Args:
            key: State key of the edits.
            rows: Cell values by row ID, in the default order.
            is_checked_by_default: Gives the check state of a row ID that the user has not toggled.

        Returns:
            The IDs of the checked rows, in the displayed order.
        """
        self._key = key
        stored_order = [row_id for row_id in self._get_field("order", []) if row_id in rows]
        self._row_ids = list(dict.fromkeys([*stored_order, *rows]))
        texts = self.get_texts()
        is_checked = {row_id: is_checked_by_default(row_id) for row_id in rows} | self._get_field("ticks", {})
        cells = [[*rows[row_id][:-1], texts.get(row_id, rows[row_id][-1])] for row_id in self._row_ids]
        fill_table(self._table, cells, editable_column=self._editable_column)
        with block_signals(self._table):
            for row, row_id in enumerate(self._row_ids):
                item = self._table.item(row, 0)
                item.setFlags(qt.Qt.ItemIsEnabled | qt.Qt.ItemIsSelectable | qt.Qt.ItemIsUserCheckable)
                item.setCheckState(qt.Qt.Checked if is_checked[row_id] else qt.Qt.Unchecked)
        return [row_id for row_id in self._row_ids if is_checked[row_id]]

    def get_texts(self) -> dict[str, str]:
        """Return the text that the user entered, by row ID."""
        return self._get_field("texts", {})

    def set_text(self, row_id: str, text: str) -> None:
        """Store ``text`` as the user's entry for ``row_id``."""
        self._set_field("texts", self.get_texts() | {row_id: text})

    def get_row_id(self, row: int) -> str:
        """Return the ID of the displayed ``row``."""
        return self._row_ids[row]

    def reset_edits(self) -> None:
        """Discard the order, check states and texts of the displayed rows."""
        self._state.set_value(self._key, {})

    def _get_field(self, field: str, default: Any) -> Any:
        return self._state.get_value(self._key, {}).get(field, default)

    def _set_field(self, field: str, value: Any) -> None:
        self._state.set_value(self._key, self._state.get_value(self._key, {}) | {field: value})

    def _on_cell_changed(self, row: int, column: int) -> None:
        item, row_id = self._table.item(row, column), self._row_ids[row]
        if column == 0:
            is_checked = item.checkState() == qt.Qt.Checked
            self._set_field("ticks", self._get_field("ticks", {}) | {row_id: is_checked})
        else:
            self.set_text(row_id, item.text().strip())

    def _move_row(self, offset: int) -> None:
        row, order = self._table.currentRow(), list(self._row_ids)
        if row >= 0 and 0 <= row + offset < len(order):
            order[row], order[row + offset] = order[row + offset], order[row]
            self._set_field("order", order)
            self._table.setCurrentCell(row + offset, 0)
