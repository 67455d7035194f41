"""The modules and objects that only desktop Slicer has, installed for the duration of one test."""

import sys
import time
import unittest
from functools import cache
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import slicer
import vtk
from packaging.requirements import Requirement
from PySide6 import QtWidgets

from host import editor, pythonqt, widgets
from host.dicom import DicomDatabase
from host.pythonqt import ClassProxy, wrap_value
from host.qt_modules import create_module, ctk, get_qt_application, qt
from host.views import SliceView
from tumorseg.scene.host import get_application_logic

MODULE_FILE = Path(__file__).parents[2] / "TumorSegExtension" / "TumorSegExtension.py"
MODULE_LOGIC_NAMES = ("Markups", "Plots", "Tables", "Segmentations", "Volumes", "Sequences", "Colors")
PANEL_WIDTH_PX = 400
TIMEOUT_S = 300
IDLE_ITERATIONS = 4
"""Event loop iterations without work after which chains of zero-delay timers have ended."""

get_slice_view = cache(SliceView)
"""One view for all tests, because a discarded view would keep observing the scene."""


class qSlicerScriptedLoadableModule:
    """The writable properties of the C++ module object."""

    __slots__ = ("acknowledgementText", "categories", "contributors", "dependencies", "helpText", "title")


class ScriptedLoadableModule:
    """This and the next two classes: [Slicer: Base/Python/slicer/ScriptedLoadableModule.py]"""

    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.app.processEvents()


class Packaging:
    """``slicer.packaging``, with a simulated user and simulated missing packages."""

    def __init__(self):
        self.missing_packages, self.user_accepts, self.prompt_count = set(), True, 0

    def load_requirements(self, path):
        lines = map(str.strip, Path(path).read_text().splitlines())
        return [Requirement(line) for line in lines if line and line[0] not in "#-"]

    def pip_check(self, requirements):
        return all(
            requirement.name not in self.missing_packages
            and metadata.version(requirement.name) in requirement.specifier
            for requirement in requirements
        )

    def pip_ensure(self, requirements, *, requester=None):
        self.prompt_count += 1
        if not self.user_accepts:
            raise RuntimeError("User declined package installation")
        self.missing_packages.clear()


class Desktop:
    """Slicer with one slice view and the module loaded.

    Args:
        monkeypatch: The ``pytest.MonkeyPatch`` that installs the stand-ins.
        window: A render window for screenshots, or None.
        after_startup: Load the module as the Extension Wizard does, when ``startupCompleted()`` is over.
    """

    def __init__(self, monkeypatch, window=None, *, after_startup=False):
        self.qt_application = get_qt_application()
        self.application = get_application_logic("desktop")
        self.scene = self.application.GetMRMLScene()
        self.scene.Clear()
        self.view = get_slice_view(self.application, window)
        self.view.reset_geometry()
        self.layout = self.scene.AddNewNodeByClass("vtkMRMLLayoutNode")
        self.packaging, self.dicom = Packaging(), DicomDatabase(self.application)
        self.dialog_answers, self.opened_urls, self.application_slots = [], [], {}
        self.current_module = self.widget = self.editor = None
        self._install_application(monkeypatch)
        self._install_modules(monkeypatch)
        self._install_dialogs(monkeypatch)
        self._load_module()
        if not after_startup and "startupCompleted()" in self.application_slots:
            self.application_slots["startupCompleted()"]()

    def _load_module(self):
        """Instantiate the module class, then call its optional ``setup`` once its dependencies are loaded.

        [Slicer: Base/QTCore/qSlicerModuleFactoryManager.cxx, ``loadModule``;
        Base/QTGUI/qSlicerScriptedLoadableModule.cxx, ``setup``]
        """
        self.module = editor.load_source_as_module("TumorSegExtension", MODULE_FILE)
        instance = self.module.TumorSegExtension(qSlicerScriptedLoadableModule())
        if hasattr(instance, "setup"):
            instance.setup()

    def _install_application(self, monkeypatch):
        slice_logics = vtk.vtkCollection()
        slice_logics.AddItem(self.view.logic)
        modules = {
            name.lower(): SimpleNamespace(logic=lambda name=name: self.application.GetModuleLogic(name))
            for name in MODULE_LOGIC_NAMES
        }
        for name, member in {
            "mrmlScene": self.scene,
            "modules": SimpleNamespace(**modules),
            "app": SimpleNamespace(
                applicationLogic=lambda: self.application,
                layoutManager=lambda: SimpleNamespace(mrmlSliceLogics=lambda: slice_logics),
                connect=self.application_slots.__setitem__,
                processEvents=self.qt_application.processEvents,
            ),
            "qSlicerSegmentEditorAbstractEffect": ClassProxy(editor.qSlicerSegmentEditorAbstractEffect),
            "packaging": self.packaging,
            "dicomDatabase": self.dicom,
        }.items():
            monkeypatch.setattr(slicer, name, member, raising=False)
        # VTK prints an observer's exception through this hook and continues.
        monkeypatch.setattr(sys, "excepthook", lambda _, error, trace: pythonqt.slot_errors.append(error))
        monkeypatch.setattr(editor.SegmentEditor, "registered_effects", {})
        monkeypatch.setattr(slicer.util, "mainWindow", lambda: None)
        monkeypatch.setattr(slicer.util, "selectModule", self.select_module)
        monkeypatch.setattr(slicer.util, "getModuleWidget", self.get_module_widget)

    def _install_modules(self, monkeypatch):
        bases = (ScriptedLoadableModule, ScriptedLoadableModuleWidget, ScriptedLoadableModuleTest)
        for module in (
            qt,
            ctk,
            create_module("slicer.packaging"),
            create_module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text),
            create_module("slicer.ScriptedLoadableModule", **{base.__name__: base for base in bases}),
            create_module(
                "qSlicerSegmentationsEditorEffectsPythonQt",
                qSlicerSegmentEditorScriptedEffect=ClassProxy(editor.qSlicerSegmentEditorScriptedEffect),
            ),
            create_module(
                "SegmentEditorEffects",
                AbstractScriptedSegmentEditorEffect=editor.AbstractScriptedSegmentEditorEffect,
            ),
        ):
            monkeypatch.setitem(sys.modules, module.__name__, module)
        monkeypatch.syspath_prepend(MODULE_FILE.parent)

    def _install_dialogs(self, monkeypatch):
        monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda text: self.dialog_answers.pop(0))
        file_dialog = SimpleNamespace(
            getExistingDirectory=lambda parent, caption, directory: str(self.dialog_answers.pop(0)),
            getSaveFileName=lambda parent, caption, name, filters: str(self.dialog_answers.pop(0)),
        )
        monkeypatch.setattr(qt, "QFileDialog", file_dialog)
        monkeypatch.setattr(qt, "QDesktopServices", SimpleNamespace(openUrl=self.opened_urls.append))

    def get_module_widget(self, name):
        """Create the widget on first use, hidden and not entered. [Slicer: Base/Python/slicer/util.py]"""
        if name == "SegmentEditor":
            self.editor = self.editor or editor.SegmentEditor(self.application)
            return SimpleNamespace(editor=self.editor)
        assert name == "TumorSegExtension"
        if not self.widget:
            self.frame = QtWidgets.QWidget()
            self.frame.setLayout(QtWidgets.QVBoxLayout())
            self.frame.layout().setContentsMargins(4, 4, 4, 4)
            self.widget = self.module.TumorSegExtensionWidget(wrap_value(self.frame))
            self.widget.setup()
            self.frame.resize(PANEL_WIDTH_PX, 900)
        return self.widget

    def select_module(self, name):
        """Exit and hide the current module, then show and enter ``name``.

        [Slicer: Base/QTGUI/qSlicerModulePanel.cxx, ``removeModule`` and ``addModule``]
        """
        if self.current_module == "TumorSegExtension":
            self.widget.exit()
            self.frame.hide()
        elif self.editor:
            self.editor.deactivate_effects()
        self.current_module, widget = name, self.get_module_widget(name)
        if name == "TumorSegExtension":
            self.frame.show()
            widget.enter()

    def wait_until_idle(self, is_busy=lambda: False):
        """Run the event loop until ``is_busy`` stays false. An exception from a slot is raised here."""
        deadline, idle_count = time.monotonic() + TIMEOUT_S, 0
        while idle_count < IDLE_ITERATIONS:
            self.qt_application.processEvents()
            idle_count = 0 if is_busy() else idle_count + 1
            if pythonqt.slot_errors:
                raise pythonqt.slot_errors.pop()
            assert time.monotonic() < deadline, f"still busy after {TIMEOUT_S} s"

    def close(self):
        if self.widget:
            self.widget.cleanup()
        for effect in self.editor.effects if self.editor else ():
            effect.python.cleanup()
        while widgets.qMRMLNodeComboBox.observer_tags:
            self.scene.RemoveObserver(widgets.qMRMLNodeComboBox.observer_tags.pop())
        self.scene.Clear()
        self.wait_until_idle()
