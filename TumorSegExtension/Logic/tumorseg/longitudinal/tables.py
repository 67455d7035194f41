"""From the links between lesions to the findings, tables and notes of a follow-up."""

from collections.abc import Collection, Iterable, Sequence

from tumorseg.longitudinal import recist
from tumorseg.longitudinal.projection import MAX_OUTSIDE_SHARE
from tumorseg.longitudinal.visits import (
    BEGINNINGS,
    ENDINGS,
    UNDECIDED,
    UNKNOWN,
    Link,
    Observation,
    Status,
    Visit,
)
from tumorseg.measure.table import Column, Row, Table

VISIT = Column("visit", "", "The visit's number; 1 is the baseline", int)
NAME = Column("name", "", "The visit's name", str)
DATE = Column("date", "", "The visit's date as YYYY-MM-DD; empty if unknown", str)
RESPONSE = Column(
    "response", "", "RECIST 1.1 response of the organ: CR, PR, SD, PD, non-CR/non-PD or NE", str
)
TARGET_RESPONSE = Column("target_response", "", "The response of the targets alone", str)
SUM = Column("sum_of_diameters_mm", "mm", "Of the targets; empty unless all were measured")
FROM_BASELINE = Column("change_from_baseline_percent", "%", "Change of the sum since the baseline")
NADIR = Column("nadir_mm", "mm", "The smallest sum of the earlier visits")
FROM_NADIR = Column("change_from_nadir_percent", "%", "Change of the sum since the nadir")
NEW_LESIONS = Column(
    "new_lesions", "", "Lesions that have appeared since the baseline; empty if not evaluable", int
)
TARGET_VOLUME = Column("target_volume_ml", "mL", "Of the targets; empty unless all were measured whole")
TARGET_VOLUME_CHANGE = Column("target_volume_change_percent", "%", "Its change since the baseline")
TOTAL_VOLUME = Column("total_volume_ml", "mL", "Of every lesion outlined at this visit")
TOTAL_VOLUME_CHANGE = Column(
    "volume_change_percent", "%", "Its change since the baseline; empty if either lacks a lesion's outline"
)
NOTES = Column("notes", "", "What to review", str)
HEADLINE_COLUMNS = (VISIT, NAME, RESPONSE, SUM, FROM_BASELINE, FROM_NADIR, NEW_LESIONS)
FTV = Column("ftv_ml", "mL", "Breast: functional tumour volume, under the baseline's thresholds")
FTV_CHANGE = Column("ftv_change_percent", "%", "Breast: its change since the baseline")
LONGEST_DIAMETER = Column("longest_diameter_mm", "mm", "Breast: the largest lesion's longest diameter")
BREAST_HEADLINE_COLUMNS = (VISIT, NAME, RESPONSE, FTV, FTV_CHANGE, TOTAL_VOLUME, LONGEST_DIAMETER)

EARLIER_VISIT = Column("earlier_visit", "", "The visit of the lesion's last outline before this one", int)
EARLIER_LESION = Column("earlier_lesion", "", f"Its number there, or: {', '.join(BEGINNINGS)}", str)
LATER_LESION = Column("lesion", "", f"Its number at this visit, or: {', '.join(ENDINGS)}", str)
STATUS = Column("status", "", f"One of: {', '.join(Status)}", str)
TARGET = Column("target", "", "Whether it counts towards the sum: yes or no", str)
SOURCE = Column("decided_by", "", "'user' or 'program'", str)
EARLIER_DIAMETER = Column("earlier_diameter_mm", "mm", "Longest diameter in the acquired plane, before")
LATER_DIAMETER = Column("diameter_mm", "mm", "Longest diameter in the acquired plane at this visit")
EARLIER_VOLUME = Column("earlier_volume_ml", "mL", "The lesion's volume before")
LATER_VOLUME = Column("volume_ml", "mL", "The lesion's volume at this visit")
LESION_VOLUME_CHANGE = Column("volume_change_percent", "%", "Between the two; empty for a merge or a split")

LESION_NAME = Column("lesion_name", "", "The lesion's name at its first visit; empty if it has none", str)
TRACKING_UID = Column("tracking_uid", "", "The DICOM tracking UID from the lesion's first visit", str)

NON_TARGET_GROWTH = 1.73
"""The rise in volume that equals 20% in diameter."""

_REVIEW_NOTES = {
    Status.NOT_OUTLINED: "Not outlined here, and not shown to be gone: {}. Outline it, or mark it as gone.",
    Status.OUTSIDE: "Outside this scan: {}.",
    Status.GONE: "Taken as gone, since nothing shows at its position: {}.",
    Status.NEW: "Taken as new, since the baseline shows nothing at its position: {}.",
    Status.NOT_NEW: "Visible at baseline without an outline, so not new: {}.",
    Status.POSSIBLY_NEW: "The baseline does not tell whether this is new: {}. Mark it as new or not new.",
}


def collect_findings(links: Sequence[Link], targets: Collection[int]) -> recist.Findings:
    """Summarise one visit's ``links`` for RECIST. ``targets`` are lesion numbers at baseline."""
    target_links, other_links = _partition_links(links, targets)
    unmeasurable = sum(link.status == Status.TOO_SMALL for link in target_links)
    settled = [link for link in other_links if Status.POSSIBLY_NEW not in link.origins]
    return recist.Findings(
        sum(lesion.diameter.length_mm for lesion in _get_counted(target_links))
        + unmeasurable * recist.TOO_SMALL_MM,
        all_measured=all(map(_is_measured, target_links)),
        non_targets_gone=all(link.status == Status.GONE for link in other_links),
        non_targets_present=any(link.counted or link.status == Status.TOO_SMALL for link in settled),
        progressed=bool(_get_new_lesions(links)),
        possibly_new=any(not lesion.is_tiny for lesion in _get_observations(links, Status.POSSIBLY_NEW)),
    )


def create_response_table(
    visits: Sequence[Visit],
    links_by_visit: Sequence[Sequence[Link]],
    targets: Collection[int],
    findings: Sequence[recist.Findings],
    notes: Sequence[Sequence[str]],
) -> Table:
    """Create the rows of ``response.csv``.

    Args:
        visits: The visits, baseline first.
        links_by_visit: The links of each visit.
        targets: Lesion numbers at baseline.
        findings: The findings of each visit.
        notes: The notes of each visit.

    Returns:
        One row for each visit.
    """
    rows: list[Row] = []
    first_targets_ml, first_total_ml = (
        _sum_volumes(_partition_links(links_by_visit[0], targets)[0]),
        _sum_volumes(links_by_visit[0]),
    )
    for index, assessment in enumerate(recist.assess_responses(findings)):
        links = links_by_visit[index]
        measured = bool(targets) and findings[index].all_measured
        sum_mm = findings[index].sum_mm if measured else None
        target_links, _ = _partition_links(links, targets)
        targets_ml = (
            _sum_volumes(target_links)
            if measured and not any(map(_is_partly_scanned, target_links))
            else None
        )
        unpaired = [*_get_observations(links, Status.NOT_NEW), *_get_observations(links, Status.POSSIBLY_NEW)]
        comparable = all(_is_measured(link) and not _is_partly_scanned(link) for link in links)
        comparable &= all(lesion.is_tiny for lesion in unpaired)
        can_show_absence = not visits[index].phase_limitation
        new_count = len(_get_new_lesions(links))
        total_ml = _sum_volumes(links) if can_show_absence or visits[index].outlines else None
        rows.append(
            {
                VISIT: index + 1,
                NAME: visits[index].name,
                DATE: str(visits[index].date or ""),
                RESPONSE: assessment.response,
                TARGET_RESPONSE: assessment.target_response,
                SUM: sum_mm,
                FROM_BASELINE: compute_change_percent(sum_mm, findings[0].sum_mm),
                NADIR: assessment.nadir_mm,
                FROM_NADIR: compute_change_percent(sum_mm, assessment.nadir_mm),
                NEW_LESIONS: new_count if can_show_absence or new_count or not index else None,
                TARGET_VOLUME: targets_ml,
                TARGET_VOLUME_CHANGE: compute_change_percent(targets_ml, first_targets_ml),
                TOTAL_VOLUME: total_ml,
                TOTAL_VOLUME_CHANGE: compute_change_percent(total_ml if comparable else None, first_total_ml),
                NOTES: " ".join(notes[index]),
            }
        )
    return Table.from_rows(rows)


def add_breast_columns(
    table: Table, links_by_visit: Sequence[Sequence[Link]], ftvs_ml: Sequence[float | None]
) -> Table:
    """Insert FTV and the longest diameter before the notes of a response table.

    Args:
        table: From ``create_response_table``.
        links_by_visit: The links of each visit.
        ftvs_ml: The functional tumour volume at each visit; None where it is unknown.
    """
    rows = []
    for row, links, ftv_ml in zip(table.rows, links_by_visit, ftvs_ml, strict=True):
        default_mm = 0.0 if all(link.status == Status.GONE for link in links) else None
        longest_mm = max((lesion.diameter.length_mm for lesion in _get_counted(links)), default=default_mm)
        change = compute_change_percent(ftv_ml, ftvs_ml[0])
        rows.append({**row, FTV: ftv_ml, FTV_CHANGE: change, LONGEST_DIAMETER: longest_mm})
    return Table((*table.columns[:-1], FTV, FTV_CHANGE, LONGEST_DIAMETER, NOTES), tuple(rows))


def create_lesion_table(links: Sequence[Link], targets: Collection[int]) -> Table:
    """Create one row for each link. The first four columns are a ``Match``, so a user can edit it."""
    return Table.from_rows(_create_lesion_row(link, targets) for link in links)


def create_link_notes(links: Sequence[Link], baseline: Sequence[Link], targets: Collection[int]) -> list[str]:
    """List what a reader should review among one visit's ``links``, given the ``baseline``'s links."""
    notes = []
    tiny_links = [link for link in links if link.status == Status.POSSIBLY_NEW and link.latest.is_tiny]
    if tiny_links:
        notes.append(
            f"Under 5 mm, so not counted as new: {', '.join(str(link.latest) for link in tiny_links)}."
        )
    unreviewed = [
        link
        for link in links
        if link not in tiny_links
        and not link.unchanged_from
        and (link.status in UNDECIDED or not link.by_user)
    ]
    for status, note in _REVIEW_NOTES.items():
        if labels := [_format_label(link, targets) for link in unreviewed if link.status == status]:
            notes.append(note.format(", ".join(labels)))
    if unchanged := dict.fromkeys(_format_label(link, targets) for link in links if link.unchanged_from):
        notes.append(
            "The segmentation differs although the images show no change, so the earlier size counts: "
            f"{', '.join(unchanged)}. To overrule that, give the match yourself."
        )
    target_links, other_links = _partition_links(links, targets)
    for link in links:
        if link.later and link.outside_share > MAX_OUTSIDE_SHARE and link.status == Status.POSSIBLY_NEW:
            notes.append(f"The baseline does not cover {link.later}; RECIST counts a tumour there as new.")
        elif _is_partly_scanned(link):
            notes.append(f"This scan covers only part of {_format_label(link, targets)}.")
        elif link.later and link.earlier and Status.POSSIBLY_NEW in link.origins and not link.later.is_tiny:
            notes.append(f"It is still open whether {link.later} is new; decide it at its first visit.")
    for lesion in _get_observations(link for link in target_links if not link.origins <= set(targets)):
        notes.append(f"A target has merged with a non-target in {lesion}; the whole mass is measured.")
    if fragments := _get_observations(
        link for link in unreviewed if link in target_links and link.status == Status.SPLIT
    ):
        notes.append(
            "A target has split, so the diameters of these fragments add up: "
            f"{', '.join(map(str, fragments))}. If one is a separate lesion, give the matches yourself."
        )
    followed = [link for link in other_links if link.earlier and link.later and _has_baseline_origin(link)]
    origins = {origin for link in followed for origin in link.origins}
    before_ml = _sum_volumes(link for link in baseline if link.origins <= origins)
    if followed and (growth := _sum_volumes(followed) / before_ml) >= NON_TARGET_GROWTH:
        notes.append(
            f"The non-targets have {growth:.1f} times their volume at baseline. Only a reader can call that "
            "clear progression; if it is, name this visit as progressed."
        )
    return notes


def _create_lesion_row(link: Link, targets: Collection[int]) -> Row:
    earlier, later = link.earlier, link.later
    beginning = "" if link.visit == 1 else _get_keyword(link.status, BEGINNINGS)
    before_ml = earlier.volume_ml if earlier else None
    after_ml = later.volume_ml if later else 0.0 if link.status == Status.GONE else None
    is_one_to_one = link.status not in (Status.MERGED, Status.SPLIT)
    return {
        EARLIER_VISIT: earlier.visit if earlier else None,
        EARLIER_LESION: str(earlier.number) if earlier else beginning,
        VISIT: link.visit,
        LATER_LESION: str(later.number) if later else _get_keyword(link.status, ENDINGS),
        STATUS: str(link.status),
        TARGET: "no" if link.origins.isdisjoint(targets) else "yes",
        SOURCE: "user" if link.by_user else "program",
        EARLIER_DIAMETER: earlier.diameter.length_mm if earlier else None,
        LATER_DIAMETER: later.diameter.length_mm if later else None,
        EARLIER_VOLUME: before_ml,
        LATER_VOLUME: after_ml,
        LESION_VOLUME_CHANGE: compute_change_percent(after_ml, before_ml) if is_one_to_one else None,
        LESION_NAME: link.name,
        TRACKING_UID: link.tracking_uid,
    }


def _get_keyword(status: Status, keywords: dict[str, Status]) -> str:
    return next((keyword for keyword, meaning in keywords.items() if meaning == status), UNKNOWN)


def _format_label(link: Link, targets: Collection[int]) -> str:
    details = ", ".join(filter(None, (link.name, "" if link.origins.isdisjoint(targets) else "target")))
    return f"{link.latest} ({details})" if details else str(link.latest)


def _partition_links(links: Sequence[Link], targets: Collection[int]) -> tuple[list[Link], list[Link]]:
    """Split links into those of the targets and the others."""
    target_links = [link for link in links if not link.origins.isdisjoint(targets)]
    return target_links, [link for link in links if link.origins.isdisjoint(targets)]


def _get_observations(links: Iterable[Link], origin: Status | None = None) -> list[Observation]:
    """Return the links' distinct observations; with ``origin``, only those that first appeared so."""
    kept = (link for link in links if origin is None or origin in link.origins)
    return list(dict.fromkeys(link.later for link in kept if link.later))


def _get_counted(links: Iterable[Link]) -> list[Observation]:
    return list(dict.fromkeys(lesion for link in links for lesion in link.counted))


def _get_new_lesions(links: Sequence[Link]) -> list[Observation]:
    """Return the new lesions. One without a segmentation still counts, until it has disappeared."""
    present = (link for link in links if Status.NEW in link.origins and link.status != Status.GONE)
    return list(dict.fromkeys(link.latest for link in present))


def _has_baseline_origin(link: Link) -> bool:
    return not any(isinstance(origin, Status) for origin in link.origins)


def _is_measured(link: Link) -> bool:
    if link.unchanged_from:
        return True
    if link.later:
        return link.earlier is None or not link.later.is_truncated
    return link.status in (Status.GONE, Status.TOO_SMALL)


def _is_partly_scanned(link: Link) -> bool:
    """Return whether the scan ends within a lesion that an earlier one showed."""
    return bool(
        link.earlier and link.later and (link.later.is_truncated or link.outside_share > MAX_OUTSIDE_SHARE)
    )


def _sum_volumes(links: Iterable[Link]) -> float:
    return float(sum(lesion.volume_ml for lesion in _get_counted(links)))


def compute_change_percent(after: float | None, before: float | None) -> float | None:
    """Return the change from ``before`` in percent; None if a value is missing or ``before`` is 0."""
    return 100 * (after / before - 1) if after is not None and before else None
