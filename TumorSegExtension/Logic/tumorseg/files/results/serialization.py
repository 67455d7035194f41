"""Lesions and rows as JSON values: the one form that result directories and saved scenes share."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from tumorseg.imaging.prompts import Box, Line, deserialize_prompt, serialize_prompt
from tumorseg.measure.lesion import (
    ACCEPTED,
    CONFIDENCE,
    EDITED,
    LESION,
    NAME,
    STATUS,
    Curves,
    Lesion,
    Measurement,
)
from tumorseg.measure.table import Column, Row

COLUMN_KINDS = {value_type.__name__: value_type for value_type in (float, int, str)}
_IDENTITY_COLUMN_NAMES = {column.name for column in (LESION, STATUS, CONFIDENCE, NAME, EDITED, ACCEPTED)}
"""Cells that ``Lesion.row`` derives from fields. Format 1 stored some of them among the measures."""


def serialize_columns(columns: Iterable[Column]) -> dict[str, Any]:
    """Return each column's unit, description and kind, by name."""
    return {
        column.name: {"unit": column.unit, "description": column.description, "kind": column.kind.__name__}
        for column in columns
    }


def deserialize_columns(content: Mapping[str, Any]) -> dict[str, Column]:
    """Invert ``serialize_columns``; the columns are keyed by name."""
    return {
        name: Column(name, column["unit"], column["description"], COLUMN_KINDS[column["kind"]])
        for name, column in content.items()
    }


def serialize_row(row: Row) -> dict[str, Any]:
    """Return the cells by column name."""
    return {column.name: value for column, value in row.items()}


def serialize_lesion(lesion: Lesion) -> dict[str, Any]:
    """Return all of a lesion but its voxels. Curves stay arrays, which ``json.dumps`` must convert."""
    measurement, row = lesion.measurement, lesion.row
    return {
        "lesion": lesion.number,
        "status": lesion.status,
        "name": lesion.segment_name,
        "tracking_uid": lesion.tracking_uid,
        "prompt": lesion.prompt and serialize_prompt(lesion.prompt),
        "edited": row.get(EDITED),
        "accepted": row.get(ACCEPTED),
        "ftv_box": measurement.ftv_box and asdict(measurement.ftv_box),
        "ftv_omit": [asdict(box) for box in measurement.ftv_omit],
        "notes": measurement.notes,
        "confidence": row[CONFIDENCE],
        "values": serialize_row(measurement.values),
        "diameters": [{"start_ras": line.start_ras, "end_ras": line.end_ras} for line in lesion.diameters],
        "curves": measurement.curves and asdict(measurement.curves),
    }


def deserialize_lesion(content: Mapping[str, Any], columns: Mapping[str, Column]) -> Lesion:
    """Invert ``serialize_lesion``, without the outline and so without the confidence.

    Args:
        content: Needs ``lesion``, ``status`` and ``tracking_uid``; other keys have defaults.
        columns: The columns of ``content["values"]``, by name.
    """
    number, cells = content["lesion"], content.get("values", {})
    values = {columns[name]: value for name, value in cells.items() if name not in _IDENTITY_COLUMN_NAMES}
    name, prompt = content.get("name", ""), content.get("prompt")
    return Lesion(
        number,
        content["status"],
        measurement=Measurement(
            values,
            _deserialize_curves(content.get("curves")),
            notes=tuple(content.get("notes", ())),
            ftv_box=Box(**content["ftv_box"]) if content.get("ftv_box") else None,
            ftv_omit=tuple(Box(**box) for box in content.get("ftv_omit", ())),
        ),
        diameters=tuple(Line(**line) for line in content.get("diameters", ())),
        name="" if name == f"Lesion {number}" else name,
        prompt=prompt and deserialize_prompt(prompt),
        tracking_uid=content["tracking_uid"],
        edited=bool(content.get("edited", cells.get(EDITED.name))),
        accepted=bool(content.get("accepted")),
    )


def _deserialize_curves(content: Mapping[str, Any] | None) -> Curves | None:
    if content is None:
        return None
    times_s = None if content["times_s"] is None else np.array(content["times_s"])
    return Curves(times_s, {name: np.array(curve) for name, curve in content["enhancement_percent"].items()})
