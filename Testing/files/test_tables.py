import numpy as np
import openpyxl
import pytest

from support.runs import read_csv_rows
from tumorseg.errors import InputError
from tumorseg.files.tables import parse_numbers, read_rows, write_table
from tumorseg.measure.table import Column, Table

NAME, SIZE = Column("name", "", "", str), Column("size", "mm", "")


def read_csv_text(tmp_path, text, required=("case", "score")):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return read_rows(tmp_path / "t.csv", required)


def test_numbers_keep_every_digit(tmp_path):
    rng = np.random.default_rng(0)
    sizes = list(rng.normal(size=200) * 10.0 ** rng.integers(-12, 12, 200))
    write_table(Table.from_rows({SIZE: size} for size in sizes), tmp_path / "t.csv")
    assert [float(row["size"]) for row in read_csv_rows(tmp_path / "t.csv")] == sizes
    assert [row.parse_number("size") for row in read_rows(tmp_path / "t.csv")] == sizes


def test_text_is_never_a_formula_and_reads_back(tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "007", 'a "b", c', "Müller"]
    write_table(Table.from_rows({NAME: name, SIZE: -1.5} for name in names), tmp_path / "t.csv")
    written = read_csv_rows(tmp_path / "t.csv")
    assert not any(row["name"][0] in "=+-@" for row in written)
    assert {row["size"] for row in written} == {"-1.5"}
    assert [row["name"] for row in read_rows(tmp_path / "t.csv")] == names


@pytest.mark.parametrize(
    "text",
    [
        "case,score\n007,1.5\nb,\n",
        "\ufeffCase;Score\r\n007;1,5\r\nb;NA\r\n",
        "sep=;\nOur study, 2026;\n\n case ; SCORE ;;\n007;1,5;;\n;;\nb;;;\n",
        'score\tcase\n1.5\t="007"\n\tb',
        'case,score\n"007", "1,5"\ncase,score\nb\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert [(row["case"], row.parse_number("score")) for row in read_csv_text(tmp_path, text)] == [
        ("007", 1.5),
        ("b", None),
    ]


def test_the_other_numbers_decide_an_ambiguous_one(tmp_path):
    assert read_csv_text(tmp_path, "case;score\na;1,234\nb;0,5\n")[0].parse_number("score") == 1.234
    assert read_csv_text(tmp_path, "case;score\na;1,234\nb;0.5\n")[0].parse_number("score") == 1234
    assert read_csv_text(tmp_path, "case,score\na,1.234\n")[0].parse_number("score") == 1.234
    for text in ("case;score\na;1,234\n", 'case,score\na,"1,234"\n'):
        with pytest.raises(InputError, match=r"row 2: score is '1,234', which may mean 1234 or 1\.234"):
            read_csv_text(tmp_path, text)[0].parse_number("score")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("case;age\na;1\n", "no column named score. Its headings are: case, age"),
        ("case,score,Score\na,1,2\n", "two columns"),
        ("case,score\na,1,5\n", "row 2 has 3 cells"),
        ("case,score\na,high\n", "'high'; a number"),
        ("case,score\na,1e999\n", "a number"),
        ('case,score\n"a,1\nb,2\n', "unclosed quote"),
    ],
)
def test_invalid_table_error_names_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_csv_text(tmp_path, text)[0].parse_number("score")


def test_other_encodings_are_refused_with_the_fix(tmp_path):
    (tmp_path / "t.csv").write_bytes("case\nMüller\n".encode("cp1252"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        read_rows(tmp_path / "t.csv")


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Our study"], [], ["Case", "Score"], [7, 1.234], ["008", 26], [9.0, "2,5"]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    rows = read_rows(tmp_path / "t.xlsx", ["case"])
    assert [(row["case"], row.parse_number("score")) for row in rows] == [
        ("007", 1.234),
        ("008", 26),
        ("9", 2.5),
    ]


@pytest.mark.parametrize(
    "text", ["0,90.5,-180", "(0, 90.5, -180)", "0 90.5 \N{MINUS SIGN}180", "0; 90,5; -180", "0 90,5 -180"]
)
def test_lists_of_numbers(text):
    assert parse_numbers(text) == (0, 90.5, -180)


def test_written_table_starts_with_byte_order_mark(tmp_path):
    write_table(Table.from_rows([{NAME: "Müller"}]), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"\xef\xbb\xbfname\r\nM\xc3\xbcller\r\n"


@pytest.mark.parametrize("text", ["+", "-", "-3.5", "+2"])
def test_sign_or_signed_number_is_not_escaped(tmp_path, text):
    write_table(Table.from_rows([{NAME: text}]), tmp_path / "t.csv")
    assert read_csv_rows(tmp_path / "t.csv") == [{"name": text}]
