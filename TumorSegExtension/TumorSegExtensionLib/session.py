"""The services that the panel's pages, or the editor effect's options, share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from tumorseg.errors import Cancelled, InputError
from TumorSegExtensionLib import packages
from TumorSegExtensionLib.resources import Node, Widget, load_form
from TumorSegExtensionLib.runner import JobProtocol, JobRunner, QueuedJob
from TumorSegExtensionLib.state import SceneState

if TYPE_CHECKING:
    from tumorseg.scene import TumorSegExtensionLogic

ERROR_STYLE = "border-left: 3px solid #d9534f; padding: 2px 4px; background: rgba(217, 83, 79, 30);"
"""Readable on Slicer's light and dark palettes."""
BATCH_RETRY_MS = 100


class Session(VTKObservationMixin):
    """Owns the logic, the scene state, the job runner and the status line.

    Args:
        refresh_widgets: Updates the widgets from the scene. Called once after any series of changes.

    Attributes:
        state: Settings and selections that are saved with the scene.
        runner: The job queue.
        status: The form with the message label and the progress bar.
    """

    def __init__(self, refresh_widgets: Callable[[], None]) -> None:
        super().__init__()
        self._refresh_widgets = refresh_widgets
        self._refresh_timer = qt.QTimer()
        self._refresh_timer.setSingleShot(True)
        self._refresh_timer.connect("timeout()", self._run_refresh)
        self.state = SceneState(self.request_refresh)
        self.runner = JobRunner(self._show_progress, self._hide_progress)
        self.status = load_form("Status")
        self.status.cancelButton.connect("clicked()", self._cancel_jobs)
        self.status.busy.hide()
        self.show_message("")
        scene = slicer.mrmlScene
        self.addObserver(scene, scene.StartCloseEvent, lambda *event: self.runner.cancel_jobs())
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent):
            self.addObserver(scene, event, self.request_refresh)

    @cached_property
    def logic(self) -> "TumorSegExtensionLogic":
        """The module's logic. It is imported on first use, because its packages may not be installed yet."""
        from tumorseg.scene import TumorSegExtensionLogic

        return TumorSegExtensionLogic()

    def enter(self) -> None:
        """Restore the widgets, and start storing input and refreshing."""
        self.state.is_active = True
        self.state.restore_widgets()

    def exit(self) -> None:
        """Stop storing input and refreshing. Jobs continue."""
        self.state.is_active = False

    def close(self) -> None:
        """Remove the scene observers and end the worker thread."""
        self.exit()
        self.removeObservers()
        self.state.removeObservers()
        self.runner.close()
        self._refresh_timer.stop()

    def request_refresh(self, *event: object) -> None:
        """Schedule one refresh of the widgets. It can be used as a VTK observer."""
        if self.state.is_active:
            self._refresh_timer.start(0)

    def connect_button(self, button: Widget, action: Callable[[], object]) -> None:
        """Pass ``action`` to ``run_action`` when ``button`` is clicked."""
        button.connect("clicked()", lambda: self.run_action(action))

    def connect_node_selector(self, selector: Widget, action: Callable[[Node], object]) -> None:
        """Call ``action`` with the node that the user selects in a ``qMRMLNodeComboBox``."""

        def on_node_activated(node: Node) -> None:
            if node and selector.visible and self.state.accepts_input:
                self.run_action(lambda: action(node))

        selector.connect("nodeActivated(vtkMRMLNode*)", on_node_activated)

    def run_action(self, action: Callable[[], object]) -> None:
        """Install missing packages, call ``action``, show any exception in the status line, and refresh."""
        with self._report_errors():
            self.show_message("")
            packages.ensure_required_packages()
            action()
        self.request_refresh()

    def submit_job(
        self,
        title: str,
        prepare_job: Callable[[], JobProtocol],
        on_success: Callable[[Any], object] = lambda output: None,
        on_error: Callable[[], None] = lambda: None,
    ) -> None:
        """Queue a background job. Errors are shown in the status line.

        Args:
            title: Progress text until the job reports its first step.
            prepare_job: Creates the job, once all earlier jobs have ended.
            on_success: Receives the job's output.
            on_error: Called if the job fails or is cancelled.
        """

        def handle_success(output: Any) -> None:
            with self._report_errors():
                on_success(output)

        def handle_error(error: Exception) -> None:
            on_error()
            self._show_error(error)

        self.runner.submit_job(QueuedJob(title, prepare_job, handle_success, handle_error))

    def show_message(self, text: str, *, is_error: bool = False) -> None:
        """Show plain ``text`` in the status line. Empty text hides the line."""
        self.status.message.text = text
        self.status.message.styleSheet = ERROR_STYLE if is_error else ""
        self.status.message.visible = bool(text)

    @contextmanager
    def _report_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._show_error(error)

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, Cancelled):
            self.show_message(str(error) or _("Cancelled."))
        elif isinstance(error, InputError | OSError):
            self.show_message(str(error), is_error=True)
        else:
            logging.error("TumorSeg failed", exc_info=error)
            text = _("Unexpected error: {error}. The error log (View menu) has the traceback.")
            self.show_message(text.format(error=repr(error)), is_error=True)

    def _run_refresh(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing():  # Slicer processes events while it loads a scene.
            self._refresh_timer.start(BATCH_RETRY_MS)
        elif self.state.is_active:
            with self._report_errors():
                self._refresh_widgets()

    def _cancel_jobs(self) -> None:
        self.runner.cancel_jobs()
        self.status.progressBar.format = _("Stopping")

    def _show_progress(self, fraction: float, step: str) -> None:
        self.status.progressBar.value = round(100 * fraction)
        self.status.progressBar.format = step
        self.status.busy.show()

    def _hide_progress(self) -> None:
        self.status.busy.hide()
        self.request_refresh()
