"""The table of one result's lesions, and the buttons that act on the selected lesion."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _

from tumorseg.measure.table import Value
from TumorSegExtensionLib import views
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import tables

if TYPE_CHECKING:
    from tumorseg.scene import SceneLesion, SceneResult


class LesionList:
    """Shows a result in the widgets of ``Lesions.ui``.

    Args:
        session: The shared session.
        ui: The widgets of ``Lesions.ui``.
        show_image: Shows the result's image before the views jump to a lesion.
    """

    def __init__(self, session: Session, ui: Any, show_image: Callable[[], None]) -> None:
        self._session, self._ui, self._show_image = session, ui, show_image
        self._lesions: list[SceneLesion] = []
        self._selected_number: int | None = None
        self._result: SceneResult | None = None
        ui.lesionTable.connect("itemSelectionChanged()", self._on_row_selected)
        ui.lesionTable.connect("cellClicked(int,int)", self._on_row_selected)
        session.connect_button(ui.acceptButton, self._toggle_acceptance)
        session.connect_button(ui.editButton, self._edit_lesion)
        session.connect_button(ui.tableButton, lambda: views.show_table(self.result.tableNode))
        self.show_result(None)

    @property
    def result(self) -> "SceneResult":
        """The displayed result. The buttons that use it are hidden while there is none."""
        assert self._result
        return self._result

    @property
    def selected_lesion(self) -> "SceneLesion | None":
        """The selected lesion, else the first lesion, else None."""
        matches = (lesion for lesion in self._lesions if lesion.number == self._selected_number)
        return next(matches, self._lesions[0] if self._lesions else None)

    def select_lesion(self, number: int) -> None:
        """Select the lesion with ``number`` at the next refresh."""
        self._selected_number = number
        self._session.request_refresh()

    def show_result(self, result: "SceneResult | None") -> None:
        """Fill the tables from ``result``. None, or a result without lesions, hides them."""
        ui = self._ui
        self._result, self._lesions = result, result.lesions if result else []
        ui.review.visible, ui.emptyLabel.visible = bool(self._lesions), not self._lesions
        if not (result and (lesion := self.selected_lesion)):
            return
        self._fill_lesion_table(result, lesion)
        self._fill_measure_table(result, lesion)
        ui.notes.text = "\n".join(result.notes)
        ui.notes.visible = bool(result.notes)
        ui.acceptButton.checked = lesion.accepted
        ui.acceptButton.enabled = bool(lesion.segmentId)
        is_correctable = result.record.was_segmented and not (lesion.accepted or lesion.edited)
        ui.includeButton.enabled = ui.excludeButton.enabled = is_correctable

    def confirm_deletion(self, lesion: "SceneLesion") -> bool:
        """Return whether ``lesion`` may be deleted. The user is asked if it was edited or accepted."""
        if not (lesion.edited or lesion.accepted):
            return True
        question = _("Lesion {number} was edited or accepted. Delete it?")
        return slicer.util.confirmOkCancelDisplay(question.format(number=lesion.number))

    def _fill_lesion_table(self, result: "SceneResult", selected_lesion: "SceneLesion") -> None:
        table = self._ui.lesionTable
        headings = {
            "lesion": _("No."),
            "longest_diameter_mm": _("Diameter\nmm"),
            "volume_ml": _("Volume\nmL"),
            "confidence": _("Confidence"),
            "recurrence_risk": _("Risk"),
        }
        columns = {column.name: column for column in result.table.columns}
        names = [name for name in headings if name in columns]
        state_column = len(names)
        tables.set_headings(table, {columns[name]: headings[name] for name in names}, _("State"))
        rows: list[list[Value]] = [
            [lesion.number, *(lesion.values.get(name) for name in names[1:]), _describe_state(lesion)]
            for lesion in self._lesions
        ]
        tables.fill_table(table, rows, stretch_column=state_column)
        with tables.block_signals(table):
            for row, lesion in enumerate(self._lesions):
                colour = qt.QColor.fromRgbF(*lesion.colour) if lesion.segmentId else None
                table.item(row, 0).setData(qt.Qt.DecorationRole, colour)
                table.item(row, state_column).setToolTip(_describe_state(lesion))
            table.selectRow(self._lesions.index(selected_lesion))

    def _fill_measure_table(self, result: "SceneResult", lesion: "SceneLesion") -> None:
        """The hundreds of radiomic features are left to the table view."""
        from tumorseg.measure.radiomics import is_radiomics_column

        table = self._ui.measureTable
        columns = [
            column
            for column in result.table.columns
            if lesion.values.get(column.name) is not None and not is_radiomics_column(column)
        ]
        tables.fill_table(
            table, [(column.name, lesion.values[column.name], column.unit) for column in columns]
        )
        for row, column in enumerate(columns):
            table.item(row, 0).setToolTip(f"{column.name}: {column.description}")

    def _on_row_selected(self) -> None:
        row = self._ui.lesionTable.currentRow()
        if 0 <= row < len(self._lesions):
            self.select_lesion(self._lesions[row].number)
            if (centre_ras := self._lesions[row].centreWorld) is not None:
                self._session.run_action(self._show_image)
                views.jump_to_position(centre_ras)

    def _toggle_acceptance(self) -> None:
        if lesion := self.selected_lesion:
            self._session.logic.accept(self.result, lesion.number, self._ui.acceptButton.checked)

    def _edit_lesion(self) -> None:
        result, lesion, background = self.result, self.selected_lesion, views.get_background_volume()
        source_volume = background if background in result.exam.sources else result.volumeNode
        views.open_segment_editor(
            result.segmentationNode, lesion.segmentId if lesion else None, source_volume
        )


def _describe_state(lesion: "SceneLesion") -> str:
    if not lesion.segmentId:
        return lesion.status
    if lesion.stale:
        return _("measure again")
    if lesion.accepted:
        return _("accepted")
    return _("edited") if lesion.edited else _("to review")
