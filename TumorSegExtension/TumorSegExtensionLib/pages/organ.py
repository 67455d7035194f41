"""The workflow that the liver and breast pages share: place a prompt, segment, correct, export."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _

from tumorseg.errors import InputError
from tumorseg.measure.contrast_phase import create_phase_notes
from tumorseg.settings import Settings
from TumorSegExtensionLib import markups, packages, views
from TumorSegExtensionLib.markups import EXCLUDE_ROLE, INCLUDE_ROLE, PROMPT_ROLE, attach_node, find_markups
from TumorSegExtensionLib.pages.base import Page
from TumorSegExtensionLib.resources import Node, Widget, load_form
from TumorSegExtensionLib.runner import JobProtocol
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import dialogs
from TumorSegExtensionLib.widgets.lesion_list import LesionList
from TumorSegExtensionLib.widgets.placement import MarkupPlacer
from TumorSegExtensionLib.widgets.settings_form import SettingsForm

if TYPE_CHECKING:
    from tumorseg.scene import Exam, SampleNodes, SceneLesion, SceneResult

PROBABILITY_MAP = "probability"


class OrganPage(Page):
    """A page that segments the lesions of one image.

    Args:
        organ: "liver" or "breast". It names the ``.ui`` file and prefixes state keys.
        settings_class: The organ's settings dataclass.
        session: The shared session.
        layout: The tab's layout.

    Attributes:
        review: The widgets of ``Lesions.ui``.
        advanced: The widgets of ``Advanced.ui``.
        result: The result of the selected image, or None. This reference keeps its cache alive.
    """

    def __init__(self, organ: str, settings_class: type[Settings], session: Session, layout: Widget) -> None:
        super().__init__(organ.title(), session, layout)
        self.organ = organ
        self.review = review = load_form("Lesions", self.ui.lesionsSlot)
        self.advanced = advanced = load_form("Advanced", self.ui.advancedSlot)
        self.lesions = LesionList(session, review, self.show_image)
        self.settings = SettingsForm(settings_class, advanced.settingsForm, session.state)
        self.result: SceneResult | None = None
        self._map_buttons: dict[str, Widget] = {}
        self._previous_sources: tuple[Node, ...] = ()
        self._displayed_nodes: tuple[Node, ...] = ()
        self._markup_observer = markups.MarkupObserver(lambda: session.run_action(self.segment_lesions))
        self.placer = MarkupPlacer(session)
        self.placer.add_prompt_buttons(review.drawingSlot, self.show_image, self.segment_lesions)
        self.connect_markup_button(review.includeButton, markups.POINT_LIST_CLASS, INCLUDE_ROLE)
        self.connect_markup_button(review.excludeButton, markups.POINT_LIST_CLASS, EXCLUDE_ROLE)
        dialogs.configure_model_edit(advanced.modelPath)
        dialogs.configure_directory_edit(advanced.dicomPath)
        session.state.bind_path_edit(f"{organ}.model", advanced.modelPath)
        session.connect_node_selector(advanced.markupSelector, self._segment_from_markup)
        advanced.defaultsButton.connect("clicked()", self._reset_settings)
        for button, action in (
            (self.ui.sampleButton, self._load_sample),
            (review.deleteButton, self._delete_lesion),
            (review.measureButton, self.update_measurements),
            (review.exportButton, self._export_result),
            (advanced.outlineButton, self.segment_lesions),
        ):
            session.connect_button(button, action)
        self.connect_map_button(advanced.probabilityButton, PROBABILITY_MAP)

    @abstractmethod
    def get_exam(self) -> "Exam":
        """Return the selected image.

        Raises:
            InputError: If no valid image is selected.
        """

    @abstractmethod
    def select_exam(self, exam: "Exam") -> None:
        """Select ``exam`` and show it in the views."""

    @abstractmethod
    def show_image(self) -> None:
        """Show the selected image in the views, so that the user draws on it.

        Raises:
            InputError: If no valid image is selected.
        """

    @abstractmethod
    def prepare_segmentation(self, exam: "Exam", prompts: list[Node], **options: Any) -> JobProtocol:
        """Return the job that segments ``exam`` from the markups ``prompts``. ``options`` go to the logic."""

    @property
    def status_layout(self) -> Widget:
        return self.review.statusSlot

    def refresh_widgets(self) -> None:
        exam = None
        with suppress(InputError):
            exam = self.get_exam()
        self.result = self._find_result(exam) if exam else None
        self.lesions.show_result(self.result)
        self._markup_observer.observe_nodes(find_markups(exam.sources) if exam else [])
        self.advanced.probabilityButton.enabled = bool(self.result and self.result.record.was_segmented)
        for name, button in self._map_buttons.items():
            map_node = self.result and self.result.mapNodes.get(name)
            button.checked = bool(map_node and map_node is views.get_overlay_volume())
        if exam and exam.sources != self._previous_sources:
            self._previous_sources = exam.sources
            self.advanced.dicomPath.currentPath = ""
        # Visibility is set only when the image or result changes, so that the user can still toggle it.
        displayed_nodes = (views.get_background_volume(), self.result and self.result.node)
        if displayed_nodes != self._displayed_nodes and exam and views.get_displayed_frame(exam) is not None:
            views.show_single_result(self.result, self.session.logic.results())
        self._displayed_nodes = displayed_nodes

    def deactivate(self) -> None:
        self.placer.end_placement()
        self._displayed_nodes = ()
        self._markup_observer.observe_nodes([])

    def get_run_options(self) -> dict[str, Any]:
        """Return the ``settings`` and ``model`` keywords, after installing the packages that they need.

        Raises:
            InputError: If the settings are invalid or a package is missing.
        """
        settings = self.settings.get_settings()
        packages.ensure_optional_packages(settings)
        return {"settings": settings, "model": dialogs.get_path(self.advanced.modelPath)}

    def get_cohort_options(self) -> dict[str, Any]:
        """Return the keywords that this page contributes to a cohort run."""
        return self.get_run_options()

    def connect_markup_button(self, button: Widget, class_name: str, role: str) -> None:
        """Make the checkable ``button`` place a markup of ``class_name`` with ``role``, then run again."""

        def create_markup() -> Node:
            self.show_image()
            return markups.create_markup(class_name, button.text, role)

        self.placer.connect_button(button, create_markup, lambda node: self.segment_lesions(node, role))

    def connect_map_button(self, button: Widget, map_name: str) -> None:
        """Make the checkable ``button`` show and hide the result's lesion map ``map_name``."""
        self._map_buttons[map_name] = button
        self.session.connect_button(button, lambda: self._toggle_map(map_name))

    def segment_lesions(
        self,
        new_markup: Node = None,
        role: str = PROMPT_ROLE,
        revert_markup: Callable[[Node], None] = markups.remove_markup,
        **options: Any,
    ) -> None:
        """Queue the segmentation of the selected image from all its markups.

        Args:
            new_markup: A markup to attach to the image first, or None.
            role: The role of ``new_markup``.
            revert_markup: Called with ``new_markup`` if the job fails or is cancelled.
            **options: Further keywords for ``prepare_segmentation``.

        Raises:
            InputError: If no valid image is selected.
        """
        exam, previous_numbers = self.get_exam(), set[int]()

        def prepare_job() -> JobProtocol:
            if new_markup:
                attach_node(new_markup, role, exam.sources[0])
            if previous := self._find_result(exam):
                markups.create_missing_markups(previous)
                previous_numbers.update(lesion.number for lesion in previous.lesions)
            prompts = list(filter(self.session.logic.promptCount, find_markups(exam.sources, PROMPT_ROLE)))
            return self.prepare_segmentation(
                exam,
                prompts,
                include=find_markups(exam.sources, INCLUDE_ROLE),
                exclude=find_markups(exam.sources, EXCLUDE_ROLE),
                into=previous,
                **self.get_run_options() | options,
            )

        def on_success(result: "SceneResult") -> None:
            result.node.SetAttribute(markups.HAS_MARKUPS_ATTRIBUTE, "1")
            self._set_result(result)
            new_lesions = [lesion for lesion in result.lesions if lesion.number not in previous_numbers]
            if new_lesions:
                self.lesions.select_lesion(new_lesions[0].number)
            if not result.lesions:
                self._report_empty_result(result)
            elif len(new_lesions) == 1 and not new_lesions[0].segmentId:
                self.session.show_message(_("No new outline: {status}.").format(status=new_lesions[0].status))
            elif not new_markup:
                self._jump_to_first_lesion(new_lesions)

        self.session.submit_job(
            _("Outlining"), prepare_job, on_success, lambda: revert_markup(new_markup) if new_markup else None
        )

    def update_measurements(self, **options: Any) -> None:
        """Queue measuring the current segments. ``options`` go to ``prepareMeasureAgain``."""
        result, logic = self.lesions.result, self.session.logic
        self.session.submit_job(_("Measuring"), lambda: logic.prepareMeasureAgain(result, **options))

    def segment_sample(self, sample: "SampleNodes") -> None:
        """Select the image of ``sample`` and queue its segmentation from the sample's prompts."""
        self.select_exam(self.session.logic.exam(sample.image))
        for node in sample.prompts:
            attach_node(node, PROMPT_ROLE, sample.image)
            markups.set_markup_style(node)
        self.segment_lesions()

    def show_result(self, result: "SceneResult") -> None:
        """Select the image of ``result`` and centre the views on its first lesion."""
        self.select_exam(result.exam)
        self._set_result(result)
        self._jump_to_first_lesion(result.lesions)

    def _set_result(self, result: "SceneResult") -> None:
        self.result = result
        views.show_single_result(result, self.session.logic.results())

    def _report_empty_result(self, result: "SceneResult") -> None:
        if phase_notes := create_phase_notes(result.record.scan_row, 0):
            self.session.show_message(phase_notes[0], is_error=True)
        elif result.record.searched:
            self.session.show_message(_("No lesion was found."))

    def _jump_to_first_lesion(self, lesions: list["SceneLesion"]) -> None:
        for lesion in lesions:
            if lesion.centreWorld:
                self.lesions.select_lesion(lesion.number)
                views.jump_to_position(lesion.centreWorld)
                return

    def _find_result(self, exam: "Exam") -> "SceneResult | None":
        """Return the latest result of ``exam``, ignoring those that measure an external segmentation."""
        for result in reversed(self.session.logic.results()):
            if result.organ == self.organ and not result.record.borrowed and result.isFor(exam):
                return result
        return None

    def _segment_from_markup(self, node: Node) -> None:
        self.advanced.markupSelector.setCurrentNode(None)
        if not self.session.logic.promptCount(node):
            message = _("The markup '{name}' is not completely placed. Finish it first.")
            raise InputError(message.format(name=node.GetName()))
        previous_image = node.GetNodeReference(PROMPT_ROLE)
        self.segment_lesions(node, revert_markup=lambda node: attach_node(node, PROMPT_ROLE, previous_image))

    def _load_sample(self) -> None:
        logic = self.session.logic
        self.session.submit_job(
            _("Making the sample"), lambda: logic.prepareLoadSample(self.organ), self.segment_sample
        )

    def _delete_lesion(self) -> None:
        lesion, result = self.lesions.selected_lesion, self.lesions.result
        if lesion and self.lesions.confirm_deletion(lesion):
            self._markup_observer.observe_nodes([])
            prompts, include = (
                find_markups(result.exam.sources, role) for role in (PROMPT_ROLE, INCLUDE_ROLE)
            )
            self.session.logic.deleteLesion(result, lesion.number, prompts=prompts, include=include)

    def _export_result(self) -> None:
        result, dicom_directory = self.lesions.result, dialogs.get_path(self.advanced.dicomPath)
        if output_directory := dialogs.ask_output_directory(f"tumorseg-{self.organ}"):
            self.session.submit_job(
                _("Exporting"),
                lambda: self.session.logic.prepareExport(
                    result, output_directory, dicomSource=dicom_directory
                ),
                lambda path: self.session.show_message(_("Exported to {path}").format(path=path)),
            )

    def _toggle_map(self, map_name: str) -> None:
        result = self.lesions.result
        if self._map_buttons[map_name].checked:
            self.session.submit_job(
                _("Making the map"),
                lambda: self.session.logic.prepareAddMaps(result),
                lambda result: views.show_overlay(result.mapNodes.get(map_name)),
            )
        else:
            views.show_overlay(None)

    def _reset_settings(self) -> None:
        self.settings.reset_controls()
        self.advanced.modelPath.currentPath = ""
