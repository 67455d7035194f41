"""Segment Editor's side of a scripted effect, over Slicer's real editor logic and undo history.

Relative paths are relative to Slicer's Modules/Loadable/Segmentations/.
"""

import importlib.util
import sys
from pathlib import Path

import slicer
from PySide6 import QtCore, QtWidgets

from host.pythonqt import SlicerObject, unwrap_value, wrap_value
from host.widgets import create_property


def load_source_as_module(name, path):
    """Load a file by path and replace any module called ``name``, as Slicer does for modules and effects."""
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class qSlicerSegmentEditorAbstractEffect(SlicerObject, QtCore.QObject):
    """Forwards to the real ``vtkSlicerSegmentEditorLogic``. The current segment always counts as visible."""

    ModificationModeAdd = slicer.vtkSlicerSegmentEditorLogic.ModificationModeAdd
    name = create_property(str, "name", "")
    title = create_property(str, "title", "")
    showEffectCursorInSliceView = create_property(bool, "showEffectCursorInSliceView", True)

    def addOptionsWidget(self, widget):
        self.frame.layout().addWidget(widget)

    def parameterSetNode(self):
        return self.logic.GetSegmentEditorNode()

    def confirmCurrentSegmentVisible(self):
        return 1

    def saveStateForUndo(self):
        self.logic.SaveStateForUndo()

    def defaultModifierLabelmap(self):
        assert self.logic.ResetModifierLabelmapToDefault()
        return self.logic.GetModifierLabelmap()

    def modifySegmentByLabelmap(self, segmentation, segment_id, labelmap, mode):
        self.logic.ModifySegmentByLabelmap(segmentation, segment_id, labelmap, mode, True, False)


class qSlicerSegmentEditorScriptedEffect(qSlicerSegmentEditorAbstractEffect):
    def setPythonSource(self, source):
        """The module is named after the file's directory, and the class after the file.

        [Slicer: EditorEffects/qSlicerSegmentEditorScriptedEffect.cxx]
        """
        path = Path(source)
        class_name = path.stem if path.stem.endswith("Effect") else f"{path.stem}Effect"
        module = sys.modules.get(path.parent.name)
        if not hasattr(module, class_name):
            module = load_source_as_module(path.parent.name, path)
        self.source = source
        self.python = getattr(module, class_name)(wrap_value(self))
        return True

    def pythonSource(self):
        return self.source

    def self(self):
        return self.python


class AbstractScriptedSegmentEditorEffect:
    def __init__(self, scriptedEffect):
        self.scriptedEffect = scriptedEffect

    def register(self):
        """Keep the first effect of a name. [Slicer: EditorEffects/qSlicerSegmentEditorEffectFactory.cxx]"""
        SegmentEditor.registered_effects.setdefault(self.scriptedEffect.name, self.scriptedEffect)


class SegmentEditor:
    """The members of ``qMRMLSegmentEditorWidget`` that the panel calls, and a user's choice of effect."""

    registered_effects = {}  # noqa: RUF012

    def __init__(self, application):
        scene = application.GetMRMLScene()
        self.logic = slicer.vtkSlicerSegmentEditorLogic()
        self.logic.SetMRMLApplicationLogic(application)
        self.logic.SetMRMLScene(scene)
        self.logic.SetSegmentationHistory(slicer.vtkSegmentationHistory())
        self.logic.SetSegmentEditorNode(scene.AddNewNodeByClass("vtkMRMLSegmentEditorNode"))
        self.effects = []
        self.setSegmentationNode = self.logic.SetSegmentationNode
        self.setCurrentSegmentID = self.logic.SetCurrentSegmentID

    def setSourceVolumeNode(self, volume):
        self.logic.SetSourceVolumeNode(volume)
        segmentation = self.logic.GetSegmentationNode()
        if not self.logic.GetReferenceImageGeometryString():
            segmentation.SetReferenceImageGeometryParameterFromVolumeNode(volume)

    def activate_effect(self, name):
        """Activate a clone. [Slicer: EditorEffects/qSlicerSegmentEditorEffectFactory.h, ``copyEffects``]"""
        effect = unwrap_value(self.registered_effects[name].self().clone())
        effect.logic, effect.frame = self.logic, QtWidgets.QFrame()
        effect.frame.setLayout(QtWidgets.QFormLayout())
        effect.frame.show()
        effect.python.activate()
        self.effects.append(effect)
        return effect

    def deactivate_effects(self):
        """Leave the module. [Slicer: /Modules/Scripted/SegmentEditor/SegmentEditor.py, ``exit``]"""
        for effect in self.effects:
            effect.python.deactivate()
