"""A user's matches, resolved to observations."""

from collections.abc import Collection, Sequence

from tumorseg.errors import InputError
from tumorseg.longitudinal.projection import RegisteredVisit
from tumorseg.longitudinal.visits import BEGINNINGS, ENDINGS, UNDECIDED, Match, Observation, Status

Pair = tuple[Observation, Observation]


def resolve_matches(
    matches: Sequence[Match], visits: Sequence[RegisteredVisit], latest: Collection[Observation]
) -> tuple[list[Pair], dict[Observation, Status]]:
    """Resolve the matches of one visit.

    Args:
        matches: The user's matches for that visit.
        visits: All visits.
        latest: Each lesion's last observation before that visit.

    Returns:
        The (earlier, later) pairs, and the status of each observation that was given no partner.

    Raises:
        InputError: If a match names an unknown or superseded observation, or two matches contradict.
    """
    pairs, statements = [], []
    for match in dict.fromkeys(matches):
        earlier = _get_observation(visits, match.earlier_visit, match.earlier_lesion)
        later = _get_observation(visits, match.visit, match.lesion)
        if earlier and earlier not in latest:
            raise InputError(
                f"A match for visit {match.visit} names {earlier}, which has been outlined again since. "
                "Name its last outline before that visit instead."
            )
        if earlier and later:
            pairs.append((earlier, later))
        elif earlier:
            statements.append((earlier, ENDINGS[str(match.lesion)]))
        elif later:
            statements.append((later, BEGINNINGS[str(match.earlier_lesion)]))
    paired = {observation for pair in pairs for observation in pair}
    statuses: dict[Observation, Status] = {}
    for observation, status in statements:
        if status in UNDECIDED and observation in paired:
            continue
        if statuses.setdefault(observation, status) != status or observation in paired:
            raise InputError(
                f"The matches for visit {matches[0].visit} contradict each other about {observation}; "
                "remove one."
            )
    return pairs, statuses


def _get_observation(
    visits: Sequence[RegisteredVisit], visit_number: int | None, lesion: int | str
) -> Observation | None:
    if visit_number is None or isinstance(lesion, str):
        return None
    observations = visits[visit_number - 1].observations
    if lesion not in observations:
        valid_numbers = ", ".join(map(str, observations)) or "none"
        raise InputError(
            f"A match names lesion {lesion} of visit {visit_number}, whose lesions are: {valid_numbers}."
        )
    return observations[lesion]
