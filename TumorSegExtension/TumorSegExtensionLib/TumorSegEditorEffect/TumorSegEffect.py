"""The Segment Editor effect.

Slicer runs this file as a module named after its directory, replacing any module of that name, and looks for
a class named after the file. The directory therefore holds only this file.
"""

from typing import TYPE_CHECKING, Any

import qSlicerSegmentationsEditorEffectsPythonQt as effects
import qt
from SegmentEditorEffects import AbstractScriptedSegmentEditorEffect
from slicer.i18n import tr as _

from TumorSegExtensionLib.resources import RESOURCES_DIRECTORY

if TYPE_CHECKING:
    from TumorSegExtensionLib.widgets.effect_options import EffectOptions


class TumorSegEffect(AbstractScriptedSegmentEditorEffect):
    """Implements Slicer's scripted effect interface and delegates to ``EffectOptions``."""

    def __init__(self, scriptedEffect: Any) -> None:
        scriptedEffect.name = "Tumour outline"  # the effect's ID, so never translated
        scriptedEffect.title = _("Tumour outline")
        scriptedEffect.showEffectCursorInSliceView = False
        super().__init__(scriptedEffect)
        self.options: EffectOptions | None = None

    def clone(self) -> Any:
        effect = effects.qSlicerSegmentEditorScriptedEffect(None)
        effect.setPythonSource(self.scriptedEffect.pythonSource())
        return effect

    def icon(self) -> Any:
        return qt.QIcon(str(RESOURCES_DIRECTORY / "Icons" / "TumorSegExtension.png"))

    def helpText(self) -> str:
        return "<html>" + _(
            "Outline a liver or breast tumour from a line, a box or a click<br>. "
            "The outline is added to the selected segment, and Undo takes it back. "
            "For research, not diagnosis."
        )

    def activate(self) -> None:
        """Create the options on first use, because every editor instantiates every effect."""
        from TumorSegExtensionLib.widgets.effect_options import EffectOptions

        self.options = self.options or EffectOptions(self.scriptedEffect)
        self.options.session.enter()

    def deactivate(self) -> None:
        if self.options:
            self.options.deactivate()

    def cleanup(self) -> None:
        if self.options:
            self.options.deactivate()
            self.options.session.close()
            self.options = None

    def interactionNodeModified(self, interactionNode: Any) -> None:
        """Override the default, which deactivates the effect when a markup is placed."""
