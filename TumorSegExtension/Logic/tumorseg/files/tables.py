"""Read tables as spreadsheets save them (CSV or xlsx), and write CSV at full precision."""

import csv
import io
import math
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, time
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from tumorseg.errors import InputError
from tumorseg.measure.table import Table, Value

MAX_TABLE_BYTES = 64 * 2**20
SEPARATORS = ",;\t|"
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\N{EN DASH}", "\N{EM DASH}"}
"""Case-folded spellings of a missing value."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_SIGN_OR_NUMBER = re.compile(r"[+-](\d+(\.\d+)?)?")
"""Starts like a formula but is none: a receptor status such as '+', or a signed number."""
_GROUPING = "[ '\N{RIGHT SINGLE QUOTATION MARK}]"
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:(?:[{group}]|{_GROUPING})\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
"""By decimal mark."""


class _NumericCell(str):
    """The text of a workbook's numeric cell; its decimal mark is always a point."""


class _Line(NamedTuple):
    number: int
    """From 1, counting empty rows."""
    cells: list[str]


class _Sheet(NamedTuple):
    """The non-empty rows of a worksheet, or of a text file split by one separator."""

    lines: list[_Line]
    separator: str | None = None


class TableRow(dict[str, str]):
    """One row as text, keyed by ``normalize_heading``. A column that the table lacks reads as empty.

    Attributes:
        source_location: The file and row number, for error messages.
        headings: The heading as typed, by key.
    """

    def __init__(
        self,
        cells: Iterable[tuple[str, str]],
        source_location: str,
        decimal_mark: str | None = None,
        headings: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(cells)
        self.source_location = source_location
        self.headings = headings or {}
        self._decimal_mark = decimal_mark

    def __missing__(self, name: str) -> str:
        return self.get(normalize_heading(name), "")

    def parse_number(self, name: str) -> float | None:
        """Parse the cell of column ``name``.

        Returns:
            A finite number, or None for a missing value.

        Raises:
            InputError: If the cell is not a number, or the table does not show its decimal mark.
        """
        text = self[name]
        if text.casefold() in MISSING:
            return None
        values = {".": float(text)} if isinstance(text, _NumericCell) else _parse_by_decimal_mark(text)
        if not values:
            raise InputError(f"{self.source_location}: {name} is {text!r}; a number is needed.")
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        if self._decimal_mark is None:
            raise InputError(
                f"{self.source_location}: {name} is {text!r}, which may mean {values['.']:g} or "
                f"{values[',']:g}. Write it without a thousands separator, or with another number of "
                "decimals."
            )
        return values[self._decimal_mark]


def normalize_heading(heading: str) -> str:
    """Return ``heading`` in lower case with underscores, so that 'Liver mask' is 'liver_mask'."""
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def read_rows(path: str | PathLike[str], required: Sequence[str] = ()) -> list[TableRow]:
    """Read the rows below a table's header. Titles, empty rows and repeated headers are skipped.

    Args:
        path: A UTF-8 CSV file or an xlsx workbook.
        required: Columns that the header must have. The header is the first row that has them all or, if
            none is required, the first of the widest rows.

    Returns:
        The rows in file order.

    Raises:
        InputError: If the file is unreadable, has no header or a duplicate heading, or a row is wider than
            the header.
    """
    table_path = Path(path)
    sheet = _select_sheet(table_path, required)
    header, *body = sheet.lines
    keys = list(map(normalize_heading, header.cells))
    if duplicates := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise InputError(f"{table_path} has two columns named {duplicates[0]!r}; rename or remove one.")
    headings = dict(zip(keys, header.cells, strict=True))
    decimal_mark = _infer_decimal_mark(body, sheet.separator)

    rows = []
    for line in body:
        location = f"{table_path}, row {line.number}"
        if any(line.cells[len(keys) :]):
            raise InputError(
                f"{location} has {len(line.cells)} cells under {len(keys)} headings. "
                "Put quotes around a cell that holds the separator, or give every column a heading."
            )
        if list(map(normalize_heading, line.cells)) == keys:
            continue
        padded_cells = line.cells + [""] * len(keys)
        cells = [(key, cell) for key, cell in zip(keys, padded_cells, strict=False) if key]
        rows.append(TableRow(cells, location, decimal_mark, headings))
    return rows


def parse_numbers(text: str) -> tuple[float, ...]:
    """Parse a typed list such as '0,90,180', '(0, 90, 180)', '0 90 180' or '0; 90,5; 180'.

    Raises:
        InputError: If ``text`` is empty, or an element is not a finite number.
    """
    plain = text.strip("()[] \t\n").replace("\N{MINUS SIGN}", "-")
    if ";" in plain:
        words = plain.replace(",", ".").split(";")
    elif re.search(r"\d\s+[-+\d]", plain) and not re.search(r",\s|\.", plain):
        words = plain.replace(",", ".").split()
    else:
        words = re.split(r"[,\s]+", plain)
    try:
        numbers = tuple(float(word) for word in words if word.strip())
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"{text!r} is not a list of numbers; separate them by commas, as in 0,90,180")
    return numbers


def write_table(table: Table, path: str | PathLike[str]) -> None:
    """Write ``table`` to ``path`` with ``write_rows``."""
    write_rows([column.name for column in table.columns], (row.values() for row in table.records()), path)


def write_rows(names: Sequence[str], rows: Iterable[Iterable[Value]], path: str | PathLike[str]) -> None:
    """Write a UTF-8 CSV file with a byte-order mark, without which Excel misreads accents.

    Args:
        names: The column headings.
        rows: The cells. Numbers keep every digit, None and NaN become empty, and text is escaped by
            ``escape_formula``.
        path: The output file.
    """
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_format_cell, names))
        writer.writerows(map(_format_cell, row) for row in rows)


def escape_formula(text: str) -> str:
    """Return ``text`` with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.startswith(FORMULA_STARTS) and not _SIGN_OR_NUMBER.fullmatch(text) else text


def _format_cell(value: Value) -> Value:
    if isinstance(value, str):
        return escape_formula(value)
    if value is None or math.isnan(value):
        return None
    return value.item() if hasattr(value, "item") else value


def _select_sheet(path: Path, required: Sequence[str]) -> _Sheet:
    """Return the sheet with the widest header, starting at that header."""
    sheets = _read_sheets(path)
    required_keys = set(map(normalize_heading, required))
    candidates = []
    for sheet in sheets:
        header_index = _find_header_index(sheet.lines, required_keys)
        if header_index is not None:
            candidates.append(_Sheet(sheet.lines[header_index:], sheet.separator))
    if not candidates:
        raise InputError(_describe_missing_header(path, sheets, required))
    return max(candidates, key=lambda sheet: _count_filled_cells(sheet.lines[0]))


def _read_sheets(path: Path) -> list[_Sheet]:
    """Return a workbook's visible sheets, or a text file split by every separator that it contains."""
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over {MAX_TABLE_BYTES >> 20} MB, more than a table may be.")
        if zipfile.is_zipfile(path):
            return _read_workbook(path)
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"The table {path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx.") from error
    sheets = []
    for separator in [separator for separator in SEPARATORS if separator in text] or [","]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        with suppress(csv.Error):  # Quoting is invalid under the wrong separator.
            sheets.append(_Sheet(_collect_lines(reader), separator))
    if not sheets:
        raise InputError(
            f"{path} is not a CSV table; look for an unclosed quote, or text after a closing one."
        )
    return sheets


def _read_workbook(path: Path) -> list[_Sheet]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        if unpacked_bytes > MAX_TABLE_BYTES:
            raise ValueError(f"it unpacks to over {MAX_TABLE_BYTES >> 20} MB")
        sheets = []
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            for worksheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
                if worksheet.sheet_state == "visible":
                    worksheet.reset_dimensions()
                    rows = (map(_format_workbook_cell, row) for row in worksheet.rows)
                    sheets.append(_Sheet(_collect_lines(rows)))
        return sheets
    except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise
        raise InputError(
            f"{path} cannot be read as a workbook ({error}); save it as .xlsx or CSV."
        ) from error


def _format_workbook_cell(cell: Any) -> str:
    """Return a cell as text. An integer keeps the leading zeros of its format; a date becomes ISO 8601."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, int | float) and value == int(value):
        digit_count = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digit_count)
    return _NumericCell(value) if isinstance(value, float) else str(value or "")


def _collect_lines(rows: Iterable[Iterable[str]]) -> list[_Line]:
    lines = (_Line(number, list(map(_clean_cell, row))) for number, row in enumerate(rows, 1))
    return [line for line in lines if any(line.cells)]


def _clean_cell(cell: str) -> str:
    """Strip padding and formula escapes."""
    if isinstance(cell, _NumericCell):
        return cell
    text = cell.replace("\N{ZERO WIDTH SPACE}", "").replace("\N{NO-BREAK SPACE}", " ").strip()
    if text.startswith('="') and text.endswith('"'):
        return text[2:-1]
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def _count_filled_cells(line: _Line) -> int:
    return sum(map(bool, line.cells))


def _find_header_index(lines: Sequence[_Line], required_keys: set[str]) -> int | None:
    if not required_keys:
        return max(range(len(lines)), key=lambda index: _count_filled_cells(lines[index]), default=None)
    for index, line in enumerate(lines):
        if required_keys <= set(map(normalize_heading, line.cells)):
            return index
    return None


def _describe_missing_header(path: Path, sheets: Sequence[_Sheet], required: Sequence[str]) -> str:
    lines = [line for sheet in sheets for line in sheet.lines[:50]]
    if not lines:
        return f"{path} is empty; a header row and a row for each entry are needed."
    required_keys = set(map(normalize_heading, required))
    headers = ([normalize_heading(cell) for cell in line.cells if cell] for line in lines)
    nearest = max(headers, key=lambda keys: (len(required_keys.intersection(keys)), len(keys)))
    missing = ", ".join(name for name in required if normalize_heading(name) not in nearest)
    return f"{path} has no column named {missing}. Its headings are: {', '.join(nearest)[:300]}."


def _parse_by_decimal_mark(text: str) -> dict[str, float]:
    """Return the finite value of ``text`` under every decimal mark for which it is a valid number."""
    plain = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    values = {
        mark: float(re.sub(rf"[^\deE+\-{mark}]", "", plain).replace(mark, "."))
        for mark, pattern in _NUMBER_PATTERNS.items()
        if pattern.fullmatch(plain)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def _infer_decimal_mark(body: Sequence[_Line], separator: str | None) -> str | None:
    """Return the decimal mark of the unambiguous numbers, if they all agree.

    Otherwise it is the point in a comma-separated file, unless an ambiguous number contains a comma.
    """
    text_cells = (cell for line in body for cell in line.cells if not isinstance(cell, _NumericCell))
    numbers = [(cell, _parse_by_decimal_mark(cell)) for cell in text_cells if "," in cell or "." in cell]
    marks = {next(iter(values)) for _, values in numbers if len(values) == 1}
    if len(marks) == 1:
        return marks.pop()
    has_ambiguous_comma = any("," in cell and len(values) > 1 for cell, values in numbers)
    return "." if separator == "," and not has_ambiguous_comma else None
