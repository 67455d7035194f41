"""A combo box that selects one segment of any segmentation in the scene."""

from typing import NamedTuple

import slicer
from slicer.i18n import tr as _
from slicer.util import VTKObservationMixin

from TumorSegExtensionLib.resources import Node, Widget
from TumorSegExtensionLib.session import Session
from TumorSegExtensionLib.widgets import tables


class SegmentReference(NamedTuple):
    """One segment of a segmentation node."""

    segmentation: Node
    segment_id: str

    @property
    def name(self) -> str:
        return self.segmentation.GetSegmentation().GetSegment(self.segment_id).GetName()


class SegmentSelector(VTKObservationMixin):
    """Selects a segment for an image. The selection is in the scene state, and the combo box only shows it.

    ``qMRMLSegmentSelectorWidget`` is not used: it selects the first segment whenever it refills its list.

    Args:
        session: The shared session.
        combo_box: The ``QComboBox`` to fill.
        key: State key of the segmentation reference and the segment ID.
        default_name: Lower-case name of the image's segment that applies until the user selects one.
    """

    def __init__(self, session: Session, combo_box: Widget, key: str, default_name: str) -> None:
        super().__init__()
        self._session, self._combo_box = session, combo_box
        self._key, self._image_key, self._default_name = key, f"{key}.image", default_name
        self._items: list[SegmentReference | None] = []
        self._image: Node = None
        combo_box.connect(
            "activated(int)", lambda index: self.select_segment(self._items[index], self._image)
        )

    def select_segment(self, segment: SegmentReference | None, image: Node) -> None:
        """Store ``segment``, or no segment, as the selection for the volume node ``image``."""
        state = self._session.state
        state.set_nodes(self._key, [segment.segmentation] if segment else [])
        state.set_nodes(self._image_key, [image])
        state.set_value(self._key, segment.segment_id if segment else "")

    def get_segment(self, image: Node) -> SegmentReference | None:
        """Return the segment selected for the volume node ``image``, else its default segment, else None."""
        state, segments = self._session.state, _list_segments()
        if state.get_nodes(self._image_key) in ([], [image]):
            for node in state.get_nodes(self._key):
                if (selected := SegmentReference(node, state.get_value(self._key))) in segments:
                    return selected
        for segment in segments:
            node = segment.segmentation
            is_on_image = node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()) is image
            if image and is_on_image and segment.name.casefold() == self._default_name:
                return segment
        return None

    def refresh_items(self, image: Node) -> None:
        """List all segments and show the one selected for the volume node ``image``."""
        segments = _list_segments()
        self._image, self._items = image, [None, *segments]
        texts = [f"{segment.segmentation.GetName()}: {segment.name}" for segment in segments]
        selected_index = self._items.index(self.get_segment(image))
        tables.fill_combo_box(self._combo_box, [_("Choose a segment"), *texts], selected_index)
        self.removeObservers()
        events = slicer.vtkSegmentation
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
            for event in (events.SegmentAdded, events.SegmentRemoved, events.SegmentModified):
                self.addObserver(node, event, self._session.request_refresh)


def _list_segments() -> list[SegmentReference]:
    return [
        SegmentReference(node, segment_id)
        for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode")
        if not node.GetHideFromEditors()
        for segment_id in node.GetSegmentation().GetSegmentIDs()
    ]
