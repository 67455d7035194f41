"""Segment one case, or measure its edited segmentation."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tumorseg.analysis.pipeline import FileJob, Request, analyze_request, read_request, run_job, run_pipeline
from tumorseg.cohort.edits import merge_edited_result, read_edited_result
from tumorseg.cohort.task import FileIdentifier, Revision, Task, identify_result, list_edits
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.images.dependencies import list_image_files
from tumorseg.files.models import SHIPPED
from tumorseg.files.results.directory import ORGAN_MASK, SEGMENTATION, read_run, write_result_files
from tumorseg.files.results.inputs import find_image_paths
from tumorseg.measure.result import Result
from tumorseg.progress import Progress
from tumorseg.reports.page import write_thumbnails


@dataclass(frozen=True)
class CaseTask(Task):
    """Runs ``job`` into a case's result directory."""

    job: FileJob
    cohort_directory: Path

    EDITABLE_FILES = (SEGMENTATION, ORGAN_MASK)

    def describe_inputs(self, identify: FileIdentifier) -> Any:
        """Return the inputs that decide whether the case's result is current, as JSON values."""
        job = self.job

        def identify_input(path: Path) -> Any:
            if path in job.inputs.earlier_results:
                return identify_result(path, identify)
            if path in (*job.inputs.images, job.inputs.liver_mask):
                return identify_image(path, identify, self.cohort_directory)
            return identify(path)

        shipped_models = [identify(path) for path in sorted(SHIPPED.glob(f"{job.organ}*.npz"))]
        settings = [asdict(job.settings), asdict(job.outputs), job.title]
        return [settings, job.inputs.serialize(identify_input), shipped_models]

    def is_usable(self, directory: Path) -> bool:
        """A result whose image has moved is written again, so that it can be reopened."""
        try:
            return bool(find_image_paths(directory, read_run(directory)))
        except InputError:
            return False

    def write(self, revision: Revision) -> None:
        """If earlier lesions cannot be carried onto the scan, its own prompts are segmented alone."""
        try:
            self._write_result(revision)
        except InputError:
            inputs = self.job.inputs
            if not (inputs.earlier_results and inputs.prompts):
                raise
            independent_job = replace(self.job, inputs=replace(inputs, earlier_results=()))
            replace(self, job=independent_job)._write_result(revision)

    def _write_result(self, revision: Revision) -> None:
        def add_cohort_files(result: Result, staged_directory: Path) -> None:
            write_thumbnails(result, staged_directory)
            revision.write_stamp(staged_directory)

        job = self.job
        if revision.parent is None:
            run_job(job, revision.directory, overwrite=True, add=add_cohort_files)
            return
        result = self._measure_revision(revision.parent, has_new_inputs=revision.has_new_inputs)
        with stage_directory(revision.directory, overwrite=True, command="cohort edit") as staged_directory:
            write_result_files(
                result,
                staged_directory,
                revision.directory,
                inputs=job.inputs,
                outputs=replace(job.outputs, maps=False),
                title=f"{job.title}, edited",
            )
            add_cohort_files(result, staged_directory)

    def _measure_revision(self, directory: Path, *, has_new_inputs: bool) -> Result:
        """Run the pipeline on the edited result in ``directory``, segmenting only if an input has changed."""
        job = self.job
        edited = read_edited_result(directory, job.inputs)
        if not has_new_inputs:
            request = Request(
                organ=job.organ, image=edited.image, settings=job.settings, risk_model=job.inputs.risk_model
            )
            return run_pipeline(request, analyze=lambda request, progress: edited)[0]
        revisions = [path for path in (directory, *directory.parents) if path.is_relative_to(self.directory)]
        is_organ_edited = any(list_edits(path, [ORGAN_MASK]) for path in revisions)

        def merge_edits(request: Request, progress: Progress) -> Result:
            fresh = analyze_request(request, progress)
            return merge_edited_result(edited, fresh, keep_organ_mask=is_organ_edited)

        return run_pipeline(replace(read_request(job), kinetic_maps=False), analyze=merge_edits)[0]


def identify_image(path: Path, identify: FileIdentifier, cohort_directory: Path) -> list[Any]:
    """Identify every file that a reader opens for the image or label map ``path``.

    Args:
        path: As in the case table.
        identify: Applied to every file.
        cohort_directory: Its files are skipped if it lies inside the directory ``path``.

    Returns:
        The name and identity of every file.
    """
    is_cohort_file = path.is_relative_to(cohort_directory)
    files = [
        file for file in list_image_files(path) if is_cohort_file or cohort_directory not in file.parents
    ]
    return [(file.name, identify(file)) for file in files]
