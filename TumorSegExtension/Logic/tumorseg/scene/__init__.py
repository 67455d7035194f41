"""MRML nodes in and out. The only part of the package that knows Slicer; it needs no Qt."""

from tumorseg.scene.host import get_application_logic, get_current_scene
from tumorseg.scene.jobs.job import SceneJob
from tumorseg.scene.jobs.training import Outlined
from tumorseg.scene.logic import TumorSegExtensionLogic
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.nodes.samples import SampleNodes
from tumorseg.scene.results.reports import Report
from tumorseg.scene.results.result import SceneLesion, SceneResult

__all__ = [
    "Exam",
    "Outlined",
    "Report",
    "SampleNodes",
    "SceneJob",
    "SceneLesion",
    "SceneResult",
    "TumorSegExtensionLogic",
    "get_application_logic",
    "get_current_scene",
]
