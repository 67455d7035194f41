"""Writing a result's nodes, and taking them away."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tumorseg.analysis.incremental import ResultUpdate
from tumorseg.analysis.record import LesionRecord, ResultRecord, create_lesion_table, is_same_prompt
from tumorseg.files.results.lesions import resample_mask
from tumorseg.files.results.segment_tags import LESION_TAG, encode_lesion_tag
from tumorseg.imaging.digest import compute_mask_digest
from tumorseg.imaging.prompts import Point, Prompt
from tumorseg.imaging.volume import Volume
from tumorseg.measure.burden import create_scan_row
from tumorseg.measure.contrast_phase import create_phase_notes, remove_phase_notes
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.result import Result
from tumorseg.measure.table import Table
from tumorseg.scene.host import Node, Scene
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.nodes.hierarchy import (
    create_sibling_folder,
    get_parent_item,
    get_references,
    remove_if_empty,
    remove_nodes,
    set_parent_item,
)
from tumorseg.scene.nodes.maps import create_lesion_maps, is_lesion_map, put_map
from tumorseg.scene.nodes.markups import add_diameter, remove_prompts
from tumorseg.scene.nodes.segments import (
    add_segmentation,
    create_segment,
    get_segment_ids,
    label_as_lesion,
    label_as_liver,
    put_segment,
)
from tumorseg.scene.nodes.tables import add_chart, add_curves, add_table, set_table
from tumorseg.scene.nodes.transaction import Transaction, begin_transaction
from tumorseg.scene.nodes.transforms import describe_transform, get_parent_transform
from tumorseg.scene.results.result import ORGAN_SEGMENT_ID, RECORD_NODE, SceneResult, serialize_exam

DIAMETER_NAMES = ("longest diameter", "perpendicular")
FILL_OPACITY = 0.15
"""Low enough to judge the tissue under review."""
OUTLINE_PX = 2


def create_result_nodes(
    scene: Scene, exam: Exam, record: ResultRecord, segmentation: Node = None
) -> SceneResult:
    """Add an empty result beside its image in the subject hierarchy.

    Args:
        scene: Receives the nodes.
        exam: The image.
        record: The run's inputs.
        segmentation: The user's segmentation node; None to add one.
    """
    result = SceneResult(scene.AddNewNodeByClass(RECORD_NODE, f"{exam.name} result"))
    for source in exam.sources:
        result.node.AddNodeReferenceID("source", source.GetID())
    result.record = record
    if segmentation is None:
        segmentation = add_segmentation(scene, exam, f"{exam.name} lesions")
        segmentation.GetDisplayNode().SetOpacity2DFill(FILL_OPACITY)
        segmentation.GetDisplayNode().SetSliceIntersectionThickness(OUTLINE_PX)
        set_parent_item(_get_folder_item(result, exam), [segmentation])
    result.node.SetNodeReferenceID("segmentation", segmentation.GetID())
    _put_record(result, exam, replace(record, exam=serialize_exam(exam), entries=()))
    return result


def write_result_nodes(target: SceneResult, exam: Exam, update: ResultUpdate) -> SceneResult:
    """Update the nodes of the lesions that changed. On an error, all nodes are restored.

    Args:
        target: The result in the scene.
        exam: Its image.
        update: What the run computed.

    Returns:
        ``target``.
    """
    result = update.result
    earlier = {entry.number: entry for entry in target.record.entries}
    with _begin_transaction(target) as transaction:
        _put_maps(target, transaction, exam, update.maps)
        entries = tuple(
            _put_lesion(target, transaction, exam, update, lesion, earlier) for lesion in result.lesions
        )
        numbers = {entry.number for entry in entries}
        _remove_lesions(
            target, transaction, [entry for entry in earlier.values() if entry.number not in numbers]
        )
        has_new_segment = any(
            number not in earlier or not earlier[number].segment_id for number in result.outlines
        )
        if has_new_segment and not update.record.borrowed:
            target.segmentationNode.CreateClosedSurfaceRepresentation()
        record = replace(
            update.record,
            exam=serialize_exam(exam),
            model_metadata=dict(result.model),
            notes=(*describe_transform(exam.frame), *exam.notes, *result.notes, *update.notes),
            entries=entries,
            last_number=max([update.record.last_number, *numbers]),
            maps=tuple(dict.fromkeys([*target.mapNodes, *update.maps])),
            scan_row=result.scan_row,
            organ_digest=_put_organ(target, transaction, exam, result.organ_mask),
        )
        _put_record(target, exam, record)
        lesions = {(entry.number, entry.measured_digest): entry.lesion for entry in entries}
        target.cache = replace(update.cache, lesions=lesions)
    return target


def remove_lesion(target: SceneResult, number: int, prompt_nodes: Any, include_nodes: Any) -> None:
    """Remove a lesion with its prompt, and its include points, which would otherwise join another lesion.

    Args:
        target: The lesion's result.
        number: The lesion's number.
        prompt_nodes: Markups nodes that may hold its prompt.
        include_nodes: Point lists that may hold its include points.

    Raises:
        InputError: If there is no such lesion.
    """
    exam, earlier = target.exam, target.get_current_record()
    mask, record = (
        target.read_states([target.get_entry(number)], exam)[0].mask,
        earlier.drop_lesions({number}),
    )
    deleted_prompts = [source.prompt for source in record.deleted[len(earlier.deleted) :]]

    def is_deleted(prompt: Prompt) -> bool:
        return any(is_same_prompt(prompt, deleted) for deleted in deleted_prompts)

    def is_in_lesion(prompt: Prompt) -> bool:
        point = prompt.centre_ras
        return bool(
            mask and mask.grid.contains(point) and mask.array[tuple(mask.grid.find_nearest_voxel(point))]
        )

    remove_prompts(target.scene, prompt_nodes, exam.frame, is_deleted)
    remove_prompts(target.scene, include_nodes, exam.frame, is_in_lesion)
    included = tuple(point for point in record.corrections.include_ras if not is_in_lesion(Point(point)))
    _write_deletions(target, replace(record, corrections=replace(record.corrections, include_ras=included)))


def _write_deletions(target: SceneResult, record: ResultRecord) -> None:
    """Remove the lesions that ``record`` no longer has, from the maps and the tumour burden too."""
    deleted = [entry for entry in target.record.entries if entry not in record.entries]
    if record.borrowed:  # its segments stay, so they must not get rows again
        ids = get_segment_ids(target.segmentationNode) if record.segment_ids is None else record.segment_ids
        deleted_ids = {entry.segment_id for entry in deleted}
        record = replace(record, segment_ids=tuple(value for value in ids if value not in deleted_ids))
    exam, maps = target.exam, {}
    cached = [target.cache.lesions.get((entry.number, entry.measured_digest)) for entry in record.entries]
    if target.has_lesion_maps and all(cached):
        result = Result(record.organ, exam.read(), record.settings, lesions=tuple(filter(None, cached)))
        maps = create_lesion_maps(result, record)
    if organ_mask := target.read_organ_mask(exam):
        masks = filter(None, (state.mask for state in target.read_states(record.entries, exam)))
        crops = [crop for mask in masks if (crop := resample_mask(mask, exam.grid))]
        scan_row = create_scan_row(record.scan_row, organ_mask, crops, exam.grid)
        notes = (*create_phase_notes(scan_row, len(crops)), *remove_phase_notes(record.notes, scan_row))
        record = replace(record, scan_row=scan_row, notes=notes)
    with _begin_transaction(target) as transaction:
        _remove_lesions(target, transaction, deleted)
        _put_maps(target, transaction, exam, maps)
        _put_record(target, exam, record)


def remove_result(target: SceneResult) -> None:
    """Remove all that was made for a result. A segmentation that it only measured stays."""
    record = target.record
    folder_items = {get_parent_item(node) for node in _get_anchor_nodes(target)}
    nodes = [
        node for entry in record.entries for node in get_references(target.node, f"lesion.{entry.number}")
    ]
    nodes += [node for name in record.maps for node in get_references(target.node, f"map.{name}")]
    remove_nodes(
        target.scene,
        [
            *nodes,
            target.chartNode,
            target.liverNode,
            target.scanTableNode,
            *_get_anchor_nodes(target),
            target.node,
        ],
    )
    for folder_item in folder_items:
        remove_if_empty(target.scene, folder_item)


@contextmanager
def _begin_transaction(target: SceneResult) -> Iterator[Transaction]:
    """Observers of the result hear of the changes once, at the end."""
    batch = target.node.StartModify()
    try:
        with begin_transaction(target.scene) as transaction:
            transaction.save_nodes([target.node, target.tableNode, target.scanTableNode, target.chartNode])
            if not target.record.borrowed:
                transaction.save_segments(target.segmentationNode)
            yield transaction
    finally:
        target.node.EndModify(batch)


def _put_lesion(
    target: SceneResult,
    transaction: Transaction,
    exam: Exam,
    update: ResultUpdate,
    lesion: Lesion,
    earlier: Mapping[int, LesionRecord],
) -> LesionRecord:
    old = earlier.get(lesion.number)
    confidence = lesion.outline.confidence if lesion.outline else None
    if state := update.kept.get(lesion.number):
        entry = replace(state.entry, lesion=lesion, confidence=confidence, measured_digest=state.digest)
    elif old and _is_unchanged(target, old, lesion):
        entry = replace(old, lesion=lesion, origin=update.origins.get(lesion.number))
    else:
        entry = LesionRecord(lesion, confidence, update.origins.get(lesion.number))
        if mask := lesion.outline and lesion.outline.mask.crop_to_foreground():
            digest = compute_mask_digest(mask, exam.grid)
            segment_id = old.segment_id if old else ""
            if not old or old.segmented_digest != digest:
                segment = create_segment(mask, exam, get_parent_transform(target.segmentationNode))
                label_as_lesion(segment, lesion, update.result.organ)
                segment_id = put_segment(target.segmentationNode, segment, segment_id)
            entry = replace(
                entry,
                segment_id=segment_id,
                segmented_digest="" if lesion.edited else digest,
                measured_digest=digest,
            )
            if old and old.origin and entry.origin and old.origin.prompt.name != entry.origin.prompt.name:
                target.get_segment(entry).SetName(lesion.segment_name)
            target.get_segment(entry).SetTag(LESION_TAG, encode_lesion_tag(lesion, exam.grid))
        elif old:
            _remove_lesions(target, transaction, [old])
    if not old or (old.measured_digest, old.row) != (entry.measured_digest, entry.row):
        _put_diameters_and_curves(target, transaction, exam, lesion, entry)
    return entry


def _is_unchanged(target: SceneResult, old: LesionRecord, lesion: Lesion) -> bool:
    """Whether the last run wrote the same outline object, prompt and tracking UID to the segment."""
    written = target.cache.lesions.get((old.number, old.segmented_digest))
    return (
        written is not None
        and written.outline is not None
        and written.outline is lesion.outline
        and written.tracking_uid == lesion.tracking_uid
        and written.prompt == lesion.prompt
        and (written.prompt and written.prompt.name) == (lesion.prompt and lesion.prompt.name)
    )


def _put_organ(target: SceneResult, transaction: Transaction, exam: Exam, mask: Volume | None) -> str:
    """Write the liver, unless the user has edited it. Returns the digest of the method's mask."""
    stored_digest = target.record.organ_digest
    mask = mask and mask.crop_to_foreground()
    digest = compute_mask_digest(mask, exam.grid)
    if mask is None or (target.liverNode and digest == stored_digest):
        return stored_digest
    if compute_mask_digest(target.read_organ_mask(exam), exam.grid) not in ("", stored_digest):
        return stored_digest
    if target.liverNode is None:
        node = add_segmentation(target.scene, exam, f"{exam.name} liver")
        node.GetDisplayNode().SetOpacity2DFill(0)
        _attach_nodes(target, exam, "organ", [node])
    transaction.save_segments(target.liverNode)
    segment = create_segment(mask, exam, get_parent_transform(target.liverNode))
    label_as_liver(segment)
    put_segment(target.liverNode, segment, ORGAN_SEGMENT_ID)
    return digest


def _put_diameters_and_curves(
    target: SceneResult, transaction: Transaction, exam: Exam, lesion: Lesion, entry: LesionRecord
) -> None:
    """A lesion's diameter lines and kinetic curves."""
    _schedule_removal(target, transaction, f"lesion.{entry.number}")
    if (segment := target.get_segment(entry)) is None:
        return
    name, colour = segment.GetName(), segment.GetColor()
    nodes = [
        add_diameter(target.scene, line, f"{name} {diameter_name}", colour, exam.frame)
        for line, diameter_name in zip(lesion.diameters, DIAMETER_NAMES, strict=False)
    ]
    if curves := lesion.measurement.curves:
        if target.chartNode is None:
            chart = add_chart(target.scene, f"{exam.name} kinetic curves", "Enhancement (%)")
            target.node.SetNodeReferenceID("chart", chart.GetID())
            set_parent_item(_get_folder_item(target, exam), [chart])
        nodes += add_curves(target.chartNode, curves, name, colour)
    _attach_nodes(target, exam, f"lesion.{entry.number}", nodes)


def _put_maps(target: SceneResult, transaction: Transaction, exam: Exam, maps: Mapping[str, Volume]) -> None:
    """A map of the lesions that is not renewed would be out of date, so it goes."""
    for key, node in target.mapNodes.items():
        if is_lesion_map(key, node) and key not in maps:
            _schedule_removal(target, transaction, f"map.{key}")
    for key, volume in maps.items():
        old = target.node.GetNodeReference(f"map.{key}")
        transaction.save_nodes(get_references(target.node, f"map.{key}"))
        nodes = put_map(target.scene, old, key, volume, exam)
        if old is None:
            _attach_nodes(target, exam, f"map.{key}", nodes)


def _put_record(target: SceneResult, exam: Exam, record: ResultRecord) -> None:
    _put_table(target, exam, "table", create_lesion_table(record.entries), "measurements")
    if record.scan_row:
        _put_table(target, exam, "scanTable", Table.from_rows([record.scan_row]), "scan values")
    target.record = record


def _put_table(target: SceneResult, exam: Exam, role: str, table: Table, title: str) -> None:
    if (node := target.node.GetNodeReference(role)) is None:
        _attach_nodes(target, exam, role, [add_table(target.scene, table, f"{exam.name} {title}")])
    else:
        set_table(node, table)


def _remove_lesions(target: SceneResult, transaction: Transaction, entries: Iterable[LesionRecord]) -> None:
    for entry in entries:
        _schedule_removal(target, transaction, f"lesion.{entry.number}")
        if target.get_segment(entry) is not None and not target.record.borrowed:
            target.segmentationNode.GetSegmentation().RemoveSegment(entry.segment_id)


def _schedule_removal(target: SceneResult, transaction: Transaction, role: str) -> None:
    transaction.schedule_removal(get_references(target.node, role))
    target.node.RemoveNodeReferenceIDs(role)


def _attach_nodes(target: SceneResult, exam: Exam, role: str, nodes: list[Node]) -> None:
    set_parent_item(_get_folder_item(target, exam), nodes)
    target.node.RemoveNodeReferenceIDs(role)
    for node in nodes:
        target.node.AddNodeReferenceID(role, node.GetID())


def _get_anchor_nodes(target: SceneResult) -> list[Node]:
    """The nodes whose parent is the result's folder item; item IDs do not survive saving."""
    owns_segmentation = target.segmentationNode and not target.record.borrowed
    return [
        node
        for node in (target.tableNode, target.segmentationNode if owns_segmentation else None)
        if node is not None
    ]


def _get_folder_item(target: SceneResult, exam: Exam) -> int:
    anchor_nodes = _get_anchor_nodes(target)
    return (
        get_parent_item(anchor_nodes[0])
        if anchor_nodes
        else create_sibling_folder(exam.anchor, f"{exam.name} results")
    )
