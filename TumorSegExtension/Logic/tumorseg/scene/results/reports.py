"""Follow-up and agreement as tables and plots in the scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tumorseg.analysis.comparison import compare, list_comparison_warnings
from tumorseg.analysis.follow_up import follow_up
from tumorseg.analysis.visits import create_visit
from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.segments import Segment
from tumorseg.longitudinal.tables import FTV, SUM, VISIT
from tumorseg.longitudinal.visits import FollowUp
from tumorseg.measure.table import Table
from tumorseg.measure.terminology import get_segment_colour
from tumorseg.progress import Progress, ignore_progress
from tumorseg.scene.host import Node, Scene, is_in_scene
from tumorseg.scene.jobs.job import SceneJob, create_scene_job
from tumorseg.scene.jobs.updates import prepare_current_result
from tumorseg.scene.nodes.hierarchy import create_sibling_folder, get_parent_item, set_parent_item
from tumorseg.scene.nodes.image_source import get_segmentation_source
from tumorseg.scene.nodes.markups import add_diameter
from tumorseg.scene.nodes.segments import get_segment_ids, read_segments, require_matching_subject
from tumorseg.scene.nodes.tables import add_chart, add_series, add_table
from tumorseg.scene.nodes.transaction import begin_transaction
from tumorseg.scene.nodes.transforms import get_parent_transform
from tumorseg.scene.results.result import TARGET_OF, SceneResult


@dataclass(frozen=True)
class Report:
    """The nodes that show an analysis, in one folder."""

    value: Any
    """The library's answer, at full precision."""
    tableNodes: Mapping[str, Node]
    chartNode: Node = None
    notes: tuple[str, ...] = ()
    nodes: tuple[Node, ...] = ()
    """All of them, with the lines of the targets' diameters."""

    @property
    def tableNode(self) -> Node:
        return next(iter(self.tableNodes.values()))


def create_follow_up_job(
    scene: Scene, results: Sequence[SceneResult], into: Report | None, options: Mapping[str, Any]
) -> SceneJob[Report]:
    """Prepare the follow-up of results in the scene, with their segments as they are now.

    Args:
        scene: Receives the tables, the chart and the targets' lines.
        results: One result for each visit, in order of time.
        into: An earlier report, whose nodes are replaced.
        options: For ``tumorseg.follow_up``.

    Raises:
        InputError: If a result is given twice, or aligned visits lie under different transforms.
    """
    if len({result.node for result in results}) < len(results):
        raise InputError("The same result is given for two visits; give each visit once.")
    exams = [result.exam for result in results]
    compute_results = [prepare_current_result(result) for result in results]
    if options.get("aligned") and len({exam.frame for exam in exams}) > 1:
        raise InputError(
            "The visits lie under different transforms; harden those, or let them be registered."
        )

    names = [exam.name for exam in exams]

    def compute(progress: Progress) -> FollowUp:
        visits = (
            create_visit(get(ignore_progress), name) for get, name in zip(compute_results, names, strict=True)
        )
        return follow_up(visits, progress=progress, **options)

    def write(outcome: FollowUp) -> Report:
        replaced_nodes = [node for node in into.nodes if is_in_scene(scene, node)] if into else []
        folder_item = (
            get_parent_item(replaced_nodes[0])
            if replaced_nodes
            else create_sibling_folder(exams[-1].anchor, "Follow-up")
        )
        with begin_transaction(scene) as changes:
            changes.schedule_removal(replaced_nodes)
            tables = _add_tables(scene, {"Response": outcome.table, "Lesion matches": outcome.lesion_table})
            chart = add_chart(scene, "Response plot", "Sum of diameters (mm)")
            chart.SetXAxisTitle("Visit")
            series = add_series(chart, tables["Response"], VISIT, SUM, "Targets", get_segment_colour(2))
            nodes = [*tables.values(), chart, series]
            if outcome.organ == "breast":
                ftv_chart = add_chart(scene, "FTV plot", "Functional tumour volume (mL)")
                ftv_chart.SetXAxisTitle("Visit")
                ftv_series = add_series(
                    ftv_chart, tables["Response"], VISIT, FTV, "FTV", get_segment_colour(1)
                )
                nodes += [ftv_chart, ftv_series]
            lines = (
                _add_target_line(results[v - 1], v, n, line) for (v, n), line in outcome.diameters.items()
            )
            nodes += lines
            set_parent_item(folder_item, nodes)
        return Report(outcome, tables, chart, outcome.notes, tuple(nodes))

    inputs = [node for result in results for node in (*result.exam.sources, result.segmentationNode)]
    return create_scene_job(scene, inputs, compute, write)


def create_comparison_job(
    scene: Scene, node: Node, reference: Node, ids: Sequence[str] | None, reference_ids: Sequence[str] | None
) -> SceneJob[Report]:
    """Return the job that adds the agreement table. Segments are numbered by their 1-based index.

    Args:
        scene: Receives the table.
        node: The segmentation to score.
        reference: The reference segmentation.
        ids: The segments of ``node``, by ID or name; None for all.
        reference_ids: The segments of ``reference`` likewise.
    """
    reference_segments = _read_segments(reference, reference_ids, reference)
    segments = _read_segments(node, ids, reference)
    require_matching_subject(node, get_segmentation_source(reference), get_parent_transform(reference))

    def write(table: Table) -> Report:
        tables = _add_tables(scene, {"Agreement": table})
        set_parent_item(get_parent_item(node), tables.values())
        return Report(
            table, tables, notes=tuple(list_comparison_warnings(table)), nodes=tuple(tables.values())
        )

    return create_scene_job(
        scene,
        [node, reference],
        lambda progress: compare(segments, reference_segments, progress=progress),
        write,
    )


def _add_target_line(result: SceneResult, visit: int, number: int, line: Line) -> Node:
    """Add a line that belongs to its visit, and is hidden if that visit's segments are."""
    name = f"Visit {visit} target {number}"
    node = add_diameter(result.scene, line, name, get_segment_colour(number), result.exam.frame)
    node.SetNodeReferenceID(TARGET_OF, result.node.GetID())
    node.SetDisplayVisibility(result.segmentationNode.GetDisplayVisibility() != 0)
    return node


def _read_segments(node: Node, requested_ids: Sequence[str] | None, reference: Node) -> list[Segment]:
    """Read segments into the reference's coordinate frame."""
    ids, all_ids = get_segment_ids(node, requested_ids), get_segment_ids(node)
    masks = read_segments(node, ids, get_parent_transform(reference), None)
    return [Segment(all_ids.index(segment_id) + 1, "", mask) for segment_id, mask in masks.items()]


def _add_tables(scene: Scene, tables: Mapping[str, Table]) -> dict[str, Node]:
    return {title: add_table(scene, table, title) for title, table in tables.items()}
