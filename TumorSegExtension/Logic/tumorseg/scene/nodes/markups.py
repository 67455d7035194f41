"""Markups nodes to and from prompts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import slicer

from tumorseg.analysis.record import SAME_PROMPT_MM
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Box, Corrections, Line, Point, Prompt, Vector, get_prompt_name, to_vector
from tumorseg.scene.host import Node, Scene, add_node, describe_node, get_nodes, is_a, to_list
from tumorseg.scene.nodes.hierarchy import remove_nodes
from tumorseg.scene.nodes.transforms import (
    from_vtk_matrix,
    get_parent_transform,
    set_parent_transform,
    to_vtk_matrix,
    transform_points,
)

POINTS = "vtkMRMLMarkupsFiducialNode"
LINE = "vtkMRMLMarkupsLineNode"
ROI = "vtkMRMLMarkupsROINode"
DIAMETER_ATTRIBUTE = "TumorSegExtension.Diameter"
"""Marks the lines that show a measurement."""


def read_prompts(markups: Any, frame: Node) -> list[Prompt]:
    """Read prompts in order, with their names.

    Args:
        markups: Markups nodes, or prompts in world coordinates; one or several.
        frame: The transform node whose coordinates to return; None for the world.

    Raises:
        InputError: If a markup is unfinished, inside out, or no line, ROI or point list.
    """
    prompts = []
    for markup in to_list(markups):
        if isinstance(markup, Line | Box | Point):
            prompts.append(replace(_transform_prompt(markup, None, frame), name=markup.name))
        else:
            prompts += [
                replace(_transform_prompt(prompt, get_parent_transform(markup), frame), name=prompt.name)
                for prompt in _read_node_prompts(markup)
            ]
    return prompts


def read_boxes(markups: Any, frame: Node, parameter_name: str) -> tuple[Box, ...]:
    """Read boxes as ``read_prompts`` does.

    Args:
        markups: ROI nodes, or boxes in world coordinates.
        frame: The transform node whose coordinates to return; None for the world.
        parameter_name: What the error message calls ``markups``.

    Raises:
        InputError: If a markup is not a box.
    """
    prompts = read_prompts(markups, frame)
    if others := [prompt for prompt in prompts if not isinstance(prompt, Box)]:
        raise InputError(f"{parameter_name} holds a {type(others[0]).__name__}; give markups ROIs or Boxes.")
    return tuple(prompt for prompt in prompts if isinstance(prompt, Box))


def count_prompts(node: Node) -> int:
    """Return how many prompts ``node`` holds; 0 if it is unfinished or invalid."""
    try:
        return len(_read_node_prompts(node))
    except InputError:
        return 0


def read_corrections(include: Any, exclude: Any, frame: Node) -> Corrections:
    """Read correction points in ``frame``, each side from point list nodes or world positions.

    Raises:
        InputError: If a node is no point list.
    """

    def read_points(markups: Any) -> Iterable[Vector]:
        for markup in to_list(markups):
            if is_a(markup, "vtkMRMLNode") and not is_a(markup, POINTS):
                raise InputError(f"Correction points are in {describe_node(markup)}; a point list is needed.")
            source = get_parent_transform(markup) if is_a(markup, POINTS) else None
            positions = (
                list(_get_defined_points(markup).values())
                if is_a(markup, POINTS)
                else [to_vector(markup, "A correction")]
            )
            yield from map(to_vector, transform_points(positions, source, frame))

    return Corrections(tuple(read_points(include)), tuple(read_points(exclude)))


def remove_prompts(scene: Scene, nodes: Any, frame: Node, should_remove: Callable[[Prompt], bool]) -> None:
    """Remove prompts from markups nodes, and any node that is left empty.

    Args:
        scene: The nodes' scene.
        nodes: One or several markups nodes.
        frame: The transform node in whose coordinates ``should_remove`` gets the prompts.
        should_remove: Returns True for a prompt to remove.
    """
    for node in filter(count_prompts, to_list(nodes)):
        is_removed = list(map(should_remove, read_prompts(node, frame)))
        if all(is_removed):
            remove_nodes(scene, [node])
        elif is_a(node, POINTS):
            for index in reversed(list(compress(_get_defined_points(node), is_removed))):
                node.RemoveNthControlPoint(index)


def add_prompt(scene: Scene, prompt: Prompt, name: str, frame: Node = None) -> Node:
    """Add a markups node under ``frame`` that shows ``prompt``, and return it."""
    node = add_node(scene, {Point: POINTS, Line: LINE, Box: ROI}[type(prompt)], name)
    node.CreateDefaultDisplayNodes()
    set_parent_transform(frame, node)
    if isinstance(prompt, Box):
        placement = np.eye(4)
        placement[:3] = np.transpose([*prompt.axes_ras, prompt.centre_ras])
        node.SetAndObserveObjectToNodeMatrix(to_vtk_matrix(placement))
        node.SetSize(prompt.size_mm)
        node.SetCenter(prompt.centre_ras)
    else:
        for position in prompt.get_extreme_points_ras():
            node.AddControlPoint(position)
    return node


def add_diameter(scene: Scene, line: Line, name: str, colour: Sequence[float], frame: Node) -> Node:
    """Add a locked line that shows where a diameter was measured, and return it."""
    with _keep_active_place_node(scene):
        node = add_prompt(scene, line, name, frame)
    node.SetAttribute(DIAMETER_ATTRIBUTE, "1")
    node.SetLocked(True)
    display = node.GetDisplayNode()
    display.SetSelectedColor(*colour)
    display.SetPropertiesLabelVisibility(False)
    display.SetGlyphScale(1.2)
    return node


@contextmanager
def _keep_active_place_node(scene: Scene) -> Iterator[None]:
    """Slicer sends the mouse's clicks to the newest markups node; give them back to the user's."""
    selections = get_nodes(scene, "vtkMRMLSelectionNode")
    active = [(node, node.GetActivePlaceNodeClassName(), node.GetActivePlaceNodeID()) for node in selections]
    yield
    for selection, class_name, node_id in active:
        selection.SetReferenceActivePlaceNodeClassName(class_name)
        selection.SetReferenceActivePlaceNodeID(node_id)


def _read_node_prompts(node: Node) -> list[Prompt]:
    """In the node's own frame. A node with nothing placed holds none."""
    if is_a(node, POINTS):
        return [
            Point(position, name=get_prompt_name(node.GetNthControlPointLabel(index)))
            for index, position in _get_defined_points(node).items()
        ]
    if is_a(node, LINE):
        ends = list(_get_defined_points(node).values())
        if len(ends) == 1:
            raise InputError(f"The line '{node.GetName()}' has one end placed; finish it or delete it.")
        return [Line(*ends, name=get_prompt_name(node.GetName()))] if ends else []
    if not is_a(node, ROI):
        raise InputError(f"A prompt is {describe_node(node)}; a markups line, ROI or point list is needed.")
    if not any(node.GetSize()):
        return []
    if node.GetNumberOfUndefinedControlPoints(True):
        raise InputError(f"The ROI '{node.GetName()}' is still being drawn; finish it or delete it.")
    if node.GetInsideOut():
        raise InputError(
            f"The ROI '{node.GetName()}' is inside out; turn that off, so that it holds the lesion."
        )
    *axes, centre = from_vtk_matrix(node.GetObjectToNodeMatrix())[:3].T
    return [
        replace(_create_box(centre, node.GetSize(), np.array(axes)), name=get_prompt_name(node.GetName()))
    ]


def _get_defined_points(node: Node) -> dict[int, Vector]:
    """By index; without points that were skipped or still follow the mouse."""
    return {
        index: to_vector(node.GetNthControlPointPositionVector(index))
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(index) == slicer.vtkMRMLMarkupsNode.PositionDefined
    }


def _transform_prompt(prompt: Prompt, source: Node, target: Node) -> Prompt:
    """Under a warp, a box keeps the lines between the centres of its opposite faces."""
    if source is target:
        return prompt
    if not isinstance(prompt, Box):
        return type(prompt)(
            *map(to_vector, transform_points(prompt.get_extreme_points_ras(), source, target))
        )
    spans = np.maximum(prompt.size_mm, SAME_PROMPT_MM)[:, None]  # a flat box's thin side has a direction too
    half = np.multiply(prompt.axes_ras, spans / 2)
    high, low = (transform_points(prompt.centre_ras + side, source, target) for side in (half, -half))
    return _create_box((high + low).mean(axis=0) / 2, prompt.size_mm, (high - low) / spans)


def _create_box(centre: Any, size_mm: Any, scaled_axes: Any) -> Box:
    scales = np.linalg.norm(scaled_axes, axis=1)
    return Box(
        to_vector(centre), to_vector(scales * size_mm), tuple(map(to_vector, scaled_axes / scales[:, None]))
    )
