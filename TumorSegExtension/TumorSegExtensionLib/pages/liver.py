"""The Liver tab."""

from typing import TYPE_CHECKING, Any

from slicer.i18n import tr as _

from tumorseg.errors import InputError
from tumorseg.liver.settings import LiverSettings
from TumorSegExtensionLib import views
from TumorSegExtensionLib.pages.organ import OrganPage
from TumorSegExtensionLib.resources import Node, Widget
from TumorSegExtensionLib.runner import JobProtocol
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets.segment_selector import SegmentReference, SegmentSelector

if TYPE_CHECKING:
    from tumorseg.scene import Exam, SampleNodes

IMAGE_KEY = "liver.image"
FAT_HU = -50
"""The minimum of an abdominal CT is below this; that of an MR image or a probability map is not."""


class LiverPage(OrganPage):
    """Segments the lesions of a CT from prompts, or the liver and all its lesions without any."""

    def __init__(self, session: Session, layout: Widget) -> None:
        super().__init__("liver", LiverSettings, session, layout)
        self._previous_background: Node = None
        self.liver_selector = SegmentSelector(session, self.ui.liverSelector, "liver.mask", "liver")
        session.state.bind_node_selector(IMAGE_KEY, self.ui.imageSelector)
        session.connect_node_selector(self.ui.imageSelector, views.show_volume)
        session.connect_button(self.ui.segmentButton, self._segment_liver)
        session.connect_button(self.ui.searchButton, self._detect_lesions)

    def get_exam(self) -> "Exam":
        from tumorseg.scene.nodes.exam import create_volume_exam

        if not (node := self.ui.imageSelector.currentNode()):
            raise InputError(_("No CT is loaded. Load one, or click Load sample."))
        return create_volume_exam(node)

    def select_exam(self, exam: "Exam") -> None:
        self.session.state.select_nodes(IMAGE_KEY, [exam.volumeNode])
        views.show_volume(exam.volumeNode)

    def show_image(self) -> None:
        self._select_displayed_ct()
        views.show_volume(self.get_exam().volumeNode)

    def prepare_segmentation(self, exam: "Exam", prompts: list[Node], **options: Any) -> JobProtocol:
        options.setdefault("detect", False)  # Deleting the last prompt must not start a search.
        return self.session.logic.prepareSegmentLiver(exam.volumeNode, prompts, **options)

    def segment_sample(self, sample: "SampleNodes") -> None:
        segment_id = sample.liverMask.GetSegmentation().GetNthSegmentID(0)
        self.liver_selector.select_segment(SegmentReference(sample.liverMask, segment_id), sample.image)
        super().segment_sample(sample)

    def refresh_widgets(self) -> None:
        self._select_displayed_ct()
        super().refresh_widgets()
        self.liver_selector.refresh_items(self.ui.imageSelector.currentNode())
        self._refresh_scan_summary()

    def _refresh_scan_summary(self) -> None:
        from tumorseg.measure.burden import summarize_scan

        summary = summarize_scan(self.result.record.scan_row) if self.result else {}
        self.ui.scanSummary.text = "\n".join(f"{label}: {text}" for label, text in summary.items())
        self.ui.scanSummary.visible = bool(summary)

    def _select_displayed_ct(self) -> None:
        """Select the background volume if it is a CT and has changed since the last call."""
        background = views.get_background_volume()
        if background and background is not self._previous_background and _is_ct(background):
            self.session.state.select_nodes(IMAGE_KEY, [background])
        self._previous_background = background

    def _segment_liver(self) -> None:
        self.show_image()
        self.segment_lesions(detect=True)

    def _detect_lesions(self) -> None:
        if not (liver := self.liver_selector.get_segment(self.ui.imageSelector.currentNode())):
            raise InputError(_("No liver segment is chosen. Make one with any tool, then choose it here."))
        self.segment_lesions(liverMask=liver.segmentation, liverSegmentId=liver.segment_id, detect=True)


def _is_ct(volume: Node) -> bool:
    image_data = volume.GetClassName() == "vtkMRMLScalarVolumeNode" and volume.GetImageData()
    return bool(image_data and image_data.GetScalarRange()[0] < FAT_HU)
