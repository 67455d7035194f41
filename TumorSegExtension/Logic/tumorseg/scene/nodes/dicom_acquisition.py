"""Phase times and intensity scaling of an exam that Slicer's DICOM module loaded.

Slicer applies the rescale slope but not Philips' private scale slope, and keeps at most one header value a
frame. The functions of the command line's reader are therefore applied to the files behind the nodes.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import batched
from pathlib import Path

import numpy as np
import slicer

from tumorseg.scene.host import Node, is_a
from tumorseg.scene.nodes.dicom_hierarchy import get_series_uid

ACQUISITION_ATTRIBUTE = "TumorSegExtension.DicomAcquisition"
"""Stores the header values on the exam's nodes, so that a saved scene does not need the files."""
UIDS_ATTRIBUTE = "DICOM.instanceUIDs"
PHILIPS_UID_ROOT = "1.3.46.670589."
"""Slicer records no manufacturer. De-identification usually replaces the UIDs too."""
GAIN_TOLERANCE = 1e-4
"""Largest relative difference between the gains of one frame's slices."""


@dataclass(frozen=True)
class DicomAcquisition:
    """Header values of an exam, in the frame order of its nodes.

    Attributes:
        times_s: Time of every frame, or None if the headers have no usable times.
        times_source: The attribute that gave the times, or the reason why there are none.
        injection_s: Injection time on the clock of ``times_s``, or None.
        gains: Factor that brings every frame to the intensity scale of the earliest one. None for a frame
            whose slices need different factors. Empty if the files are missing.
    """

    times_s: Sequence[float] | None
    times_source: str
    injection_s: float | None
    gains: Sequence[float | None]

    def select_frames(self, indices: Sequence[int]) -> "DicomAcquisition":
        """Return the values of the frames at ``indices``, on the same clock and intensity scale."""
        times_s = self.times_s and [self.times_s[index] for index in indices]
        return replace(self, times_s=times_s, gains=[self.gains[index] for index in indices])


def get_dicom_acquisition(sources: Sequence[Node], frame_count: int) -> DicomAcquisition | None:
    """Return the stored header values of an exam, reading and storing them on first use.

    Args:
        sources: One sequence or multivolume node, or one volume node per frame.
        frame_count: Number of frames in ``sources``.

    Returns:
        None if the nodes did not come from DICOM. If their files are missing and nothing is stored, None
        for a single node, and for several nodes an acquisition whose ``times_source`` says so.
    """
    frame_keys = [_get_uids(node)[:1] for node in sources] if len(sources) > 1 else list(range(frame_count))
    stored = json.loads(sources[0].GetAttribute(ACQUISITION_ATTRIBUTE) or "{}")
    stored_keys = stored.pop("frame_keys", None)
    if stored_keys == frame_keys:
        return DicomAcquisition(**stored)
    frame_paths = find_frame_paths(sources, frame_count)
    if len(frame_paths) > 1 and (acquisition := _read_acquisition(frame_paths)):
        for node in sources:
            node.SetAttribute(
                ACQUISITION_ATTRIBUTE, json.dumps({"frame_keys": frame_keys, **asdict(acquisition)})
            )
        return acquisition
    if len(sources) == 1 or not all(frame_keys):
        return None
    if stored_keys and all(key in stored_keys for key in frame_keys):
        return DicomAcquisition(**stored).select_frames([stored_keys.index(key) for key in frame_keys])
    reason = "the volumes' DICOM files are no longer in Slicer's database"
    return DicomAcquisition(None, reason, None, ())


def list_dicom_uids(sources: Sequence[Node], proxy: Node) -> list[str]:
    """List DICOM UIDs that the scene holds for an exam, with or without its files.

    Args:
        sources: As for ``get_dicom_acquisition``.
        proxy: The volume that shows the exam, or None.

    Returns:
        Instance and series UIDs; none unless every node in ``sources`` came from DICOM.
    """
    if not is_a(sources[0], "vtkMRMLSequenceNode"):
        uid_lists = [_get_uids(node) for node in sources]
        return [uid for uids in uid_lists for uid in uids] if all(uid_lists) else []
    uids = [*_get_uids(sources[0]), *_get_uids(sources[0].GetNthDataNode(0)), get_series_uid(proxy)]
    return list(filter(None, uids))


def _get_uids(node: Node) -> list[str]:
    return (node.GetAttribute(UIDS_ATTRIBUTE) or "").split()


def find_frame_paths(sources: Sequence[Node], frame_count: int) -> list[Sequence[Path]]:
    """Return the files of every frame, or an empty list unless all of them exist."""
    database = getattr(slicer, "dicomDatabase", None)
    if database is None:
        return []

    def find_paths(node: Node) -> list[Path]:
        return [Path(database.fileForInstance(uid)) for uid in _get_uids(node)]

    container, frame_paths = sources[0], list[Sequence[Path]]()
    if len(sources) > 1 or (frame_count == 1 and _get_uids(container)):
        frame_paths.extend(map(find_paths, sources))
    elif container.GetAttribute("MultiVolume.NumberOfFrames") == str(frame_count):
        # Both attributes list the files frame by frame: UIDs on a multivolume, paths on a sequence.
        file_list = container.GetAttribute("MultiVolume.FrameFileList") or ""
        paths = find_paths(container) or [Path(path) for path in file_list.split(",")]
        if len(paths) % frame_count == 0 and all(path.is_file() for path in paths):
            frame_paths.extend(batched(paths, len(paths) // frame_count))
    if not frame_paths and is_a(container, "vtkMRMLSequenceNode"):
        frame_paths.extend(find_paths(container.GetNthDataNode(index)) for index in range(frame_count))
    is_complete = all(paths and all(path.is_file() for path in paths) for paths in frame_paths)
    return frame_paths if is_complete else []


def _read_acquisition(frame_paths: Sequence[Sequence[Path]]) -> DicomAcquisition | None:
    from tumorseg.files.dicom.discovery import scan_dicom_files
    from tumorseg.files.dicom.pixels import compute_philips_gain
    from tumorseg.files.dicom.timing import determine_timing

    frames = [scan_dicom_files(paths).slices for paths in frame_paths]
    if not all(frames):
        return None
    order, (times_s, times_source), injection_s = determine_timing(frames)
    frame_times_s = times_s and [times_s[order.index(index)] for index in range(len(frames))]
    reference = frames[order[0]][0]
    slice_gains = [[compute_philips_gain(reference, image) for image in frame] for frame in frames]
    gains = [
        values[0] if np.allclose(values, values[0], rtol=GAIN_TOLERANCE, atol=0) else None
        for values in slice_gains
    ]
    return DicomAcquisition(frame_times_s, times_source, injection_s, gains)
