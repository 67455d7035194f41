"""A lesion, from the method's outline to its measures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol
from uuid import UUID, uuid4

from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Box, Corrections, Line, Prompt
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import Column, Row, Value

FOUND = "ok"
NOT_FOUND = "no lesion found"
NOT_EVALUABLE = "not evaluable"
"""In place of ``NOT_FOUND`` if the contrast phase can hide a lesion."""
REMOVED = "removed"
DOUBTFUL = "doubtful"
OUTSIDE_LIVER = "outside the liver"

LESION = Column("lesion", "", "The lesion's number, and its label in the segmentation", int)
STATUS = Column("status", "", f"'{FOUND}' or '{DOUBTFUL}' with a segmentation; else why there is none", str)
CONFIDENCE = Column("confidence", "", "Estimated Dice of the outline, 0 to 1; review low values first")
NAME = Column("name", "", "The segment's name: its markup's, or else 'Lesion N'", str)
EDITED = Column("edited", "", "'yes' if the segmentation was edited after the run", str)
ACCEPTED = Column("accepted", "", "'yes' if a reviewer accepted the segmentation", str)
LATERALITY = Column(
    "laterality", "", "The breast, 'left' or 'right'; empty if the geometry does not tell", str
)


def create_tracking_uid(uuid: UUID | None = None) -> str:
    """Return the DICOM UID of ``uuid`` (PS3.5 B.2), or of a random UUID."""
    return f"2.25.{(uuid or uuid4()).int}"


@dataclass(frozen=True, eq=False)
class LesionSegmentation:
    """A method's answer. Its volumes share one crop of the image's grid, in the image's axis order."""

    mask: Volume
    probability: Volume
    confidence: float | None = None
    classes: Volume | None = None
    """Tumour classes from 1, where the model knows several, such as viable and necrotic."""
    values: Row = field(default_factory=dict)
    """What the method reports about its own work."""
    status: str = FOUND
    """The lesion's status: ``FOUND`` or ``DOUBTFUL``."""


@dataclass(frozen=True, eq=False)
class Curves:
    """Relative enhancement in percent at each phase, the pre-contrast one included."""

    times_s: Array | None
    """From the start of enhancement; None if only the order of phases is known."""
    enhancement_percent: Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Measurement:
    """What an organ's method measures inside an outline, beyond size and shape."""

    values: Row = field(default_factory=dict)
    curves: Curves | None = None
    maps: Mapping[str, Volume] = field(default_factory=dict)
    """Label maps on crops of the image's grid, such as the time-to-peak groups."""
    notes: tuple[str, ...] = ()
    ftv_box: Box | None = None
    """The 3D box that FTV was counted in; None for the mask's bounding box, which follows edits."""
    ftv_omit: tuple[Box, ...] = ()
    """The regions that were left out of FTV."""

    def drop_mask_measures(self) -> "Measurement":
        """Return what stays true when the mask changes: the FTV regions, and the FTV of a fixed box."""
        ftv_values = {
            column: value for column, value in self.values.items() if column.name.startswith("ftv_")
        }
        is_box_fixed = self.ftv_box is not None or "prompt" in ftv_values.values()  # format 1 stored no box
        if not is_box_fixed:
            return Measurement(ftv_omit=self.ftv_omit)
        ftv_maps = {name: labels for name, labels in self.maps.items() if name.startswith("ftv_")}
        return Measurement(ftv_values, maps=ftv_maps, ftv_box=self.ftv_box, ftv_omit=self.ftv_omit)


@dataclass(frozen=True, eq=False)
class NoLesion:
    """A candidate's reason for having no segmentation. Like None, it is false."""

    status: str = NOT_FOUND
    measurement: Measurement = field(default_factory=Measurement)
    """The measures that need no mask, such as the functional tumour volume in a box."""

    def __bool__(self) -> Literal[False]:
        return False


class Candidate(Protocol):
    """One prompt with the costly work done, so that a correction need not start over."""

    @property
    def prompt(self) -> Prompt: ...

    def segment(self, corrections: Corrections) -> LesionSegmentation | NoLesion | None:
        """Return the segmentation that obeys the points. None stands for ``NoLesion()``."""

    def measure(self, mask: Volume) -> Measurement:
        """Measure within a non-empty mask on a crop of the image's grid."""


@dataclass(frozen=True, eq=False)
class Lesion:
    """One row of the results. ``lesion["volume_ml"]`` gives a cell."""

    number: int
    status: str
    outline: LesionSegmentation | None = None
    measurement: Measurement = field(default_factory=Measurement)
    diameters: tuple[Line, ...] = ()
    """The longest diameter in the acquired plane, then its perpendicular."""
    name: str = ""
    """The name of its markup or segment; empty if the user gave none."""
    prompt: Prompt | None = None
    """The prompt that it was segmented from."""
    tracking_uid: str = field(default_factory=create_tracking_uid)
    """Identifies the lesion through corrections, edits and later visits."""
    edited: bool = False
    """Whether a user changed the mask that the method gave."""
    accepted: bool = False

    @property
    def segment_name(self) -> str:
        return self.name or f"Lesion {self.number}"

    @property
    def row(self) -> Row:
        confidence = self.outline.confidence if self.outline else None
        flags = {column: "yes" for column, flag in ((EDITED, self.edited), (ACCEPTED, self.accepted)) if flag}
        return {
            LESION: self.number,
            STATUS: self.status,
            CONFIDENCE: confidence,
            **self.measurement.values,
            NAME: self.segment_name,
            **flags,
        }

    def __getitem__(self, name: str) -> Value:
        return {column.name: value for column, value in self.row.items()}[name]
