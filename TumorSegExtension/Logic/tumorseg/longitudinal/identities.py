"""Giving the lesions of a later scan the numbers, names and tracking UIDs that they had before."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal import recist
from tumorseg.longitudinal.projection import Projection
from tumorseg.measure.lesion import NOT_FOUND, Lesion
from tumorseg.measure.matching import pair_lesions, split_components
from tumorseg.measure.result import Result
from tumorseg.measure.size import measure_size


def is_spurious_segmentation(mask: Volume, projection: Projection) -> bool:
    """Test whether a carried prompt segmented only specks of other tissue, as after a complete response.

    Args:
        mask: The non-empty mask from the prompt for ``projection``, on a crop of the later scan's grid.
        projection: The earlier lesion in the later scan.

    Returns:
        True if the earlier lesion was measurable, and every connected component of ``mask`` is too small to
        measure and lies beyond that lesion's registered position.
    """
    grid, components = projection.destination.grid, split_components(mask)
    earlier_mm = projection.observation.diameter.length_mm
    return (
        earlier_mm >= recist.compute_min_target_diameter(float(grid.spacing_mm[grid.slice_axis]))
        and all(measure_size(part, grid)[1][0].length_mm < recist.TOO_SMALL_MM for part in components)
        and not pair_lesions([projection.mask], components)
    )


def restore_identities(
    result: Result, projections: Sequence[Projection], prompted: Sequence[Projection], last_number: int
) -> Result:
    """Renumber a later scan's lesions after the earlier ones, and add rows for those that were not found.

    Args:
        result: The later scan. Its first lesions are those of the prompts for ``prompted``, in that order.
        projections: All earlier lesions that were carried.
        prompted: Those of them that had a prompt. The others, and those whose prompt gave no lesion, pass
            their identity to any further lesion of ``result`` at their position.
        last_number: The highest lesion number of the earlier visits; new lesions follow it.

    Returns:
        A copy of ``result`` with a row for each of ``projections``, in order of number.
    """
    origins = dict(zip(result.lesions, prompted, strict=False))
    matched_origins = [
        origins[lesion] for lesion in origins if lesion.outline or lesion.status.startswith("same as")
    ]
    missing = [projection for projection in projections if projection not in matched_origins]
    further = [lesion for lesion in result.lesions if lesion not in origins and lesion.outline]
    superseded = set()
    further_masks = [lesion.outline.mask for lesion in further if lesion.outline]
    for row, column in pair_lesions([projection.mask for projection in missing], further_masks):
        if further[column] not in origins and missing[row] not in (origins.get(lesion) for lesion in further):
            superseded |= {lesion for lesion, origin in origins.items() if origin is missing[row]}
            origins[further[column]] = missing[row]
    kept = [lesion for lesion in result.lesions if lesion not in superseded]
    for projection in projections:
        if projection not in origins.values():
            kept.append(Lesion(0, NOT_FOUND))
            origins[kept[-1]] = projection

    unused_numbers = count(max([last_number, *(p.observation.number for p in projections)]) + 1)
    numbers: dict[Lesion, int] = {}
    for lesion in kept:
        number = origins[lesion].observation.number if lesion in origins else None
        numbers[lesion] = number if number and number not in numbers.values() else next(unused_numbers)
    renumbering = {lesion.number: number for lesion, number in numbers.items()}
    lesions = []
    for lesion, number in numbers.items():
        status = re.sub(
            r"(?<=same as lesion )\d+", lambda match: str(renumbering[int(match[0])]), lesion.status
        )
        lesions.append(replace(lesion, number=number, status=status))
        if lesion in origins:
            earlier = origins[lesion].observation
            tracking_uid = earlier.tracking_uid or lesion.tracking_uid
            lesions[-1] = replace(lesions[-1], name=earlier.name or lesion.name, tracking_uid=tracking_uid)
    return replace(
        result,
        lesions=tuple(sorted(lesions, key=lambda lesion: lesion.number)),
        candidates={
            renumbering[n]: candidate for n, candidate in result.candidates.items() if n in renumbering
        },
    )
