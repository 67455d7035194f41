"""Checkable buttons that let the user place one markup in the slice views."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import qt
import slicer
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from TumorSegExtensionLib import markups
from TumorSegExtensionLib.resources import Node, Widget, load_form
from TumorSegExtensionLib.session import Session

FLAT_BOX_MM = 0.1
"""Thickness of a 2D box: less than any slice spacing, but enough to be rendered."""


@dataclass
class _Placement:
    button: Widget
    node: Node
    on_placed: Callable[[Node], None]
    flatten_box: bool
    first_click_ras: tuple[float, ...] | None = None

    @property
    def is_complete(self) -> bool:
        if not (self.node.GetScene() and self.first_click_ras):
            return False
        return bool(self.node.IsA(markups.POINT_LIST_CLASS) or self.node.GetControlPointPlacementComplete())


class MarkupPlacer(VTKObservationMixin):
    """Runs one placement at a time. Its button stays checked until it ends; an incomplete markup is removed.

    Attributes:
        ui: The Line, Box and Point buttons, after ``add_prompt_buttons``.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._placement: _Placement | None = None

    def add_prompt_buttons(
        self, layout: Widget, before_placement: Callable[[], object], on_placed: Callable[[Node], None]
    ) -> None:
        """Add the Line, Box and Point buttons.

        Args:
            layout: Layout to add them to.
            before_placement: Prepares the views. It raises ``InputError`` to prevent the placement.
            on_placed: Receives the complete markup.
        """
        self.ui = load_form("Drawing", layout)
        for button, class_name, name in (
            (self.ui.lineButton, markups.LINE_CLASS, "Line"),
            (self.ui.boxButton, markups.BOX_CLASS, "Box"),
            (self.ui.pointButton, markups.POINT_LIST_CLASS, "Point"),
        ):

            def create_markup(class_name: str = class_name, name: str = name) -> Node:
                before_placement()
                return markups.create_markup(class_name, name)

            self.connect_button(button, create_markup, on_placed, flatten_box=class_name == markups.BOX_CLASS)

    def connect_button(
        self,
        button: Widget,
        create_markup: Callable[[], Node],
        on_placed: Callable[[Node], None],
        *,
        flatten_box: bool = False,
    ) -> None:
        """Make a checkable button start and end a placement.

        Args:
            button: The button. Its tooltip is shown as the instruction.
            create_markup: Returns the empty markup node. It raises ``InputError`` to prevent the placement.
            on_placed: Receives the complete markup.
            flatten_box: Whether a box drawn in one slice view becomes a 2D box in that view's plane.
        """

        def on_clicked() -> None:
            is_checked, button.checked = button.checked, False
            self.end_placement()
            if is_checked:
                self._session.run_action(
                    lambda: self._start_placement(_Placement(button, create_markup(), on_placed, flatten_box))
                )

        button.connect("clicked()", on_clicked)

    def end_placement(self) -> None:
        """Leave place mode. A complete markup goes to its ``on_placed``, and any other is removed."""
        placement, self._placement = self._placement, None
        if not placement:
            return
        self.removeObservers()
        _get_interaction_node().SwitchToViewTransformMode()
        placement.button.checked = False
        self._session.show_message("")
        if not placement.is_complete:
            markups.remove_markup(placement.node)
            return
        if placement.flatten_box and placement.first_click_ras:
            _flatten_box(placement.node, placement.first_click_ras)
        self._session.run_action(lambda: placement.on_placed(placement.node))

    def _start_placement(self, placement: _Placement) -> None:
        self._placement = placement
        placement.button.checked = True
        message = _("{instruction} Right-click to cancel.")
        self._session.show_message(message.format(instruction=placement.button.toolTip))
        slicer.modules.markups.logic().SetActiveList(placement.node)
        interaction = _get_interaction_node()
        interaction.SwitchToSinglePlaceMode()
        self.addObserver(placement.node, placement.node.PointPositionDefinedEvent, self._record_first_click)
        self.addObserver(interaction, interaction.InteractionModeChangedEvent, self._schedule_check)
        self.addObserver(slicer.mrmlScene, slicer.mrmlScene.NodeRemovedEvent, self._schedule_check)

    def _record_first_click(self, node: Node, event: str) -> None:
        if self._placement and not self._placement.first_click_ras:
            self._placement.first_click_ras = tuple(node.GetNthControlPointPositionWorld(0))

    def _schedule_check(self, *event: object) -> None:
        qt.QTimer.singleShot(0, self._check_placement)  # The view is still handling the mouse event.

    def _check_placement(self) -> None:
        interaction = _get_interaction_node()
        is_placing = interaction.GetCurrentInteractionMode() == interaction.Place
        if self._placement and not (is_placing and self._placement.node.GetScene()):
            self.end_placement()


def _get_interaction_node() -> Node:
    return slicer.app.applicationLogic().GetInteractionNode()


def _flatten_box(box: Node, corner_ras: tuple[float, ...]) -> None:
    """Align ``box`` with the slice view that contains its centre and ``corner_ras``, and remove its depth.

    Slicer aligns a new box with the patient axes and adds a depth; either could truncate the lesion.
    """
    centre_ras = np.array(box.GetCenter())
    for slice_node in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        slice_to_ras = slicer.util.arrayFromVTKMatrix(slice_node.GetSliceToRAS())
        offsets_ras = np.array([corner_ras, centre_ras]) - slice_to_ras[:3, 3]
        corner_mm, centre_mm = offsets_ras @ slice_to_ras[:3, :3]
        if max(abs(corner_mm[2]), abs(centre_mm[2])) < FLAT_BOX_MM:
            slice_to_ras[:3, 3] = centre_ras
            box.SetAndObserveObjectToNodeMatrix(slicer.util.vtkMatrixFromArray(slice_to_ras))
            box.SetSize(*2 * np.abs(corner_mm - centre_mm)[:2], FLAT_BOX_MM)
            return
