"""The manual's pages about the command line stay in step with the code."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from support.runs import create_breast_sample, create_liver_sample, create_small_exam
from tumorseg.analysis.breast import segment_breast
from tumorseg.analysis.lesions import measure_lesion
from tumorseg.analysis.liver import segment_liver
from tumorseg.analysis.measurement import SEGMENT
from tumorseg.analysis.risk import RISK_COLUMNS
from tumorseg.cli.main import parse_arguments
from tumorseg.imaging.volume import Volume
from tumorseg.liver import masks as liver_masks
from tumorseg.measure.lesion import ACCEPTED, EDITED
from tumorseg.measure.table import Column

DOCS = Path(__file__).parents[2] / "docs"


def generalize_column_name(name):
    for pattern, form in (
        (r"^group\d+", "group<g>"),
        (r"^class\d+", "class<n>"),
        ("_[ras]_mm$", "_<axis>_mm"),
    ):
        name = re.sub(pattern, form, name)
    return name


def test_the_outputs_page_lists_exactly_the_columns_with_their_units():
    section = (
        (DOCS / "reference/outputs.md")
        .read_text(encoding="utf-8")
        .partition("\n## Columns of lesions.csv")[2]
    )
    listed = {
        name: unit.strip().lower()
        for names, unit in re.findall(r"^\| (`.*?) \|(.*?)\|", section, re.MULTILINE)
        for name in re.findall("`(.*?)`", names)
    }
    liver = segment_liver(create_liver_sample().image, create_liver_sample().prompts[:1])
    outline = liver.outlines[1]
    in_classes = replace(outline, classes=Volume(outline.mask.array.astype("uint8"), outline.mask.grid))
    columns = [
        *segment_breast(create_small_exam()[0], create_breast_sample().prompts).table.columns,
        *measure_lesion(1, in_classes, liver.candidates[1], liver.grid).row,
        *(value for value in vars(liver_masks).values() if isinstance(value, Column)),
        *RISK_COLUMNS,
        SEGMENT,
        EDITED,
        ACCEPTED,
    ]
    written = {generalize_column_name(column.name): column.unit.lower() for column in columns}
    assert listed == {**written, "case": "", "patient": ""}


def test_every_example_command_parses():
    pages = sorted(DOCS.rglob("*.md"))
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    examples = re.findall(r"^tumorseg (.*)", text, re.MULTILINE)
    assert len(examples) > 5
    for example in examples:
        assert callable(parse_arguments(shlex.split(example, comments=True)).run)
