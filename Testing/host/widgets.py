"""Stand-ins for the Slicer and CTK widgets that the panel uses, on a real MRML scene."""

import re

import vtk
from PySide6 import QtCore, QtGui, QtWidgets
from PySide6.QtCore import Qt

from host.pythonqt import SlicerObject


def create_property(value_type, name, default, on_change=None):
    """Return a Qt property stored on the instance. ``on_change`` names a method to call after a change."""

    def get_value(self):
        return vars(self).get(f"_{name}", default)

    def set_value(self, value):
        if value != get_value(self):
            vars(self)[f"_{name}"] = value
            if on_change:
                getattr(self, on_change)()

    return QtCore.Property(value_type, get_value, set_value)


def lay_out_row(widget, *children):
    layout = QtWidgets.QHBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    for child in children:
        layout.addWidget(child)


class ctkCollapsibleButton(SlicerObject, QtWidgets.QAbstractButton):
    """Hides its direct children while collapsed. [CTK: Libs/Widgets/ctkCollapsibleButton.cpp, ``collapse``]

    Unlike the real class, expanding also shows a direct child that was hidden explicitly. The panel hides
    no direct child of a section.
    """

    HEADER_PX = 24
    collapsed = create_property(bool, "collapsed", False, "update_children")

    def __init__(self, parent=None):
        super().__init__(parent)
        self.setContentsMargins(0, self.HEADER_PX, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Preferred, QtWidgets.QSizePolicy.Maximum)
        self.clicked.connect(lambda: self.setProperty("collapsed", not self.collapsed))

    def update_children(self):
        for child in self.findChildren(QtWidgets.QWidget, options=Qt.FindDirectChildrenOnly):
            child.setHidden(self.collapsed)
        self.setMaximumHeight(self.HEADER_PX if self.collapsed else 10_000)

    def showEvent(self, event):
        self.update_children()

    def paintEvent(self, event):
        painter = QtGui.QPainter(self)
        option = QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect = QtCore.QRect(0, 0, self.width(), self.HEADER_PX)
        self.style().drawControl(QtWidgets.QStyle.CE_PushButtonBevel, option, painter, self)
        arrow = (
            "\N{BLACK RIGHT-POINTING SMALL TRIANGLE}"
            if self.collapsed
            else "\N{BLACK DOWN-POINTING SMALL TRIANGLE}"
        )
        painter.drawText(option.rect.adjusted(8, 0, 0, 0), Qt.AlignVCenter, f"{arrow}  {self.text()}")


class ctkPathLineEdit(SlicerObject, QtWidgets.QWidget):
    """``currentPath`` is the text of a child ``QLineEdit``. [CTK: Libs/Widgets/ctkPathLineEdit.cpp]"""

    Dirs, Files, AdjustToMinimumContentsLength = 1, 2, 2
    sizeAdjustPolicy = create_property(int, "sizeAdjustPolicy", 1)
    filters = create_property(int, "filters", Dirs | Files)
    nameFilters = create_property("QStringList", "nameFilters", [])
    showHistoryButton = create_property(bool, "showHistoryButton", True)
    currentPath = QtCore.Property(
        str, lambda self: self.line_edit.text(), lambda self, path: self.line_edit.setText(path)
    )

    def __init__(self, parent=None):
        super().__init__(parent)
        self.line_edit = QtWidgets.QLineEdit()
        self.line_edit.textChanged.connect(self.emit_if_valid)
        lay_out_row(self, self.line_edit, QtWidgets.QToolButton(text="..."))

    def emit_if_valid(self, text):
        """Signal only non-empty text that matches a name filter, case-sensitively.

        [CTK: ctkPathLineEdit.cpp, ``updateHasValidInput``; Libs/Core/ctkUtils.cpp, ``nameFiltersToRegExp``]
        """
        extensions = re.findall(r"\*\.(\w+)", " ".join(self.nameFilters))
        if re.fullmatch("|".join(rf".*\.{extension}?" for extension in extensions) or ".+", text):
            self.emit_signal("currentPathChanged(QString)", text)


class qMRMLNodeComboBox(SlicerObject, QtWidgets.QWidget):
    """A node selector. [Slicer: Libs/MRML/Widgets/qMRMLNodeComboBox.cxx and qMRMLSceneModel.cxx]"""

    observer_tags = []  # noqa: RUF012
    """Observers of the scene, which outlives the widgets. ``Desktop.close`` removes them."""
    nodeTypes = create_property("QStringList", "nodeTypes", [], "rebuild_rows")
    noneEnabled = create_property(bool, "noneEnabled", False, "rebuild_rows")
    noneDisplay = create_property(str, "noneDisplay", "None", "update_text")
    showChildNodeTypes = create_property(bool, "showChildNodeTypes", True, "rebuild_rows")
    addEnabled = create_property(bool, "addEnabled", True)
    removeEnabled = create_property(bool, "removeEnabled", True)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.scene, self.nodes, self.current_node = None, [], None
        self.combo_box = QtWidgets.QComboBox()
        self.combo_box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.combo_box.setSizePolicy(QtWidgets.QSizePolicy.Expanding, QtWidgets.QSizePolicy.Fixed)
        lay_out_row(self, self.combo_box)

    def setMRMLScene(self, scene):
        """Observe with the priorities of ``qMRMLSceneModel::setMRMLScene``."""

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def on_node_added(caller, event, node):
            self.insert_row(node)

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def on_node_about_to_be_removed(caller, event, node):
            if not scene.IsClosing():
                self.remove_row(node)

        self.scene = scene
        self.observer_tags += [
            scene.AddObserver(scene.NodeAddedEvent, on_node_added, 10.0),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, on_node_about_to_be_removed, -10.0),
            # The real priority is 0. -1 gives the worst real order: after the panel's default observers.
            scene.AddObserver(scene.EndImportEvent, lambda *_: self.rebuild_rows(), -1.0),
            scene.AddObserver(scene.EndCloseEvent, lambda *_: self.rebuild_rows(), -1.0),
        ]
        self.rebuild_rows()

    def accepts_node(self, node):
        if node.GetHideFromEditors():
            return False
        if self.showChildNodeTypes:
            return any(map(node.IsA, self.nodeTypes))
        return node.GetClassName() in self.nodeTypes

    def insert_row(self, node):
        """``QComboBox`` selects a row inserted into an empty list; 'None' and action items prevent that."""
        if self.accepts_node(node) and node not in self.nodes:
            self.nodes.append(node)
            if len(self.nodes) == 1 and not (self.noneEnabled or self.addEnabled or self.removeEnabled):
                self.select_node(node)

    def remove_row(self, node):
        """``QComboBox`` moves from a removed current row to the next row, or else to the last."""
        if node in self.nodes:
            index = self.nodes.index(node)
            self.nodes.remove(node)
            if node is self.current_node:
                self.select_node(self.nodes[min(index, len(self.nodes) - 1)] if self.nodes else None)

    def rebuild_rows(self):
        """Remove and insert all rows, which loses the selection: ``qMRMLSceneModel::updateScene``."""
        self.nodes = []
        self.select_node(None)
        for node in list(self.scene.GetNodes()) if self.scene else ():
            self.insert_row(node)

    def select_node(self, node):
        is_changed, self.current_node = node is not self.current_node, node
        self.update_text()
        if is_changed:
            self.emit_signal("currentNodeChanged(vtkMRMLNode*)", node)

    def get_text(self):
        if self.current_node:
            return self.current_node.GetName()
        return self.noneDisplay if self.noneEnabled else "Select a node"

    def update_text(self):
        self.combo_box.clear()
        self.combo_box.addItem(self.get_text())

    def currentNode(self):
        return self.current_node

    def setCurrentNode(self, node):
        """An unlisted node clears the selection. A listed one is selected by a synthetic key press, which
        also emits ``nodeActivated``: ``setCurrentNodeIDInternal``.
        """
        if node not in self.nodes:
            self.select_node(None)
        elif node is not self.current_node:
            self.activate_node(node)

    def activate_node(self, node):
        """Select ``node`` as a user does in the pop-up list."""
        assert node in self.nodes, f"{self.objectName()} does not list {node.GetName()}"
        self.select_node(node)
        self.emit_signal("nodeActivated(vtkMRMLNode*)", node)


class qMRMLCheckableNodeComboBox(qMRMLNodeComboBox):
    """Check states belong to the rows. [Slicer: Libs/MRML/Widgets/qMRMLCheckableNodeComboBox.cxx]"""

    checked_nodes = frozenset()

    def checkedNodes(self):
        return [node for node in self.nodes if node in self.checked_nodes]

    def check(self, node):
        self.set_checked_nodes(self.checked_nodes | ({node} & set(self.nodes)))

    def uncheck(self, node):
        self.set_checked_nodes(self.checked_nodes - {node})

    def rebuild_rows(self):
        """Rebuilt rows are unchecked. As the worst case, the signal is emitted unconditionally."""
        self.checked_nodes = frozenset()
        super().rebuild_rows()
        self.emit_signal("checkedNodesChanged()")

    def set_checked_nodes(self, nodes):
        is_changed, self.checked_nodes = nodes != self.checked_nodes, nodes
        self.update_text()
        if is_changed:
            self.emit_signal("checkedNodesChanged()")

    def get_text(self):
        return ", ".join(node.GetName() for node in self.checkedNodes()) or "None"


WIDGET_CLASSES = {
    cls.__name__: cls
    for cls in (ctkCollapsibleButton, ctkPathLineEdit, qMRMLCheckableNodeComboBox, qMRMLNodeComboBox)
}
