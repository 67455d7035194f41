"""Shows nodes in Slicer's views and in other modules. The red slice view represents all slice views."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import slicer

from TumorSegExtensionLib.markups import find_markups
from TumorSegExtensionLib.resources import Node

if TYPE_CHECKING:
    from tumorseg.scene import Exam, SceneResult

OVERLAY_OPACITY = 0.6


def get_background_volume() -> Node:
    """Return the background volume of the red view, or None."""
    layers = _get_composite_node()
    return layers and slicer.mrmlScene.GetNodeByID(layers.GetBackgroundVolumeID() or "")


def get_overlay_volume() -> Node:
    """Return the foreground or else the label volume of the red view, or None."""
    layers = _get_composite_node()
    volume_id = layers and (layers.GetForegroundVolumeID() or layers.GetLabelVolumeID())
    return slicer.mrmlScene.GetNodeByID(volume_id or "")


def get_displayed_frame(exam: "Exam") -> int | None:
    """Return the index of the frame of ``exam`` in the red view, or None if it shows another image."""
    volume = get_background_volume()
    if not volume or volume not in (exam.volumeNode, *exam.sources):
        return None
    if exam.sources[0].IsA("vtkMRMLSequenceNode"):
        return _get_browser_node(volume).GetSelectedItemNumber()
    if volume.IsA("vtkMRMLMultiVolumeNode"):
        return volume.GetDisplayNode().GetFrameComponent()
    return exam.sources.index(volume)


def show_volume(volume: Node) -> None:
    """Make ``volume`` the background and remove the overlay, unless it is None or the background already."""
    if volume and volume is not get_background_volume():
        slicer.util.setSliceViewerLayers(background=volume, foreground=None, label=None, fit=True)


def show_frame(exam: "Exam", frame_index: int) -> None:
    """Show a frame of ``exam``. ``frame_index`` counts the frames of its nodes, not its ordered phases."""
    volume = exam.sources[frame_index] if len(exam.sources) > 1 else exam.volumeNode
    show_volume(volume)
    if volume and exam.sources[0].IsA("vtkMRMLSequenceNode"):
        _get_browser_node(volume).SetSelectedItemNumber(frame_index)
    elif volume and volume.IsA("vtkMRMLMultiVolumeNode"):
        volume.GetDisplayNode().SetFrameComponent(frame_index)


def show_overlay(volume: Node) -> None:
    """Show ``volume`` as the label layer, or as the foreground with a colour legend. None clears both."""
    is_label_map = bool(volume and volume.IsA("vtkMRMLLabelMapVolumeNode"))
    colour_logic = slicer.modules.colors.logic()
    if volume and not is_label_map and not colour_logic.GetColorLegendDisplayNode(volume):
        colour_logic.AddDefaultColorLegendDisplayNode(volume)
    slicer.util.setSliceViewerLayers(
        foreground=None if is_label_map else volume,
        label=volume if is_label_map else None,
        foregroundOpacity=OVERLAY_OPACITY,
    )


def show_single_result(visible_result: "SceneResult | None", results: Iterable["SceneResult"]) -> None:
    """Show the segments and markups of ``visible_result``, and hide those of the other ``results``."""
    # The visible result comes last, because results of one image share its markups.
    for result in sorted(results, key=lambda result: result is visible_result):
        diameters = [node for lesion in result.lesions for node in lesion.diameterNodes]
        nodes = [result.segmentationNode, result.liverNode, *diameters, *result.targetNodes]
        for node in filter(None, [*nodes, *find_markups(result.exam.sources)]):
            node.SetDisplayVisibility(result is visible_result)


def jump_to_position(position_ras: Sequence[float]) -> None:
    """Centre all slice views on ``position_ras``, in world millimetres."""
    slicer.modules.markups.logic().JumpSlicesToLocation(*position_ras, True)


def show_chart(chart: Node) -> None:
    """Switch to a layout with a plot view and show the plot chart node ``chart``."""
    slicer.modules.plots.logic().ShowChartInLayout(chart)


def show_table(table: Node) -> None:
    """Switch to a layout with a table view and show the table node ``table``."""
    layout = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    layout.SetViewArrangement(slicer.modules.tables.logic().GetLayoutWithTable(layout.GetViewArrangement()))
    application = slicer.app.applicationLogic()
    application.GetSelectionNode().SetActiveTableID(table.GetID())
    application.PropagateTableSelection()


def open_segment_editor(segmentation: Node, segment_id: str | None, source_volume: Node) -> None:
    """Switch to Segment Editor with ``segmentation``, ``source_volume`` and, if given, ``segment_id``."""
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    slicer.util.selectModule("SegmentEditor")
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(source_volume)
    if segment_id:
        editor.setCurrentSegmentID(segment_id)


def _get_composite_node() -> Node:
    return slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")


def _get_browser_node(proxy_volume: Node) -> Node:
    return slicer.modules.sequences.logic().GetFirstBrowserNodeForProxyNode(proxy_volume)
