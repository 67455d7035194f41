"""A liver CT's contrast phase, and what a search of that phase cannot show."""

from collections.abc import Iterable
from enum import StrEnum

from tumorseg.measure.table import Column, Row


class ContrastPhase(StrEnum):
    """The values of ``CONTRAST_PHASE``."""

    PORTAL_VENOUS = "portal venous"
    ARTERIAL = "arterial"
    NON_CONTRAST = "non-contrast"
    UNKNOWN = "unknown"


CONTRAST_PHASE = Column("contrast_phase", "", "Contrast phase, estimated from the image", str)


def get_phase_limitation(scan_row: Row) -> str:
    """Return why a scan cannot rule out a liver lesion, as a clause; empty if it can, or is unknown."""
    phase = scan_row.get(CONTRAST_PHASE)
    if phase in (ContrastPhase.ARTERIAL, ContrastPhase.NON_CONTRAST):
        return f"the contrast phase is {phase}, in which liver lesions can be invisible"
    return ""


def remove_phase_notes(notes: Iterable[str], scan_row: Row) -> tuple[str, ...]:
    """Return ``notes`` without those of ``create_phase_notes``, which must follow the current lesions."""
    phase_notes = {*create_phase_notes(scan_row, 0), *create_phase_notes(scan_row, 1)}
    return tuple(note for note in notes if note not in phase_notes)


def create_phase_notes(scan_row: Row, lesion_count: int) -> list[str]:
    """Return the note for a scan that cannot rule out a lesion, or no note.

    Args:
        scan_row: The scan-level values.
        lesion_count: The number of segmented lesions.
    """
    if not (limitation := get_phase_limitation(scan_row)):
        return []
    if lesion_count:
        return [f"There may be further lesions, and sizes may be too small: {limitation}."]
    return [f"Not evaluable: {limitation}. Search a portal venous scan instead."]
