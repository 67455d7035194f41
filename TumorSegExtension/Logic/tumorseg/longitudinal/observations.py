"""A visit's masks as measured lesions, and the selection of targets among them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal import recist
from tumorseg.longitudinal.visits import Observation, Visit
from tumorseg.measure.agreement import resample_to_lattice
from tumorseg.measure.matching import LIVER_SIZED_ML, compute_volume_mm3, split_components
from tumorseg.measure.size import measure_size

MAX_COMPONENT_COUNT = 500


def measure_observations(visit: Visit, visit_number: int) -> tuple[dict[int, Observation], list[str]]:
    """Measure a visit's lesions. A mask's connected components of 5 mm or more are separate lesions.

    Args:
        visit: The visit.
        visit_number: Its number, from 1.

    Returns:
        The observations by lesion number, and notes on the masks that were split.

    Raises:
        InputError: If a mask has more than ``MAX_COMPONENT_COUNT`` components.
    """
    unused_numbers = count(max([0, *visit.outlines, *visit.lesions]) + 1)
    observations: dict[int, Observation] = {}
    notes = []
    for number, outline in sorted(visit.outlines.items()):
        mask = resample_to_lattice(outline, visit.grid)
        if mask is None:
            continue
        components = split_components(mask)
        if len(components) > MAX_COMPONENT_COUNT:
            raise InputError(
                f"Lesion {number} of visit {visit_number} has {len(components)} connected components; "
                f"expected at most {MAX_COMPONENT_COUNT}. Remove its small islands first."
            )
        largest, *others = (_measure_component(visit, visit_number, number, part) for part in components)
        fragments = [
            replace(other, number=next(unused_numbers), tracking_uid="")
            for other in others
            if not other.is_tiny
        ]
        observations |= {observation.number: observation for observation in (largest, *fragments)}
        if fragments:
            numbers = ", ".join(str(observation.number) for observation in (largest, *fragments))
            notes.append(f"Outline {number} is in separate pieces, which are followed as lesions {numbers}.")
    return observations, notes


def reject_organ_masks(observations: Mapping[int, Observation]) -> None:
    """Raise ``InputError`` if a lesion is so large that it is probably the liver's own segment."""
    for observation in observations.values():
        if observation.volume_ml > LIVER_SIZED_ML:
            raise InputError(
                f"With {observation.volume_ml:.0f} mL, {observation} may be the liver itself. Measure the "
                "lesions' segments only; if it is a tumour, name the targets yourself."
            )


def resolve_targets(
    observations: Mapping[int, Observation], grid: Grid, requested: Sequence[int] | None
) -> tuple[tuple[int, ...], list[str]]:
    """Validate the user's targets, or select the two largest whole lesions.

    Args:
        observations: The baseline's lesions by number.
        grid: The baseline's grid, whose slice spacing decides what is measurable.
        requested: Lesion numbers, or None to select them.

    Returns:
        The targets' numbers, and notes for the reader.

    Raises:
        InputError: If there is no lesion, or ``requested`` names an unknown one or more than two.
    """
    if not observations:
        raise InputError("The first visit has no lesion; start with the baseline, and segment its lesions.")
    diameters_mm = {number: lesion.diameter.length_mm for number, lesion in observations.items()}
    slice_mm = float(grid.spacing_mm[grid.slice_axis])
    min_diameter_mm = recist.compute_min_target_diameter(slice_mm)
    truncated = [number for number, lesion in observations.items() if lesion.is_truncated]
    if requested is None:
        untruncated_diameters_mm = {
            number: size for number, size in diameters_mm.items() if number not in truncated
        }
        targets = recist.select_targets(untruncated_diameters_mm, slice_mm)
    else:
        targets = tuple(dict.fromkeys(requested))
    if len(targets) > recist.MAX_TARGETS:
        raise InputError(f"targets names {len(targets)} lesions; RECIST 1.1 allows two in one organ.")
    notes = []
    for number in targets:
        if number not in observations:
            valid_numbers = ", ".join(map(str, observations))
            raise InputError(
                f"Target {number} is not a lesion of the first visit; choose from {valid_numbers}."
            )
        if not recist.select_targets({number: diameters_mm[number]}, slice_mm):
            notes.append(f"Target {number} is smaller than the {min_diameter_mm:g} mm that RECIST asks for.")
    for number in truncated:
        role = "" if number in targets else " It is not a target."
        notes.append(
            f"Lesion {number} is widest at the edge of the scan, so it may be wider than measured.{role}"
        )
    if requested is None and not targets:
        notes.append(f"No whole lesion reaches {min_diameter_mm:g} mm, so there is no target.")
    return targets, notes


def _measure_component(visit: Visit, visit_number: int, number: int, mask: Volume) -> Observation:
    _, (longest, _) = measure_size(mask, visit.grid)
    end_voxels = visit.grid.find_nearest_voxel(longest.get_extreme_points_ras())
    is_truncated = bool((end_voxels == 0).any() or (end_voxels + 1 == visit.grid.shape).any())
    observation = Observation(
        visit_number, number, mask, longest, compute_volume_mm3(mask) / 1000, is_truncated
    )
    if (lesion := visit.lesions.get(number)) is None:
        return observation
    has_model_score = lesion.outline is not None and lesion.outline.confidence is not None
    is_automatic = (has_model_score or lesion.prompt is not None) and not (lesion.edited or lesion.accepted)
    return replace(observation, name=lesion.name, tracking_uid=lesion.tracking_uid, is_automatic=is_automatic)
