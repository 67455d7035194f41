"""Settings and selections, stored in one parameter node so that they are saved with the scene."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import slicer
from slicer.util import VTKObservationMixin

from TumorSegExtensionLib.resources import Node, Widget, find_descendants

SINGLETON_TAG = "TumorSegExtension"
NODE_CLASS = "vtkMRMLScriptedModuleNode"
OBSERVER_PRIORITY = 100.0
"""Above that of the node selectors' scene observers; its negative is below it."""


class SceneState(VTKObservationMixin):
    """JSON values and node references by key, and the widgets that are bound to them.

    Keys are stored in users' scenes, so they must not be renamed. A key names a value and, independently,
    a list of nodes.

    Args:
        on_change: Called after a change of the state.

    Attributes:
        is_active: Whether the widgets are shown. Hidden node selectors also change, but that is not stored.
    """

    def __init__(self, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.is_active = False
        self._on_change = on_change
        self._is_suspended = False
        self._restore_functions: dict[str, Callable[[], None]] = {}
        # Node selectors rebuild during these events, when IsImporting and IsClosing are already false.
        scene = slicer.mrmlScene
        for event in (scene.EndCloseEvent, scene.EndImportEvent):
            self.addObserver(scene, event, self._suspend_bindings, priority=OBSERVER_PRIORITY)
            self.addObserver(scene, event, self._resume_bindings, priority=-OBSERVER_PRIORITY)

    @property
    def accepts_input(self) -> bool:
        """Whether a widget's signal can come from the user, and not from a scene update or a restore."""
        scene = slicer.mrmlScene
        return self.is_active and not (self._is_suspended or scene.IsImporting() or scene.IsClosing())

    def get_value(self, key: str, default: Any = None) -> Any:
        """Return the value stored under ``key``, or ``default``."""
        node = _find_parameter_node()
        text = node.GetParameter(key) if node else ""
        return json.loads(text) if text else default

    def set_value(self, key: str, value: Any) -> None:
        """Store the JSON-serialisable ``value`` under ``key``."""
        if value != self.get_value(key):
            _ensure_parameter_node().SetParameter(key, json.dumps(value))
            self._on_change()

    def get_nodes(self, key: str) -> list[Node]:
        """Return the nodes referenced under ``key`` that are in the scene."""
        parameter_node = _find_parameter_node()
        count = parameter_node.GetNumberOfNodeReferences(key) if parameter_node else 0
        return [node for index in range(count) if (node := parameter_node.GetNthNodeReference(key, index))]

    def set_nodes(self, key: str, nodes: Sequence[Node]) -> None:
        """Reference ``nodes`` under ``key``. None entries are skipped."""
        nodes = [node for node in nodes if node]
        if nodes != self.get_nodes(key):
            parameter_node = _ensure_parameter_node()
            parameter_node.RemoveNodeReferenceIDs(key)
            for node in nodes:
                parameter_node.AddNodeReferenceID(key, node.GetID())
        self._on_change()

    def select_nodes(self, key: str, nodes: Sequence[Node]) -> None:
        """Store ``nodes`` and show them in the selector bound to ``key``.

        Use this instead of ``setCurrentNode``, which emits the same signals as a user's selection.
        """
        self.set_nodes(key, nodes)
        self.restore_widgets(key)

    def bind_property(self, key: str, widget: Widget, property_name: str, signal: str) -> None:
        """Store a widget's property whenever it changes.

        Args:
            key: State key.
            widget: The widget. The property's current value becomes the default.
            property_name: Name of a Qt property with a JSON-serialisable value.
            signal: Full signature of the property's change signal.
        """
        default = getattr(widget, property_name)
        self._connect_input(widget, signal, lambda: self.set_value(key, getattr(widget, property_name)))
        self._restore_functions[key] = lambda: setattr(widget, property_name, self.get_value(key, default))

    def bind_path_edit(self, key: str, path_edit: Widget) -> None:
        """Store the text of a ``ctkPathLineEdit`` under ``key``."""
        # currentPathChanged is not emitted for text that fails the name filter, such as an empty path.
        (line_edit,) = [child for child in find_descendants(path_edit) if child.className() == "QLineEdit"]
        self.bind_property(key, line_edit, "text", "textChanged(QString)")

    def bind_combo_box(self, key: str, combo_box: Widget) -> None:
        """Store the current index of a ``QComboBox`` with fixed items under ``key``."""
        self.bind_property(key, combo_box, "currentIndex", "currentIndexChanged(int)")

    def bind_check_box(self, key: str, check_box: Widget) -> None:
        """Store the state of a ``QCheckBox`` under ``key``."""
        self.bind_property(key, check_box, "checked", "toggled(bool)")

    def bind_node_selector(self, key: str, selector: Widget) -> None:
        """Store the current node of a ``qMRMLNodeComboBox`` under ``key``."""

        def restore_node() -> None:
            for node in self.get_nodes(key):
                selector.setCurrentNode(node)

        signal = "currentNodeChanged(vtkMRMLNode*)"
        self._connect_input(selector, signal, lambda: self.set_nodes(key, [selector.currentNode()]))
        self._restore_functions[key] = restore_node

    def bind_checkable_selector(self, key: str, selector: Widget) -> None:
        """Store the checked nodes of a ``qMRMLCheckableNodeComboBox`` under ``key``."""

        def restore_nodes() -> None:
            for node in selector.checkedNodes():
                selector.uncheck(node)
            for node in self.get_nodes(key):
                selector.check(node)

        signal = "checkedNodesChanged()"
        self._connect_input(selector, signal, lambda: self.set_nodes(key, selector.checkedNodes()))
        self._restore_functions[key] = restore_nodes

    def restore_widgets(self, *keys: str) -> None:
        """Set the widgets bound to ``keys``, or all bound widgets, from the stored state."""
        was_suspended, self._is_suspended = self._is_suspended, True
        try:
            for key in keys or self._restore_functions:
                self._restore_functions[key]()
        finally:
            self._is_suspended = was_suspended
        self._on_change()

    def _connect_input(self, widget: Widget, signal: str, store_input: Callable[[], None]) -> None:
        widget.connect(signal, lambda: store_input() if self.accepts_input else None)

    def _suspend_bindings(self, *event: object) -> None:
        self._is_suspended = True

    def _resume_bindings(self, *event: object) -> None:
        self._is_suspended = False
        self.restore_widgets()


def _find_parameter_node() -> Node:
    return slicer.mrmlScene.GetSingletonNode(SINGLETON_TAG, NODE_CLASS)


def _ensure_parameter_node() -> Node:
    if node := _find_parameter_node():
        return node
    node = slicer.vtkMRMLScriptedModuleNode()
    node.SetName(SINGLETON_TAG)
    node.SetSingletonTag(SINGLETON_TAG)
    return slicer.mrmlScene.AddNode(node)
