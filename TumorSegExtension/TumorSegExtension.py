"""The Slicer module. Slicer runs this file at start-up, so it imports the rest only when it is needed."""

import sys
from pathlib import Path
from typing import Any

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

MODULE_DIRECTORY = Path(__file__).resolve().parent
# The package is in Logic/ in a checkout, and beside this file once installed. It must precede a copy
# that pip installed, which may be another version.
PACKAGE_ROOT = str(
    MODULE_DIRECTORY / "Logic" if (MODULE_DIRECTORY / "Logic" / "tumorseg").is_dir() else MODULE_DIRECTORY
)
if sys.path[0] != PACKAGE_ROOT:
    sys.path.insert(0, PACKAGE_ROOT)


class TumorSegExtension(ScriptedLoadableModule):
    """The module's metadata."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("TumorSeg")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Segmentation")]
        parent.dependencies = [
            "Colors",
            "Markups",
            "Plots",
            "Segmentations",
            "SegmentEditor",
            "Sequences",
            "Tables",
        ]
        parent.contributors = ["TumorSegExtension contributors"]
        parent.helpText = _(
            "Outlines and measures liver tumours in CT and breast tumours in dynamic contrast-enhanced MRI. "
            "Choose the image, mark a lesion with a line, a box or a point, and review its outline. "
            "For research, not diagnosis."
        )
        parent.acknowledgementText = _("The extension's documentation credits the methods and training data.")

    def setup(self) -> None:
        """Register the Segment Editor effect.

        Slicer calls this after loading the dependencies, also for a module that is added after start-up.
        """
        import qSlicerSegmentationsEditorEffectsPythonQt as effects

        source = MODULE_DIRECTORY / "TumorSegExtensionLib" / "TumorSegEditorEffect" / "TumorSegEffect.py"
        effect = effects.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(source.as_posix())
        effect.self().register()


class TumorSegExtensionWidget(ScriptedLoadableModuleWidget):
    """Implements Slicer's module widget interface and delegates to ``Panel``."""

    def setup(self) -> None:
        """Create the panel. Slicer calls this when the module is first shown."""
        from TumorSegExtensionLib.panel import Panel

        super().setup()
        self.panel = Panel(self.layout)
        if self.parent.visible:  # Reload makes a new widget without entering it
            self.enter()

    @property
    def logic(self) -> Any:
        """The object that ``slicer.util.getModuleLogic`` returns."""
        return self.panel.session.logic

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.close()


class TumorSegExtensionTest(ScriptedLoadableModuleTest):
    """Run by Reload and Test. It clears the scene."""

    def runTest(self) -> None:
        """Clear the scene and run the self-test."""
        from TumorSegExtensionLib.self_test import run_self_test

        slicer.mrmlScene.Clear()
        widget = slicer.util.getModuleWidget("TumorSegExtension")
        widget.enter()
        run_self_test(widget.panel, self.delayDisplay)
        self.delayDisplay("Test passed")


def __getattr__(name: str) -> Any:
    """``from TumorSegExtension import TumorSegExtensionLogic`` works, as for other modules."""
    if name != "TumorSegExtensionLogic":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tumorseg.scene import TumorSegExtensionLogic

    return TumorSegExtensionLogic
