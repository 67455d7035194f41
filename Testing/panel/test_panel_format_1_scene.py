"""A scene saved by release 0.1.0 brings back the panel's state."""

from support.baselines import REGRESSION_DIRECTORY


def test_released_scene_restores_selections_and_settings(desktop, panel, user):
    assert desktop.scene.ReadFromMRB(str(REGRESSION_DIRECTORY / "format_1" / "scene.mrb"))
    user.wait_until_idle()
    page = panel.liver
    assert page.ui.imageSelector.currentNode().GetName() == "CT"
    assert page.ui.liverSelector.currentText.startswith("Organs: ")
    assert page.settings.controls["threshold"].value == 0.4
    assert panel.cohort.ui.workersSpinBox.value == 3
    assert [row[0] for row in user.read_table(page.review.lesionTable)] == ["1", "2", "4"]
