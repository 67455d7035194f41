"""What a result stores in the saved scene: how it was made, and each lesion at full precision."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.output_settings import get_settings_class
from tumorseg.files.results.serialization import (
    deserialize_columns,
    deserialize_lesion,
    serialize_columns,
    serialize_lesion,
    serialize_row,
)
from tumorseg.imaging.prompts import (
    NO_CORRECTIONS,
    Box,
    Corrections,
    Prompt,
    deserialize_prompt,
    serialize_prompt,
)
from tumorseg.measure.lesion import CONFIDENCE, Lesion, create_tracking_uid
from tumorseg.measure.result import LEADING_COLUMNS
from tumorseg.measure.table import Row, Table
from tumorseg.settings import Settings

FORMAT_VERSION = 2
SAME_PROMPT_MM = 0.01
"""Saving a scene rounds positions by less than this."""


@dataclass(frozen=True)
class PromptSource:
    """The prompt that a lesion came from."""

    prompt: Prompt
    searched: bool = False
    """Whether a search of the whole liver proposed it, rather than the user."""

    def matches(self, other: "PromptSource | None") -> bool:
        """Return whether both stand for one lesion. Another search gives it a slightly different box."""
        if other is None or self.searched != other.searched:
            return False
        if not self.searched:
            return is_same_prompt(self.prompt, other.prompt)
        radius_mm = (
            min(np.ptp(source.prompt.get_extreme_points_ras(), axis=0).max() for source in (self, other)) / 2
        )
        return bool(np.linalg.norm(np.subtract(self.prompt.centre_ras, other.prompt.centre_ras)) <= radius_mm)


@dataclass(frozen=True, eq=False)
class LesionRecord:
    """One lesion, and its segment as it was when last written."""

    lesion: Lesion
    """Its voxels are the segment's, so a saved scene restores no ``outline``."""
    confidence: float | None = None
    origin: PromptSource | None = None
    """None for a segmentation that was made elsewhere."""
    segment_id: str = ""
    segmented_digest: str = ""
    """The digest of the mask that the method gave."""
    measured_digest: str = ""
    """The digest of the mask that the measures describe."""

    @property
    def number(self) -> int:
        return self.lesion.number

    @property
    def row(self) -> Row:
        """Without the acceptance, which the segment's status holds and may change at any time."""
        return {**replace(self.lesion, accepted=False).row, CONFIDENCE: self.confidence}


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultRecord:
    """The request that made a scene's result, and its lesions. Field names are keys in saved scenes."""

    organ: str | None
    settings: Settings
    exam: Mapping[str, Any] = field(default_factory=dict)
    """The fields of the ``Exam`` but its nodes."""
    prompts: tuple[Prompt, ...] = ()
    searched: bool = False
    corrections: Corrections = NO_CORRECTIONS
    ftv_boxes: tuple[Box, ...] = ()
    ftv_omit: tuple[Box, ...] = ()
    has_liver_mask: bool = False
    """Whether the user gave the liver, rather than the method segmenting it."""
    liver_segment_id: str | None = None
    model: str | None = None
    """A path; None for the shipped model; empty for one that was given as an object."""
    risk_model: str | None = None
    model_metadata: Mapping[str, Any] = field(default_factory=dict)
    segment_ids: tuple[str, ...] | None = None
    """The segments to measure; None for all."""
    borrowed: bool = False
    """Whether the segmentation is the user's own, which a result only measures."""
    run_notes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    entries: tuple[LesionRecord, ...] = ()
    deleted: tuple[PromptSource, ...] = ()
    last_number: int = 0
    maps: tuple[str, ...] = ()
    scan_row: Row = field(default_factory=dict)
    organ_digest: str = ""
    """The digest of the liver mask that the method gave."""

    @property
    def was_segmented(self) -> bool:
        return bool(self.prompts) or self.searched

    def drop_lesions(self, numbers: set[int]) -> "ResultRecord":
        """Return the record without these lesions and their duplicates. No later run brings them back."""
        duplicate_statuses = {f"same as lesion {number}" for number in numbers}
        dropped = [
            entry
            for entry in self.entries
            if entry.number in numbers or entry.lesion.status in duplicate_statuses
        ]
        return replace(
            self,
            entries=tuple(entry for entry in self.entries if entry not in dropped),
            deleted=(*self.deleted, *(entry.origin for entry in dropped if entry.origin)),
        )

    def to_json(self) -> str:
        """Return the record as the JSON text that a scene stores."""
        content = {
            **vars(self),
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "columns": serialize_columns([*create_lesion_table(self.entries).columns, *self.scan_row]),
            "scan_row": serialize_row(self.scan_row),
        }
        return json.dumps(content, default=_serialize_value)

    @classmethod
    def from_json(cls, text: str) -> "ResultRecord":
        """Invert ``to_json``, or read format 1.

        Raises:
            InputError: If a newer version wrote ``text``.
        """
        content = json.loads(text)
        if (version := content.pop("format_version")) not in (1, FORMAT_VERSION):
            raise InputError(
                f"This result has format {version}; this version reads 1 and {FORMAT_VERSION}. "
                "Update TumorSegExtension."
            )
        if version == 1:
            content = _upgrade_format_1(content, text)
        columns = deserialize_columns(content.pop("columns"))
        for entry in content["entries"]:
            entry["lesion"] = deserialize_lesion(entry["lesion"], columns)
            entry["origin"] = _deserialize_source(entry["origin"])
        for name in ("prompts", "ftv_boxes", "ftv_omit"):
            content[name] = [deserialize_prompt(prompt) for prompt in content.get(name, ())]
        content |= {
            "entries": [LesionRecord(**entry) for entry in content["entries"]],
            "settings": get_settings_class(content["organ"]).from_dict(content["settings"]),
            "exam": _convert_lists(content["exam"]),
            "deleted": [_deserialize_source(source) for source in content["deleted"]],
            "corrections": Corrections(**content["corrections"]),
            "scan_row": {columns[name]: value for name, value in content.get("scan_row", {}).items()},
        }
        return cls(**_convert_lists(content))


def is_same_prompt(prompt: Prompt, other: Prompt) -> bool:
    """Return whether two prompts have one kind and, within ``SAME_PROMPT_MM``, one position."""
    if type(prompt) is not type(other):
        return False
    return bool(
        np.abs(prompt.get_extreme_points_ras() - other.get_extreme_points_ras()).max() <= SAME_PROMPT_MM
    )


def create_lesion_table(entries: Iterable[LesionRecord]) -> Table:
    """Return a row for each entry."""
    return Table.from_rows((entry.row for entry in entries), LEADING_COLUMNS)


def _upgrade_format_1(content: dict[str, Any], text: str) -> dict[str, Any]:
    """Format 1 stored only each lesion's row, and every search had a liver mask."""
    entries = []
    for entry in content["entries"]:
        row, prompt = entry["row"], entry["origin"] and entry["origin"]["prompt"]
        lesion = {
            "lesion": entry["number"],
            "status": row["status"],
            "tracking_uid": create_tracking_uid(uuid5(NAMESPACE_OID, f"{entry['number']} {text}")),
            "prompt": prompt,
            "values": row,
        }
        if prompt and row.get("ftv_box") == "prompt":
            lesion["ftv_box"] = asdict(deserialize_prompt(prompt))
        entries.append(
            {
                "lesion": lesion,
                "confidence": row.get("confidence"),
                "origin": entry["origin"],
                "segment_id": entry["segment_id"],
                "segmented_digest": entry["made"],
                "measured_digest": entry["measured"],
            }
        )
    columns = {
        name: {"unit": unit, "description": description, "kind": type_name}
        for name, unit, description, type_name in content["columns"]
    }
    return content | {"entries": entries, "columns": columns, "has_liver_mask": content["searched"]}


def _serialize_value(value: Any) -> Any:
    if isinstance(value, Prompt):
        return serialize_prompt(value)
    if isinstance(value, Lesion):
        return serialize_lesion(value)
    return vars(value) if isinstance(value, LesionRecord | PromptSource | Corrections) else value.tolist()


def _deserialize_source(content: Mapping[str, Any] | None) -> PromptSource | None:
    return PromptSource(deserialize_prompt(content["prompt"]), content["searched"]) if content else None


def _convert_lists(content: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in content.items()}
