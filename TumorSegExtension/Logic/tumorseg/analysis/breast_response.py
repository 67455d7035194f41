"""Functional tumour volume (FTV) over the visits, under the baseline's definition."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tumorseg.analysis.breast import measure_kinetics
from tumorseg.breast.kinetics.ftv import FTV
from tumorseg.breast.measurement import FTV_BOX
from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.projection import RegisteredVisit
from tumorseg.longitudinal.prompts import translate_box
from tumorseg.longitudinal.visits import Link, Status, Visit
from tumorseg.measure.lesion import Lesion
from tumorseg.settings import Settings


@dataclass(frozen=True, eq=False)
class _Region:
    """Where FTV is counted."""

    box: Box
    omit: tuple[Box, ...] = ()
    mask: Volume | None = None
    """The lesion, if ``box`` is its bounding box."""
    stored_ml: float | None = None


def apply_baseline_thresholds(settings: Settings, baseline: Settings) -> tuple[BreastSettings, list[str]]:
    """Replace the FTV thresholds and phase times in ``settings`` with the baseline's.

    Returns:
        The settings, and a note that lists the replaced values if there are any.
    """
    assert isinstance(settings, BreastSettings)
    names = [field.name for field in fields(settings) if field.name.startswith("ftv_")]
    changes = {
        name: getattr(baseline, name) for name in names if getattr(baseline, name) != getattr(settings, name)
    }
    listed = ", ".join(
        f"{name} {value} instead of {getattr(settings, name)}" for name, value in changes.items()
    )
    return replace(settings, **changes), [f"FTV uses the baseline's settings: {listed}."] if changes else []


def measure_visit_ftv(
    registered: RegisteredVisit, baseline: Visit, links: Sequence[Link]
) -> tuple[float | None, list[str]]:
    """Measure one visit's FTV with the baseline's thresholds and kind of region.

    If the baseline's FTV was counted in boxes, a visit without boxes gets the baseline's, at their registered
    position. If it was counted around the lesions, so is every visit's. Stored values that already meet this
    definition are used as they are.

    Args:
        registered: The visit; it may be the baseline itself.
        baseline: The first visit.
        links: The visit's links.

    Returns:
        The FTV in millilitres, or None if it cannot be measured, and notes for the reader.
    """
    visit = registered.visit
    settings, notes = apply_baseline_thresholds(visit.settings, baseline.settings)
    has_new_thresholds = bool(notes)
    regions = _get_regions(visit, use_boxes=_has_boxes(baseline))
    if _has_boxes(baseline) and not _has_boxes(visit):
        if (matrix := registered.from_baseline) is None:
            return None, [*notes, "FTV needs a box, as at baseline; give one with --ftv-box."]
        regions = [
            _Region(
                translate_box(region.box, matrix), tuple(translate_box(box, matrix) for box in region.omit)
            )
            for region in _get_regions(baseline, use_boxes=True)
        ]
        notes.append("FTV is counted in the baseline's box, at its registered position.")
    elif not _has_boxes(baseline):
        if _has_boxes(visit):
            notes.append("FTV is counted around the lesions, as at baseline, and not in this visit's box.")
        elif any(map(_has_unstored_box, visit.lesions.values())):
            notes.append(
                "FTV is counted around the lesions, since version 0.1.0 did not store the prompt's box. "
                "To count it in a box, run 'tumorseg measure' with --ftv-box on the baseline."
            )
        unsegmented = {link.status for link in links if link.later is None} - {Status.GONE, Status.TOO_SMALL}
        if unsegmented - ({Status.NOT_REGISTERED} if regions else set()):
            return None, notes

    volumes_ml, series = [], None
    for index, region in enumerate(regions):
        counted = [earlier.box for earlier in regions[:index] if _do_boxes_overlap(earlier.box, region.box)]
        volume_ml = region.stored_ml
        if volume_ml is None or counted or has_new_thresholds:
            assert visit.get_result
            series = series or visit.get_result().image
            assert isinstance(series, DynamicSeries)
            box = None if region.mask else region.box
            value = measure_kinetics(
                series, region.mask, settings, box=box, omit=(*region.omit, *counted)
            ).values.get(FTV)
            if value is None:
                return None, [*notes, "FTV is unknown: it needs the phase times, and more than one slice."]
            volume_ml = float(value)
        volumes_ml.append(volume_ml)
    return float(sum(volumes_ml)), notes


def _has_boxes(visit: Visit) -> bool:
    return any(lesion.measurement.ftv_box for lesion in visit.lesions.values())


def _has_unstored_box(lesion: Lesion) -> bool:
    """Return whether a lesion's FTV was counted in a prompt's box, which format 1 does not store."""
    return lesion.measurement.ftv_box is None and lesion.row.get(FTV_BOX) == "prompt"


def _get_regions(visit: Visit, *, use_boxes: bool) -> list[_Region]:
    """Return the visit's distinct regions: lesions that share a box report the same FTV."""
    regions = {}
    for number, lesion in visit.lesions.items():
        box, omit = lesion.measurement.ftv_box, lesion.measurement.ftv_omit
        stored = lesion.measurement.values.get(FTV)
        stored_ml = None if stored is None or _has_unstored_box(lesion) else float(stored)
        if box and use_boxes:
            regions[box] = _Region(box, omit, stored_ml=stored_ml)
        elif number in visit.outlines and (mask := visit.outlines[number].crop_to_foreground()):
            bounding_box = Box.from_grid(mask.grid)
            regions[bounding_box] = _Region(bounding_box, omit, mask, None if box else stored_ml)
    return list(regions.values())


def _do_boxes_overlap(first: Box, second: Box) -> bool:
    """Return whether their bounding boxes along R, A and S overlap."""
    corners = np.stack([first.get_extreme_points_ras(), second.get_extreme_points_ras()])
    return bool((corners.min(axis=1).max(axis=0) < corners.max(axis=1).min(axis=0)).all())
