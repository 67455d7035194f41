"""The one object that every analysis returns and every interface writes out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.burden import create_scan_row, create_truncation_notes
from tumorseg.measure.contrast_phase import create_phase_notes, get_phase_limitation
from tumorseg.measure.lesion import LESION, STATUS, Candidate, Lesion, LesionSegmentation
from tumorseg.measure.size import AT_EDGE, SIZE_COLUMNS
from tumorseg.measure.table import Row, Table
from tumorseg.settings import Settings

LEADING_COLUMNS = (LESION, STATUS, *SIZE_COLUMNS)
"""Every table of lesions starts with these, even if it has no row."""


@dataclass(frozen=True, eq=False)
class Result:
    """An image with its lesions, and how they were made."""

    organ: str | None
    """'liver', 'breast', or None for an outline measured on an image of an unknown organ."""
    image: Volume | DynamicSeries
    settings: Settings
    model: Mapping[str, Any] = field(default_factory=dict)
    """The model's metadata."""
    run_notes: tuple[str, ...] = ()
    lesions: tuple[Lesion, ...] = ()
    seconds: Mapping[str, float] = field(default_factory=dict)
    candidates: Mapping[int, Candidate] = field(default_factory=dict, repr=False)
    """By lesion number; kept for corrections."""
    corrections: Corrections = NO_CORRECTIONS
    """The points that the lesions were segmented under."""
    organ_mask: Volume | None = None
    """The liver, as a boolean crop of the image's grid."""
    values: Row = field(default_factory=dict)
    """Scan-level values that do not depend on the lesions, such as the contrast phase."""

    @cached_property
    def scan_row(self) -> Row:
        """``values`` and, with an ``organ_mask``, the tumour burden of the current lesions."""
        if self.organ_mask is None:
            return self.values
        masks = [outline.mask for outline in self.outlines.values()]
        return create_scan_row(self.values, self.organ_mask, masks, self.grid)

    @property
    def is_evaluable(self) -> bool:
        """False if there is no lesion, but the contrast phase can hide one."""
        return bool(self.outlines) or not get_phase_limitation(self.values)

    @property
    def is_reviewed(self) -> bool:
        """Whether a user edited or accepted a lesion."""
        return any(lesion.edited or lesion.accepted for lesion in self.lesions)

    @property
    def grid(self) -> Grid:
        return self.image.grid

    @property
    def outlines(self) -> dict[int, LesionSegmentation]:
        """By lesion number, for the lesions that have one."""
        return {lesion.number: lesion.outline for lesion in self.lesions if lesion.outline}

    @property
    def table(self) -> Table:
        return Table.from_rows((lesion.row for lesion in self.lesions), LEADING_COLUMNS)

    @property
    def notes(self) -> list[str]:
        """What a user should know about the run and about single lesions."""
        lesion_notes = [
            f"Lesion {lesion.number}: {note}" for lesion in self.lesions for note in lesion.measurement.notes
        ]
        edge_notes = [
            f"Lesion {lesion.number}: it reaches the edge of the image, so its size may be too small."
            for lesion in self.lesions
            if lesion.row.get(AT_EDGE) == "yes"
        ]
        return [
            *create_phase_notes(self.values, len(self.outlines)),
            *(create_truncation_notes(self.organ_mask, self.grid) if self.organ_mask else ()),
            *self.run_notes,
            *lesion_notes,
            *edge_notes,
        ]

    def label_map(self) -> Volume:
        """Return the lesions as a label map on the image's grid; label k is lesion k."""
        dtype = np.min_scalar_type(max(self.outlines, default=1))
        masks = ((number, outline.mask) for number, outline in self.outlines.items())
        return self._paste_crops((Volume(m.array * dtype.type(number), m.grid) for number, m in masks), dtype)

    def create_probability_map(self) -> Volume:
        """Return each voxel's highest tumour probability, as float32 on the image's grid."""
        return self._paste_crops((outline.probability for outline in self.outlines.values()), np.float32)

    def create_lesion_maps(self) -> dict[str, Volume]:
        """Return the lesions' label maps by name, merged as uint8 on the image's grid."""
        maps = [lesion.measurement.maps for lesion in self.lesions]
        names = dict.fromkeys(name for named_maps in maps for name in named_maps)
        return {
            name: self._paste_crops((named_maps[name] for named_maps in maps if name in named_maps), np.uint8)
            for name in names
        }

    def _paste_crops(self, crops: Iterable[Volume], dtype: DTypeLike) -> Volume:
        whole = np.zeros(self.grid.shape, dtype)
        for crop in crops:
            window = self.grid.locate_crop(crop.grid)
            whole[window] = np.maximum(whole[window], crop.array)
        return Volume(whole, self.grid)
