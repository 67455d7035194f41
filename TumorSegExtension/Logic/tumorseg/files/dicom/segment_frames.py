"""The frames of a binary DICOM Segmentation, built from the lesions' crops.

highdicom tests every segment on every whole slice, and pydicom encodes the same references anew for every
frame. With hundreds of lesions that takes longer than segmenting them. So highdicom writes a template with
one frame a slice, whose functional groups are encoded once and repeated here.

The frames are binary and uncompressed because Slicer 5.12 reads them with dcmqi, whose Windows build lacks
zlib, and which lists a label map's background as a segment.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import ItemTag, Tag
from pydicom.valuerep import DSfloat

from tumorseg.imaging.grid import Array, Grid, Window
from tumorseg.imaging.volume import Volume

MAX_UNCROPPED_BYTES = 8_000_000
"""With more pixel data, frames are cropped. Some viewers need whole frames, so usual files keep them."""
_RAS_TO_LPS = np.array([-1, -1, 1])


@dataclass(frozen=True, eq=False)
class SegmentPlane:
    """The part of one segment in one slice of the source."""

    segment_number: int
    slice_index: int
    window: Window
    """Rows and columns of the slice that ``pixels`` covers."""
    pixels: Array


def split_into_planes(masks: Sequence[Volume], grid: Grid) -> list[SegmentPlane]:
    """Cut masks into the source's slices.

    Args:
        masks: Crops of the image in any axis order. They become segments 1, 2, ...
        grid: Grid of the source's stack.

    Returns:
        The planes that are not empty.
    """
    planes = []
    for segment_number, mask in enumerate(masks, 1):
        tight_mask = mask.crop_to_foreground() or mask
        window = grid.locate_crop(tight_mask.grid)
        crop = tight_mask.resample_mask(grid.crop(window))
        planes += [
            SegmentPlane(segment_number, window[0].start + int(index), window[1:], crop[index])
            for index in np.flatnonzero(crop.any(axis=(1, 2)))
        ]
    return planes


def replace_frames(segmentation: Dataset, planes: Sequence[SegmentPlane], grid: Grid) -> None:
    """Replace a template's frames with one for each plane.

    Args:
        segmentation: Binary, in explicit VR little endian and with its final character set. It has exactly
            one frame on each slice that ``planes`` use.
        planes: From ``split_into_planes``.
        grid: Grid of the source's stack.
    """
    frame_window = _choose_frame_window(planes, grid)
    corner_index = np.array([0, *(axis.start for axis in frame_window)])
    frame_shape = tuple(axis.stop - axis.start for axis in frame_window)
    templates = {}
    for item in segmentation.PerFrameFunctionalGroupsSequence:
        (position,) = item.PlanePositionSequence
        position_lps = np.array(position.ImagePositionPatient, float)
        if frame_shape != grid.shape[1:]:
            corner_lps = position_lps + corner_index @ grid.steps_mm * _RAS_TO_LPS
            position.ImagePositionPatient = [DSfloat(value, auto_format=True) for value in corner_lps]
            item.DerivationImageSequence[0].SourceImageSequence[0].SpatialLocationsPreserved = "NO"
        templates[int(grid.find_nearest_voxel(position_lps * _RAS_TO_LPS)[0])] = (
            item.FrameContentSequence[0].DimensionIndexValues[1:],
            _encode_element(item, "DerivationImageSequence"),
            _encode_element(item, "PlanePositionSequence"),
        )
    ordered = sorted(planes, key=lambda plane: (plane.segment_number, templates[plane.slice_index][0]))

    items = []
    segment_groups = {
        number: _encode_group("SegmentIdentificationSequence", ReferencedSegmentNumber=number)
        for number in {plane.segment_number for plane in planes}
    }
    for plane in ordered:
        position_indices, derivation, position = templates[plane.slice_index]
        content = _encode_group(
            "FrameContentSequence", DimensionIndexValues=[plane.segment_number, *position_indices]
        )
        groups = derivation + content + position + segment_groups[plane.segment_number]  # in tag order
        items.append(struct.pack("<HHI", ItemTag.group, ItemTag.element, len(groups)) + groups)
    tag, value = Tag("PerFrameFunctionalGroupsSequence"), b"".join(items)
    segmentation[tag] = RawDataElement(tag, "SQ", len(value), value, 0, False, True)
    # pydicom copies a raw element to the file only if the dataset says that it has the file's encoding.
    segmentation.set_original_encoding(False, True, convert_encodings(segmentation.SpecificCharacterSet))

    # From version 0.28, highdicom declares a template's only segment for all frames.
    segmentation.SharedFunctionalGroupsSequence[0].pop("SegmentIdentificationSequence", None)
    segmentation.NumberOfFrames = len(planes)
    segmentation.Rows, segmentation.Columns = frame_shape
    segmentation.SegmentsOverlap = "YES" if _have_overlap(planes, grid) else "NO"
    segmentation.pop("DimensionOrganizationType", None)
    segmentation.add_new("PixelData", "OB", b"".join(_pack_frames(ordered, grid, frame_window)))


def _choose_frame_window(planes: Sequence[SegmentPlane], grid: Grid) -> Window:
    """Return the rows and columns of every frame: all, or in a large file those that hold a segment."""
    if len(planes) * grid.shape[1] * grid.shape[2] / 8 <= MAX_UNCROPPED_BYTES:
        return tuple(slice(0, size) for size in grid.shape[1:])
    return tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*(plane.window for plane in planes), strict=True)
    )


def _pack_frames(planes: Sequence[SegmentPlane], grid: Grid, frame_window: Window) -> Iterator[bytes]:
    """Yield one bit a pixel. Frames are not padded, so eight at a time end on a whole byte."""
    for start in range(0, len(planes), 8):
        batch = planes[start : start + 8]
        frames = np.zeros((len(batch), *grid.shape[1:]), bool)
        for frame, plane in zip(frames, batch, strict=True):
            frame[plane.window] = plane.pixels
        yield np.packbits(frames[:, *frame_window], bitorder="little").tobytes()


def _have_overlap(planes: Sequence[SegmentPlane], grid: Grid) -> bool:
    planes_by_slice = defaultdict(list)
    for plane in planes:
        planes_by_slice[plane.slice_index].append(plane)
    for slice_planes in planes_by_slice.values():
        is_covered = np.zeros(grid.shape[1:], bool)
        for plane in slice_planes:
            if (is_covered[plane.window] & plane.pixels).any():
                return True
            is_covered[plane.window] |= plane.pixels
    return False


def _encode_group(keyword: str, **attributes: object) -> bytes:
    """Encode a functional group: a sequence of one item with ``attributes``."""
    parent, item = Dataset(), Dataset()
    for name, value in attributes.items():
        setattr(item, name, value)
    setattr(parent, keyword, [item])
    return _encode_element(parent, keyword)


def _encode_element(dataset: Dataset, keyword: str) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    write_data_element(buffer, dataset[keyword])
    return buffer.getvalue()
