"""The Cohort tab."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import qt
from slicer.i18n import tr as _

from tumorseg.errors import InputError
from TumorSegExtensionLib.pages.base import Page
from TumorSegExtensionLib.pages.organ import OrganPage
from TumorSegExtensionLib.resources import Widget
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import dialogs, tables

if TYPE_CHECKING:
    from tumorseg.cohort.runner import CohortRun
    from tumorseg.scene import SceneResult

MAX_LISTED_FAILURES = 3


class CohortPage(Page):
    """Runs a case table and opens its results.

    Args:
        session: The shared session.
        layout: The tab's layout.
        organ_pages: The pages that supply the settings, in the order of the organ selector.
        show_result: Receives the result of an opened case.
    """

    def __init__(
        self,
        session: Session,
        layout: Widget,
        organ_pages: Sequence[OrganPage],
        show_result: Callable[["SceneResult"], None],
    ) -> None:
        super().__init__("Cohort", session, layout)
        self._organ_pages, self._show_result = organ_pages, show_result
        self._case_directories: dict[str, Path] = {}
        self._response_version: tuple[Path, int] | None = None
        self._response_cases: list[str] = []
        ui = self.ui
        ui.responseTable.hide()
        ui.responseTable.connect("cellClicked(int,int)", self._select_case)
        dialogs.configure_table_edit(ui.casesPath)
        dialogs.configure_directory_edit(ui.outputPath)
        session.state.bind_combo_box("cohort.organ", ui.organSelector)
        session.state.bind_path_edit("cohort.cases", ui.casesPath)
        session.state.bind_path_edit("cohort.folder", ui.outputPath)
        session.state.bind_property("cohort.workers", ui.workersSpinBox, "value", "valueChanged(int)")
        session.connect_button(ui.runButton, self._run_cohort)
        session.connect_button(ui.openButton, self._open_case)
        session.connect_button(ui.pageButton, self._open_review_page)

    def refresh_widgets(self) -> None:
        directory = dialogs.get_path(self.ui.outputPath)
        cases = self.session.logic.cohortCases(directory) if directory and directory.is_dir() else {}
        if cases != self._case_directories:
            self._case_directories = cases
            self.ui.caseSelector.clear()
            self.ui.caseSelector.addItems(list(cases))
        self.ui.openButton.enabled = bool(cases)
        self.ui.pageButton.enabled = bool(directory and _get_review_path(directory).is_file())
        self._refresh_response_table(directory)

    def _refresh_response_table(self, directory: Path | None) -> None:
        """Show a longitudinal cohort's response table. The file is read again only when it has changed."""
        from tumorseg.cohort.runner import CohortRun
        from tumorseg.files.tables import read_rows

        path = directory and CohortRun(directory).response_path
        version = (path, path.stat().st_mtime_ns) if path and path.is_file() else None
        if version == self._response_version:
            return
        self._response_version = version
        self.ui.responseTable.hide()
        if version and (rows := read_rows(version[0], ("patient", "case", "response"))):
            change = (
                "ftv_change_percent" if "ftv_change_percent" in rows[0] else "change_from_baseline_percent"
            )
            cells = [
                (
                    row["patient"],
                    row["visit_number"],
                    row["response"],
                    tables.format_change(row.parse_number(change)),
                )
                for row in rows
            ]
            tables.fill_table(self.ui.responseTable, cells)
            self._response_cases = [row["case"] for row in rows]
            self.ui.responseTable.show()

    def _select_case(self, row: int) -> None:
        if (case := self._response_cases[row]) in self._case_directories:
            self.ui.caseSelector.currentIndex = list(self._case_directories).index(case)

    def _get_output_directory(self) -> Path:
        if not (directory := dialogs.get_path(self.ui.outputPath)):
            raise InputError(_("No results folder is chosen. Choose one above."))
        return directory

    def _run_cohort(self) -> None:
        if not (table_path := dialogs.get_path(self.ui.casesPath)):
            raise InputError(_("No case table is chosen. Choose one above."))
        page, output_directory = (
            self._organ_pages[self.ui.organSelector.currentIndex],
            self._get_output_directory(),
        )
        options = page.get_cohort_options() | {"workers": self.ui.workersSpinBox.value}
        self.session.submit_job(
            _("Checking the cases"),
            lambda: self.session.logic.prepareRunCohort(page.organ, table_path, output_directory, **options),
            self._show_summary,
        )

    def _show_summary(self, run: "CohortRun") -> None:
        counts = _("Done now: {computed}. Up to date already: {kept}. Failed: {failed}.")
        lines = [counts.format(computed=len(run.computed), kept=len(run.kept), failed=len(run.failures))]
        lines += [f"{case}: {cause}" for case, cause in run.failures.items()][:MAX_LISTED_FAILURES]
        if len(run.failures) > MAX_LISTED_FAILURES:
            lines.append(_("All failures are listed in {path}").format(path=run.failures_path))
        self.session.show_message("\n".join([*lines, *run.notes]), is_error=bool(run.failures))

    def _open_case(self) -> None:
        directory = self._case_directories[self.ui.caseSelector.currentText]
        self.session.submit_job(
            _("Opening the case"), lambda: self.session.logic.prepareOpenResult(directory), self._show_result
        )

    def _open_review_page(self) -> None:
        review_path = _get_review_path(self._get_output_directory())
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(review_path)))


def _get_review_path(output_directory: Path) -> Path:
    from tumorseg.cohort.runner import CohortRun

    return CohortRun(output_directory.absolute()).review_path
