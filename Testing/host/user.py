"""Simulated user input. It can reach only controls that are visible and enabled."""

from PySide6 import QtCore, QtTest, QtWidgets

from host.pythonqt import unwrap_value
from host.widgets import ctkCollapsibleButton, ctkPathLineEdit


class User:
    """Each action waits for the jobs that it starts, unless ``wait`` is false."""

    def __init__(self, desktop, session):
        self.desktop, self.session = desktop, session

    @property
    def message(self):
        return self.session.status.message.text

    def wait_until_idle(self):
        self.desktop.wait_until_idle(lambda: self.session.runner.is_busy)

    def reveal_widget(self, proxy):
        """Select the widget's tab, expand its section and return the PySide6 widget."""
        self.desktop.wait_until_idle()
        widget = child = unwrap_value(proxy)
        while parent := child.parentWidget():
            if isinstance(parent, QtWidgets.QStackedWidget):
                parent.parentWidget().setCurrentWidget(child)
            elif isinstance(parent, ctkCollapsibleButton):
                parent.setProperty("collapsed", False)
            child = parent
        self.desktop.wait_until_idle()
        assert widget.isVisible(), f"{widget.objectName()} is hidden"
        assert widget.isEnabled(), f"{widget.objectName()} is disabled"
        return widget

    def click_button(self, button, *dialog_answers, wait=True):
        self.desktop.dialog_answers[:] = dialog_answers
        self.reveal_widget(button).click()
        assert not self.desktop.dialog_answers, "an expected dialog did not open"
        if wait:
            self.wait_until_idle()

    def draw_markup(self, button, *positions_ras, wait=True):
        self.click_button(button, wait=wait)
        for position_ras in positions_ras:
            self.desktop.view.click_at(position_ras)
        if wait:
            self.wait_until_idle()
        else:
            self.desktop.wait_until_idle()

    def select_item(self, proxy, item):
        """Select a combo box item by its text, or a node in a node selector."""
        widget = self.reveal_widget(proxy)
        if isinstance(widget, QtWidgets.QComboBox):
            index = widget.findText(item)
            assert index >= 0, [widget.itemText(row) for row in range(widget.count())]
            widget.setCurrentIndex(index)
            widget.activated.emit(index)
        else:
            widget.activate_node(item)
        self.wait_until_idle()

    def enter_value(self, proxy, value):
        widget = self.reveal_widget(proxy)
        if isinstance(widget, QtWidgets.QAbstractSpinBox):
            widget.setValue(value)
        else:
            line_edit = widget.line_edit if isinstance(widget, ctkPathLineEdit) else widget
            line_edit.selectAll()
            QtTest.QTest.keyClick(line_edit, QtCore.Qt.Key_Delete)
            QtTest.QTest.keyClicks(line_edit, str(value))
        self.wait_until_idle()

    def click_row(self, proxy, row):
        table = self.reveal_widget(proxy)
        cell = table.visualItemRect(table.item(row, 1))
        QtTest.QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=cell.center())
        self.wait_until_idle()

    def toggle_row(self, proxy, row):
        table = self.reveal_widget(proxy)
        table.setCurrentCell(row, 0)
        QtTest.QTest.keyClick(table, QtCore.Qt.Key_Space)
        self.wait_until_idle()

    def edit_cell(self, proxy, row, column, text):
        item = self.reveal_widget(proxy).item(row, column)
        assert item.flags() & QtCore.Qt.ItemIsEditable
        item.setText(text)
        self.wait_until_idle()

    def read_table(self, proxy):
        """Return the text of all cells, row by row."""
        table = self.reveal_widget(proxy)
        columns = range(table.columnCount())
        return [[table.item(row, column).text() for column in columns] for row in range(table.rowCount())]
