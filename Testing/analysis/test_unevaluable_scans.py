"""A scan whose contrast phase can hide lesions never counts as free of them."""

from dataclasses import replace

import numpy as np
import pytest

from support.runs import read_csv_rows
from support.visits import A, B, create_ball_visit, create_ct
from tumorseg.analysis.follow_up import follow_up
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.cli.running import print_result
from tumorseg.errors import InputError
from tumorseg.files.results.directory import read_result, write_result
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.volume import Volume
from tumorseg.liver.settings import LiverSettings
from tumorseg.measure.contrast_phase import CONTRAST_PHASE
from tumorseg.measure.result import Result

LESIONS = {1: (A, 24)}


def create_result(phase, lesions):
    """Return the result of a search that found exactly ``lesions``."""
    result = Result("liver", create_ct(lesions), LiverSettings())
    if lesions:
        segments = [Segment(number, "", mask) for number, mask in create_ball_visit(lesions).outlines.items()]
        result = measure_segmentation(result.image, segments, organ="liver")
    liver = Volume(np.ones(result.grid.shape, bool), result.grid).crop(np.s_[1:-1, 1:-1, 1:-1])
    return replace(result, organ_mask=liver, values={CONTRAST_PHASE: phase})


@pytest.mark.parametrize(
    ("phase", "is_evaluable"),
    [("portal venous", True), ("unknown", True), ("arterial", False), ("non-contrast", False)],
)
def test_empty_search_in_table_report_and_console(phase, is_evaluable, tmp_path, capsys):
    result = create_result(phase, {})
    write_result(result, tmp_path / "out")
    print_result(result, tmp_path / "out")
    (row,) = read_csv_rows(tmp_path / "out" / "scan.csv")
    assert row["contrast_phase"] == phase and float(row["liver_volume_ml"]) > 0
    cells = [row[name] for name in ("lesion_count", "tumour_volume_ml", "tumour_burden_percent")]
    assert cells == (["0", "0.0", "0.0"] if is_evaluable else ["", "", ""])
    for text in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")):
        assert ("No lesion" in text, "Not evaluable" in text) == (is_evaluable, not is_evaluable)


def test_note_follows_the_lesions_of_a_stored_result(tmp_path):
    write_result(create_result("arterial", LESIONS), tmp_path / "out", copy_image=True)
    stored = read_result(tmp_path / "out")
    assert [note[:28] for note in stored.notes] == ["There may be further lesions"]
    assert [note[:13] for note in replace(stored, lesions=()).notes] == ["Not evaluable"]


@pytest.mark.parametrize(
    ("phase", "expected"), [("portal venous", ("CR", 0, 0)), ("non-contrast", ("NE", None, None))]
)
def test_follow_up_with_no_visible_lesion(phase, expected):
    outcome = follow_up([create_result("portal venous", LESIONS), create_result(phase, {})], aligned=True)
    record = outcome.table.records()[1]
    assert (record["response"], record["new_lesions"], record["total_volume_ml"]) == expected
    assert ("contrast phase" in record["notes"]) == (phase == "non-contrast")


@pytest.mark.parametrize(("phase", "expected"), [("portal venous", "PD"), ("arterial", "NE")])
def test_lesion_is_new_only_if_baseline_could_show_it(phase, expected):
    visits = create_result(phase, LESIONS), create_result("portal venous", LESIONS | {2: (B, 18)})
    assert follow_up(visits, aligned=True).responses == [expected]


def test_empty_non_contrast_baseline_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"baseline is not evaluable.*non-contrast"):
        follow_up([create_result("non-contrast", {}), create_result("portal venous", LESIONS)])
