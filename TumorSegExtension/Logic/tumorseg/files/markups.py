"""Prompts and correction points in Slicer's markups files (.mrk.json and .fcsv)."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.fcsv import read_fcsv
from tumorseg.imaging.grid import Array
from tumorseg.imaging.itk import LPS_TO_RAS
from tumorseg.imaging.prompts import Box, Line, Point, Prompt, Vector, get_prompt_name, to_vector

MARKUPS_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
"""Slicer reads the format's version from this name; nothing is fetched."""
MAX_FILE_BYTES = 20_000_000
MM_PER_UNIT = {"mm": 1.0, "um": 0.001}
"""The units that Slicer's schema allows."""
TO_RAS = {"LPS": LPS_TO_RAS, "RAS": np.ones(3)}

Markup = Mapping[str, Any]


def read_prompts(path: str | PathLike[str]) -> list[Prompt]:
    """Read a prompt for each line, each ROI and each placed point of a point list.

    Args:
        path: A .mrk.json or .fcsv file, in LPS or RAS.

    Returns:
        The prompts in the file's order, in RAS millimetres.

    Raises:
        InputError: If the file is unreadable, holds no placed markup, or holds a markup that is no prompt.
    """
    prompts = _convert_markups(Path(path), _parse_prompts)
    if not prompts:
        raise InputError(f"{path} holds no placed markup; place a line, an ROI or a point and save it again.")
    return prompts


def read_points(path: str | PathLike[str]) -> list[Vector]:
    """Read the placed points of a file's point lists.

    Args:
        path: A .mrk.json or .fcsv file, in LPS or RAS.

    Returns:
        The points in RAS millimetres; empty if none is placed.

    Raises:
        InputError: If the file is unreadable or holds another kind of markup.
    """
    return _convert_markups(Path(path), _parse_points)


def _convert_markups[T](path: Path, convert: Callable[[Markup], list[T]]) -> list[T]:
    items = []
    for number, markup in enumerate(_read_markups(path), 1):
        try:
            items += convert(markup)
        except InputError as error:
            raise InputError(f"{path}, markup {number}: {error}") from None
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}, markup {number}: a field is missing or malformed ({error}); save it again."
            ) from None
    return items


def _read_markups(path: Path) -> list[Markup]:
    expected = "a markups file as Slicer saves it (.mrk.json or .fcsv) is needed"
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES // 10**6} MB; {expected}.")
        if path.suffix.lower() == ".fcsv":
            return [read_fcsv(path)]
        content = json.loads(path.read_bytes())
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}); {expected}.") from None
    if not isinstance(content, dict) or not isinstance(content.get("markups"), list):
        raise InputError(f"{path} has no 'markups' list; {expected}.")
    return content["markups"]


def _parse_prompts(markup: Markup) -> list[Prompt]:
    match markup["type"].casefold():
        case "fiducial":
            return [
                Point(position, name=get_prompt_name(str(point.get("label") or "")))
                for point in markup.get("controlPoints", ())
                for position in _parse_positions({**markup, "controlPoints": [point]})
            ]
        case "line":
            ends = _parse_positions(markup)
            if len(ends) not in (0, 2):
                raise InputError(f"The line has {len(ends)} of its 2 ends placed; finish it or delete it.")
            return [Line(*ends, name=_get_markup_name(markup))] if ends else []
        case "roi":
            return _parse_box(markup)
    raise InputError(f"It is of type {markup['type']!r}; a prompt is a Line, an ROI or a point list.")


def _get_markup_name(markup: Markup) -> str:
    """Slicer saves no ``name``, but labels the control points '<name>-1', '<name>-2' and so on."""
    label = next((point.get("label") for point in markup.get("controlPoints", ())), None)
    return get_prompt_name(str(markup.get("name") or re.sub(r"-\d+$", "", str(label or ""))))


def _parse_points(markup: Markup) -> list[Vector]:
    if markup["type"].casefold() != "fiducial":
        raise InputError(f"It is of type {markup['type']!r}; correction points must be in a point list.")
    return _parse_positions(markup)


def _parse_positions(markup: Markup) -> list[Vector]:
    """Slicer also saves points that were skipped, unset or still following the mouse."""
    scale = _get_ras_signs(markup) * _get_mm_per_unit(markup)
    return [
        to_vector(scale * to_vector(np.array(point["position"], float)))
        for point in markup.get("controlPoints", ())
        if _parse_choice(point, "positionStatus", ("defined", "undefined", "preview", "missing")) == "defined"
    ]


def _parse_box(markup: Markup) -> list[Prompt]:
    """The columns of an ROI's row-major orientation are its axes. An ROI never placed has no size."""
    signs, unit_mm = _get_ras_signs(markup), _get_mm_per_unit(markup)
    size_mm = np.multiply(to_vector(markup["size"], "The ROI's size"), unit_mm)
    if not size_mm.any() and not _parse_positions(markup):
        return []
    if markup.get("insideOut") is True:
        raise InputError("The ROI is inside out; turn that off, so that it encloses the lesion.")
    centre = signs * unit_mm * to_vector(markup["center"], "The ROI's centre")
    axes = np.array(markup.get("orientation", np.eye(3)), float).reshape(3, 3).T * signs
    return [
        Box(to_vector(centre), to_vector(size_mm), tuple(map(to_vector, axes)), name=_get_markup_name(markup))
    ]


def _get_ras_signs(markup: Markup) -> Array:
    return TO_RAS[_parse_choice(markup, "coordinateSystem", tuple(TO_RAS))]


def _get_mm_per_unit(markup: Markup) -> float:
    units = markup.get("coordinateUnits", "mm")
    code = units[0] if isinstance(units, list) else units  # [code, scheme, meaning]
    return MM_PER_UNIT[_parse_choice({"coordinateUnits": code}, "coordinateUnits", tuple(MM_PER_UNIT))]


def _parse_choice(content: Markup, name: str, options: tuple[str, ...]) -> str:
    """Return the option that a field names, in any letter case; the first is the schema's default."""
    value = content.get(name, options[0])
    for option in options:
        if str(value).strip().casefold() == option.casefold():
            return option
    raise InputError(f"Its {name} is {value!r}; it must be one of {', '.join(options)}.")


def write_markups(prompts: Sequence[Prompt], path: Path) -> None:
    """Write ``prompts`` in RAS, with their names, to the .mrk.json file ``path``."""
    markups = [
        {**_serialize_markup(prompt), "name": prompt.name, "coordinateSystem": "RAS"} for prompt in prompts
    ]
    path.write_text(json.dumps({"@schema": MARKUPS_SCHEMA, "markups": markups}, indent=1), encoding="utf-8")


def _serialize_markup(prompt: Prompt) -> dict[str, Any]:
    positions = (prompt.start_ras, prompt.end_ras) if isinstance(prompt, Line) else (prompt.centre_ras,)
    label = {"label": prompt.name} if prompt.name else {}
    points = {
        "controlPoints": [
            {**label, "position": position, "positionStatus": "defined"} for position in positions
        ]
    }
    if not isinstance(prompt, Box):
        return {"type": "Line" if isinstance(prompt, Line) else "Fiducial", **points}
    orientation = [float(x) for row in zip(*prompt.axes_ras, strict=True) for x in row]
    box = {"center": prompt.centre_ras, "size": prompt.size_mm, "orientation": orientation}
    return {"type": "ROI", "roiType": "Box", **box, **points}
