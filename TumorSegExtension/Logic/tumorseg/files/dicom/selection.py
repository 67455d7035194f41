"""Selects series by the user's choice, and lists them where a choice is needed."""

import re
from collections.abc import Sequence

from tumorseg.errors import InputError
from tumorseg.files.dicom.series import AUXILIARY_TYPES, COMPONENT_TYPES, Series

MAX_LISTED_SERIES = 40
AUXILIARY_WORDS = {"sub", "subs", "subtract", "subtracted", "subtraction", "mip"}
AUXILIARY_WORDS |= {"localizer", "localiser", "scout", "survey", "topogram"}
GE_SUBTRACTION = re.compile(r"\([\d/ ]+\)\s*-\s*\([\d/ ]+\)")


def select_named_series(all_series: Sequence[Series], choice: str) -> list[Series]:
    """Select the series that a user names.

    Args:
        all_series: The series to select from.
        choice: Series numbers, UIDs or parts of descriptions, separated by commas.

    Returns:
        The series in the order named.

    Raises:
        InputError: If a term matches nothing or is ambiguous, or the series are of several patients.
    """
    selected = []
    terms = re.split(r"[,;\s]+" if re.fullmatch(r"[\d.,;\s]+", choice) else "[,;]", choice)
    for term in filter(None, map(str.strip, terms)):
        matches = _match_term(all_series, term)
        if not matches:
            raise create_selection_error(f"No series is called {term!r}", all_series)
        selected += matches
    if not selected:
        raise create_selection_error(f"No series is called {choice!r}", all_series)
    if len({series.first.get_text("PatientID") for series in selected}) > 1:
        raise create_selection_error("The chosen series are of different patients", selected)
    return list(dict.fromkeys(selected))


def create_selection_error(problem: str, options: Sequence[Series]) -> InputError:
    """Create an error that lists series in order of time, without naming a patient.

    Args:
        problem: Why the user must choose, as a sentence without its full stop.
        options: The series to list.

    Returns:
        The error, for the caller to raise.
    """
    options = sorted(options, key=lambda series: series.start)
    studies = list(dict.fromkeys(map(get_study_key, options)))
    lines = []
    for series in options[:MAX_LISTED_SERIES]:
        slice_count = len(series.positions)
        facts = [series.first.get_text("Modality"), f"{slice_count} slice{'s' * (slice_count > 1)}"]
        if series.phase_count > 1:
            facts.append(f"{series.phase_count} phases")
        facts += sorted(series.image_type & (COMPONENT_TYPES | AUXILIARY_TYPES | {"DERIVED"}))
        if echo_ms := series.first.get_number("EffectiveEchoTime", "EchoTime"):
            facts.append(f"TE {echo_ms:g} ms")
        if len(studies) > 1:
            facts.append(f"study {studies.index(get_study_key(series)) + 1}")
        facts.append(" ".join(series.start).strip())
        lines.append(f"  {series.label:>6}  {series.description!r}: {', '.join(filter(None, facts))}")
    if len(options) > MAX_LISTED_SERIES:
        lines.append(f"  and {len(options) - MAX_LISTED_SERIES} more")
    return InputError(
        f"{problem}. Choose by number with --series (series= in Python), with commas between the series "
        "of a dynamic exam, or give a folder that holds only the ones meant:\n" + "\n".join(lines)
    )


def is_auxiliary_series(series: Series) -> bool:
    """Return whether the image type or description marks a localiser, a subtraction or a projection."""
    has_type = any(name in AUXILIARY_TYPES or name.startswith("MIP") for name in series.image_type)
    return has_type or bool(series.words & AUXILIARY_WORDS or GE_SUBTRACTION.search(series.description))


def get_study_key(series: Series) -> tuple[str, str]:
    """Return a value that is equal for the series of one patient and study."""
    return series.first.get_text("PatientID"), series.first.get_text("StudyInstanceUID")


def _match_term(all_series: Sequence[Series], term: str) -> list[Series]:
    if not re.fullmatch(r"[\d.]+", term):
        matches = [series for series in all_series if term.casefold() in series.description.casefold()]
        return [series for series in matches if not is_auxiliary_series(series)] or matches
    number = term.lstrip("0") or "0"
    matches = [
        series
        for series in all_series
        if number in (series.label, series.first.get_text("SeriesInstanceUID"))
    ]
    matches = matches or [series for series in all_series if series.label.startswith(f"{number}.")]
    if len(matches) > 1:
        raise create_selection_error(f"Series {term} has {len(matches)} parts", matches)
    return matches
