"""A segment's name, colour and codes: the same in files, in DICOM and in the scene."""

from typing import NamedTuple

from tumorseg.measure.lesion import LATERALITY, Lesion


class Code(NamedTuple):
    """A coded concept, in the order that pydicom's ``Code`` takes."""

    value: str
    scheme: str
    meaning: str


CATEGORY = Code("49755003", "SCT", "Morphologically Altered Structure")
NEOPLASM = Code("108369006", "SCT", "Neoplasm")
"""Whether it is primary or secondary is left to the user."""
REGIONS = {"liver": Code("10200004", "SCT", "Liver"), "breast": Code("76752008", "SCT", "Breast")}
LATERALITIES = {"left": Code("7771000", "SCT", "Left"), "right": Code("24028007", "SCT", "Right")}

TYPE_LIST = "Segmentation category and type - DICOM master list"
REGION_LIST = "Anatomic codes - DICOM master list"

COLOURS = ("#ff5a4f", "#33c3ff", "#ffd23f", "#4fdc7b", "#e07bff", "#ff9a3c", "#2fe0cf", "#ff8fb8", "#b5e04a")
"""Bright enough to show on any grey."""


def get_segment_hex_colour(number: int) -> str:
    """Return the colour of lesion ``number``, counted from 1, as '#rrggbb'."""
    return COLOURS[(number - 1) % len(COLOURS)]


def get_segment_colour(number: int) -> tuple[float, float, float]:
    """Return the colour of lesion ``number`` as red, green and blue from 0 to 1."""
    red, green, blue = bytes.fromhex(get_segment_hex_colour(number)[1:])
    return red / 255, green / 255, blue / 255


def get_laterality_code(lesion: Lesion) -> Code | None:
    """Return the code of the breast that ``lesion`` lies in, or None if that is unknown."""
    values = lesion.measurement.values.items()
    return next(
        (LATERALITIES.get(str(value)) for column, value in values if column.name == LATERALITY.name), None
    )


def format_terminology_entry(organ: str | None, lesion: Lesion | None = None) -> str:
    """Format the value of Slicer's segment tag ``TerminologyEntry`` for a neoplasm.

    Args:
        organ: Its anatomic region: 'liver', 'breast', or None if unknown.
        lesion: Gives the region's laterality, if that was measured.
    """
    region = REGIONS[organ] if organ else None
    parts = [
        TYPE_LIST,
        *map(_format_code, (CATEGORY, NEOPLASM, None)),
        REGION_LIST,
        *map(_format_code, (region, get_laterality_code(lesion) if lesion else None)),
    ]
    return "~".join(parts)


def _format_code(code: Code | None) -> str:
    return f"{code.scheme}^{code.value}^{code.meaning}" if code else "^^"


LIVER_COLOUR = (221 / 255, 130 / 255, 101 / 255)
LIVER_TERMINOLOGY_ENTRY = "~".join(
    [
        TYPE_LIST,
        *map(_format_code, (Code("123037004", "SCT", "Anatomical Structure"), REGIONS["liver"], None)),
        REGION_LIST,
        "^^",
        "^^",
    ]
)
