"""A follow-up's output directory, and the table of matches that a user gives back."""

from os import PathLike
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.tables import MISSING, TableRow, normalize_heading, read_rows, write_table
from tumorseg.longitudinal.visits import FollowUp, Match
from tumorseg.reports.plots import save_figure
from tumorseg.reports.response_plots import plot_matches, plot_response

COMMAND = "follow-up"
MATCH_COLUMNS = ("earlier_visit", "earlier_lesion", "visit", "lesion")


def write_follow_up(
    follow_up: FollowUp, output_directory: str | PathLike[str], *, overwrite: bool = False
) -> None:
    """Write ``response.csv``, ``matches.csv`` and a picture of each, atomically.

    Args:
        follow_up: The outcome of ``tumorseg.follow_up``.
        output_directory: A new or empty directory.
        overwrite: Replace an unedited earlier follow-up in ``output_directory``.

    Raises:
        InputError: If ``output_directory`` holds files that may not be replaced.
    """
    with stage_directory(output_directory, overwrite=overwrite, command=COMMAND) as staging_directory:
        write_follow_up_files(follow_up, staging_directory)


def write_follow_up_files(follow_up: FollowUp, directory: Path) -> None:
    """Write the four files of ``write_follow_up`` into an existing ``directory``, without any check."""
    write_table(follow_up.table, directory / "response.csv")
    write_table(follow_up.lesion_table, directory / "matches.csv")
    save_figure(plot_response(follow_up), directory / "response.png")
    save_figure(plot_matches(follow_up), directory / "matches.png")


def read_matches(path: str | PathLike[str]) -> list[Match]:
    """Read a CSV or xlsx table with the columns ``MATCH_COLUMNS``.

    Returns:
        One match for each row, except the baseline's rows of an edited ``matches.csv``.

    Raises:
        InputError: If a column is missing or a row is not a valid match; the message names the row.
    """
    matches = []
    for row in read_rows(path, MATCH_COLUMNS):
        if _parse_integer(row, "visit") == 1 and row["earlier_lesion"].casefold() in MISSING:
            continue
        earlier_visit, visit = _parse_integer(row, "earlier_visit"), _parse_integer(row, "visit")
        earlier_lesion, lesion = _parse_lesion(row, "earlier_lesion"), _parse_lesion(row, "lesion")
        try:
            matches.append(Match(earlier_visit, earlier_lesion, visit or 0, lesion))
        except InputError as error:
            raise InputError(f"{row.source_location}: {error}") from None
    return matches


def _parse_lesion(row: TableRow, column: str) -> int | str:
    """Return a lesion's number, or else the text, which ``Match`` validates."""
    keyword = normalize_heading(row[column]).replace("_", " ")
    return keyword if keyword.replace(" ", "").isalpha() else _parse_integer(row, column) or row[column]


def _parse_integer(row: TableRow, column: str) -> int | None:
    number = row.parse_number(column)
    if number is not None and not number.is_integer():
        raise InputError(f"{row.source_location}: {column} is {row[column]!r}; expected one integer.")
    return None if number is None else int(number)
