"""The controls and behaviour of the active Segment Editor effect."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from tumorseg.errors import Cancelled, InputError
from TumorSegExtensionLib import packages
from TumorSegExtensionLib.markups import remove_markup
from TumorSegExtensionLib.resources import Node, Widget, load_form
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets.phases import PhaseSelector
from TumorSegExtensionLib.widgets.placement import MarkupPlacer

ORGANS = ("liver", "breast")
"""In the order of ``organSelector``."""


class EffectOptions:
    """Segments a lesion from one prompt and adds it to the editor's current segment.

    Args:
        effect: The ``qSlicerSegmentEditorScriptedEffect`` that receives the controls.
    """

    def __init__(self, effect: Widget) -> None:
        self._effect = effect
        self.session = Session(self._refresh_widgets)
        self.ui = load_form("Effect")
        self.phases = PhaseSelector(self.session, self.ui.phasesSlot)
        self.placer = MarkupPlacer(self.session)
        self.placer.add_prompt_buttons(self.ui.drawingSlot, self._prepare_placement, self._segment_lesion)
        self.ui.statusSlot.addWidget(self.session.status.form)
        self.session.state.bind_combo_box("effect.organ", self.ui.organSelector)
        effect.addOptionsWidget(self.ui.form)

    def deactivate(self) -> None:
        """End the placement and cancel the jobs."""
        self.placer.end_placement()
        self.session.runner.cancel_jobs()
        self.session.exit()

    @property
    def _organ(self) -> str:
        return ORGANS[self.ui.organSelector.currentIndex]

    def _refresh_widgets(self) -> None:
        self.phases.ui.form.visible = self._organ == "breast"
        if self._organ == "breast" and packages.has_required_packages():
            self.phases.find_exam()

    def _get_image(self) -> Any:
        if self._organ == "breast":
            return self.phases.get_exam()
        if not (volume := self._effect.parameterSetNode().GetSourceVolumeNode()):
            raise InputError(_("There is no source volume. Choose the CT above."))
        return volume

    def _prepare_placement(self) -> None:
        self._get_image()
        if self._organ == "breast":
            self.phases.show_post_contrast_phase()
        if not self._effect.confirmCurrentSegmentVisible():
            raise Cancelled

    def _segment_lesion(self, prompt: Node) -> None:
        editor_node, organ, image = self._effect.parameterSetNode(), self._organ, self._get_image()
        segmentation, segment_id = editor_node.GetSegmentationNode(), editor_node.GetSelectedSegmentID()

        def on_success(masks: list[Node]) -> None:
            remove_markup(prompt)
            if not masks:
                self.session.show_message(_("No lesion was found there."))
            for mask in masks:
                self._add_mask(mask, segmentation, segment_id)

        self.session.submit_job(
            _("Outlining"),
            lambda: self.session.logic.prepareOutline(organ, image, [prompt], frame=segmentation),
            on_success,
            lambda: remove_markup(prompt),
        )

    def _add_mask(self, mask: Node, segmentation: Node, segment_id: str) -> None:
        """Add ``mask`` through the editor, which applies its masking settings and records an undo state."""
        editor_node = self._effect.parameterSetNode()
        is_current = editor_node and editor_node.GetSegmentationNode() is segmentation
        if not (is_current and segmentation.GetSegmentation().GetSegment(segment_id)):
            raise Cancelled(_("The segment was removed from the editor during the run. Nothing was changed."))
        self._effect.saveStateForUndo()
        modifier = slicer.vtkOrientedImageData()
        slicer.vtkOrientedImageDataResample.ResampleOrientedImageToReferenceOrientedImage(
            mask, self._effect.defaultModifierLabelmap(), modifier
        )
        mode = slicer.qSlicerSegmentEditorAbstractEffect.ModificationModeAdd
        self._effect.modifySegmentByLabelmap(segmentation, segment_id, modifier, mode)
