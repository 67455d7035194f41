"""Selects a dynamic exam, and the order and times of its phases."""

from typing import TYPE_CHECKING

from slicer.i18n import tr as _

from tumorseg.errors import InputError
from TumorSegExtensionLib import views
from TumorSegExtensionLib.resources import Node, Widget, load_form
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets.tables import Checklist

if TYPE_CHECKING:
    from tumorseg.scene import Exam

SEQUENCE_KEY, VOLUMES_KEY, SEPARATE_KEY = "breast.sequence", "breast.volumes", "breast.separate"
INJECTION_ID = "injection"
"""Stores the injection time beside the phase times, whose row IDs are frame indices."""
MIN_PHASE_COUNT = 3
MAX_LISTED_TIMES = 6


class PhaseSelector:
    """Adds the widgets of ``Phases.ui`` to ``layout``. The user's edits are stored for each exam."""

    def __init__(self, session: Session, layout: Widget) -> None:
        self._session = session
        self.ui = ui = load_form("Phases", layout)
        self._phase_list = Checklist(ui.phaseTable, session.state, editable=True)
        self._phase_list.connect_move_buttons(ui.upButton, ui.downButton)
        session.state.bind_check_box(SEPARATE_KEY, ui.separateCheckBox)
        session.state.bind_node_selector(SEQUENCE_KEY, ui.sequenceSelector)
        session.state.bind_checkable_selector(VOLUMES_KEY, ui.volumesSelector)
        session.connect_node_selector(ui.sequenceSelector, lambda node: self.show_post_contrast_phase())
        ui.separateCheckBox.connect("toggled(bool)", self._show_selector)
        ui.phaseTable.connect(
            "cellClicked(int,int)", lambda row: session.run_action(lambda: self._show_row(row))
        )
        ui.injectionEdit.connect(
            "textEdited(QString)", lambda text: self._phase_list.set_text(INJECTION_ID, text)
        )
        ui.resetButton.connect("clicked()", self._phase_list.reset_edits)
        self._show_selector(False)

    def get_exam(self) -> "Exam":
        """Return the checked phases in the user's order and with the user's times, and refresh the widgets.

        Raises:
            InputError: If no exam is selected, fewer than three phases are checked or a time is invalid.
        """
        try:
            exam = self._apply_edits(self._get_unedited_exam())
        except InputError as error:
            self.ui.summary.text = str(error)
            raise
        self.ui.summary.text = _describe_phases(exam)
        return exam

    def find_exam(self) -> "Exam | None":
        """Like ``get_exam``, but return None instead of raising ``InputError``."""
        try:
            return self.get_exam()
        except InputError:
            return None

    def select_exam(self, exam: "Exam") -> None:
        """Select the nodes of ``exam`` and show a post-contrast phase."""
        state, is_separate = self._session.state, len(exam.sources) > 1
        state.set_value(SEPARATE_KEY, is_separate)
        state.restore_widgets(SEPARATE_KEY)
        state.select_nodes(VOLUMES_KEY if is_separate else SEQUENCE_KEY, exam.sources)
        self.show_post_contrast_phase()

    def show_post_contrast_phase(self) -> None:
        """Show the first post-contrast phase, unless the views show a post-contrast phase already.

        Raises:
            InputError: If the exam or its times are invalid.
        """
        exam = self.get_exam()
        exam.read()  # Validates the times before the user draws.
        if views.get_displayed_frame(exam) not in exam.order[1:]:
            views.show_frame(exam, exam.order[1])

    def _get_source_nodes(self) -> list[Node]:
        if self.ui.separateCheckBox.checked:
            return list(self.ui.volumesSelector.checkedNodes())
        return [node] if (node := self.ui.sequenceSelector.currentNode()) else []

    def _get_unedited_exam(self) -> "Exam":
        try:
            if sources := self._get_source_nodes():
                exam = self._session.logic.exam(sources)
            elif self.ui.separateCheckBox.checked:
                raise InputError(_("Tick the volume of each phase in the list above."))
            else:
                raise InputError(_("No dynamic MRI is loaded as a sequence. Load one, or click Load sample."))
        except InputError:
            self._phase_list.show_rows("phases", {})
            self.ui.phasesSection.enabled = False
            raise
        self.ui.phasesSection.enabled = True
        return exam

    def _apply_edits(self, exam: "Exam") -> "Exam":
        """Show the frames of ``exam`` in the table, by default in time order, and apply the stored edits."""
        frame_indices = list(range(len(exam.order)))
        if exam.times:
            frame_indices.sort(key=exam.times.__getitem__)
        names = {str(index): exam.names[index] for index in frame_indices}
        recorded_times = {
            str(index): f"{exam.times[index]:.10g}" if exam.times else "" for index in frame_indices
        }
        key = "phases " + " ".join(f"{node.GetID()} {node.GetName()}" for node in exam.sources)
        checked_ids = self._phase_list.show_rows(
            key, {row_id: (names[row_id], recorded_times[row_id]) for row_id in names}
        )
        texts = recorded_times | self._phase_list.get_texts()
        injection_text = texts.get(INJECTION_ID, "")
        if self.ui.injectionEdit.text != injection_text:  # Setting equal text would move the cursor.
            self.ui.injectionEdit.text = injection_text
        if len(checked_ids) < MIN_PHASE_COUNT:
            message = _(
                "Ticked phases: {count}. Tick a pre-contrast phase and at least two post-contrast phases."
            )
            raise InputError(message.format(count=len(checked_ids)))
        times_s = None
        if any(texts[row_id] != recorded_times[row_id] for row_id in checked_ids):
            times_s = [_parse_seconds(texts[row_id], names[row_id]) for row_id in checked_ids]
        injection_s = _parse_seconds(injection_text, _("the injection")) if injection_text.strip() else None
        return exam.reordered(list(map(int, checked_ids))).override_times(times_s, injection_s)

    def _show_selector(self, is_separate: bool) -> None:
        self.ui.sequenceSelector.visible, self.ui.volumesSelector.visible = not is_separate, is_separate

    def _show_row(self, row: int) -> None:
        views.show_frame(self._get_unedited_exam(), int(self._phase_list.get_row_id(row)))


def _describe_phases(exam: "Exam") -> str:
    if exam.times is None:
        text = _("{count} phases without times ({source}). Slopes need them: enter them below.")
    else:
        text = _("{count} phases at {times} s (source: {source}).")
    times = [f"{time_s:g}" for time_s in exam.times or ()]
    if len(times) > MAX_LISTED_TIMES:
        times[MAX_LISTED_TIMES - 2 : -1] = ["..."]
    return text.format(count=len(exam.order), times=", ".join(times), source=exam.timesSource)


def _parse_seconds(text: str, phase_name: str) -> float:
    from tumorseg.files.tables import TableRow

    seconds = TableRow([("time", text)], phase_name, None).parse_number("time")
    if seconds is None:
        raise InputError(_("{phase} has no time. Give every ticked phase one.").format(phase=phase_name))
    return seconds
