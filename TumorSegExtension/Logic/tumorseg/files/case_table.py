"""The case table of cohorts, training and evaluation. It is validated whole, before any work."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.images.patterns import expand_paths, require_clear_order
from tumorseg.files.images.reading import may_be_dicom
from tumorseg.files.tables import MISSING, TableRow, parse_numbers, read_rows

MAX_PROBLEMS_SHOWN = 20
MARKUPS_SUFFIXES = (".mrk.json", ".fcsv")
INPUT_COLUMNS = (
    *("case", "patient", "images", "series", "times", "injection_time"),
    *("markups", "include", "exclude", "ftv_box", "ftv_omit", "liver_mask", "reference"),
)
"""Columns that identify a case or name its inputs. All others are carried into a cohort's tables."""
_COLUMN_VARIANT = re.compile(r"(times|injection_time)_?[(\[]?(?:s|sec|seconds)[)\]]?|(ftv_box)es")
"""A normalised heading that means an input column, such as that of 'Injection time (s)'."""


@dataclass(frozen=True, slots=True)
class Case:
    """One row. Paths are absolute, and exist."""

    case: str
    images: tuple[Path, ...]
    """A file or DICOM directory, or the phases in order."""
    patient: str = ""
    """Defaults to the case ID."""
    times_s: tuple[float, ...] | None = None
    markups: tuple[Path, ...] = ()
    liver_mask: Path | None = None
    reference: Path | None = None
    score: float | None = None
    injection_s: float | None = None
    series: str | None = None
    """Which series of a DICOM directory to read."""
    include: tuple[Path, ...] = ()
    exclude: tuple[Path, ...] = ()
    ftv_boxes: tuple[Path, ...] = ()
    ftv_omit: tuple[Path, ...] = ()
    visit: str = ""
    """The visit's label as typed."""
    date: str = ""
    """The scan's date as typed."""
    metadata: tuple[tuple[str, str], ...] = ()
    """Heading and cell, as typed, of every column outside ``INPUT_COLUMNS``."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "patient", self.patient or self.case)


def read_cases(path: str | PathLike[str], *, required: Sequence[str | tuple[str, ...]] = ()) -> list[Case]:
    """Read and validate a case table.

    Args:
        path: A CSV or xlsx file. Relative paths in it start at its directory.
        required: Columns that every row must fill besides ``images`` and its ID. Of a tuple, one is enough.

    Returns:
        The cases in table order. Without ``case``, the ID is '<patient>_<visit or date>'.

    Raises:
        InputError: One error that lists every invalid row.
    """
    table_directory = Path(path).absolute().parent
    requirements = [(names,) if isinstance(names, str) else names for names in ("images", *required)]
    cases: dict[str, Case] = {}
    problems = []
    rows = read_rows(path, [names[0] for names in requirements if len(names) == 1])
    _resolve_column_variants(rows)
    _reject_unread_markups(rows)
    for row in rows:
        try:
            case = _parse_case(row, table_directory, requirements)
            if (first := cases.setdefault(normalize_id(case.case), case)) is not case:
                raise InputError(
                    f"{row.source_location}: the case {first.case!r} is listed twice; give each its own ID."
                )
        except InputError as error:
            problems.append(str(error))
    raise_table_problems(path, problems)
    if not cases:
        raise InputError(f"{path} has a header but no cases; add a row for each.")
    patient_spellings: dict[str, str] = {}
    return [
        replace(case, patient=patient_spellings.setdefault(normalize_id(case.patient), case.patient))
        for case in cases.values()
    ]


def raise_table_problems(path: str | PathLike[str], problems: Sequence[str]) -> None:
    """Raise one ``InputError`` that lists the ``problems`` of the table at ``path``, if there are any."""
    if len(problems) > 1:
        more = ["and more"] * (len(problems) > MAX_PROBLEMS_SHOWN)
        lines = [f"{path} has {len(problems)} problems:", *problems[:MAX_PROBLEMS_SHOWN], *more]
        raise InputError("\n  ".join(lines))
    if problems:
        raise InputError(problems[0])


def normalize_id(text: str) -> str:
    """Return a key under which IDs are equal if they differ only in letter case or Unicode form."""
    return unicodedata.normalize("NFC", text).casefold()


def _resolve_column_variants(rows: Sequence[TableRow]) -> None:
    """Move each cell under a ``_COLUMN_VARIANT`` to its input column, unless the table has that too."""
    for row in rows:
        for match in filter(None, map(_COLUMN_VARIANT.fullmatch, list(row))):
            if (name := match[1] or match[2]) not in row:
                row[name] = row.pop(match[0])


def _reject_unread_markups(rows: Sequence[TableRow]) -> None:
    """Raise ``InputError`` for prompts under a wrong heading, since a liver would be searched instead."""
    for row in rows:
        for key, cell in row.items():
            if "markups" not in row and key not in INPUT_COLUMNS and cell.lower().endswith(MARKUPS_SUFFIXES):
                raise InputError(
                    f"{row.source_location}: the column {row.headings[key]!r} names a markups file, but "
                    "prompts are read from the column markups. Rename it, or add an empty column markups."
                )


def _get_text(row: TableRow, name: str) -> str:
    """Return a cell, or '' for a missing value such as 'NA'."""
    return "" if row[name].casefold() in MISSING else row[name]


def _get_case_id(row: TableRow) -> str:
    patient, visit = _get_text(row, "patient"), _get_text(row, "visit") or _get_text(row, "date")
    if not row["case"] and not (patient and visit):
        raise InputError(
            f"{row.source_location}: case is needed, but is empty. Give it, or patient with visit or date."
        )
    return row["case"] or f"{patient}_{visit}"


def _parse_case(row: TableRow, table_directory: Path, requirements: Sequence[Sequence[str]]) -> Case:
    def resolve_paths(name: str) -> tuple[Path, ...]:
        return _resolve_paths(row, name, table_directory)

    def resolve_single_path(name: str) -> Path | None:
        if len(paths := resolve_paths(name)) > 1:
            raise InputError(f"{row.source_location}: {name} names {len(paths)} files; one is needed.")
        return paths[0] if paths else None

    case_id = _get_case_id(row)
    for names in requirements:
        if not any(_get_text(row, name) for name in names):
            raise InputError(f"{row.source_location}: {' or '.join(names)} is needed, but is empty.")
    if not (images := resolve_paths("images")):
        raise InputError(
            f"{row.source_location}: images is {row['images']!r}; a file, directory or pattern is needed."
        )
    return Case(
        case=case_id,
        images=images,
        patient=_get_text(row, "patient"),
        times_s=_parse_times(row),
        markups=resolve_paths("markups"),
        liver_mask=resolve_single_path("liver_mask"),
        reference=resolve_single_path("reference"),
        score=row.parse_number("score"),
        injection_s=row.parse_number("injection_time"),
        series=_get_text(row, "series") or None,
        include=resolve_paths("include"),
        exclude=resolve_paths("exclude"),
        ftv_boxes=resolve_paths("ftv_box"),
        ftv_omit=resolve_paths("ftv_omit"),
        visit=str(_get_text(row, "visit")),
        date=str(_get_text(row, "date")),
        metadata=tuple((row.headings[key], str(row[key])) for key in row if key not in INPUT_COLUMNS),
    )


def _parse_times(row: TableRow) -> tuple[float, ...] | None:
    if not _get_text(row, "times"):
        return None
    try:
        times_s = parse_numbers(row["times"])
    except InputError as error:
        raise InputError(f"{row.source_location}: times {error}.") from None
    if len(times_s) < 3 or list(times_s) != sorted(set(times_s)):
        raise InputError(
            f"{row.source_location}: times is {row['times']!r}; the rising seconds of three or more phases "
            "are needed. If a spreadsheet made one number of them, separate them with spaces."
        )
    return times_s


def _resolve_paths(row: TableRow, name: str, table_directory: Path) -> tuple[Path, ...]:
    """Return the files of a cell that holds a path, a pattern, or several of these between semicolons."""
    if not (cell := _get_text(row, name).replace("\\", "/")):
        return ()
    paths: list[Path] = []
    try:
        is_single_path = (table_directory / cell).exists()
        for entry in [cell] if is_single_path else filter(str.strip, re.split("[;\n]", cell)):
            pattern = _match_unicode_form(table_directory, Path(entry.strip(' "')).expanduser())
            matches = expand_paths(pattern)
            if name == "images" and not all(map(may_be_dicom, matches)):
                require_clear_order(pattern, matches)
            paths += matches
    except (ValueError, OSError, RuntimeError) as error:
        raise InputError(f"{row.source_location}, {name}: {error}") from None
    return tuple(paths)


def _match_unicode_form(directory: Path, typed_path: Path) -> Path:
    """Join the paths in the Unicode form that the file system uses: macOS stores names decomposed."""
    path = directory
    for part in typed_path.parts:
        spellings = (path / unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
        path = path / part if (path / part).exists() else next(filter(Path.exists, spellings), path / part)
    return path
