"""Lesions tracked from visit to visit. A missing mask proves nothing, so the images are tested too."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tumorseg.longitudinal.overrides import Pair, resolve_matches
from tumorseg.longitudinal.projection import Projection, RegisteredVisit, project_lesion
from tumorseg.longitudinal.visits import Link, Match, Observation, Status
from tumorseg.measure.lesion import NOT_FOUND, OUTSIDE_LIVER
from tumorseg.measure.matching import MIN_REMNANT_MM3, REGISTRATION_ERROR_MM, pair_lesions
from tumorseg.progress import Progress, track_progress

ABSENT_SHARE = 0.05
PRESENT_SHARE = 0.3
"""A lesion is new if the baseline shows less than the first share of it, and not new from the second."""
MIN_SEGMENTED_SHARE = 0.2
"""Masks that hold less than this share of a lesion's visible remainder are of something else."""
DIAMETER_TOLERANCE = 0.05
"""A larger relative change of an automatic segmentation's diameter is checked against the images."""


def link_lesions(
    visits: Sequence[RegisteredVisit], matches: Sequence[Match], progress: Progress
) -> list[Link]:
    """Link each lesion to its last earlier observation, so that a lesion may skip a visit.

    Args:
        visits: The registered visits, baseline first.
        matches: The user's matches, which override the automatic ones.
        progress: Progress callback.

    Returns:
        The links of all visits, in order of visit.

    Raises:
        InputError: If ``matches`` name unknown lesions or contradict each other.
    """
    links = [
        _create_first_link(observation, Status.BASELINE, number)
        for number, observation in visits[0].observations.items()
    ]
    all_links = list(links)
    for number in track_progress(range(2, len(visits) + 1), progress, "Matching follow-up visit"):
        previous: dict[Observation, Link] = {}
        for link in links:
            previous.setdefault(link.latest, link)
        links = _link_visit(number, visits, previous, [match for match in matches if match.visit == number])
        all_links += links
    return all_links


def _link_visit(
    number: int,
    visits: Sequence[RegisteredVisit],
    previous: Mapping[Observation, Link],
    matches: Sequence[Match],
) -> list[Link]:
    visit = visits[number - 1]
    pairs, user_statuses = resolve_matches(matches, visits, previous)
    overridden = {*user_statuses, *(observation for pair in pairs for observation in pair)}
    projections = {earlier: project_lesion(earlier, visits[earlier.visit - 1], visit) for earlier in previous}
    pairs += _pair_by_position(
        [
            projection
            for earlier, projection in projections.items()
            if projection and earlier not in overridden
        ],
        [later for later in visit.observations.values() if later not in overridden],
    )
    partner_counts = Counter(observation for pair in pairs for observation in pair)

    links = []
    for earlier, projection in projections.items():
        before = previous[earlier]
        link = Link(number, earlier, None, Status.MATCHED, before.origins, earlier in overridden)
        link = replace(link, name=before.name, tracking_uid=before.tracking_uid)
        if projection:
            link = replace(link, outside_share=projection.outside_share, matrix=projection.matrix)
        successors = [later for first, later in pairs if first is earlier]
        if not successors:
            links.append(_link_unsegmented(link, before, projection, user_statuses.get(earlier)))
            continue
        if not link.by_user:
            link = replace(
                link, unchanged_from=_find_unchanged(earlier, pairs, previous, projections, visits)
            )
        for later in successors:
            status = Status.MERGED if partner_counts[later] > 1 else Status.MATCHED
            origins = frozenset().union(
                *(previous[first].origins for first, second in pairs if second is later)
            )
            if origins == {Status.POSSIBLY_NEW} and earlier.is_tiny:
                origins = _link_unpaired(later, visits, None).origins
            status = Status.SPLIT if len(successors) > 1 else status
            links.append(
                replace(link, later=later, status=status, origins=origins, name=link.name or later.name)
            )
    unpaired = [later for later in visit.observations.values() if not partner_counts[later]]
    return links + [_link_unpaired(later, visits, user_statuses.get(later)) for later in unpaired]


def _pair_by_position(projections: Sequence[Projection], observations: Sequence[Observation]) -> list[Pair]:
    index_pairs = pair_lesions(
        [projection.mask for projection in projections], [o.mask for o in observations]
    )
    pairs = []
    for index, projection in enumerate(projections):
        successors = [observations[column] for row, column in index_pairs if row == index]
        if successors and not _is_neighbour_segmented_instead(projection, successors):
            pairs += [(projection.observation, later) for later in successors]
    return pairs


def _is_neighbour_segmented_instead(projection: Projection, successors: Sequence[Observation]) -> bool:
    """Return whether a lesion only appears smaller because a small neighbour was segmented instead."""
    segmented_ml = sum(later.volume_ml for later in successors)
    if segmented_ml >= MIN_SEGMENTED_SHARE * projection.observation.volume_ml:
        return False
    is_automatic = any(later.is_automatic for later in successors)
    if is_automatic and projection.is_unchanged([projection.observation.mask], [o.mask for o in successors]):
        return False
    visibility = projection.measure_visibility()
    is_present = visibility.is_reliable and visibility.other_mm3 >= PRESENT_SHARE * visibility.source_mm3
    return is_present and 1000 * segmented_ml < MIN_SEGMENTED_SHARE * visibility.other_mm3


def _find_unchanged(
    earlier: Observation,
    pairs: Sequence[Pair],
    previous: Mapping[Observation, Link],
    projections: Mapping[Observation, Projection | None],
    visits: Sequence[RegisteredVisit],
) -> tuple[Observation, ...]:
    """Return the observations whose size still holds, if only the model's segmentation has changed.

    Lesions that merged or split are tested as one group.
    """
    group = [pair for pair in pairs if pair[0] is earlier]
    while len(larger := [p for p in pairs if any(p[0] is q[0] or p[1] is q[1] for q in group)]) > len(group):
        group = larger
    successors = list(dict.fromkeys(later for _, later in group))
    references = tuple(
        dict.fromkeys(counted for first, _ in group for counted in previous[first].counted or (first,))
    )
    before_mm, after_mm = (sum(o.diameter.length_mm for o in side) for side in (references, successors))
    is_automatic = any(observation.is_automatic for observation in (*references, *successors))
    if not is_automatic or abs(after_mm - before_mm) <= DIAMETER_TOLERANCE * before_mm:
        return ()
    largest = max(references, key=lambda observation: observation.volume_ml)
    if any(observation.visit != largest.visit for observation in references):
        return ()
    projection = projections.get(largest) or project_lesion(
        largest, visits[largest.visit - 1], visits[successors[0].visit - 1]
    )
    if projection is None or projection.is_outside:
        return ()
    masks = ([observation.mask for observation in side] for side in (references, successors))
    return references if projection.is_unchanged(*masks) else ()


def _link_unsegmented(
    link: Link, before: Link, projection: Projection | None, user_status: Status | None
) -> Link:
    """Complete the link of a lesion that has no segmentation at this visit."""
    if user_status or (before.by_user and before.status == Status.GONE):
        return replace(link, status=user_status or Status.GONE, by_user=True)
    if projection and not projection.is_outside and _has_empty_prompt(projection):
        earlier = projection.observation
        if projection.is_unchanged([earlier.mask], []):
            return replace(link, status=Status.NOT_OUTLINED, unchanged_from=before.counted or (earlier,))
    return replace(link, status=_classify_missing(projection))


def _classify_missing(projection: Projection | None) -> Status:
    """Decide why a lesion has no segmentation at a later visit."""
    if projection is None:
        return Status.NOT_REGISTERED
    if projection.is_outside:
        return Status.OUTSIDE
    if projection.source.organ == "breast":
        return Status.GONE if _has_empty_prompt(projection) else Status.NOT_OUTLINED
    if projection.destination.phase_limitation:
        return Status.NOT_OUTLINED
    return Status.GONE if projection.has_vanished() else Status.NOT_OUTLINED


def _has_empty_prompt(projection: Projection) -> bool:
    """Return whether a prompt at the lesion's position in the destination gave no segmentation."""
    centre_ras = projection.mask.grid.compute_corners_ras().mean(axis=0)
    diameter_mm = projection.observation.diameter.length_mm
    return any(
        np.linalg.norm(centre_ras - lesion.prompt.centre_ras)
        <= max(diameter_mm, *np.ptp(lesion.prompt.get_extreme_points_ras(), axis=0)) / 2
        + REGISTRATION_ERROR_MM
        for lesion in projection.destination.lesions.values()
        if lesion.status in (NOT_FOUND, OUTSIDE_LIVER) and lesion.prompt
    )


def _create_first_link(observation: Observation, status: Status, origin: int | Status) -> Link:
    link = Link(observation.visit, None, observation, status, frozenset({origin}))
    return replace(link, name=observation.name, tracking_uid=observation.tracking_uid)


def _link_unpaired(later: Observation, visits: Sequence[RegisteredVisit], user_status: Status | None) -> Link:
    """Create the link of a lesion that has no earlier observation."""
    projection = project_lesion(later, visits[later.visit - 1], visits[0])
    status = user_status or _classify_unpaired(projection)
    link = replace(_create_first_link(later, status, status), by_user=user_status is not None)
    if projection is None:
        return link
    return replace(link, outside_share=projection.outside_share, matrix=np.linalg.inv(projection.matrix))


def _classify_unpaired(projection: Projection | None) -> Status:
    """Decide whether the baseline lacks a lesion. Where it was not scanned, only a reader can."""
    if projection is None or projection.is_outside:
        return Status.POSSIBLY_NEW
    visibility = projection.measure_visibility()
    is_present = visibility.other_mm3 >= max(MIN_REMNANT_MM3, PRESENT_SHARE * visibility.source_mm3)
    if (visibility.is_reliable and is_present) or projection.is_unchanged([projection.observation.mask], []):
        return Status.NOT_NEW
    is_absent = visibility.other_mm3 < max(MIN_REMNANT_MM3, ABSENT_SHARE * visibility.source_mm3)
    is_new = visibility.is_reliable and is_absent and not projection.observation.is_tiny
    is_new &= not projection.destination.phase_limitation
    return Status.NEW if is_new and not projection.has_remnant() else Status.POSSIBLY_NEW
