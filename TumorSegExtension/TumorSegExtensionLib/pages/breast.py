"""The Breast tab."""

from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _

from tumorseg.breast.settings import BreastSettings
from tumorseg.measure.table import format_cell
from TumorSegExtensionLib import markups, views
from TumorSegExtensionLib.markups import (
    FTV_BOX_ROLE,
    FTV_OMIT_ROLE,
    attach_node,
    find_attached_nodes,
    find_markups,
)
from TumorSegExtensionLib.pages.organ import OrganPage
from TumorSegExtensionLib.resources import Node, Widget
from TumorSegExtensionLib.runner import JobProtocol
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import dialogs, tables
from TumorSegExtensionLib.widgets.phases import PhaseSelector
from TumorSegExtensionLib.widgets.placement import FLAT_BOX_MM
from TumorSegExtensionLib.widgets.settings_form import format_label

if TYPE_CHECKING:
    from tumorseg.scene import Exam

MAP_ROLE = "TumorSegExtensionMapOf"
MAP_NAME_ATTRIBUTE = "TumorSegExtension.Map"
DEFAULT_MAP_NAME = "peak_enhancement"
FTV_MAP_NAME = "ftv_ser"


class BreastPage(OrganPage):
    """Segments the lesions of a DCE-MRI exam, and shows their FTV, curves, kinetic maps and risk."""

    def __init__(self, session: Session, layout: Widget) -> None:
        super().__init__("breast", BreastSettings, session, layout)
        self.phases = PhaseSelector(session, self.ui.phasesSlot)
        self._map_nodes: list[Node] = []
        dialogs.configure_model_edit(self.ui.riskModelPath)
        session.state.bind_path_edit("breast.riskModel", self.ui.riskModelPath)
        session.connect_button(self.ui.curvesButton, lambda: views.show_chart(self.lesions.result.chartNode))
        session.connect_button(self.ui.mapsButton, self._compute_maps)
        session.connect_button(self.ui.riskButton, self.update_measurements)
        self._connect_region_button(self.ui.ftvBoxButton, FTV_BOX_ROLE)
        self._connect_region_button(self.ui.ftvOmitButton, FTV_OMIT_ROLE)
        session.connect_button(self.ui.ftvClearButton, self._clear_regions)
        self.connect_map_button(self.ui.ftvMapButton, FTV_MAP_NAME)
        self.ui.mapSelector.connect(
            "activated(int)", lambda index: views.show_overlay(self._map_nodes[index])
        )

    def get_exam(self) -> "Exam":
        return self.phases.get_exam()

    def select_exam(self, exam: "Exam") -> None:
        self.phases.select_exam(exam)

    def show_image(self) -> None:
        self.phases.show_post_contrast_phase()

    def prepare_segmentation(self, exam: "Exam", prompts: list[Node], **options: Any) -> JobProtocol:
        return self.session.logic.prepareSegmentBreast(
            exam,
            prompts,
            riskModel=dialogs.get_path(self.ui.riskModelPath),
            ftvBoxes=find_markups(exam.sources, FTV_BOX_ROLE),
            ftvOmit=find_markups(exam.sources, FTV_OMIT_ROLE),
            **options,
        )

    def get_cohort_options(self) -> dict[str, Any]:
        return self.get_run_options() | {"risk_model": dialogs.get_path(self.ui.riskModelPath)}

    def update_measurements(self, **options: Any) -> None:
        super().update_measurements(riskModel=dialogs.get_path(self.ui.riskModelPath), **options)

    def refresh_widgets(self) -> None:
        super().refresh_widgets()
        self.ui.curvesButton.enabled = bool(self.result and self.result.chartNode)
        self.ui.riskButton.enabled = bool(self.result and dialogs.get_path(self.ui.riskModelPath))
        self._refresh_map_selector()
        self._refresh_ftv_section()

    def _refresh_ftv_section(self) -> None:
        lesions = self.result.lesions if self.result else []
        lines = [
            _("Lesion {number}: {volume} mL").format(number=lesion.number, volume=format_cell(ftv_ml))
            for lesion in lesions
            if (ftv_ml := lesion.values.get("ftv_ml")) is not None
        ]
        self.ui.ftvSummary.text = "\n".join(lines) or _("Mark a lesion first.")
        for button in (self.ui.ftvBoxButton, self.ui.ftvOmitButton, self.ui.ftvClearButton):
            button.enabled = bool(lesions)
        self.ui.ftvMapButton.enabled = bool(lines)

    def _connect_region_button(self, button: Widget, role: str) -> None:
        """Make ``button`` place a 3D box in a slice view, as deep as its longer side."""

        def create_box() -> Node:
            self.show_image()
            return markups.create_markup(markups.BOX_CLASS, button.text, role)

        def on_placed(box: Node) -> None:
            width_mm, height_mm, depth_mm = box.GetSize()
            if depth_mm <= FLAT_BOX_MM:
                box.SetSize(width_mm, height_mm, max(width_mm, height_mm))
            self.segment_lesions(box, role)

        self.placer.connect_button(button, create_box, on_placed, flatten_box=True)

    def _clear_regions(self) -> None:
        markups.create_missing_markups(self.lesions.result)
        for node in find_markups(self.get_exam().sources, FTV_BOX_ROLE, FTV_OMIT_ROLE):
            markups.remove_markup(node)
        self.segment_lesions()

    def _refresh_map_selector(self) -> None:
        exam = self.phases.find_exam()
        maps = _find_kinetic_maps(exam) if exam else {}
        maps |= self.result.mapNodes if self.result else {}
        self._map_nodes = [None, *maps.values()]
        overlay = views.get_overlay_volume()
        current_index = self._map_nodes.index(overlay) if overlay in self._map_nodes else 0
        tables.fill_combo_box(self.ui.mapSelector, [_("None"), *map(format_label, maps)], current_index)
        self.ui.mapSelector.enabled = bool(maps)

    def _compute_maps(self) -> None:
        exam, logic, settings = self.get_exam(), self.session.logic, self.settings.get_settings()

        def on_success(maps: dict[str, Node]) -> None:
            for name, node in maps.items():
                node.SetAttribute(MAP_NAME_ATTRIBUTE, name)
                attach_node(node, MAP_ROLE, exam.sources[0])
            self.show_image()
            views.show_overlay(maps[DEFAULT_MAP_NAME])

        self.session.submit_job(
            _("Computing the maps"),
            lambda: logic.prepareKineticMaps(exam, settings=settings, into=_find_kinetic_maps(exam)),
            on_success,
        )


def _find_kinetic_maps(exam: "Exam") -> dict[str, Node]:
    nodes = find_attached_nodes(exam.sources, "vtkMRMLVolumeNode", MAP_ROLE)
    return {node.GetAttribute(MAP_NAME_ATTRIBUTE): node for node in nodes}
