"""A cohort with references scores the model in use."""

from dataclasses import replace

import numpy as np
import pytest

from support.cohorts import read_column, write_breast_cohort
from support.runs import BALLS, create_two_ball_ct, measure_two_balls, read_csv_rows
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.cohort.runner import run_cohort
from tumorseg.cohort.validation import score_result
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_labels, write_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Point
from tumorseg.imaging.segments import Segment, split_labels
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import NOT_FOUND, Lesion
from tumorseg.reports.cohort_plots import compute_differences, compute_limits_of_agreement, plot_bland_altman

LABELS = create_two_ball_ct()[1]


def score_label_array(result, array):
    """Return the rows by lesion number, and the agreement, for a reference label array."""
    agreement = score_result(result, split_labels(Volume(array.astype(np.uint8), LABELS.grid)))
    return {row["lesion"]: row for row in agreement.lesions}, agreement


@pytest.fixture
def scored_cohort(tmp_path, in_threads):
    table, output_directory = write_breast_cohort(tmp_path, ["a", "b"], reference=["0/reference.nrrd", ""])
    run_cohort("breast", table, output_directory)
    return table, output_directory


def test_binary_reference_is_matched_lesion_by_lesion():
    rows, _ = score_label_array(measure_two_balls(), LABELS.array > 0)
    assert [(row["reference_match"], row["dice"]) for row in rows.values()] == [
        ("matched", 1),
        ("matched", 1),
    ]


def test_lesion_that_reference_lacks_scores_zero():
    rows, _ = score_label_array(measure_two_balls(), LABELS.array == 1)
    assert (rows[3]["reference_match"], rows[3]["dice"]) == ("extra", 0)


def test_failed_prompt_on_reference_lesion_scores_zero():
    result = measure_two_balls()
    failed = Lesion(3, NOT_FOUND, prompt=Point(BALLS[3][0]))
    rows, _ = score_label_array(replace(result, lesions=(result.lesions[0], failed)), LABELS.array)
    assert (rows[3]["reference_match"], rows[3]["dice"]) == ("missed", 0)


def test_unprompted_reference_lesion_is_counted_but_not_scored():
    result = measure_two_balls()
    rows, agreement = score_label_array(replace(result, lesions=result.lesions[:1]), LABELS.array)
    assert (list(rows), agreement.scan["missed_reference_lesions"]) == ([1], 1)


def test_liver_label_in_reference_is_not_scored():
    result = measure_two_balls(shape=(60, 100, 100))
    labels = create_two_ball_ct(shape=(60, 100, 100))[1]
    reference = split_labels(Volume(np.where(labels.array, 2, 1).astype(np.uint8), labels.grid))
    assert [row["dice"] for row in score_result(result, reference).lesions] == [1, 1]


def test_organ_sized_tumour_is_scored_though_mostly_missed():
    image, labels = create_two_ball_ct(shape=(60, 100, 100))
    slab = np.zeros(labels.grid.shape, np.uint8)
    slab[:6] = 1
    result = measure_segmentation(image, Volume(slab, labels.grid), organ="liver")
    (row,) = score_result(result, split_labels(Volume(np.ones_like(slab), labels.grid))).lesions
    assert (row["reference_match"], row["dice"]) == ("matched", pytest.approx(2 * 6 / 66))


def test_reference_with_reset_header_is_reported(scored_cohort):
    table, output_directory = scored_cohort
    array = read_labels(table.parent / "0/reference.nrrd").array
    write_volume(Volume(array, Grid.from_steps(array.shape, (1, 1, 1))), table.parent / "0/reference.nrrd")
    assert "different headers" in run_cohort("breast", table, output_directory).failures["a"]


def test_reference_outside_image_is_refused():
    mask = Volume(np.ones((4, 4, 4), bool), Grid.from_steps((4, 4, 4), (1, 1, 1), (500, 0, 0)))
    with pytest.raises(InputError, match="outside the image"):
        score_result(measure_two_balls(), [Segment(1, "", mask)])


def test_limits_of_agreement_match_closed_form():
    differences = compute_differences(np.array([[11.0, 10], [22, 20], [33, 30]]), relative=False)
    assert compute_limits_of_agreement(differences) == pytest.approx((2, 0.04, 3.96))


def test_dice_column_matches_voxel_count(scored_cohort):
    table, output_directory = scored_cohort
    mask = read_labels(output_directory / "a/segmentation.seg.nrrd").array > 0
    reference = read_labels(table.parent / "0/reference.nrrd").array > 0
    scored, unscored = read_column(output_directory / "lesions.csv", "dice")
    assert float(scored) == pytest.approx(2 * (mask & reference).sum() / (mask.sum() + reference.sum()))
    assert unscored == ""


def test_review_page_shows_bland_altman_plots(scored_cohort):
    _, output_directory = scored_cohort
    page = (output_directory / "review.html").read_text(encoding="utf-8")
    for name in ("bland-altman-diameter.png", "bland-altman-volume.png"):
        assert name in page and (output_directory / name).read_bytes().startswith(b"\x89PNG")


def test_changed_reference_is_scored_again_without_segmenting(scored_cohort):
    table, output_directory = scored_cohort
    write_volume(read_labels(output_directory / "a/segmentation.seg.nrrd"), table.parent / "0/reference.nrrd")
    assert run_cohort("breast", table, output_directory).computed == []
    assert read_csv_rows(output_directory / "lesions.csv")[0]["dice"] == "1.0"


@pytest.mark.parametrize("volumes_ml", [(2.1, 4.5), (0.3, 7), (0.05, 900)])
def test_logarithmic_axis_has_several_labels(volumes_ml):
    figure = plot_bland_altman(np.outer(volumes_ml, (1, 1.1)), "Volume", "mL", relative=True)
    figure.draw_without_rendering()
    low, high = (axes := figure.axes[0]).get_xlim()
    labels = axes.get_xticklabels(which="both")
    assert 2 <= sum(bool(text.get_text()) and low <= text.get_position()[0] <= high for text in labels) <= 9
