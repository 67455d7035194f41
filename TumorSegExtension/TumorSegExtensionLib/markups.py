"""The panel's markup nodes. A node reference ties a markup to its image; its role gives the purpose."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import slicer
from slicer.util import VTKObservationMixin

from TumorSegExtensionLib.resources import Node

if TYPE_CHECKING:
    from tumorseg.scene import SceneResult

type Colour = tuple[float, float, float]

POINT_LIST_CLASS = "vtkMRMLMarkupsFiducialNode"
LINE_CLASS = "vtkMRMLMarkupsLineNode"
BOX_CLASS = "vtkMRMLMarkupsROINode"

PROMPT_ROLE = "TumorSegExtensionPromptOf"
INCLUDE_ROLE = "TumorSegExtensionIncludeOf"
EXCLUDE_ROLE = "TumorSegExtensionExcludeOf"
FTV_BOX_ROLE = "TumorSegExtensionFtvBoxOf"
FTV_OMIT_ROLE = "TumorSegExtensionFtvOmitOf"
ROLE_COLOURS: dict[str, Colour] = {
    PROMPT_ROLE: (0.85, 0.8, 1.0),
    INCLUDE_ROLE: (0.2, 0.9, 0.3),
    EXCLUDE_ROLE: (1.0, 0.25, 0.25),
    FTV_BOX_ROLE: (1.0, 0.85, 0.2),
    FTV_OMIT_ROLE: (1.0, 0.5, 0.1),
}
"""All roles. Their markups are shown only with their image, and editing one starts a new run."""
HAS_MARKUPS_ATTRIBUTE = "TumorSegExtension.Marked"
"""Set on a result node once all its prompts and correction points have markups."""


def create_markup(class_name: str, name: str, role: str = PROMPT_ROLE) -> Node:
    """Add an empty markup node to the scene, styled for ``role`` but not attached to an image.

    Args:
        class_name: MRML class of the node.
        name: Base of the node's unique name. A prompt's name must not be translated: any name other than
            the English defaults becomes the name of its lesion.
        role: A key of ``ROLE_COLOURS``.
    """
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    set_markup_style(node, role)
    return node


def set_markup_style(node: Node, role: str = PROMPT_ROLE) -> None:
    """Give ``node`` the colour of ``role``, and hide its labels and fill."""
    display = node.GetDisplayNode()
    display.SetSelectedColor(ROLE_COLOURS[role])
    display.SetPropertiesLabelVisibility(False)
    display.SetPointLabelsVisibility(False)
    display.SetFillVisibility(False)


def remove_markup(node: Node) -> None:
    """Remove ``node`` from the scene, unless it has been removed already."""
    if node.GetScene():
        slicer.mrmlScene.RemoveNode(node)


def attach_node(node: Node, role: str, image: Node) -> None:
    """Make ``node`` refer to ``image`` under ``role``. None for ``image`` removes the reference."""
    node.SetNodeReferenceID(role, image and image.GetID())


def find_attached_nodes(images: Sequence[Node], class_name: str, *roles: str) -> list[Node]:
    """Return the ``class_name`` nodes that refer to ``images`` under one of ``roles``, oldest first."""
    nodes = slicer.util.getNodesByClass(class_name)
    return [node for node in nodes if any(node.GetNodeReference(role) in images for role in roles)]


def find_markups(images: Sequence[Node], *roles: str) -> list[Node]:
    """Return the markups of ``images`` that have one of ``roles``, or any role if none is given."""
    return find_attached_nodes(images, "vtkMRMLMarkupsNode", *(roles or ROLE_COLOURS))


def create_missing_markups(result: "SceneResult") -> None:
    """Create markups for the prompts, correction points and FTV regions of a ``result`` that a script made.

    A run from the panel would otherwise remove its lesions, as it does when their markups are deleted.
    """
    from tumorseg.imaging.prompts import Point
    from tumorseg.scene.nodes.markups import add_prompt

    if result.node.GetAttribute(HAS_MARKUPS_ATTRIBUTE):
        return
    record, exam = result.record, result.exam
    for role, default_name, prompts in (
        (PROMPT_ROLE, "Prompt", record.prompts),
        (INCLUDE_ROLE, "Include", map(Point, record.corrections.include_ras)),
        (EXCLUDE_ROLE, "Exclude", map(Point, record.corrections.exclude_ras)),
        (FTV_BOX_ROLE, "FTV box", record.ftv_boxes),
        (FTV_OMIT_ROLE, "Omit region", record.ftv_omit),
    ):
        for prompt in prompts:
            node = add_prompt(slicer.mrmlScene, prompt, prompt.name or default_name, exam.frame)
            set_markup_style(node, role)
            attach_node(node, role, exam.sources[0])
    result.node.SetAttribute(HAS_MARKUPS_ATTRIBUTE, "1")


class MarkupObserver(VTKObservationMixin):
    """Calls ``on_edit`` when the user has dragged or deleted a control point."""

    def __init__(self, on_edit: Callable[[], None]) -> None:
        super().__init__()
        self._on_edit = on_edit

    def observe_nodes(self, nodes: Sequence[Node]) -> None:
        """Observe the markups ``nodes`` instead of the previous ones."""
        self.removeObservers()
        for node in nodes:
            for event in (node.PointEndInteractionEvent, node.PointRemovedEvent):
                self.addObserver(node, event, lambda *event: self._on_edit())
