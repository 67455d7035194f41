"""From a case table to tasks: each visit after those it depends on, then validation and follow-up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from tumorseg.analysis.organs import get_organ
from tumorseg.analysis.pipeline import FileJob
from tumorseg.cohort.case_task import CaseTask
from tumorseg.cohort.directory import PATIENTS_DIRECTORY, assign_directories
from tumorseg.cohort.follow_up_task import FollowUpTask, VisitResult
from tumorseg.cohort.schedule import ScheduledVisit, schedule_visits
from tumorseg.cohort.task import Task
from tumorseg.cohort.validation import AGREEMENT_DIRECTORY, ValidationTask
from tumorseg.files.case_table import Case, raise_table_problems, read_cases
from tumorseg.files.results.directory import Inputs


@dataclass
class Cohort:
    """A validated case table, and the outputs that a run has brought up to date so far."""

    directory: Path
    shared_job: FileJob
    """The organ, settings, outputs and models of every case."""
    cases: Sequence[Case]
    visits: dict[str, list[ScheduledVisit]]
    """By patient, baseline first; empty unless the table is longitudinal."""
    force: bool = False
    results: dict[str, Path] = field(default_factory=dict)
    """The current result directory by case ID."""
    agreements: dict[str, Path] = field(default_factory=dict)
    """The directory of the comparison with the reference, by case ID."""
    follow_ups: dict[str, Path] = field(default_factory=dict)
    """The current follow-up directory by patient ID."""
    failures: dict[str, str] = field(default_factory=dict)
    """The cause by case ID, or by 'patient <ID>' for a follow-up."""

    def plan_stages(self) -> Iterator[dict[str, CaseTask]]:
        """Yield the tasks by case ID for all first visits, then all second visits, and so on.

        The outcomes of one stage must be in ``results`` before the next is requested. A visit without prompts
        whose baseline has no result is entered in ``failures`` instead.
        """
        directories = assign_directories(self.directory, (case.case for case in self.cases))
        earlier_cases = {
            visit.case.case: [earlier.case.case for earlier in visits[:index]]
            for visits in self.visits.values()
            for index, visit in enumerate(visits)
        }
        for stage in range(max(map(len, self.visits.values()), default=1)):
            tasks = {}
            for case in self.cases:
                if len(earlier := earlier_cases.get(case.case, [])) != stage:
                    continue
                if earlier and earlier[0] not in self.results:
                    if not case.markups:
                        self.failures[case.case] = f"Its baseline, case {earlier[0]}, failed."
                        continue
                    earlier = []
                earlier_results = tuple(self.results[name] for name in earlier if name in self.results)
                inputs = replace(create_inputs(case, self.shared_job.inputs), earlier_results=earlier_results)
                job = replace(self.shared_job, inputs=inputs, title=format_title(case))
                tasks[case.case] = CaseTask(directories[case.case], self.force, job, self.directory)
            yield tasks

    def plan_validations(self) -> dict[str, Task]:
        """Return a task for every finished case with a reference, by case ID."""
        tasks: dict[str, Task] = {}
        for case in self.cases:
            if case.reference and (result := self.results.get(case.case)):
                directory = self.directory / result.relative_to(self.directory).parts[0] / AGREEMENT_DIRECTORY
                tasks[case.case] = ValidationTask(
                    directory,
                    self.force,
                    result,
                    case.reference,
                    self.directory,
                    self.shared_job.inputs.trust_mask,
                )
        return tasks

    def plan_follow_ups(self) -> dict[str, Task]:
        """Return a task for every patient with a finished baseline and later visit, by patient ID."""
        directories = assign_directories(self.directory / PATIENTS_DIRECTORY, self.visits)
        tasks: dict[str, Task] = {}
        for patient, visits in self.visits.items():
            finished = tuple(
                VisitResult(case.case, case.visit or case.date, date, self.results[case.case], has_progressed)
                for case, date, has_progressed, _ in visits
                if case.case in self.results
            )
            if len(finished) > 1 and visits[0].case.case in self.results:
                tasks[patient] = FollowUpTask(
                    directories[patient],
                    self.force,
                    finished,
                    visits[0].targets,
                    self.shared_job.inputs.reidentified,
                )
        return tasks


def read_cohort(
    table_path: str | PathLike[str], directory: Path, shared_job: FileJob, *, force: bool
) -> Cohort:
    """Read and validate a cohort's case table.

    Args:
        table_path: The case table.
        directory: The cohort's output directory, absolute.
        shared_job: The organ, settings, outputs and models of every case.
        force: Recompute outputs that are up to date.

    Returns:
        The cohort, with no outputs yet.

    Raises:
        InputError: If a row is invalid, visits have no order, or a baseline lacks a needed prompt.
    """
    cases = read_cases(table_path)
    visits = schedule_visits(cases, table_path)
    later_cases = {visit.case.case for group in visits.values() for visit in group[1:]}
    if get_organ(shared_job.organ).needs_prompt:
        problems = [
            f"{table_path}, case {case.case}: markups is needed, but is empty. Only a patient's later visits "
            "need no prompts."
            for case in cases
            if not case.markups and case.case not in later_cases
        ]
        raise_table_problems(table_path, problems)
    return Cohort(directory, shared_job, cases, visits, force)


def create_inputs(case: Case, shared_inputs: Inputs) -> Inputs:
    """Return ``shared_inputs`` with the files and values of one row of the table."""
    return replace(
        shared_inputs,
        images=case.images,
        series=case.series,
        times_s=case.times_s,
        injection_s=case.injection_s,
        prompts=case.markups,
        include=case.include,
        exclude=case.exclude,
        ftv_boxes=case.ftv_boxes,
        ftv_omit=case.ftv_omit,
        liver_mask=case.liver_mask,
    )


def format_title(case: Case) -> str:
    """Return the case's ID with its patient, visit and date, as far as the table gives them."""
    details = [f"patient {case.patient}"] if case.patient != case.case else []
    details += filter(None, [case.visit and f"visit {case.visit}", case.date])
    return f"{case.case} ({', '.join(details)})" if details else case.case


def format_follow_up_key(patient: str) -> str:
    """Return the key in ``Cohort.failures`` of a patient's follow-up."""
    return f"patient {patient}"
