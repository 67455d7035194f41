"""Functional tumour volume (FTV) in the user's regions, through the library, command line and cohorts."""

import numpy as np
import pydicom
import pytest

import tumorseg
from support.breast_phantoms import (
    GRID,
    create_array_series,
    create_ball_mask,
    create_phantom_exam,
    shift_phases,
)
from support.dicom_files import create_slice_datasets, save_datasets
from support.runs import read_csv_rows
from tumorseg.analysis.breast import measure_kinetics, segment_breast
from tumorseg.cli.main import main
from tumorseg.errors import InputError
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.imaging.prompts import Box, Line, Point
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import NOT_FOUND
from tumorseg.synthetic.samples import create_breast_sample

LESION, SATELLITE = create_ball_mask((-8, 0, 1), 8), create_ball_mask((16, 0, 1), 5)
POINT = Point((-8, 0, 1))
FTV_BOX, OMIT_BOX = Box((0, 0, 1), (56, 30, 30)), Box((16, 0, 1), (16, 16, 16))
LESION_ML, SATELLITE_ML = (mask.sum() * GRID.voxel_volume_mm3 / 1000 for mask in (LESION, SATELLITE))


@pytest.fixture(scope="module")
def series():
    return create_phantom_exam(LESION | SATELLITE, curve=(1.5, 1.3))


@pytest.fixture
def exam_directory(series, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, phase in enumerate(series.phases):
        write_volume(phase, f"phase{index}.nrrd")
    write_volume(Volume(LESION.astype(np.uint8), GRID), "mask.nrrd")
    for name, prompt in (("point", POINT), ("box", FTV_BOX), ("omit", OMIT_BOX)):
        write_markups([prompt], tmp_path / f"{name}.mrk.json")
    return tmp_path


def test_ftv_box_replaces_outline_box(series):
    (lesion,) = segment_breast(series, [POINT], ftv_boxes=[FTV_BOX]).lesions
    assert lesion["ftv_ml"] == pytest.approx(LESION_ML + SATELLITE_ML, rel=0.03)


def test_omit_region_is_not_counted(series):
    (lesion,) = segment_breast(series, [FTV_BOX], ftv_omit=[OMIT_BOX]).lesions
    assert lesion["ftv_ml"] == pytest.approx(LESION_ML, rel=0.03)


def test_box_without_lesion_has_zero_ftv(series):
    (lesion,) = segment_breast(series, [Box((0, 22, 1), (20, 16, 20))]).lesions
    assert (lesion.status, lesion["ftv_ml"]) == (NOT_FOUND, 0)


def test_flat_box_becomes_3d_ftv_box(series):
    (lesion,) = segment_breast(series, [Box((-8, 0, 1), (26, 24, 0))]).lesions
    assert lesion.measurement.ftv_box.size_mm == pytest.approx((26, 24, 26), abs=2)


def test_flat_box_matches_ucsf_analysis(real_data):
    series = tumorseg.read_series(real_data / "dicom" / "UCSF-BR-08")
    (lesion,) = segment_breast(series, [Box((-100.4, 3.68, 7.13), (0, 91.4, 82.27))]).lesions
    assert lesion["ftv_ml"] == pytest.approx(42.17, rel=0.03)


@pytest.mark.parametrize(
    ("region", "message"),
    [(Box((0, 0, 1), (20, 20, 0)), "one slice"), (Box((99, 0, 0), (9, 9, 9)), "outside"), (POINT, "Point")],
)
def test_invalid_ftv_region_is_refused(series, region, message):
    with pytest.raises(InputError, match=message):
        segment_breast(series, [POINT], ftv_omit=[region])


def test_ftv_map_labels_ser_classes():
    ratios = np.array([0.5, 0.95, 1.2, 1.5, 2, 4, -2])
    shape = (3, 3, len(ratios))
    series = create_array_series(
        [np.full(shape, 100), np.full(shape, 200), np.broadcast_to(100 + 100 / ratios, shape)]
    )
    labels = measure_kinetics(series, None, box=Box.from_grid(series.grid)).maps["ftv_ser"].array
    assert labels[1, 1].tolist() == [1, 2, 3, 4, 5, 6, 0]


def test_motion_is_independent_of_prompt_type(series):
    shifted = shift_phases(series, [[1.5, -1, 0], [0, 0, 0], [0, 0, 0]])
    prompts = [POINT, Line((-16, 0, 1), (0, 0, 1)), Box((-10, 3, 1), (28, 36, 30))]
    motions_mm = [segment_breast(shifted, [prompt]).lesions[0]["motion_mm"] for prompt in prompts]
    assert motions_mm == [motions_mm[0]] * 3
    assert motions_mm[0] == pytest.approx(np.hypot(1.5, 1), abs=0.3)


@pytest.mark.parametrize(
    "arguments", [["breast", "--point", "-8,0,1"], ["measure", "--segmentation", "mask.nrrd"]], ids=str
)
def test_commands_take_ftv_regions(exam_directory, arguments):
    regions = ["--ftv-box", "-0.1,0,1,56,30,30", "--ftv-omit", "omit.mrk.json"]
    assert main([arguments[0], "phase*.nrrd", *arguments[1:], *regions, "-o", "out"]) == 0
    (row,) = read_csv_rows(exam_directory / "out" / "lesions.csv")
    assert (row["ftv_box"], float(row["ftv_ml"])) == ("prompt", pytest.approx(LESION_ML, rel=0.03))


def test_cohort_takes_ftv_regions(exam_directory):
    (exam_directory / "cases.csv").write_text(
        "case,images,markups,FTV box,FTV omit\n"
        "a,phase*.nrrd,point.mrk.json,box.mrk.json,\nb,phase*.nrrd,point.mrk.json,box.mrk.json,omit.mrk.json\n"
    )
    assert main(["cohort", "breast", "cases.csv", "-o", "out", "--workers", "1"]) == 0
    volumes_ml = [float(row["ftv_ml"]) for row in read_csv_rows(exam_directory / "out" / "lesions.csv")]
    assert volumes_ml == pytest.approx([LESION_ML + SATELLITE_ML, LESION_ML], rel=0.03)


@pytest.fixture(scope="module")
def dicom_result(tmp_path_factory):
    """The lesion, its SEG, and the items of its SR group by code value."""
    directory, sample = tmp_path_factory.mktemp("dicom"), create_breast_sample()
    window = sample.image.grid.compute_window(sample.prompts[0].get_extreme_points_ras(), 8)
    datasets = [
        dataset
        for phase, time in zip(sample.image.phases, ("100000", "100200", "100430", "100730"), strict=True)
        for dataset in create_slice_datasets(phase.crop(window), 5, "dyn", AcquisitionTime=time)
    ]
    save_datasets(directory / "images", datasets)
    result = segment_breast(tumorseg.read_series(directory / "images"), sample.prompts)
    segmentation, report = map(pydicom.dcmread, tumorseg.write_dicom(result, directory / "images", directory))
    group = report.ContentSequence[-1].ContentSequence[0].ContentSequence
    return (
        result.lesions[0],
        segmentation,
        {item.ConceptNameCodeSequence[0].CodeValue: item for item in group},
    )


def test_report_holds_ftv(dicom_result):
    lesion, _, items = dicom_result
    assert items["FTV"].MeasuredValueSequence[0].NumericValue == pytest.approx(lesion["ftv_ml"])


def test_report_codes_worst_curve(dicom_result):
    assert dicom_result[2]["WORST"].ConceptCodeSequence[0].CodeValue == "130599"


def test_laterality_is_coded_in_segmentation_and_report(dicom_result):
    lesion, segmentation, items = dicom_result
    modifier = segmentation.SegmentSequence[0].AnatomicRegionSequence[0].AnatomicRegionModifierSequence[0]
    site_modifier = items["363698007"].ContentSequence[0].ConceptCodeSequence[0]
    assert (lesion["laterality"], modifier.CodeValue, site_modifier.CodeValue) == ("right", *["24028007"] * 2)


def run_measure(exam_directory, *options):
    assert main(["measure", "phase*.nrrd", *options, "-o", "measured"]) == 0
    return read_csv_rows(exam_directory / "measured" / "lesions.csv")


def test_measure_counts_ftv_box_of_empty_segmentation(exam_directory):
    write_volume(Volume(np.zeros(GRID.shape, np.uint8), GRID), "empty.nrrd")
    options = ("--segmentation", "empty.nrrd", "--ftv-box", "box.mrk.json", "--ftv-omit", "omit.mrk.json")
    (row,) = run_measure(exam_directory, *options)
    assert (row["status"], float(row["ftv_ml"])) == (NOT_FOUND, pytest.approx(LESION_ML, rel=0.03))


@pytest.mark.parametrize("other_prompts", [[], ["--markups", "point.mrk.json"]])
def test_measure_keeps_box_without_lesion_of_result(exam_directory, other_prompts):
    assert main(["breast", "phase*.nrrd", "--box", "0,22,1,20,16,20", *other_prompts, "-o", "out"]) == 0
    rows = run_measure(exam_directory, "--segmentation", "out/segmentation.seg.nrrd")
    expected_rows = read_csv_rows(exam_directory / "out" / "lesions.csv")
    assert [(row["status"], row["ftv_ml"]) for row in rows] == [
        (row["status"], row["ftv_ml"]) for row in expected_rows
    ]


def test_terminal_and_html_report_show_ftv_without_lesion(exam_directory, capsys):
    assert main(["breast", "phase*.nrrd", "--box", "0,22,1,20,16,20", "-o", "out"]) == 0
    header, row = (line.split() for line in capsys.readouterr().out.splitlines()[:2])
    assert (header[-1], row[-1]) == ("ftv_ml", "0")
    assert "functional tumour volume 0 mL" in (exam_directory / "out" / "report.html").read_text()
