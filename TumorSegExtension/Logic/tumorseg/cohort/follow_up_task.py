"""Assess one patient's response over their finished visits."""

import datetime
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tumorseg.cohort.task import FileIdentifier, Revision, Task, identify_result
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import compute_file_digest, stage_directory

MATCHES, ASSESSMENT_FILE = "matches.csv", "response.json"


class VisitResult(NamedTuple):
    """A finished visit."""

    case: str
    label: str
    date: datetime.date | None
    directory: Path
    has_progressed: bool = False
    """A reader saw unequivocal progression of the non-target lesions."""


@dataclass(frozen=True)
class FollowUpSummary:
    """What a cohort's tables need of one patient's follow-up."""

    rows: dict[str, dict[str, Any]]
    """The response table's cells by case ID and column name, in visit order."""
    best_response: str
    progression_case: str | None
    """The first visit with progressive disease."""
    result_digests: list[list[str]] = field(default_factory=list)
    """Identifies the visits' results, to whose lesions the matches refer."""


@dataclass(frozen=True)
class FollowUpTask(Task):
    """Writes a follow-up directory. An edited ``matches.csv`` overrides the automatic matches."""

    visits: tuple[VisitResult, ...]
    targets: tuple[int, ...] | None = None
    """Lesion numbers at baseline; None for the automatic choice."""
    reidentified: bool = False

    EDITABLE_FILES = (MATCHES,)

    def describe_inputs(self, identify: FileIdentifier) -> Any:
        """Return the inputs that decide whether the follow-up is current, as JSON values."""
        visits = [
            [
                visit.case,
                visit.label,
                str(visit.date),
                visit.has_progressed,
                identify_result(visit.directory, identify),
            ]
            for visit in self.visits
        ]
        return [visits, self.targets, self.reidentified]

    def write(self, revision: Revision) -> None:
        """Assess the patient's visits and write the follow-up to ``revision``."""
        from tumorseg.analysis.follow_up import follow_up, read_visit
        from tumorseg.files.results.response import read_matches, write_follow_up_files

        result_digests = [identify_result(visit.directory, compute_file_digest) for visit in self.visits]
        if revision.parent and read_assessment(revision.parent).result_digests != result_digests:
            raise InputError(
                f"{revision.parent / MATCHES} was edited, but the visits have changed since, so its lesion "
                "numbers may be wrong. Move it elsewhere, run again, and repeat the edit."
            )
        outcome = follow_up(
            (read_visit(visit.directory, name=visit.label, date=visit.date) for visit in self.visits),
            matches=read_matches(revision.parent / MATCHES) if revision.parent else (),
            targets=self.targets,
            reidentified=self.reidentified,
            progressed=[number for number, visit in enumerate(self.visits, 1) if visit.has_progressed],
        )
        cases = [visit.case for visit in self.visits]
        assessment = FollowUpSummary(
            dict(zip(cases, outcome.table.records(), strict=True)),
            outcome.best_response,
            cases[outcome.progression_visit - 1] if outcome.progression_visit else None,
            result_digests,
        )
        with stage_directory(
            revision.directory, overwrite=True, command="cohort follow-up"
        ) as staged_directory:
            write_follow_up_files(outcome, staged_directory)
            text = json.dumps(vars(assessment), indent=1, default=lambda scalar: scalar.item())
            (staged_directory / ASSESSMENT_FILE).write_text(text, encoding="utf-8")
            revision.write_stamp(staged_directory)


def read_assessment(directory: Path) -> FollowUpSummary:
    """Read the output of a ``FollowUpTask``."""
    return FollowUpSummary(**json.loads((directory / ASSESSMENT_FILE).read_bytes()))
