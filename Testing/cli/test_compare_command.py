import csv

import numpy as np
import pytest

from tumorseg.analysis.comparison import compare
from tumorseg.cli.main import main
from tumorseg.errors import InputError
from tumorseg.files.images.reading import write_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

GRID = Grid.from_steps((12, 12, 60), (2, 1, 1))


def create_bar_labels(*spans):
    labels = np.zeros(GRID.shape, np.uint8)
    for label, start, stop in spans:
        labels[3:8, 3:7, start:stop] = label
    return Volume(labels, GRID)


REFERENCE = create_bar_labels((1, 2, 10), (2, 14, 18), (3, 20, 24), (4, 30, 34))
FOUND = create_bar_labels((5, 4, 12), (6, 14, 24), (7, 50, 52))


def run_compare_command(directory, segmentation, reference, *options):
    write_volume(segmentation, directory / "ours.nrrd")
    write_volume(reference, directory / "truth.nii.gz")
    arguments = [
        "compare",
        directory / "ours.nrrd",
        directory / "truth.nii.gz",
        "-o",
        directory / "out",
        *options,
    ]
    assert main(list(map(str, arguments))) == 0
    with (directory / "out/agreement.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_flipped_crop_gives_overall_and_group_rows(tmp_path):
    rows = run_compare_command(tmp_path, FOUND.crop(np.s_[::-1, 2:, 55:2:-1]), REFERENCE)
    assert [(r["reference_lesion"], r["lesion"], r["status"]) for r in rows] == [
        ("all", "all", "whole"),
        ("1", "5", "matched"),
        ("2+3", "6", "matched"),
        ("4", "", "missed"),
        ("", "7", "extra"),
    ]
    assert [float(r["dice"]) for r in rows] == pytest.approx([28 / 40, 12 / 16, 16 / 18, 0, 0])
    assert float(rows[1]["max_surface_distance_mm"]) == pytest.approx(2)
    assert float(rows[1]["reference_volume_ml"]) == pytest.approx(0.32)


def test_chosen_segments(tmp_path):
    rows = run_compare_command(tmp_path, FOUND, REFERENCE, "--segment", "5", "--reference-segment", "1")
    assert [float(row["dice"]) for row in rows] == [0.75, 0.75]


def test_result_directory_is_accepted_as_segmentation(tmp_path):
    (tmp_path / "result").mkdir()
    write_volume(FOUND, tmp_path / "result/segmentation.seg.nrrd")
    assert main(["compare", *[str(tmp_path / "result")] * 2, "-o", str(tmp_path / "out")]) == 0
    with (tmp_path / "out/agreement.csv").open(encoding="utf-8-sig") as file:
        assert float(next(csv.DictReader(file))["dice"]) == 1


def test_an_empty_file(tmp_path, capsys):
    rows = run_compare_command(tmp_path, create_bar_labels(), REFERENCE)
    assert [row["status"] for row in rows] == ["whole", *["missed"] * 4]
    assert (rows[0]["dice"], rows[0]["hd95_mm"]) == ("0.0", "")
    assert "segmentation is empty" in capsys.readouterr().out
    assert [record["dice"] for record in compare(create_bar_labels(), create_bar_labels()).records()] == [1]


def test_a_binary_mask_is_split_into_lesions():
    records = compare(Volume(REFERENCE.array > 0, GRID), REFERENCE).records()
    assert [record["dice"] for record in records] == [1] * 5


def test_probability_map_and_invalid_tolerance_are_refused():
    with pytest.raises(InputError, match="label map"):
        compare(Volume(REFERENCE.array / 5, GRID), REFERENCE)
    with pytest.raises(InputError, match="tolerance"):
        compare(FOUND, REFERENCE, tolerance_mm=-1)
