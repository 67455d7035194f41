"""The Train tab."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import qt
import slicer
from slicer.i18n import tr as _

from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.errors import InputError
from tumorseg.liver.settings import LiverTrainingSettings
from tumorseg.risk.settings import RiskSettings
from TumorSegExtensionLib import packages
from TumorSegExtensionLib.pages.base import Page
from TumorSegExtensionLib.pages.breast import BreastPage
from TumorSegExtensionLib.pages.liver import LiverPage
from TumorSegExtensionLib.resources import Node, Widget
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import dialogs, tables
from TumorSegExtensionLib.widgets.segment_selector import SegmentReference
from TumorSegExtensionLib.widgets.settings_form import SettingsForm

if TYPE_CHECKING:
    from tumorseg.scene import Exam, Outlined

SETTINGS_CLASSES = {"liver": LiverTrainingSettings, "breast": BreastTrainingSettings, "risk": RiskSettings}
"""By model type, in the order of ``kindSelector``."""
SCENE_SOURCE_INDEX = 0


@dataclass(frozen=True)
class _TrainingSegment:
    exam: "Exam"
    reference: SegmentReference
    is_checked_by_default: bool


class TrainPage(Page):
    """Trains a model from segments in the scene or from a case table.

    Args:
        session: The shared session.
        layout: The tab's layout.
        liver: The page that can use a trained liver model.
        breast: The page that can use a trained breast or risk model.

    Attributes:
        settings: The settings form of each model type.
    """

    def __init__(self, session: Session, layout: Widget, liver: LiverPage, breast: BreastPage) -> None:
        super().__init__("Train", session, layout)
        ui = self.ui
        self._model_path_edits = {
            "liver": liver.advanced.modelPath,
            "breast": breast.advanced.modelPath,
            "risk": breast.ui.riskModelPath,
        }
        self._trained_paths: dict[str, Path] = {}
        self._checked_segments: dict[str, _TrainingSegment] = {}
        self._segment_list = tables.Checklist(ui.segmentTable, session.state, editable=True)
        self._settings_widgets = {model_type: qt.QWidget() for model_type in SETTINGS_CLASSES}
        self.settings: dict[str, SettingsForm[Any]] = {}
        for model_type, widget in self._settings_widgets.items():
            ui.settingsSlot.addWidget(widget)
            form_layout = qt.QFormLayout(widget)
            form_layout.setContentsMargins(0, 0, 0, 0)
            self.settings[model_type] = SettingsForm(SETTINGS_CLASSES[model_type], form_layout, session.state)
        dialogs.configure_table_edit(ui.casesPath)
        session.state.bind_combo_box("train.kind", ui.kindSelector)
        session.state.bind_combo_box("train.source", ui.sourceSelector)
        session.state.bind_path_edit("train.cases", ui.casesPath)
        session.connect_button(ui.trainButton, self._train_model)
        session.connect_button(ui.useButton, self._use_trained_model)
        for selector in (ui.kindSelector, ui.sourceSelector):
            selector.connect("currentIndexChanged(int)", self._update_visibility)
        self._update_visibility()

    @property
    def _model_type(self) -> str:
        return list(SETTINGS_CLASSES)[self.ui.kindSelector.currentIndex]

    @property
    def _uses_scene(self) -> bool:
        """A risk model needs recurrence scores, which only a case table has."""
        return self._model_type != "risk" and self.ui.sourceSelector.currentIndex == SCENE_SOURCE_INDEX

    def refresh_widgets(self) -> None:
        self._update_visibility()
        segments = self._list_segments()
        rows = {
            row_id: (segment.reference.name, segment.exam.name, "") for row_id, segment in segments.items()
        }
        checked_ids = self._segment_list.show_rows(
            f"train.{self._model_type}", rows, lambda row_id: segments[row_id].is_checked_by_default
        )
        self._checked_segments = {row_id: segments[row_id] for row_id in checked_ids}

    def get_scene_cases(self) -> list["Outlined"]:
        """Return one training case for each segmentation that has checked segments.

        Raises:
            InputError: If no segment is checked.
        """
        from tumorseg.scene import Outlined

        if not self._checked_segments:
            raise InputError(_("No segment is ticked. Tick the tumours to learn from."))
        row_ids_by_node: dict[Node, list[str]] = defaultdict(list)
        for row_id, segment in self._checked_segments.items():
            row_ids_by_node[segment.reference.segmentation].append(row_id)
        cases, patient_ids = [], self._segment_list.get_texts()
        for node, row_ids in row_ids_by_node.items():
            exam = self._checked_segments[row_ids[0]].exam
            image = exam if self._model_type == "breast" else exam.volumeNode
            segment_ids = [self._checked_segments[row_id].reference.segment_id for row_id in row_ids]
            patient_id = next(filter(None, map(patient_ids.get, row_ids)), "")
            cases.append(Outlined(image, node, segment_ids, patient=patient_id))
        return cases

    def _update_visibility(self) -> None:
        ui = self.ui
        ui.sourceSelector.visible = ui.sourceSelectorLabel.visible = self._model_type != "risk"
        ui.sceneCases.visible, ui.tableCases.visible = self._uses_scene, not self._uses_scene
        ui.useButton.visible = self._model_type in self._trained_paths
        for model_type, widget in self._settings_widgets.items():
            widget.visible = model_type == self._model_type

    def _list_segments(self) -> dict[str, _TrainingSegment]:
        """Return the segments of all images that suit the selected model type, by row ID."""
        segments = {}
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
            result = self.session.logic.result(node)
            image = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole())
            try:
                exam = result.exam if result else self.session.logic.exam(image)
            except InputError:
                continue
            if (len(exam.order) > 1) != (self._model_type == "breast"):
                continue
            lesions = [lesion for lesion in result.lesions if lesion.segmentId] if result else []
            # An unchecked lesion would be learnt as healthy tissue, so the default is all or none.
            is_reviewed = all(lesion.accepted for lesion in lesions)
            default_ids = {lesion.segmentId for lesion in lesions if is_reviewed}
            for segment_id in node.GetSegmentation().GetSegmentIDs():
                reference = SegmentReference(node, segment_id)
                segments[f"{node.GetID()} {segment_id}"] = _TrainingSegment(
                    exam, reference, segment_id in default_ids
                )
        return segments

    def _train_model(self) -> None:
        model_type, settings = self._model_type, self.settings[self._model_type].get_settings()
        cases = self.get_scene_cases() if self._uses_scene else dialogs.get_path(self.ui.casesPath)
        if not cases:
            raise InputError(_("No case table is chosen. Choose one above."))
        packages.ensure_optional_packages(settings)
        if not (entered_path := dialogs.ask_model_path(f"{model_type}-model.npz")):
            return
        has_suffix = entered_path.suffix == ".npz"
        model_path = entered_path if has_suffix else entered_path.with_name(f"{entered_path.name}.npz")

        def prepare_job() -> Any:
            # The dialog confirmed overwriting only the entered name.
            logic = self.session.logic
            return logic.prepareTrain(model_type, cases, model_path, settings=settings, overwrite=has_suffix)

        def on_success(saved_path: Path) -> None:
            self._trained_paths[model_type] = saved_path
            self.session.show_message(_("The model is saved as {path}").format(path=saved_path))

        self.session.submit_job(_("Training"), prepare_job, on_success)

    def _use_trained_model(self) -> None:
        self._model_path_edits[self._model_type].currentPath = str(self._trained_paths[self._model_type])
        self.session.show_message(_("New runs now use this model."))
