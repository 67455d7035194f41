"""Start-up, first use, the forms and the self-test."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from PySide6 import QtWidgets

from host.desktop import MODULE_FILE, PANEL_WIDTH_PX
from host.pythonqt import SlicerObject, unwrap_value

FRESH_START = """
import sys, pytest
sys.path[:0] = {paths!r}
from host.desktop import Desktop
from host.user import User
missing = ("sklearn", "skimage", "matplotlib", "jinja2", "tqdm", "openpyxl")
for name in list(sys.modules):  # the stand-in's own imports must not hide the module's
    if name.split(".")[0] in (*missing, "tumorseg", "scipy", "SimpleITK", "pydicom"):
        del sys.modules[name]
sys.modules.update(dict.fromkeys(missing))
def loaded(): return set(name for name, module in sys.modules.items() if module)
before = loaded()
desktop = Desktop(pytest.MonkeyPatch())
print(*sorted(loaded() - before))
desktop.packaging.missing_packages.add("scikit-learn")
desktop.select_module("TumorSegExtension")
panel = desktop.widget.panel
user = User(desktop, panel.session)
for page in panel.pages:
    user.reveal_widget(page.ui.form)
assert panel.ui.installBanner.visible and not user.message
desktop.get_module_widget("SegmentEditor").editor.activate_effect("Tumour outline")
user.wait_until_idle()
desktop.close()
"""


def test_module_opens_without_heavy_packages():
    paths = [str(Path(__file__).parents[1]), str(MODULE_FILE.parent / "Logic")]
    process = subprocess.run(
        [sys.executable, "-c", FRESH_START.format(paths=paths)], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    started = set(process.stdout.split())
    assert {name for name in started if name.startswith("TumorSegExtensionLib.")} == {
        "TumorSegExtensionLib.resources"
    }
    assert not {name.split(".")[0] for name in started} & {"tumorseg", "scipy", "SimpleITK", "pydicom"}


@pytest.fixture
def missing_package(desktop, panel):
    from TumorSegExtensionLib import packages

    desktop.packaging.missing_packages = {"scikit-learn"}
    packages.has_required_packages.cache_clear()
    panel.session.request_refresh()
    yield
    packages.has_required_packages.cache_clear()


def test_declined_installation_prevents_action(desktop, panel, user, ct, missing_package):
    desktop.packaging.user_accepts = False
    user.click_button(panel.liver.placer.ui.lineButton)
    assert "scikit-learn. Click Install" in user.message
    assert not panel.liver.placer.ui.lineButton.checked


def test_install_button_asks_once_and_hides_banner(desktop, panel, user, missing_package):
    user.click_button(panel.ui.installButton)
    assert not panel.ui.installBanner.visible
    assert desktop.packaging.prompt_count == 1


def test_radiomics_setting_asks_for_optional_package(desktop, panel, user, ct):
    desktop.packaging.missing_packages, desktop.packaging.user_accepts = {"mirp"}, False
    user.click_button(panel.liver.settings.controls["radiomics"])
    user.click_button(panel.liver.advanced.outlineButton)
    assert desktop.packaging.prompt_count == 1
    assert "mirp" in user.message


def test_every_control_has_a_tooltip(desktop, panel):
    control_classes = (
        QtWidgets.QAbstractButton,
        QtWidgets.QComboBox,
        QtWidgets.QAbstractSpinBox,
        QtWidgets.QLineEdit,
    )
    named = [w for w in desktop.frame.findChildren(QtWidgets.QWidget) if w.objectName()[:1].islower()]
    controls = [w for w in named if isinstance(w, (*control_classes, QtWidgets.QTableWidget, SlicerObject))]
    assert len(controls) > 80
    assert [
        w.objectName() for w in controls if not w.toolTip() and not w.objectName().startswith("qt_")
    ] == []


def test_pages_fit_panel_width(desktop, panel, user):
    for page in panel.pages:
        for child in unwrap_value(page.ui.form).findChildren(QtWidgets.QWidget):
            if hasattr(child, "update_children"):
                child.setProperty("collapsed", False)
            elif child.objectName() in vars(page.ui) or child.objectName() == "review":
                child.show()
        user.reveal_widget(page.ui.form)
        assert desktop.frame.minimumSizeHint().width() <= PANEL_WIDTH_PX, type(page).__name__


def test_controls_match_setting_definitions(panel):
    for form in (panel.liver.settings, panel.breast.settings, *panel.train.settings.values()):
        settings_class = type(form.get_settings())
        assert asdict(form.get_settings()) == asdict(settings_class())
        for name, setting in settings_class.get_definitions().items():
            control = form.controls[name]
            assert control.toolTip == setting.help
            if setting.limits:
                assert (control.minimum, control.maximum) == pytest.approx(setting.limits)


def test_module_exports_logic_class(desktop):
    from tumorseg.scene import TumorSegExtensionLogic

    assert desktop.module.TumorSegExtensionLogic is TumorSegExtensionLogic


def test_self_test_leaves_both_samples_reviewable(desktop, panel, user):
    desktop.module.TumorSegExtensionTest().runTest()
    assert [result.organ for result in panel.session.logic.results()] == ["liver", "breast"]

    liver, breast = desktop.widget.logic.results()
    user.click_row(panel.liver.review.lesionTable, 0)
    assert desktop.view.logic.GetSliceCompositeNode().GetBackgroundVolumeID() == liver.volumeNode.GetID()
    assert [bool(result.segmentationNode.GetDisplayVisibility()) for result in (liver, breast)] == [
        True,
        False,
    ]
