"""Follow-up, agreement, training, risk and cohorts, from nodes."""

import numpy as np
import pytest

import tumorseg
from support import dicom_files, visits
from support.mrml import add_segments, add_volume, export_label_array, paint_segment, snapshot_scene
from support.runs import read_csv_rows
from tumorseg import InputError, Volume
from tumorseg.analysis.risk import add_risk
from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.files.tables import write_rows
from tumorseg.measure.agreement import compute_dice
from tumorseg.risk.settings import RiskSettings
from tumorseg.scene import Outlined
from tumorseg.scene.nodes.exam import add_image
from tumorseg.study.breast.simulation import simulate_exam


def test_follow_up_uses_the_segments_as_they_are_now(logic, scene, tmp_path):
    scans = [visits.create_ball_visit({1: (visits.A, diameter)}) for diameter in (30, 18)]
    results = []
    for scan in scans:
        node = add_volume(scene, scan.image)
        results.append(logic.measure(node, add_segments(scene, node, {"Met": scan.outlines[1]})))
    report = logic.followUp(results, aligned=True)
    expected = tumorseg.follow_up(scans, aligned=True).table.records()
    assert [row["sum_of_diameters_mm"] for row in report.value.table.records()] == pytest.approx(
        [row["sum_of_diameters_mm"] for row in expected]
    )
    assert report.tableNode.GetTable().GetColumnByName("response").GetValue(1) == "PR"
    assert report.chartNode.GetNthPlotSeriesNode(0).GetTableNode() is report.tableNode
    lines = [node for node in report.nodes if node.IsA("vtkMRMLMarkupsLineNode")]
    assert [line.GetLineLengthWorld() for line in lines] == pytest.approx([30, 18], abs=2)

    items, nodes = snapshot_scene(scene)
    grown = visits.create_ball_visit({1: (visits.A, 40)}).outlines[1]
    paint_segment(results[1].segmentationNode, results[1].lesions[0].segmentId, grown)
    report = logic.followUp(results, aligned=True, into=report)
    assert report.value.table.records()[1]["response"] == "PD"
    assert (snapshot_scene(scene)[0], len(snapshot_scene(scene)[1])) == (items, len(nodes))
    assert (
        read_csv_rows(logic.exportFollowUp(report, tmp_path / "out") / "response.csv")[1]["response"] == "PD"
    )
    with pytest.raises(InputError, match="same result"):
        logic.followUp([results[0], results[0]])


def test_compare(logic, scene, ct, liver):
    truth = Volume(liver.reference.array == 1, liver.image.grid)
    shifted = Volume(np.roll(truth.array, 3, axis=2), truth.grid)
    reference = add_segments(scene, ct, {"Liver": liver.liver_mask, "Met": truth})
    report = logic.compare(add_segments(scene, ct, {"Mine": shifted}), reference, referenceIds=["Met"])
    overlap = 2 * (truth.array & shifted.array).sum() / (2 * truth.array.sum())
    assert report.tableNode.GetTable().GetColumnByName("dice").GetValue(0) == pytest.approx(overlap)


def test_export_as_dicom_refers_to_the_source(logic, scene, tmp_path):
    scan = visits.create_ball_visit({1: (visits.A, 20)})
    dicom_files.save_datasets(
        tmp_path / "source", dicom_files.create_slice_datasets(scan.image, modality="CT")
    )
    ct = logic.loadImage(tmp_path / "source").volumeNode
    result = logic.segmentLiver(
        ct, [tumorseg.Point(visits.A)], settings=tumorseg.LiverSettings(always_outline=True)
    )
    output_directory = logic.export(result, tmp_path / "out", dicomSource=tmp_path / "source")
    written = tumorseg.read_labels(output_directory / "dicom").resample_mask(result.exam.grid)
    assert written.any() and np.array_equal(written, export_label_array(result.segmentationNode, ct))


def test_training_from_outlines_in_the_scene(logic, scene, phases, breast, tmp_path):
    cases = []
    for seed in range(2):
        case = simulate_exam(seed, post_phases=3, radius_mm=8)
        exam = add_image(scene, case.series, "Case")
        cases.append(Outlined(exam, add_segments(scene, exam.volumeNode, {"Tumour": case.reference})))
    settings = BreastTrainingSettings(preset="published", folds=2, components=2)
    path = logic.train("breast", cases, tmp_path / "own.npz", settings=settings)
    with pytest.raises(InputError, match="exists already"):
        logic.train("breast", cases, path)
    result = logic.segmentBreast(exam, [case.box], model=path)
    assert (
        compute_dice(
            export_label_array(result.segmentationNode, exam.volumeNode) != 0,
            case.reference.resample_mask(case.series.grid),
        )
        > 0.6
    )
    expected = tumorseg.segment_breast(case.series, [case.box], model=path)
    assert result.table.records() == expected.table.records()


def test_risk_is_added_and_follows_later_runs(logic, phases, breast, tmp_path):
    series, box = breast
    rng = np.random.default_rng(0)
    rows = [(n, 10 + 25 * (n % 2), 3 + 3 * (n % 2) + rng.normal()) for n in range(20)]
    write_rows(["case", "score", "volume_ml"], rows, tmp_path / "features.csv")
    model = logic.train(
        "risk", tmp_path / "features.csv", tmp_path / "risk.npz", settings=RiskSettings(permutations=0)
    )
    expected = add_risk(tumorseg.segment_breast(series, [box]), model).table.records()
    result = logic.segmentBreast(phases, [box], times=series.times_s)
    added = expected[0].keys() - result.lesions[0].values.keys()
    assert added and logic.measureAgain(result, riskModel=model).table.records() == expected
    assert logic.measureAgain(result).notes == add_risk(tumorseg.segment_breast(series, [box]), model).notes
    assert added <= logic.correct(result, exclude=[box.centre_ras]).lesions[0].values.keys()
    assert (
        logic.segmentBreast(phases, [box], times=series.times_s, riskModel=model).table.records() == expected
    )


def test_a_cohort_case_opens_for_review_and_is_never_replaced(logic, breast, tmp_path):
    series, box = breast
    for n, phase in enumerate(series.phases):
        write_volume(phase, tmp_path / f"phase{n}.nrrd")
    write_markups((box,), tmp_path / "box.mrk.json")
    write_rows(
        ["case", "images", "markups"], [["007", "phase*.nrrd", "box.mrk.json"]], tmp_path / "cases.csv"
    )
    run = logic.runCohort("breast", tmp_path / "cases.csv", tmp_path / "out", workers=1)
    assert run.computed == ["007"]
    result = logic.openResult(logic.cohortCases(tmp_path / "out")["007"])
    before = export_label_array(result.segmentationNode, result.volumeNode)
    assert before.any() and result.lesions[0]["volume_ml"] == float(
        read_csv_rows(run.lesions_path)[0]["volume_ml"]
    )
    logic.segmentBreast(result.exam, [box], settings=tumorseg.BreastSettings(threshold=0.1), into=result)
    assert np.array_equal(export_label_array(result.segmentationNode, result.volumeNode), before)
    assert [lesion.status for lesion in result.lesions] == ["ok", "same as lesion 1"]
