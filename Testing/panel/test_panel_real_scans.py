"""Real scans through the panel's buttons, then through a saved scene loaded while the module is open."""

from collections import defaultdict

import numpy as np
import pydicom
import pytest
import slicer

import tumorseg
from support.mrml import add_segments, add_volume, export_label_array, reload_scene
from support.panel_cases import create_breast_case, create_liver_case
from tumorseg.measure.agreement import compute_dice
from tumorseg.scene.nodes.exam import add_image

UCSF_BOX_CORNERS_RAS = np.array([-100.4, 3.68, 7.13]) + np.outer([-0.5, 0.5], [0, 91.4, 82.27])
"""Opposite corners of UCSF's analysis box on its middle sagittal slice."""


def group_by_phase(directory):
    """Return the paths of each phase: the n-th image by acquisition time at every slice position."""
    positions = defaultdict(list)
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        positions[tuple(header.ImagePositionPatient)].append((header.AcquisitionTime, path))
    return [[path for _, path in phase] for phase in zip(*map(sorted, positions.values()), strict=True)]


def test_liver_ct_is_segmented_and_restored(real_data, desktop, panel, user, tmp_path):
    directory, page = real_data / "liver" / "ircad-19", panel.liver
    add_volume(desktop.scene, create_liver_case().image, "Other CT")
    ct = desktop.application.GetModuleLogic("Volumes").AddArchetypeVolume(str(directory / "ct.nii.gz"), "CT")
    add_segments(desktop.scene, ct, {"Organ": tumorseg.read_volume(directory / "liver.nii.gz")}, "Organs")
    line = max(
        (prompt.get_extreme_points_ras() for prompt in tumorseg.read_prompts(directory / "line.mrk.json")),
        key=lambda ends: np.linalg.norm(ends[1] - ends[0]),
    )
    user.select_item(page.ui.imageSelector, ct)
    user.select_item(page.ui.liverSelector, "Organs: Organ")
    user.enter_value(page.settings.controls["threshold"], 0.45)
    user.draw_markup(page.placer.ui.lineButton, *line)

    reference = tumorseg.read_volume(directory / "tumor.nii.gz").reorient_like(page.result.exam.grid)
    label = reference.array[tuple(reference.grid.find_nearest_voxel(line.mean(axis=0)))]
    mask = export_label_array(page.result.segmentationNode, ct) != 0
    assert label > 0
    assert compute_dice(mask, reference.array == label) > 0.6
    rows = user.read_table(page.review.lesionTable)

    reload_scene(desktop.scene, tmp_path)
    assert user.read_table(page.review.lesionTable) == rows
    assert page.ui.imageSelector.currentNode().GetName() == "CT"
    assert page.ui.liverSelector.currentText == "Organs: Organ"
    assert page.settings.controls["threshold"].value == 0.45
    assert np.array_equal(
        export_label_array(page.result.segmentationNode, slicer.util.getNode("CT")) != 0, mask
    )


def test_ge_breast_exam_is_segmented_and_restored(real_data, desktop, panel, user, tmp_path):
    directory, page = real_data / "dicom" / "UCSF-BR-08", panel.breast
    add_image(desktop.scene, create_breast_case().image, "Other exam")
    sequence = desktop.dicom.load_sequence(group_by_phase(directory), "GE", labels=(0, 372000, 710000))
    user.select_item(page.phases.ui.sequenceSelector, sequence)
    desktop.view.node.SetOrientationToSagittal()
    user.draw_markup(page.placer.ui.boxButton, *UCSF_BOX_CORNERS_RAS)

    series = tumorseg.read_series(directory)
    (expected,) = tumorseg.segment_breast(series, page.result.record.prompts).lesions
    (lesion,) = page.result.lesions
    assert (page.result.exam.times, page.result.exam.injectionTime) == (series.times_s, series.injection_s)
    assert lesion["volume_ml"] > 10
    for column in ("initial_enhancement_percent", "volume_ml", "ftv_ml"):
        assert lesion[column] == pytest.approx(expected[column], rel=1e-3), column
    tables = (page.phases.ui.phaseTable, page.review.lesionTable, page.review.measureTable)
    contents = [user.read_table(table) for table in tables]

    reload_scene(desktop.scene, tmp_path)
    user.wait_until_idle()
    assert page.ui.form.visible
    assert page.phases.ui.sequenceSelector.currentNode().GetName() == "GE"
    assert [user.read_table(table) for table in tables] == contents
