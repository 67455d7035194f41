"""Probability, kinetic and label maps as volume nodes, in colours that suit each."""

from collections.abc import Mapping

import numpy as np

from tumorseg.analysis.record import ResultRecord
from tumorseg.breast.kinetics.enhancement import describe_map
from tumorseg.breast.kinetics.ftv import FTV_MAP, FTV_MAP_LABELS
from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.result import Result
from tumorseg.measure.terminology import get_segment_colour
from tumorseg.progress import Progress
from tumorseg.scene.host import Node, Scene, add_node, is_a, is_in_scene
from tumorseg.scene.jobs.job import SceneJob, create_scene_job
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.nodes.hierarchy import create_sibling_folder, get_parent_item, set_parent_item
from tumorseg.scene.nodes.transaction import begin_transaction
from tumorseg.scene.nodes.transforms import set_parent_transform
from tumorseg.scene.nodes.volumes import set_volume
from tumorseg.settings import Settings

PROBABILITY = "probability"
LABEL_MAP = "vtkMRMLLabelMapVolumeNode"
GREY = ("vtkMRMLColorTableNodeGrey",)
HEAT = ("vtkMRMLColorTableNodeFileInferno.txt", "vtkMRMLPETProceduralColorNodePET-Heat")
ORDERED = ("vtkMRMLColorTableNodeFileViridis.txt", "vtkMRMLColorTableNodeRainbow")
DIVERGING = ("vtkMRMLColorTableNodeFileDivergingBlueRed.txt", "vtkMRMLColorTableNodeRainbow")
"""The first that the scene has is used: tables that come from files exist only on the desktop."""
COLOURS = {
    "subtraction": GREY,
    "mip": GREY,
    "time_to_peak": ORDERED,
    "ser": ORDERED,
    "wash_out_slope": DIVERGING,
}
FIXED_RANGES = {PROBABILITY: (0.0, 1.0), "ser": (0.0, 3.0)}
MIN_DISPLAYED_PROBABILITY = 0.05
RANGE_PERCENTILE = 99.5
RANGE_SAMPLES = 200_000


def create_lesion_maps(result: Result, record: ResultRecord) -> dict[str, Volume]:
    """Return the lesions' label maps by name and, unless all were made elsewhere, the probability map."""
    probability = {PROBABILITY: result.create_probability_map()} if record.was_segmented else {}
    return probability | result.create_lesion_maps()


def is_lesion_map(key: str, node: Node) -> bool:
    """Return whether a map changes with the lesions, as the kinetic maps do not."""
    return key == PROBABILITY or is_a(node, LABEL_MAP)


def create_kinetic_maps_job(
    scene: Scene, exam: Exam, settings: Settings, into: Mapping[str, Node]
) -> SceneJob[dict[str, Node]]:
    """Return the job that computes the kinetic maps of ``exam`` and replaces the nodes ``into``."""
    series = exam.read()
    assert isinstance(series, DynamicSeries) and isinstance(settings, BreastSettings)

    def compute(progress: Progress) -> dict[str, Volume]:
        from tumorseg.analysis.breast import kinetic_maps

        return kinetic_maps(series, settings=settings, progress=progress)

    def write(maps: dict[str, Volume]) -> dict[str, Node]:
        old = {key: node for key, node in into.items() if is_in_scene(scene, node)}
        beside = next(iter(old.values()), None)
        folder_item = (
            get_parent_item(beside)
            if beside
            else create_sibling_folder(exam.anchor, f"{exam.name} kinetic maps")
        )
        with begin_transaction(scene) as transaction:
            transaction.save_nodes(old.values())
            # Each map is let go once its node has a copy, so that the maps are never held twice.
            nodes = {key: put_map(scene, old.get(key), key, maps.pop(key), exam)[0] for key in list(maps)}
            set_parent_item(folder_item, [node for key, node in nodes.items() if key not in old])
            transaction.schedule_removal(node for key, node in old.items() if key not in nodes)
        return nodes

    return create_scene_job(scene, exam.sources, compute, write)


def put_map(scene: Scene, node: Node, key: str, volume: Volume, exam: Exam) -> list[Node]:
    """Write a map into a volume node.

    Args:
        scene: Receives new nodes.
        node: The node to refill; None to add one.
        key: The map's name, which selects its display style.
        volume: The map.
        exam: The image that it belongs to.

    Returns:
        The volume node, then any other node that was added for it.
    """
    labels = volume.array.dtype.kind != "f"
    new = node is None
    if new:
        class_name = LABEL_MAP if labels else "vtkMRMLScalarVolumeNode"
        node = add_node(scene, class_name, f"{exam.name} {key.replace('_', ' ')}")
        node.CreateDefaultDisplayNodes()
    if not labels and (new or key not in FIXED_RANGES):
        _set_display_style(node, key, volume)
    set_volume(node, volume)  # after the style, or Slicer would first take a histogram to choose a window
    set_parent_transform(exam.frame, node)
    return [node, _put_colour_table(node, key, int(volume.array.max()))] if labels else [node]


def _set_display_style(node: Node, key: str, volume: Volume) -> None:
    display, colours = node.GetDisplayNode(), COLOURS.get(key, HEAT)
    if table := next((name for name in colours if node.GetScene().GetNodeByID(name)), None):
        display.SetAndObserveColorNodeID(table)
    display.SetAutoWindowLevel(False)
    if key in FIXED_RANGES:
        display.SetWindowLevelMinMax(*FIXED_RANGES[key])
    else:
        voxels = volume.array.ravel()
        top = (
            float(np.percentile(np.abs(voxels[:: voxels.size // RANGE_SAMPLES | 1]), RANGE_PERCENTILE)) or 1.0
        )
        display.SetWindowLevelMinMax(-top if colours is DIVERGING else 0, top)
    if key == PROBABILITY:
        node.SetDescription("Tumour probability")
        display.SetThreshold(MIN_DISPLAYED_PROBABILITY, 1)
        display.SetApplyThreshold(True)
    else:
        column = describe_map(key)
        node.SetDescription(column.description + (f" ({column.unit})" if column.unit else ""))


def _put_colour_table(node: Node, key: str, count: int) -> Node:
    table = node.GetNodeReference("labelColours")
    if table is None:
        table = add_node(node.GetScene(), "vtkMRMLColorTableNode", f"{node.GetName()} colours")
        table.SetTypeToUser()
        table.SetHideFromEditors(False)
        node.SetNodeReferenceID("labelColours", table.GetID())
    colours = {f"{key.replace('_', ' ')} {label}": get_segment_colour(label) for label in range(1, count + 1)}
    colours = FTV_MAP_LABELS if key == FTV_MAP else colours
    table.SetNumberOfColors(len(colours) + 1)
    table.SetColor(0, "Background", 0, 0, 0, 0)
    for label, (name, colour) in enumerate(colours.items(), 1):
        table.SetColor(label, name, *colour, 1)
    node.GetDisplayNode().SetAndObserveColorNodeID(table.GetID())
    return table
