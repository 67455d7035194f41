"""Slicer's CSV point lists (.fcsv)."""

import csv
from pathlib import Path
from typing import Any

from tumorseg.errors import InputError

COORDINATE_SYSTEMS = {"0": "RAS", "RAS": "RAS", "1": "LPS", "LPS": "LPS"}
"""Slicer 4.10 and earlier write the numbers."""
STANDARD_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatednodeid"
POSITION_STATUS_INDEX, DEFINED_STATUS = 14, "2"
"""Slicer 5 appends each point's position status without naming the column."""


def read_fcsv(path: Path) -> dict[str, Any]:
    """Read a point list.

    Args:
        path: A UTF-8 .fcsv file.

    Returns:
        The points as one markup of Slicer's JSON schema.

    Raises:
        InputError: If the header names no coordinate system, or a row has no position.
        OSError: If the file cannot be read.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            rows = list(enumerate(csv.reader(stream, skipinitialspace=True), 1))
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{path} is not comma-separated UTF-8 text ({error}); save it again in Slicer."
        ) from None
    header, points = {"columns": STANDARD_COLUMNS}, []
    for line_number, row in rows:
        if row and row[0].startswith("#"):
            key, _, value = ",".join(row).lstrip("#").partition("=")
            header[key.strip().lower()] = value.strip(", ")
        elif any(map(str.strip, row)):
            columns = [name.strip().lower() for name in header["columns"].split(",")]
            points.append(_parse_point(f"{path}, line {line_number}", columns, row))
    system = header.get("coordinatesystem", "")
    if system.upper() not in COORDINATE_SYSTEMS:
        raise InputError(
            f"{path} has the CoordinateSystem {system!r}; expected a header line '# CoordinateSystem = RAS' "
            "or '# CoordinateSystem = LPS'. Add it, or save the points again in Slicer."
        )
    return {
        "type": "Fiducial",
        "coordinateSystem": COORDINATE_SYSTEMS[system.upper()],
        "controlPoints": points,
    }


def _parse_point(location: str, columns: list[str], row: list[str]) -> dict[str, Any]:
    cells = dict(zip(columns, row, strict=False))
    status = row[POSITION_STATUS_INDEX].strip() if len(columns) == POSITION_STATUS_INDEX < len(row) else ""
    if status.isdecimal() and status != DEFINED_STATUS:
        return {"positionStatus": "undefined"}
    try:
        position = [float(cells[axis]) for axis in "xyz"]
    except (KeyError, ValueError):
        raise InputError(
            f"{location}: x, y and z are {[cells.get(axis) for axis in 'xyz']}; expected three numbers, with "
            "commas between the columns and a decimal point. Correct the row, or save it again in Slicer."
        ) from None
    return {"position": position, "label": cells.get("label", "")}
