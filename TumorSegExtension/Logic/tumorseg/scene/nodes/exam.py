"""The image to work on: one volume node, or the phases of a sequence, a multivolume or several volumes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import slicer
import vtk

from tumorseg.errors import InputError
from tumorseg.files.images.phase_times import PhaseTimes, parse_slicer_times
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume
from tumorseg.scene.host import Node, Scene, add_node, describe_node, get_nodes, is_a, to_list
from tumorseg.scene.nodes.dicom_acquisition import PHILIPS_UID_ROOT, get_dicom_acquisition, list_dicom_uids
from tumorseg.scene.nodes.image_source import get_image_source, set_image_source
from tumorseg.scene.nodes.transforms import get_parent_transform
from tumorseg.scene.nodes.volumes import add_volume, get_channels, set_volume, transform_volume

SEQUENCE = "vtkMRMLSequenceNode"
BROWSER = "vtkMRMLSequenceBrowserNode"
INJECTION_ATTRIBUTE = "TumorSegExtension.InjectionTime"


@dataclass(frozen=True)
class Exam:
    """Which nodes hold an image and, for a dynamic exam, in which order and at which times."""

    sources: tuple[Node, ...]
    """One volume, sequence or multivolume, or a volume for each phase."""
    names: tuple[str, ...]
    order: tuple[int, ...]
    """Which of the sources' frames each phase is."""
    dynamic: bool = True
    times: tuple[float, ...] | None = None
    """Seconds, or None if unknown."""
    timesSource: str = ""
    """Where the times came from, or why there are none."""
    injectionTime: float | None = None

    def reordered(self, order: Sequence[int]) -> "Exam":
        """Select or reorder phases; each keeps its time.

        Args:
            order: Indices into the current phases.

        Returns:
            A new exam on the same nodes.

        Raises:
            InputError: If ``order`` is empty, or an index is repeated or out of range.
        """
        if len(set(order)) != len(order) or not order or not set(order) <= set(range(len(self.order))):
            raise InputError(
                f"The order is {list(order)}; give distinct numbers from 0 to {len(self.order) - 1}."
            )

        def select_phases(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(values[n] for n in order)

        times = self.times and select_phases(self.times)
        return replace(self, names=select_phases(self.names), order=select_phases(self.order), times=times)

    def override_times(self, times: Sequence[float] | None, injectionTime: float | None) -> "Exam":
        """Return a copy with the user's times, where given.

        Args:
            times: Each phase's time in seconds. They may use another clock, so they reset the injection time.
            injectionTime: In seconds, on the clock of the phase times.

        Raises:
            InputError: If a time is not a number.
        """
        try:
            exam = self
            if times is not None:
                exam = replace(exam, times=tuple(map(float, times)), timesSource="given", injectionTime=None)
            return exam if injectionTime is None else replace(exam, injectionTime=float(injectionTime))
        except (TypeError, ValueError):
            raise InputError(
                f"The times are {times!r} and {injectionTime!r}; give numbers of seconds."
            ) from None

    @property
    def volumeNode(self) -> Node:
        """The volume that shows the image in the views; None for a sequence that no browser plays."""
        first = self.sources[0]
        if not is_a(first, SEQUENCE):
            return self._list_frames()[0][0]
        browsers = get_nodes(first.GetScene(), BROWSER) if first.GetScene() else []
        proxies = (
            browser.GetProxyNode(first)
            for browser in browsers
            if browser.IsSynchronizedSequenceNode(first, True)
        )
        return next((proxy for proxy in proxies if proxy is not None), None)

    @property
    def anchor(self) -> Node:
        """The node that results are filed beside."""
        return self.volumeNode or self.sources[0]

    @property
    def name(self) -> str:
        return (self.sources[0] if len(self.sources) == 1 else self.anchor).GetName()

    @property
    def frame(self) -> Node:
        return get_parent_transform(self.volumeNode)

    @property
    def grid(self) -> Grid:
        return get_channels(self._list_frames()[0][0])[0].grid

    @property
    def source(self) -> ImageSource | None:
        """The DICOM study and series; None if the image did not come from DICOM."""
        return get_image_source(self.sources, self.volumeNode if is_a(self.sources[0], SEQUENCE) else None)

    @property
    def notes(self) -> tuple[str, ...]:
        """What could not be checked when reading the image."""
        if not self.dynamic or self._get_frame_gains() or not list_dicom_uids(self.sources, self.volumeNode):
            return ()
        return (
            "The exam's files are not in Slicer's DICOM database, so its phases are taken to have one "
            "intensity scale. Those of a Philips scanner may not: import the files again.",
        )

    def read(self) -> Volume | DynamicSeries:
        """Return the voxels in the first phase's frame. Only a rescaled or warped phase is copied."""
        phases = [get_channels(node)[channel] for node, channel in self._list_frames()]
        source = self.source
        if not self.dynamic:
            return replace(phases[0], source=source)
        phases = [
            phase if gain == 1 else Volume(np.multiply(phase.array, gain, dtype=np.float32), phase.grid)
            for phase, gain in zip(phases, self._get_gains(), strict=True)
        ]
        if len(self.sources) > 1:
            frames = [get_parent_transform(node) for node, _ in self._list_frames()]
            phases = [
                transform_volume(phase, frame, frames[0], phases[0].grid, smooth=True)
                for phase, frame in zip(phases, frames, strict=True)
            ]
        return DynamicSeries(tuple(phases), self.times, self.injectionTime, self.timesSource, source=source)

    def compute_stamp(self) -> Hashable:
        """Return a cache key that changes whenever the result of ``read`` would."""
        nodes = [node for node, _ in self._list_frames()]
        voxels = tuple(
            (n.GetImageData().GetMTime(), get_channels(n)[0].grid.ijk_to_ras.tobytes()) for n in nodes
        )
        frames = [get_parent_transform(node) for node in nodes]
        has_different_frames = len(set(frames)) > 1
        motion = tuple(
            frame and (frame.GetID(), frame.GetTransformToWorldMTime())
            for frame in frames
            if has_different_frames
        )
        return voxels, motion, self.order, self.times, self.injectionTime

    def _get_frame_gains(self) -> Sequence[float | None]:
        """Return ``DicomAcquisition.gains``; empty if no DICOM headers are available."""
        first = self.sources[0]
        frame_count = len(self.sources)
        if frame_count == 1:
            frame_count = first.GetNumberOfDataNodes() if is_a(first, SEQUENCE) else len(get_channels(first))
        acquisition = get_dicom_acquisition(self.sources, frame_count)
        return acquisition.gains if acquisition else ()

    def _get_gains(self) -> list[float]:
        """Return the factor that brings every phase to one intensity scale: 1 except for Philips DICOM."""
        if not (frame_gains := self._get_frame_gains()):
            if any(
                uid.startswith(PHILIPS_UID_ROOT) for uid in list_dicom_uids(self.sources, self.volumeNode)
            ):
                raise InputError(
                    f"'{self.name}' has Philips UIDs, and its files are not in Slicer's DICOM database, so "
                    "the scale slope (2005,100E) of each phase is unknown. Import the files again."
                )
            return [1.0] * len(self.order)
        gains = []
        for name, frame_index in zip(self.names, self.order, strict=True):
            if (gain := frame_gains[frame_index]) is None:
                raise InputError(
                    f"The Philips scale slope (2005,100E) differs between the slices of '{name}'; expected "
                    "one value a phase. Process the DICOM directory with the tumorseg command instead."
                )
            gains.append(gain)
        return gains

    def _list_frames(self) -> list[tuple[Node, int]]:
        """Each phase's volume node and component."""
        first = self.sources[0]
        if is_a(first, SEQUENCE):
            return [(first.GetNthDataNode(n), 0) for n in self.order]
        return [(first, n) if len(self.sources) == 1 else (self.sources[n], 0) for n in self.order]


def create_volume_exam(node: Node) -> Exam:
    """Create the exam of one scalar volume. A sequence's proxy counts as the frame that it shows.

    Raises:
        InputError: If ``node`` is not a scalar volume with one component.
    """
    if not _is_image(node) or len(get_channels(node)) > 1:
        raise InputError(f"The image is {describe_node(node)}; a scalar volume node is needed.")
    return Exam((node,), (node.GetName(),), (0,), dynamic=False)


def create_dynamic_exam(phases: Any) -> Exam:
    """Create a dynamic exam, with the times that its nodes or their DICOM headers hold.

    Args:
        phases: An ``Exam``, a sequence, its browser or proxy, a multivolume, or a list of volumes.

    Raises:
        InputError: If the nodes hold no scalar volumes, or one is given twice.
    """
    if isinstance(phases, Exam):
        return replace(phases, dynamic=True)
    nodes = to_list(phases)
    if not nodes:
        raise InputError("No phases were given; give a sequence, a multivolume or a volume for each phase.")
    if len(nodes) == 1:
        if (sequence := _find_sequence(nodes[0])) is not None:
            return _create_sequence_exam(sequence)
        if _is_multivolume(nodes[0]):
            count = len(get_channels(nodes[0]))
            return _create_exam(
                nodes, _create_frame_names(count), parse_slicer_times(count, _get_attributes(nodes[0]))
            )
    names = [create_volume_exam(node).name for node in nodes]
    if len(set(nodes)) < len(nodes):
        raise InputError("The same volume is given for two phases; give each phase once.")
    return _create_exam(nodes, names, PhaseTimes(None, "separate volumes carry no times"))


def infer_exam(image: Any) -> Exam:
    """Call ``create_dynamic_exam``, but treat a single volume as not dynamic."""
    exam = create_dynamic_exam(image)
    return exam if len(exam.order) > 1 or is_a(exam.sources[0], SEQUENCE) else replace(exam, dynamic=False)


def add_image(scene: Scene, image: Volume | DynamicSeries, name: str, *, copy: bool = True) -> Exam:
    """Add an image to the scene: a volume node, or a sequence that shows its first post-contrast phase.

    Args:
        scene: Receives the nodes.
        image: The image.
        name: The node's name.
        copy: Whether to copy the voxels. If not, the nodes take them over, and Slicer may write to them.

    Returns:
        The exam of the new nodes.
    """
    if isinstance(image, Volume):
        node = add_volume(scene, image, name, copy=copy)
        set_image_source(node, image.source)
        return create_volume_exam(node)
    sequence = add_node(scene, SEQUENCE, name)
    set_image_source(sequence, image.source)
    if image.times_s is None:
        sequence.SetIndexName("phase")
        sequence.SetIndexUnit("")
    for index, phase in zip(image.times_s or range(len(image.phases)), image.phases, strict=True):
        data = sequence.SetDataNodeAtValue(slicer.vtkMRMLScalarVolumeNode(), repr(index))
        data.SetName(sequence.GetName())
        set_volume(data, phase, copy=copy)
    if image.injection_s is not None:
        sequence.SetAttribute(INJECTION_ATTRIBUTE, repr(float(image.injection_s)))
    proxy = add_volume(scene, image.phases[1], f"{name} phase")
    browser = add_node(scene, BROWSER, f"{name} browser")
    browser.AddProxyNode(proxy, sequence, False)
    browser.SetSelectedItemNumber(1)
    exam = _create_sequence_exam(sequence)
    return replace(exam, times=image.times_s, timesSource=image.times_source, injectionTime=image.injection_s)


def _create_exam(sources: Sequence[Node], names: Sequence[str], times: PhaseTimes) -> Exam:
    """Create an exam of all frames. Times in DICOM headers take precedence over the nodes' ``times``."""
    exam = Exam(tuple(sources), tuple(names), tuple(range(len(names))))
    acquisition = get_dicom_acquisition(sources, len(names))
    if acquisition and (acquisition.times_s or not times.times_s):
        times = PhaseTimes(tuple(acquisition.times_s or ()) or None, acquisition.times_source)
        exam = replace(exam, injectionTime=acquisition.injection_s)
    return replace(exam, times=times.times_s, timesSource=times.source)


def _create_sequence_exam(sequence: Node) -> Exam:
    if not _holds_images(sequence):
        raise InputError(f"The sequence '{sequence.GetName()}' holds no scalar volumes; choose the exam's.")
    count = sequence.GetNumberOfDataNodes()
    times = parse_slicer_times(
        count,
        _get_attributes(sequence),
        index_values=[sequence.GetNthIndexValue(n) for n in range(count)],
        index_name=sequence.GetIndexName(),
        index_unit=sequence.GetIndexUnit(),
    )
    injection_s = sequence.GetAttribute(INJECTION_ATTRIBUTE) if times.times_s else None
    return _create_exam([sequence], _create_frame_names(count), times).override_times(None, injection_s)


def _find_sequence(node: Node) -> Node:
    if is_a(node, SEQUENCE):
        return node
    if is_a(node, BROWSER):
        synchronized_sequences = vtk.vtkCollection()
        node.GetSynchronizedSequenceNodes(synchronized_sequences, True)
        sequence = next(filter(_holds_images, synchronized_sequences), None)
        if sequence is None:
            raise InputError(f"The browser '{node.GetName()}' plays no scalar volumes; choose the exam's.")
        return sequence
    if not _is_image(node) or node.GetScene() is None:
        return None
    sequences = (browser.GetSequenceNode(node) for browser in get_nodes(node.GetScene(), BROWSER))
    return next((sequence for sequence in sequences if sequence is not None), None)


def _holds_images(sequence: Node) -> bool:
    return sequence.GetNumberOfDataNodes() > 0 and _is_image(sequence.GetNthDataNode(0))


def _is_image(node: Node) -> bool:
    return is_a(node, "vtkMRMLScalarVolumeNode") and not is_a(node, "vtkMRMLLabelMapVolumeNode")


def _is_multivolume(node: Node) -> bool:
    if not _is_image(node) or len(get_channels(node)) == 1:
        return False
    return is_a(node, "vtkMRMLMultiVolumeNode") or any(
        key.startswith("MultiVolume.") for key in _get_attributes(node)
    )


def _get_attributes(node: Node) -> dict[str, str]:
    return {name: node.GetAttribute(name) for name in node.GetAttributeNames()}


def _create_frame_names(count: int) -> list[str]:
    return [f"Frame {n}" for n in range(count)]
