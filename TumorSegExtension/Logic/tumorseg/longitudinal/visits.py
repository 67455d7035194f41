"""The inputs and outputs of a follow-up. Visits count from 1, and the first is the baseline."""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from numbers import Integral
from typing import Any, cast

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal import recist
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.result import Result
from tumorseg.measure.table import Table
from tumorseg.settings import Settings

UNKNOWN = "unknown"


class Status(StrEnum):
    """What became of a lesion at a visit."""

    BASELINE = "baseline"
    MATCHED = "matched"
    MERGED = "merged"
    SPLIT = "split"
    GONE = "gone"
    TOO_SMALL = "too small"
    NOT_OUTLINED = "not outlined"
    OUTSIDE = "outside the scan"
    NOT_REGISTERED = "not registered"
    NEW = "new"
    NOT_NEW = "not new"
    POSSIBLY_NEW = "possibly new"


ENDINGS = {"gone": Status.GONE, "too small": Status.TOO_SMALL, UNKNOWN: Status.NOT_OUTLINED}
"""What a user can say of a lesion without a later segmentation."""
BEGINNINGS = {"new": Status.NEW, "not new": Status.NOT_NEW, UNKNOWN: Status.POSSIBLY_NEW}
"""What a user can say of a lesion without an earlier segmentation."""
UNDECIDED = (ENDINGS[UNKNOWN], BEGINNINGS[UNKNOWN])


@dataclass(frozen=True, eq=False)
class Visit:
    """One time point. ``analysis.visits.create_visit`` makes it from a result."""

    image: Volume
    """The image to register: a CT in HU, or a rescaled pre-contrast MR phase. It may be downsampled."""
    outlines: Mapping[int, Volume]
    """Masks on crops of ``grid``, by lesion number."""
    name: str = ""
    date: datetime.date | None = None
    _: KW_ONLY
    source: ImageSource | None = None
    original_grid: Grid | None = None
    """The scan's grid, if ``image`` is downsampled."""
    checksum: int | None = None
    """CRC-32 of a subsample of the scan, which tells two scans apart."""
    lesions: Mapping[int, Lesion] = field(default_factory=dict)
    """The result's lesions by number, also those without a mask: their names, prompts and tracking UIDs."""
    settings: Settings = field(default_factory=Settings)
    model: Mapping[str, Any] = field(default_factory=dict)
    """The metadata of the model that segmented it; empty for masks made elsewhere."""
    has_organ_mask: bool = False
    """Whether the result has the organ's mask, as after a search of the whole liver."""
    enhancement: Volume | None = None
    """Only for a breast exam: its peak enhancement in percent."""
    get_result: Callable[[], Result] | None = None
    """Returns the whole result, for measuring a breast exam again."""
    phase_limitation: str = ""
    """Why the scan cannot show that a lesion is absent, as a clause; empty if it can."""

    @property
    def organ(self) -> str:
        return "liver" if self.enhancement is None else "breast"

    @property
    def grid(self) -> Grid:
        """The grid that the scan was acquired on."""
        return self.original_grid or self.image.grid

    @property
    def lesion_image(self) -> Volume:
        """The image in which the lesions are visible."""
        return self.enhancement or self.image


@dataclass(frozen=True)
class Match:
    """A user's statement that ``earlier_lesion`` of ``earlier_visit`` is ``lesion`` of ``visit``.

    Either lesion may be a key of ``BEGINNINGS`` or ``ENDINGS`` instead. Name a lesion twice for a merge or
    a split.

    Raises:
        InputError: If a field is of the wrong kind, or the visits are not in order.
    """

    earlier_visit: int | None
    earlier_lesion: int | str
    visit: int
    lesion: int | str

    def __post_init__(self) -> None:
        for name, keywords in (("earlier_lesion", BEGINNINGS), ("lesion", ENDINGS)):
            if not isinstance(value := getattr(self, name), Integral) and value not in keywords:
                raise InputError(
                    f"{name} is {value!r}; give a lesion's number or one of: {', '.join(keywords)}."
                )
        if not isinstance(self.visit, Integral) or self.visit < 2:
            raise InputError(
                f"visit is {self.visit!r}; give the number of a visit after the baseline, from 2."
            )
        if isinstance(self.earlier_lesion, str):
            if isinstance(self.lesion, str):
                raise InputError(
                    f"earlier_lesion is {self.earlier_lesion!r} and lesion is {self.lesion!r}; "
                    "give the number of at least one."
                )
        elif self.earlier_visit not in range(1, self.visit):
            raise InputError(
                f"earlier_visit is {self.earlier_visit!r}; give the number of a visit before {self.visit}."
            )


@dataclass(frozen=True, eq=False)
class Observation:
    """One lesion as segmented at one visit."""

    visit: int
    number: int
    mask: Volume
    diameter: Line
    volume_ml: float
    is_truncated: bool
    """It is widest at the edge of the scan, so it may be wider than measured."""
    name: str = ""
    tracking_uid: str = ""
    is_automatic: bool = False
    """The model segmented it, and no user has edited or accepted the mask."""

    @property
    def is_tiny(self) -> bool:
        """Too small to count as a new lesion unless a reader says so."""
        return self.diameter.length_mm < recist.TOO_SMALL_MM

    def __str__(self) -> str:
        return f"lesion {self.number} of visit {self.visit}"


@dataclass(frozen=True, eq=False)
class Link:
    """A lesion's last observation before a visit, and its observation at that visit. At least one exists."""

    visit: int
    earlier: Observation | None
    later: Observation | None
    status: Status
    origins: frozenset[int | Status]
    """The baseline lesions that it stems from, and the status with which any other part first appeared."""
    by_user: bool = False
    outside_share: float = 0.0
    """How much of the lesion lies beyond the scan that it was looked for in."""
    matrix: Array | None = None
    """From the earlier visit (without ``earlier``, the baseline) to this one, if registered."""
    unchanged_from: tuple[Observation, ...] = ()
    """Earlier observations whose size counts instead of ``later``'s, since the images show no change."""
    name: str = ""
    """The lesion's first name over the visits."""
    tracking_uid: str = ""
    """The tracking UID of its first observation."""

    @property
    def latest(self) -> Observation:
        return cast(Observation, self.later or self.earlier)

    @property
    def counted(self) -> tuple[Observation, ...]:
        """The observations that enter this visit's sums."""
        return self.unchanged_from or ((self.later,) if self.later else ())


@dataclass(frozen=True, eq=False)
class FollowUp:
    """One patient's response over the visits."""

    visits: tuple[Visit, ...]
    targets: tuple[int, ...]
    """Lesion numbers at baseline."""
    links: tuple[Link, ...]
    table: Table
    """A row a visit."""
    lesion_table: Table
    """A row a link."""
    notes: tuple[str, ...]

    @property
    def organ(self) -> str:
        return self.visits[0].organ

    @property
    def responses(self) -> list[str]:
        """The response at each visit after the baseline."""
        return [str(record["response"]) for record in self.table.records()[1:]]

    @property
    def best_response(self) -> str:
        """The best response up to the first progression."""
        return recist.get_best_response(self.responses)

    @property
    def progression_visit(self) -> int | None:
        """The number of the first visit with progression."""
        responses = self.responses
        return responses.index(recist.PROGRESSION) + 2 if recist.PROGRESSION in responses else None

    @property
    def diameters(self) -> dict[tuple[int, int], Line]:
        """The lines that were summed, by visit and lesion number, each in its own visit's coordinates."""
        return {
            (link.visit, link.later.number): link.later.diameter
            for link in self.links
            if link.later and not link.origins.isdisjoint(self.targets)
        }
