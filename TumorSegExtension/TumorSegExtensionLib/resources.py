"""Locates the module's resources and loads its .ui files."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import slicer

RESOURCES_DIRECTORY = Path(__file__).resolve().parents[1] / "Resources"

type Widget = Any
type Node = Any
"""Qt's and VTK's Python classes carry no type information; these aliases document the intent."""


def find_descendants(widget: Widget) -> list[Widget]:
    """Return all objects below ``widget``, breadth first.

    ``slicer.util.findChildren`` is not used because it skips empty layouts, which are false in PythonQt.
    """
    descendants = list(widget.children())
    for descendant in descendants:
        descendants.extend(descendant.children())
    return descendants


def load_form(name: str, layout: Widget = None) -> Any:
    """Load ``Resources/UI/<name>.ui`` and give the scene to its node selectors.

    Args:
        name: File name without the extension.
        layout: Layout to add the form to, or None.

    Returns:
        A namespace with every named widget and layout, and the top-level widget as ``form``.
    """
    form = slicer.util.loadUI(str(RESOURCES_DIRECTORY / "UI" / f"{name}.ui"))
    children = {child.objectName: child for child in find_descendants(form) if child.objectName}
    for child in children.values():
        if hasattr(child, "setMRMLScene"):
            child.setMRMLScene(slicer.mrmlScene)
    if layout is not None:
        layout.addWidget(form)
    return SimpleNamespace(**children, form=form)
