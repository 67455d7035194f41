"""A result as it lives in the scene."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import vtk

from tumorseg.analysis.cache import SegmentationCache
from tumorseg.analysis.incremental import LesionState
from tumorseg.analysis.measurement import SEGMENT
from tumorseg.analysis.record import LesionRecord, ResultRecord, create_lesion_table
from tumorseg.errors import InputError
from tumorseg.files.results.lesions import resample_mask
from tumorseg.files.results.segment_tags import LESION_TAG, decode_lesion_tag
from tumorseg.files.results.serialization import serialize_row
from tumorseg.imaging.digest import compute_mask_digest
from tumorseg.imaging.prompts import Vector, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import FOUND, Lesion
from tumorseg.measure.size import CENTROID
from tumorseg.measure.table import Table, Value
from tumorseg.measure.terminology import get_segment_colour
from tumorseg.scene.host import Node, get_nodes, is_a, is_in_scene
from tumorseg.scene.nodes.exam import Exam, infer_exam
from tumorseg.scene.nodes.hierarchy import get_references
from tumorseg.scene.nodes.layers import LABELMAP, LabelmapLayer
from tumorseg.scene.nodes.maps import is_lesion_map
from tumorseg.scene.nodes.markups import LINE
from tumorseg.scene.nodes.segments import (
    get_segment_ids,
    get_segment_stamp,
    is_accepted,
    read_segment,
    require_matching_image,
)
from tumorseg.scene.nodes.transforms import get_matrix_between, get_parent_transform, transform_points

RECORD_NODE = "vtkMRMLScriptedModuleNode"
RECORD_PARAMETER = "TumorSegExtensionResult"
ORGAN_SEGMENT_ID = "Liver"
TARGET_OF = "TumorSegExtensionTargetOf"
"""The role in which a follow-up's line refers to its visit's result."""


@dataclass(frozen=True)
class SceneLesion:
    """One row of a result. ``lesion["volume_ml"]`` gives a cell."""

    number: int
    status: str
    name: str
    colour: tuple[float, ...]
    segmentId: str | None
    accepted: bool
    edited: bool
    """Whether the segment differs from the outline that the method gave."""
    stale: bool
    """Whether it has changed since it was measured."""
    centreWorld: Vector | None
    values: Mapping[str, Value]
    diameterNodes: list[Node]

    def __getitem__(self, name: str) -> Value:
        return self.values[name]


class SceneResult:
    """The nodes of one result. Keep this object: it holds the work that makes corrections quick."""

    def __init__(self, node: Node) -> None:
        self.node = node
        """A hidden node that holds the record and refers to the others. It is modified when they are."""
        self.scene = node.GetScene()
        self.cache = SegmentationCache()
        self._parsed: tuple[str, ResultRecord] | None = None
        self._masks: dict[str, tuple[Hashable, Volume | None, str]] = {}
        """By segment ID: the cache key, the mask and its digest, as last read."""
        self._stamps: dict[str, Hashable] = {}

    @property
    def exists(self) -> bool:
        """Whether its image and its segmentation are still in the scene."""
        if not is_in_scene(self.scene, self.node) or self.segmentationNode is None:
            return False
        return len(get_references(self.node, "source")) == self.record.exam["source_count"]

    @property
    def organ(self) -> str | None:
        return self.record.organ

    @property
    def volumeNode(self) -> Node:
        return self.exam.volumeNode if self.exists else None

    @property
    def segmentationNode(self) -> Node:
        return self.node.GetNodeReference("segmentation")

    @property
    def tableNode(self) -> Node:
        return self.node.GetNodeReference("table")

    @property
    def chartNode(self) -> Node:
        """The plot of the kinetic curves; None without them."""
        return self.node.GetNodeReference("chart")

    @property
    def liverNode(self) -> Node:
        """The segmentation of the liver; None if the result has none."""
        return self.node.GetNodeReference("organ")

    @property
    def scanTableNode(self) -> Node:
        """The table of ``scanValues``; None without them."""
        return self.node.GetNodeReference("scanTable")

    @property
    def scanValues(self) -> dict[str, Value]:
        """Scan-level values by column name, such as ``tumour_burden_percent``, as last measured."""
        return serialize_row(self.record.scan_row)

    @property
    def mapNodes(self) -> dict[str, Node]:
        nodes = {name: self.node.GetNodeReference(f"map.{name}") for name in self.record.maps}
        return {name: node for name, node in nodes.items() if node is not None}

    @property
    def targetNodes(self) -> list[Node]:
        """The lines that a follow-up summed at this visit."""
        return [line for line in get_nodes(self.scene, LINE) if line.GetNodeReference(TARGET_OF) is self.node]

    @property
    def notes(self) -> list[str]:
        return list(self.record.notes)

    @property
    def table(self) -> Table:
        """At full precision, as last measured."""
        return create_lesion_table(self.list_entries())

    @property
    def lesions(self) -> list[SceneLesion]:
        if not self.exists:
            return []
        exam, entries = self.exam, self.list_entries()
        self._read_modified_segments(entries, exam)
        return [self._create_lesion(entry, exam) for entry in entries]

    def isFor(self, image: Any) -> bool:
        """Return whether this is a result of ``image``: a volume node, or phases as for ``logic.exam``."""
        try:
            result_exam, other_exam = self.exam, infer_exam(image)
        except InputError:
            return False
        return self.has_sources(other_exam) or (
            not result_exam.dynamic and result_exam.volumeNode is other_exam.volumeNode
        )

    # What follows is for this package.

    @property
    def record(self) -> ResultRecord:
        text = self.node.GetParameter(RECORD_PARAMETER)
        if self._parsed is None or self._parsed[0] != text:
            self._parsed = text, ResultRecord.from_json(text)
        return self._parsed[1]

    @record.setter
    def record(self, record: ResultRecord) -> None:
        self.node.SetParameter(RECORD_PARAMETER, record.to_json())

    @property
    def exam(self) -> Exam:
        if not self.exists:
            raise InputError("This result's image or segmentation is no longer in the scene; run anew.")
        exam_fields = {name: value for name, value in self.record.exam.items() if name != "source_count"}
        return Exam(tuple(get_references(self.node, "source")), **exam_fields)

    @property
    def has_lesion_maps(self) -> bool:
        return any(is_lesion_map(key, node) for key, node in self.mapNodes.items())

    def has_sources(self, exam: Exam) -> bool:
        """Return whether ``exam`` consists of this result's image nodes."""
        return set(exam.sources) == set(self.exam.sources)

    def list_entries(self) -> tuple[LesionRecord, ...]:
        """Return the lesions' records, less those whose segment the user has deleted."""
        return tuple(
            entry
            for entry in self.record.entries
            if not entry.segment_id or self.get_segment(entry) is not None
        )

    def get_entry(self, number: int) -> LesionRecord:
        """Return the record of lesion ``number``, or raise ``InputError``."""
        entries = {entry.number: entry for entry in self.list_entries()}
        if number not in entries:
            raise InputError(f"There is no lesion {number}; there are {list(entries) or 'none'}.")
        return entries[number]

    def get_segment(self, entry: LesionRecord) -> Any:
        """Return the ``vtkSegment`` of ``entry``, or None if it has none."""
        node = self.segmentationNode
        return node.GetSegmentation().GetSegment(entry.segment_id) if node and entry.segment_id else None

    def get_current_record(self) -> ResultRecord:
        """Return the record without the lesions whose segments the user has deleted."""
        record, entries = self.record, self.list_entries()
        return record.drop_lesions({entry.number for entry in record.entries if entry not in entries})

    def read_states(self, entries: Iterable[LesionRecord], exam: Exam) -> list[LesionState]:
        """Read the voxels, name and acceptance of each entry's segment.

        A mask is extracted again only if the checksum of its labelmap has changed.
        """
        node, frame, grid = self.segmentationNode, exam.frame, exam.grid
        geometry, get_layer, states = self._get_geometry(exam), cache(LabelmapLayer), []
        for entry in entries:
            if (segment := self.get_segment(entry)) is None:
                states.append(LesionState(entry))
                continue
            labelmap = segment.GetRepresentation(LABELMAP)
            key = geometry and labelmap and (geometry, get_layer(labelmap).checksum, segment.GetLabelValue())
            cached_key, mask, digest = self._masks.get(entry.segment_id, (None, None, ""))
            if key is None or key != cached_key:
                mask = read_segment(node, entry.segment_id, frame, grid, get_layer)
                digest = compute_mask_digest(mask, grid)
                self._masks[entry.segment_id] = key, mask, digest
            self._stamps[entry.segment_id] = geometry, get_segment_stamp(node, entry.segment_id)
            states.append(LesionState(entry, mask, digest, segment.GetName(), is_accepted(segment)))
        return states

    def read_organ_mask(self, exam: Exam) -> Volume | None:
        """Read the liver as it is now, on a crop of the image's grid; None if it is absent or empty."""
        node = self.liverNode
        if node is None or node.GetSegmentation().GetSegment(ORGAN_SEGMENT_ID) is None:
            return None
        mask = read_segment(node, ORGAN_SEGMENT_ID, exam.frame, exam.grid)
        return mask and resample_mask(mask, exam.grid)

    def _create_lesion(self, entry: LesionRecord, exam: Exam) -> SceneLesion:
        segment, frame = self.get_segment(entry), exam.frame
        current_digest = self._masks[entry.segment_id][-1] if segment is not None else ""
        row = entry.row
        centre: Any = [row.get(column) for column in CENTROID]
        return SceneLesion(
            entry.number,
            entry.lesion.status,
            segment.GetName() if segment else entry.lesion.segment_name,
            segment.GetColor() if segment else get_segment_colour(entry.number),
            entry.segment_id or None,
            segment is not None and is_accepted(segment),
            current_digest != entry.segmented_digest,
            current_digest != entry.measured_digest,
            None if None in centre else to_vector(transform_points(centre, frame, None)[0]),
            serialize_row(row),
            [node for node in get_references(self.node, f"lesion.{entry.number}") if is_a(node, LINE)],
        )

    def _read_modified_segments(self, entries: Iterable[LesionRecord], exam: Exam) -> None:
        """Update ``_masks`` by modification time. For display; edit protection reads the voxels."""
        node, geometry = self.segmentationNode, self._get_geometry(exam)
        modified_entries = [
            entry
            for entry in entries
            if entry.segment_id
            and (
                geometry is None
                or self._stamps.get(entry.segment_id) != (geometry, get_segment_stamp(node, entry.segment_id))
            )
        ]
        self.read_states(modified_entries, exam)

    def _get_geometry(self, exam: Exam) -> Hashable:
        """Return what positions the segments in the image; None under a non-linear transform."""
        matrix = get_matrix_between(get_parent_transform(self.segmentationNode), exam.frame)
        return None if matrix is None else (matrix.tobytes(), exam.grid.ijk_to_ras.tobytes())


def read_added_states(
    segmentation: Node, exam: Exam, record: ResultRecord, source_entries: Iterable[LesionRecord] = ()
) -> list[LesionState]:
    """Read the non-empty segments that ``record`` has no row for.

    Args:
        segmentation: The segmentation node.
        exam: The image.
        record: Gives the segments to read and the last lesion number.
        source_entries: The lesions of another result on this node, whose identity and FTV regions are kept.
    """
    known_ids, grid = {entry.segment_id for entry in record.entries}, exam.grid
    source_lesions = {entry.segment_id: entry.lesion for entry in source_entries}
    states: list[LesionState] = []
    get_layer = cache(LabelmapLayer)
    for segment_id in get_segment_ids(segmentation) if record.segment_ids is None else record.segment_ids:
        segment = segmentation.GetSegmentation().GetSegment(segment_id)
        if segment is None or segment_id in known_ids:
            continue
        if mask := read_segment(segmentation, segment_id, exam.frame, grid, get_layer):
            if not states:
                require_matching_image(segmentation, exam)
            lesion = source_lesions.get(segment_id) or decode_lesion_tag(_get_tag(segment, LESION_TAG), grid)
            taken_uids = {
                entry.lesion.tracking_uid for entry in (*record.entries, *(state.entry for state in states))
            }
            if lesion is None or lesion.tracking_uid in taken_uids:  # a cloned segment is a new lesion
                lesion = Lesion(0, FOUND)
            kept = lesion.measurement.drop_mask_measures()
            lesion = replace(
                lesion,
                number=record.last_number + len(states) + 1,
                measurement=replace(kept, values={**kept.values, SEGMENT: segment.GetName()}),
            )
            digest = compute_mask_digest(mask, grid)
            # A segment that the user added to the method's own counts as an edit.
            entry = LesionRecord(
                lesion, segment_id=segment_id, segmented_digest=digest if record.borrowed else ""
            )
            states.append(LesionState(entry, mask, digest, segment.GetName(), is_accepted(segment)))
    return states


def _get_tag(segment: Any, name: str) -> str:
    value = vtk.reference("")
    return str(value.get()) if segment.GetTag(name, value) else ""


def serialize_exam(exam: Exam) -> dict[str, Any]:
    """Return what a record stores of an exam: all but its nodes."""
    fields = dict(vars(exam))
    return {"source_count": len(fields.pop("sources")), **fields}
