"""The scene to work in: desktop Slicer's own, or one made on the ``slicer-core`` wheel."""

import atexit
import re
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import slicer
import vtk

from tumorseg.errors import InputError

type Node = Any
type Scene = Any
"""VTK's Python classes carry no type information; these names say which is meant."""

MAX_NAME_LENGTH = 80
_FORBIDDEN_IN_FILE_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^(?=(CON|PRN|AUX|NUL|COM\d|LPT\d) *(\.|$))', re.IGNORECASE
)
"""Saving a scene names each file after its node. The second part matches before a reserved device name."""

MODULE_LOGICS = {
    "Colors": "vtkSlicerColorLogic",
    "Volumes": "vtkSlicerVolumesLogic",
    "Segmentations": "vtkSlicerSegmentationsModuleLogic",
    "Markups": "vtkSlicerMarkupsLogic",
    "Sequences": "vtkSlicerSequencesLogic",
    "Tables": "vtkSlicerTablesLogic",
    "Plots": "vtkSlicerPlotsLogic",
}


def get_current_scene() -> Scene:
    """Return ``slicer.mrmlScene``. Outside desktop Slicer, the first call creates it."""
    if not hasattr(slicer, "mrmlScene"):
        slicer.mrmlScene = get_application_logic().GetMRMLScene()
    return slicer.mrmlScene


@cache
def get_application_logic(purpose: str = "main") -> Any:
    """Return the application logic for ``purpose``, created once with its own scene and module logics.

    ``get_application_logic().GetModuleLogic("Volumes")`` corresponds to ``slicer.modules.volumes.logic()``
    on the desktop.
    """
    application = slicer.vtkSlicerApplicationLogic()
    application.cache_directory = TemporaryDirectory(prefix=f"tumorseg-{purpose}-")
    atexit.register(application.cache_directory.cleanup)
    cache_manager = slicer.vtkCacheManager()
    cache_manager.SetRemoteCacheDirectory(application.cache_directory.name)
    io_manager = slicer.vtkDataIOManager()
    io_manager.SetCacheManager(cache_manager)
    scene = slicer.vtkMRMLScene()
    scene.SetCacheManager(cache_manager)
    scene.SetDataIOManager(io_manager)
    application.SetMRMLScene(scene)
    application.module_logics = [
        getattr(slicer, class_name)() for class_name in MODULE_LOGICS.values()
    ]  # kept alive
    warnings_enabled = vtk.vtkObject.GetGlobalWarningDisplay()
    vtk.vtkObject.GlobalWarningDisplayOff()  # the wheel lacks the colour files that these look for
    for name, logic in zip(MODULE_LOGICS, application.module_logics, strict=True):
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
        application.SetModuleLogic(name, logic)
    vtk.vtkObject.SetGlobalWarningDisplay(warnings_enabled)
    return application


def is_in_scene(scene: Scene, node: Node) -> bool:
    """Return whether ``node`` itself is in the scene; IDs alone are reused after a scene closes."""
    return bool(is_a(node, "vtkMRMLNode") and node.GetID() and scene.GetNodeByID(node.GetID()) is node)


def is_a(value: Any, class_name: str) -> bool:
    """Return whether ``value`` is a VTK object of the class ``class_name``."""
    return isinstance(value, vtk.vtkObject) and bool(value.IsA(class_name))


def describe_node(value: Any) -> str:
    """Describe any value for an error message."""
    if is_a(value, "vtkMRMLNode"):
        return f"'{value.GetName()}', a {value.GetClassName()}"
    return "missing" if value is None else f"a {type(value).__name__}"


def require_node_class(value: Any, class_name: str, role: str, expected: str) -> None:
    """Check the class of a VTK object.

    Args:
        value: Any value.
        class_name: The VTK class that it must be or derive from.
        role: What the error message calls ``value``.
        expected: What the error message asks for.

    Raises:
        InputError: If ``value`` is of another class.
    """
    if not is_a(value, class_name):
        raise InputError(f"{role} is {describe_node(value)}; {expected} is needed.")


def to_list(values: Any) -> list[Any]:
    """Convert None, one value, a list or a tuple to a list."""
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple) else [values]


def get_nodes(scene: Scene, class_name: str) -> list[Node]:
    """Return the scene's nodes of the class ``class_name``."""
    return [
        scene.GetNthNodeByClass(index, class_name)
        for index in range(scene.GetNumberOfNodesByClass(class_name))
    ]


def add_node(scene: Scene, class_name: str, name: str) -> Node:
    """Add a node of class ``class_name`` under a unique name that is also valid as a file name on Windows."""
    name = _FORBIDDEN_IN_FILE_NAME.sub("_", name)
    if len(name) > MAX_NAME_LENGTH:  # the end tells a lesion's nodes apart
        name = f"{name[: MAX_NAME_LENGTH // 2]}~{name[1 - MAX_NAME_LENGTH // 2 :]}"
    return scene.AddNewNodeByClass(
        class_name, scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name
    )
