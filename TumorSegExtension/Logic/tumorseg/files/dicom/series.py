"""Groups slices into the series that users select, and a series into its 3D volumes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.dicom.passes import split_passes
from tumorseg.files.dicom.slices import GE_IMAGE_TYPE, Slice
from tumorseg.files.dicom.stacks import SAME_STEP_MM, Stack, create_stack, group_by, group_by_position
from tumorseg.files.dicom.timing import sort_by_phase
from tumorseg.imaging.grid import Array

WATER_TYPES, FAT_TYPES = {"W", "WATER"}, {"F", "FAT"}
IN_AND_OPPOSED_PHASE_TYPES = {"IP", "IN_PHASE", "OP", "OUT_PHASE", "OPP_PHASE"}
COMPLEX_TYPES = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}
COMPONENT_TYPES = WATER_TYPES | FAT_TYPES | IN_AND_OPPOSED_PHASE_TYPES | COMPLEX_TYPES
"""Image types that some scanners mix into one series."""
AUXILIARY_TYPES = {"LOCALIZER", "SUB", "SUBTRACTION", "MIP", "MAX_IP", "PROJECTION IMAGE", "SCREEN SAVE"}
GE_IMAGE_TYPES = {"1": "PHASE", "2": "REAL", "3": "IMAGINARY"}


@dataclass(frozen=True, eq=False)
class Series:
    """Parallel slices of one kind from one DICOM series: one volume, or one for each phase."""

    label: str
    """Its series number, with '.1', '.2' and so on if others have that number too."""
    slices: Sequence[Slice]

    @property
    def first(self) -> Slice:
        return self.slices[0]

    @property
    def description(self) -> str:
        return self.first.get_text("SeriesDescription")

    @property
    def name(self) -> str:
        return f"Series {self.label} ({self.description!r})" if self.description else f"Series {self.label}"

    @cached_property
    def words(self) -> frozenset[str]:
        """The words of the description, in lower case."""
        return frozenset(re.findall(r"\bt[12]|(?<=_)t[12]|[^\W\d_]+", self.description.casefold()))

    @cached_property
    def image_type(self) -> frozenset[str]:
        return _get_image_type(self.first)

    @cached_property
    def start(self) -> tuple[str, str]:
        """The ISO date and time of the earliest slice. Either is empty if unknown."""
        acquisition = "FrameAcquisitionDateTime", "AcquisitionDateTime"
        return min(
            (
                image.get_date(*acquisition, "AcquisitionDate", "SeriesDate", "StudyDate"),
                image.get_time(*acquisition, "AcquisitionTime", "SeriesTime", "StudyTime"),
            )
            for image in self.slices
        )

    @cached_property
    def positions(self) -> list[list[Slice]]:
        """The slices at each position, ordered along their normal."""
        return group_by_position(self.slices)

    @property
    def phase_count(self) -> int:
        return max(map(len, self.positions))

    def split_phases(self) -> list[Stack]:
        """Split the series into volumes. Slices are grouped by position, since each may have its own time.

        Returns:
            A stack for each phase, in order.

        Raises:
            InputError: If a slice is missing, or nothing orders the phases.
        """
        phase_count = self.phase_count
        for images in self.positions:
            if len(images) < phase_count:
                raise InputError(
                    f"{self.name} has a missing slice: {len(images)} of its {phase_count} phases have an "
                    f"image at the position of {images[0].path.name}. Copy or export the whole series again."
                )
        phases = zip(*sort_by_phase(self.name, self.positions), strict=True)
        return [create_stack(self.name, slices) for slices in phases]


def group_series(slices: Iterable[Slice]) -> list[Series]:
    """Group slices by series, and within it by image type, echo, orientation and CT pass.

    Returns:
        The series, sorted by series number.
    """
    planes = [plane for kind in group_by(slices, _get_kind) for plane in _group_by_plane(kind)]
    planes.sort(key=lambda plane: (_get_series_number(plane[0]), _get_kind(plane[0])))
    parts = [
        part
        for plane in planes
        for part in (split_passes(plane) if plane[0].get_text("Modality") == "CT" else [plane])
    ]
    return [
        Series(f"{_get_series_number(part[0])}{f'.{number}' if len(same_number) > 1 else ''}", part)
        for same_number in group_by(parts, lambda part: _get_series_number(part[0]))
        for number, part in enumerate(same_number, 1)
    ]


def _get_series_number(image: Slice) -> int:
    return int(image.get_number("SeriesNumber") or 0)


def _get_image_type(image: Slice) -> frozenset[str]:
    types = [*image.get_text("FrameType", "ImageType").split("\\"), image.get_text("ComplexImageComponent")]
    if image.get_text("Modality") == "MR":
        types.append(GE_IMAGE_TYPES.get(image.get_text(GE_IMAGE_TYPE), ""))
    return frozenset(map(str.upper, types))


def _get_kind(image: Slice) -> tuple[str, str, tuple[int, int], tuple[str, ...], float]:
    """Echoes, Dixon images and subtractions share positions with a series' phases, but are not phases."""
    return (
        image.get_text("StudyInstanceUID"),
        image.get_text("SeriesInstanceUID"),
        image.shape,
        tuple(sorted(_get_image_type(image) & (COMPONENT_TYPES | AUXILIARY_TYPES))),
        round(image.get_number("EffectiveEchoTime", "EchoTime") or 0, 1),
    )


def _group_by_plane(slices: Sequence[Slice]) -> list[list[Slice]]:
    planes: list[tuple[Array, list[Slice]]] = []
    for image in slices:
        steps_mm = image.steps_mm
        for plane_steps_mm, plane in planes:
            if np.abs(steps_mm - plane_steps_mm).max() < SAME_STEP_MM:
                plane.append(image)
                break
        else:
            planes.append((steps_mm, [image]))
    return [plane for _, plane in planes]
