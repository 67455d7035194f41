"""The Follow-up tab."""

import re
from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _

from tumorseg.errors import InputError
from TumorSegExtensionLib import views
from TumorSegExtensionLib.pages.base import Page
from TumorSegExtensionLib.pages.organ import OrganPage
from TumorSegExtensionLib.resources import Widget
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import dialogs, tables

if TYPE_CHECKING:
    from tumorseg.longitudinal.visits import Link, Match
    from tumorseg.scene import Exam, SceneResult

type StoredMatch = list[Any]
"""The fields of a ``Match``, as the scene state stores them."""


class FollowUpPage(Page):
    """Carries lesions to a later scan, matches those of several results and shows the response.

    Args:
        session: The shared session.
        layout: The tab's layout.
        organ_pages: The pages that supply the model and show a result, in the order of the organ selector.

    Attributes:
        report: The latest follow-up report, or None.
    """

    def __init__(self, session: Session, layout: Widget, organ_pages: Sequence[OrganPage]) -> None:
        super().__init__("FollowUp", session, layout)
        self._organ_pages = organ_pages
        self.report: Any = None
        self._visits: list[SceneResult] = []
        self._assessed_inputs: object = None
        self._links: list[Link] = []
        self._alternatives: list[Match] = []
        ui, state = self.ui, session.state
        self._visit_list = tables.Checklist(ui.visitTable, state)
        self._visit_list.connect_move_buttons(ui.upButton, ui.downButton)
        state.bind_property("followUp.targets", ui.targetsEdit, "text", "textChanged(QString)")
        state.bind_property("followUp.progressed", ui.progressedEdit, "text", "textChanged(QString)")
        state.bind_check_box("followUp.aligned", ui.alignedCheckBox)
        state.bind_check_box("followUp.reidentified", ui.reidentifiedCheckBox)
        state.bind_combo_box("followUp.organ", ui.organSelector)
        state.bind_node_selector("followUp.later", ui.laterSelector)
        session.connect_button(ui.carryButton, self._carry_lesions)
        ui.matchTable.connect("itemSelectionChanged()", self._refresh_match_selector)
        ui.matchTable.connect(
            "cellClicked(int,int)", lambda row: session.run_action(lambda: self._show_link(row))
        )
        ui.matchSelector.connect(
            "activated(int)", lambda index: session.run_action(lambda: self._override_match(index))
        )
        session.connect_button(ui.assessButton, lambda: self._assess_response(self._get_stored_matches()))
        session.connect_button(ui.resetButton, lambda: self._assess_response([]))
        session.connect_button(ui.plotButton, self._show_chart)
        session.connect_button(ui.exportButton, self._export_report)
        ui.review.hide()

    @property
    def _organ_page(self) -> OrganPage:
        return self._organ_pages[self.ui.organSelector.currentIndex]

    def refresh_widgets(self) -> None:
        organ = self._organ_page.organ
        results = {
            result.node.GetID(): result for result in self.session.logic.results() if result.organ == organ
        }
        rows = {
            node_id: (result.exam.name, sum(bool(lesion.segmentId) for lesion in result.lesions))
            for node_id, result in results.items()
        }
        key = "followUp.visits" if organ == "liver" else f"followUp.{organ}.visits"
        self._visits = [results[node_id] for node_id in self._visit_list.show_rows(key, rows)]
        self._refresh_later_scan()
        self.ui.emptyLabel.visible = len(results) < 2
        self.ui.assessButton.enabled = len(self._visits) > 1
        self.ui.review.visible = self._assessed_inputs == self._capture_inputs()

    def _refresh_later_scan(self) -> None:
        """A breast exam needs its phases and times, so the Breast tab selects it."""
        ui = self.ui
        ui.laterSelector.visible = self._organ_page.organ == "liver"
        ui.laterExamLabel.visible = self._organ_page.organ != "liver"
        ui.carryButton.enabled = bool(self._visits)
        try:
            ui.laterExamLabel.text = self._get_later_exam().name
        except InputError:
            ui.laterExamLabel.text = _("choose it on the Breast tab")

    def _get_later_exam(self) -> "Exam":
        logic, page = self.session.logic, self._organ_page
        if page.organ != "liver":
            exam = page.get_exam()
        elif node := self.ui.laterSelector.currentNode():
            exam = logic.exam(node)
        else:
            raise InputError(_("No later scan is chosen. Load it, then choose it above."))
        if any(result.organ == page.organ and result.isFor(exam) for result in logic.results()):
            message = _("'{name}' has a result already. Choose a later scan that is not segmented yet.")
            raise InputError(message.format(name=exam.name))
        return exam

    def _carry_lesions(self) -> None:
        page, visits, exam = self._organ_page, self._visits, self._get_later_exam()
        options = self._get_registration_options() | {"model": page.get_run_options()["model"]}

        def on_success(result: "SceneResult") -> None:
            page.show_result(result)
            message = _("Lesions segmented in '{name}': {count} of {total}. Review them on the {tab} tab.")
            count = sum(bool(lesion.segmentId) for lesion in result.lesions)
            tab = self.ui.organSelector.currentText
            summary = message.format(name=exam.name, count=count, total=len(result.lesions), tab=tab)
            self.session.show_message("\n".join([summary, *result.notes]))

        logic = self.session.logic
        self.session.submit_job(
            _("Carrying the lesions"), lambda: logic.prepareCarryForward(visits, exam, **options), on_success
        )

    def _get_registration_options(self) -> dict[str, Any]:
        ui = self.ui
        return {"aligned": ui.alignedCheckBox.checked, "reidentified": ui.reidentifiedCheckBox.checked}

    def _get_options(self) -> dict[str, Any]:
        """Return the keywords of ``prepareFollowUp`` that come from controls."""
        return {
            "targets": _parse_integers(self.ui.targetsEdit.text, _("Target lesions")) or None,
            "progressed": _parse_integers(self.ui.progressedEdit.text, _("Progressed at")),
            **self._get_registration_options(),
        }

    def _capture_inputs(self) -> object:
        """Return a value that changes whenever the displayed response becomes stale."""
        try:
            options = self._get_options()
        except InputError as error:
            return str(error)
        lesions = [
            (visit.node, [(lesion.values, lesion.stale) for lesion in visit.lesions])
            for visit in self._visits
        ]
        return lesions, options

    def _get_matches_key(self) -> str:
        """Matches refer to visits by index, so each order of visits has its own state key."""
        return "followUp.matches " + " ".join(visit.node.GetID() for visit in self._visits)

    def _get_stored_matches(self) -> list[StoredMatch]:
        return self.session.state.get_value(self._get_matches_key(), [])

    def _assess_response(self, stored_matches: list[StoredMatch]) -> None:
        from tumorseg.longitudinal.visits import Match

        visits, inputs, matches_key = self._visits, self._capture_inputs(), self._get_matches_key()
        options = self._get_options() | {"matches": [Match(*fields) for fields in stored_matches]}

        def on_success(report: Any) -> None:
            self.report, self._assessed_inputs = report, inputs
            self.session.state.set_value(matches_key, stored_matches)
            self._show_follow_up(report.value)

        logic = self.session.logic
        self.session.submit_job(
            _("Matching"), lambda: logic.prepareFollowUp(visits, into=self.report, **options), on_success
        )

    def _show_follow_up(self, follow_up: Any) -> None:
        self._fill_response_table(follow_up)
        targets = ", ".join(map(str, follow_up.targets)) or _("none")
        heading = _("Target lesions at baseline: {numbers}.").format(numbers=targets)
        self.ui.notes.text = "\n".join([heading, *follow_up.notes])
        self._links = [link for link in follow_up.links if link.visit > 1]
        match_rows = [
            (link.visit, link.later.number if link.later else None, str(link.earlier or ""), str(link.status))
            for link in self._links
        ]
        tables.fill_table(self.ui.matchTable, match_rows, stretch_column=3)
        self._refresh_match_selector()

    def _fill_response_table(self, follow_up: Any) -> None:
        headings = {"visit": _("Visit"), "response": _("Response")}
        if follow_up.organ == "breast":
            headings["ftv_ml"], headings["ftv_change_percent"] = _("FTV (mL)"), _("vs baseline")
            headings["longest_diameter_mm"] = _("Size (mm)")
        else:
            headings["sum_of_diameters_mm"] = _("Sum (mm)")
            headings["change_from_baseline_percent"] = _("vs baseline")
            headings["change_from_nadir_percent"] = _("vs nadir")
        columns = {column.name: column for column in follow_up.table.columns}
        tables.set_headings(self.ui.responseTable, {columns[name]: text for name, text in headings.items()})
        rows = [
            [tables.format_change(record[name]) if "percent" in name else record[name] for name in headings]
            for record in follow_up.table.records()
        ]
        tables.fill_table(self.ui.responseTable, rows, stretch_column=1)

    def _show_chart(self) -> None:
        """Show the report's last chart: that of FTV for a breast, else that of the diameters."""
        views.show_chart([node for node in self.report.nodes if node.IsA("vtkMRMLPlotChartNode")][-1])

    def _get_selected_link(self) -> "Link | None":
        row = self.ui.matchTable.currentRow()
        return self._links[row] if 0 <= row < len(self._links) else None

    def _refresh_match_selector(self) -> None:
        link = self._get_selected_link()
        alternatives = _list_alternatives(link, self.report.value.links) if link else {}
        self._alternatives = list(alternatives.values())
        tables.fill_combo_box(self.ui.matchSelector, list(alternatives), -1)
        self.ui.matchSelector.enabled = bool(alternatives)

    def _override_match(self, alternative_index: int) -> None:
        if link := self._get_selected_link():
            other_matches = [match for match in self._get_stored_matches() if not _is_source_of(match, link)]
            self._assess_response([*other_matches, list(astuple(self._alternatives[alternative_index]))])

    def _show_link(self, row: int) -> None:
        latest = self._links[row].latest
        result = self._visits[latest.visit - 1]
        if result.exam.dynamic:
            views.show_frame(result.exam, result.exam.order[1])
        else:
            views.show_volume(result.volumeNode)
        views.show_single_result(result, self.session.logic.results())
        for lesion in result.lesions:
            if lesion.number == latest.number and lesion.centreWorld:
                views.jump_to_position(lesion.centreWorld)

    def _export_report(self) -> None:
        if output_directory := dialogs.ask_output_directory("tumorseg-follow-up"):
            message = _("Exported to {path}").format(path=output_directory)
            self.session.submit_job(
                _("Exporting"),
                lambda: self.session.logic.prepareExportFollowUp(self.report, output_directory),
                lambda path: self.session.show_message(message),
            )


def _list_alternatives(link: "Link", links: list["Link"]) -> dict[str, "Match"]:
    """Return the matches that can replace ``link``, by label.

    A lesion that is segmented at the link's visit gets its possible origins, any other its possible outcomes.
    """
    from tumorseg.longitudinal.visits import BEGINNINGS, ENDINGS, Match

    visit = link.visit
    visit_links = [other for other in links if other.visit == visit]
    if later := link.later:
        origins = (other.earlier for other in visit_links if other.earlier)
        matches = {str(origin): Match(origin.visit, origin.number, visit, later.number) for origin in origins}
        return matches | {status: Match(None, status, visit, later.number) for status in BEGINNINGS}
    latest = link.latest
    successors = (other.later for other in visit_links if other.later)
    matches = {str(lesion): Match(latest.visit, latest.number, visit, lesion.number) for lesion in successors}
    return {status: Match(latest.visit, latest.number, visit, status) for status in ENDINGS} | matches


def _is_source_of(match: StoredMatch, link: "Link") -> bool:
    """Return whether the user's ``match`` produced ``link``. A status in ``match`` stands for no lesion."""
    numbers = tuple(None if isinstance(field, str) else field for field in match)
    earlier = (link.earlier.visit, link.earlier.number) if link.earlier else (None, None)
    return numbers == (*earlier, link.visit, link.later and link.later.number)


def _parse_integers(text: str, field_name: str) -> list[int]:
    if not re.fullmatch(r"[\d\s,;]*", text):
        message = _("{field}: '{text}' is not a list of numbers. Write it like 1, 3.")
        raise InputError(message.format(field=field_name, text=text))
    return [int(number) for number in re.findall(r"\d+", text)]
