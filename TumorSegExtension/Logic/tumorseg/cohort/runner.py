"""Run every case of a table in parallel. A second run does only what is missing or has changed."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from joblib import cpu_count

from tumorseg.analysis.organs import get_organ
from tumorseg.analysis.pipeline import FileJob, read_models
from tumorseg.cohort.case_task import CaseTask
from tumorseg.cohort.directory import FAILURES, REVIEW, assign_directories, lock_directory
from tumorseg.cohort.executors import WorkerCrashed, WorkerPool, connect_to_cluster
from tumorseg.cohort.plan import Cohort, format_follow_up_key, read_cohort
from tumorseg.cohort.summary import RESPONSE, invalidate_summary, write_summary
from tumorseg.cohort.task import EDITED_DIRECTORY, Outcome, Task, list_edits, run_task
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_addition
from tumorseg.files.results.directory import LESIONS, Inputs, Outputs, read_result, read_run
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, ignore_progress
from tumorseg.settings import MethodSettings

__all__ = ["CohortRun", "run_cohort"]

SCENE = "scene.mrb"
MAX_DEFAULT_WORKERS = 4
"""A worker may need 2 GB."""
MAX_CLUSTER_TASKS = 500
"""Tasks submitted to a scheduler at one time."""
POLL_INTERVAL_S = 0.2
"""Progress is reported at least this often, so that a run can be cancelled."""

SceneSaver = Callable[[Result, Path], object]


@dataclass
class CohortRun:
    """What a run did, by case ID."""

    output_directory: Path
    computed: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Up to date from an earlier run."""
    failures: dict[str, str] = field(default_factory=dict)
    """The causes, in table order. A patient's follow-up has the key 'patient <ID>'."""
    notes: list[str] = field(default_factory=list)

    @property
    def lesions_path(self) -> Path:
        """The table of all lesions."""
        return self.output_directory / LESIONS

    @property
    def response_path(self) -> Path:
        """The response table, which only a longitudinal cohort has."""
        return self.output_directory / RESPONSE

    @property
    def failures_path(self) -> Path:
        """The table of failures."""
        return self.output_directory / FAILURES

    @property
    def review_path(self) -> Path:
        """The review page."""
        return self.output_directory / REVIEW


def run_cohort(
    organ: str,
    cases_path: str | PathLike[str],
    folder: str | PathLike[str],
    *,
    settings: MethodSettings | None = None,
    model: str | PathLike[str] | None = None,
    risk_model: str | PathLike[str] | None = None,
    outputs: Outputs | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    reidentified: bool = False,
    trust_mask: bool = False,
    detect: bool = False,
    save_scene: SceneSaver | None = None,
    progress: Progress = ignore_progress,
) -> CohortRun:
    """Segment every case of a table, score references, assess response, and write the summary.

    A segmentation that a user has edited is never replaced; it is measured instead.

    Args:
        organ: 'liver' or 'breast'.
        cases_path: The case table.
        folder: The output directory: new, empty, or that of an earlier run, to resume.
        settings: The organ's settings; None for the defaults.
        model: A segmentation model file; None for the shipped one.
        risk_model: A recurrence-risk model file, for breast cases.
        outputs: The optional files of every result.
        workers: The number of worker processes; by default one per core, up to four.
        scheduler: The address of a Dask scheduler to use instead of local workers.
        overwrite: Recompute cases that are up to date.
        reidentified: Accept a patient's visits although their DICOM patient IDs differ.
        trust_mask: Use liver masks and references whose patient, frame of reference or header differs.
        detect: Search the whole liver in the cases with prompts too.
        save_scene: Saves a result to a path. It is called for every case, in the calling thread.
        progress: Progress callback.

    Returns:
        Which cases were computed, kept or failed. A failed case raises no error.

    Raises:
        InputError: If an argument, the table or a model is invalid, or another run is using ``folder``.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}; at least 1 is needed.")
    if detect and get_organ(organ).needs_prompt:
        raise InputError(f"detect is set, but organ is {organ!r}; only a liver can be searched.")
    shared_inputs = Inputs(
        model=_make_absolute(model),
        risk_model=_make_absolute(risk_model),
        reidentified=reidentified,
        trust_mask=trust_mask,
        detect=detect,
    )
    shared_job = FileJob(
        organ, shared_inputs, get_organ(organ).resolve_settings(settings), outputs or Outputs()
    )
    cohort = read_cohort(cases_path, Path(folder).absolute(), shared_job, force=overwrite)
    read_models(organ, shared_inputs)

    workers = min(workers or min(cpu_count(), MAX_DEFAULT_WORKERS), len(cohort.cases))
    with (
        connect_to_cluster(scheduler) if scheduler else WorkerPool(workers) as executor,
        lock_directory(cohort.directory, organ),
    ):
        runner = _TaskRunner(cohort, executor, MAX_CLUSTER_TASKS if scheduler else 2 * workers, progress)
        try:
            runner.run_all(save_scene)
        finally:
            executor.shutdown(wait=False)
        progress(0.98, "Writing the tables and the review page")
        run = runner.run
        keys = [*(case.case for case in cohort.cases), *map(format_follow_up_key, cohort.visits)]
        run.failures = cohort.failures = {key: cohort.failures[key] for key in keys if key in cohort.failures}
        run.notes += write_summary(cohort) + _describe_edits(cohort)
    progress(1.0, "Done")
    return run


class _TaskRunner:
    """Runs a cohort's tasks on an executor, with at most ``max_pending`` submitted at a time."""

    def __init__(self, cohort: Cohort, executor: Executor, max_pending: int, progress: Progress) -> None:
        self._cohort, self._executor, self._max_pending = cohort, executor, max_pending
        self._progress = progress
        self._is_summary_invalidated = False
        self.run = CohortRun(cohort.directory)

    def run_all(self, save_scene: SceneSaver | None) -> None:
        cohort = self._cohort
        for tasks in cohort.plan_stages():
            for case, outcome in self._run_tasks(tasks):
                if error := outcome.error or _finalize_case(tasks[case], outcome.directory, save_scene):
                    cohort.failures[case] = error
                else:
                    cohort.results[case] = outcome.directory
                    (self.run.computed if outcome.is_recomputed else self.run.kept).append(case)
        for case, outcome in self._run_tasks(cohort.plan_validations()):
            if outcome.error:
                cohort.failures[case] = f"It was segmented, but not scored: {outcome.error}"
            else:
                cohort.agreements[case] = outcome.directory
        for patient, outcome in self._run_tasks(cohort.plan_follow_ups()):
            if outcome.error:
                cohort.failures[format_follow_up_key(patient)] = outcome.error
            else:
                cohort.follow_ups[patient] = outcome.directory

    def _run_tasks(self, tasks: Mapping[str, Task]) -> Iterator[tuple[str, Outcome]]:
        """Yield every task's key and outcome, in order of completion."""
        pending: dict[Future[Outcome], str] = {}

        def wait_for_pending(max_count: int) -> Iterator[tuple[str, Outcome]]:
            while len(pending) > max_count:
                self._report_progress()
                for future in wait(pending, POLL_INTERVAL_S, FIRST_COMPLETED).done:
                    yield pending.pop(future), _get_outcome(future)

        for key, task in tasks.items():
            self._report_progress()
            if outcome := task.check_status():
                yield key, outcome
                continue
            if not self._is_summary_invalidated:
                self.run.notes += invalidate_summary(self._cohort)
                self._is_summary_invalidated = True
            pending[self._executor.submit(run_task, task)] = key
            yield from wait_for_pending(self._max_pending - 1)
        yield from wait_for_pending(0)

    def _report_progress(self) -> None:
        cohort = self._cohort
        failure_count, case_count = len(cohort.failures), len(cohort.cases)
        done_count = len(cohort.results) + len(cohort.agreements) + len(cohort.follow_ups) + failure_count
        task_count = case_count + sum(bool(case.reference) for case in cohort.cases) + len(cohort.visits)
        step = f"{min(len(cohort.results) + failure_count, case_count)} of {case_count} cases"
        step += f", {len(cohort.agreements)} scored" if cohort.agreements else ""
        step += f", {len(cohort.follow_ups)} patients assessed" if cohort.follow_ups else ""
        step += f", {failure_count} failed" if failure_count else ""
        self._progress(0.98 * done_count / task_count, step)


def _get_outcome(future: Future[Outcome]) -> Outcome:
    if future.cancelled():
        raise InputError("The connection to the Dask scheduler was lost; run the same command to resume.")
    if (error := future.exception()) is None:
        return future.result()
    return Outcome(
        Path(), error=str(error) if isinstance(error, WorkerCrashed) else f"Its worker failed: {error}"
    )


def _finalize_case(task: CaseTask, directory: Path, save_scene: SceneSaver | None) -> str | None:
    """Check that a worker's result is visible here, and add its scene. Returns the cause of a failure."""
    try:
        read_run(directory)
        if save_scene and not (directory / SCENE).exists():
            with stage_addition(directory, SCENE) as path:
                save_scene(read_result(directory, inputs=task.job.inputs), path)
    except (InputError, OSError, MemoryError) as error:
        return str(error) or "There was not enough memory for its scene."
    return None


def _describe_edits(cohort: Cohort) -> list[str]:
    """Return notes on the edited cases, and on edits that belong to no case of the table."""
    notes = []
    if edited := [case for case, path in cohort.results.items() if path.parent != cohort.directory]:
        notes.append(
            f"Edited segmentations were kept, and measured into each case's '{EDITED_DIRECTORY}' directory: "
            f"{', '.join(edited)}."
        )
    used = set(assign_directories(cohort.directory, (case.case for case in cohort.cases)).values())
    unused = []
    for path in sorted(set(cohort.directory.glob("[!.]*/")) - used):
        with suppress(InputError, OSError):
            unused += [path.name] if list_edits(path, CaseTask.EDITABLE_FILES) else []
    if unused:
        notes.append(f"These directories hold edits, but match no case of the table: {', '.join(unused)}.")
    return notes


def _make_absolute(path: str | PathLike[str] | None) -> Path | None:
    return None if path is None else Path(path).absolute()
