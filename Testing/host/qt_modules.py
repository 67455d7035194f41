"""The ``qt`` and ``ctk`` modules of desktop Slicer."""

from types import ModuleType

from PySide6 import QtCore, QtGui, QtUiTools, QtWidgets

from host import widgets
from host.pythonqt import ClassProxy, create_slot

INTERNAL_PROPERTY_PREFIXES = ("_", "leftMargin", "topMargin", "rightMargin", "bottomMargin")
"""Dynamic properties that ``QUiLoader`` itself creates."""


class StrictUiLoader(QtUiTools.QUiLoader):
    """Stricter: raises for the unknown classes and misspelt properties that ``QUiLoader`` accepts."""

    def createWidget(self, name, parent=None, objectName=""):
        if name in widgets.WIDGET_CLASSES:
            widget = widgets.WIDGET_CLASSES[name](parent)
            widget.setObjectName(objectName)
            self.created_widgets.append(widget)
            return widget
        if not hasattr(QtWidgets, name):
            self.errors.append(f"unknown class {name}")
        return super().createWidget(name, parent, objectName)

    def load(self, file):
        self.errors, self.created_widgets = [], []
        form = super().load(file)
        for child in [form, *form.findChildren(QtCore.QObject)]:
            names = [bytes(name.data()).decode() for name in child.dynamicPropertyNames()]
            self.errors += [
                f"unknown property {name}"
                for name in names
                if not name.startswith(INTERNAL_PROPERTY_PREFIXES)
            ]
        if self.errors:
            raise ValueError(f"{file.fileName()}: {', '.join(self.errors)}")
        return form


def get_qt_application():
    return QtWidgets.QApplication.instance() or QtWidgets.QApplication(["", "-platform", "offscreen"])


def create_module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _get_qt_member(name):
    for source in (QtCore, QtGui, QtWidgets):
        if not name.startswith("_") and hasattr(source, name):
            return vars(qt).setdefault(name, ClassProxy(getattr(source, name)))
    raise AttributeError(name)


def _start_single_shot(delay_ms, function):
    QtCore.QTimer.singleShot(delay_ms, create_slot(function))


qt = create_module(
    "qt",
    __getattr__=_get_qt_member,
    QUiLoader=ClassProxy(StrictUiLoader),
    QTimer=ClassProxy(QtCore.QTimer, singleShot=_start_single_shot),
)
ctk = create_module("ctk", ctkPathLineEdit=ClassProxy(widgets.ctkPathLineEdit))
