"""Jobs that read or write files: images, result folders and cohorts."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tumorseg.analysis.measurement import measure_edits
from tumorseg.files.atomic_write import require_new_directory
from tumorseg.files.images.reading import read_image
from tumorseg.files.manifest import EXPORT_COMMAND
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.visits import FollowUp
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, scale_progress
from tumorseg.scene.host import Scene
from tumorseg.scene.jobs.job import SceneJob, create_file_job, create_scene_job
from tumorseg.scene.jobs.updates import prepare_current_result
from tumorseg.scene.nodes.exam import Exam, add_image
from tumorseg.scene.results.export import add_result
from tumorseg.scene.results.result import SceneResult

if TYPE_CHECKING:
    from tumorseg.cohort.runner import CohortRun


def create_export_job(
    source: SceneResult,
    directory: Path,
    *,
    overwrite: bool,
    nifti: bool,
    dicom_source: str | PathLike[str] | None,
) -> SceneJob[Path]:
    """Return the job that writes a result directory of the segments as they are now.

    Without ``dicom_source`` it copies the image, since a node may have no file or differ from its file.

    Raises:
        InputError: If ``directory`` may not be replaced.
    """
    require_new_directory(directory, overwrite=overwrite, command=EXPORT_COMMAND)
    has_deletions = bool(source.get_current_record().deleted)
    compute_result = prepare_current_result(source)

    def compute(progress: Progress) -> Path:
        from tumorseg.files.results.directory import Inputs, Outputs, write_result

        result = compute_result(scale_progress(progress, 0, 0.3))
        progress(0.3, "Writing")
        inputs = Inputs(images=(Path(dicom_source),) if dicom_source else ())
        outputs = Outputs(nifti=nifti, dicom=bool(dicom_source))
        write_result(
            result,
            directory,
            inputs=inputs,
            outputs=outputs,
            overwrite=overwrite,
            copy_image=not dicom_source,
            protected=has_deletions,
        )
        return directory

    return create_file_job(compute)


def create_follow_up_export_job(follow_up: FollowUp, directory: Path, *, overwrite: bool) -> SceneJob[Path]:
    """Return the job that writes the directory of ``tumorseg follow-up``."""
    require_new_directory(directory, overwrite=overwrite, command="follow-up")

    def compute(progress: Progress) -> Path:
        from tumorseg.files.results.response import write_follow_up

        progress(0.0, "Writing")
        write_follow_up(follow_up, directory, overwrite=overwrite)
        return directory

    return create_file_job(compute)


def create_open_job(scene: Scene, directory: Path) -> SceneJob[SceneResult]:
    """Return the job that loads a result directory with its image, and measures any edits."""

    def compute(progress: Progress) -> Result:
        from tumorseg.files.results.directory import read_result

        progress(0.0, "Reading")
        return measure_edits(read_result(directory))

    return create_scene_job(
        scene, [], compute, lambda result: add_result(scene, result, _get_result_name(directory))
    )


def create_load_job(scene: Scene, paths: Sequence[Path], series: str | None) -> SceneJob[Exam]:
    """Return the job that loads an image as the command line reads it."""

    def compute(progress: Progress) -> Volume | DynamicSeries:
        progress(0.0, "Reading")
        return read_image(paths, series=series)

    return create_scene_job(
        scene, [], compute, lambda image: add_image(scene, image, _get_image_name(paths[0]), copy=False)
    )


def _get_result_name(directory: Path) -> str:
    """A cohort's edited result lies in 'CASE/edited', and is named after its case."""
    from tumorseg.cohort.task import EDITED_DIRECTORY

    return next(part for part in reversed(directory.resolve().parts) if part != EDITED_DIRECTORY)


def _get_image_name(path: Path) -> str:
    """A directory keeps its whole name, such as '3.000000-ax dyn-12345'; a file loses its extension."""
    return path.resolve().name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def create_cohort_job(
    organ: str, cases: str | PathLike[str], directory: str | PathLike[str], options: Mapping[str, Any]
) -> SceneJob["CohortRun"]:
    """Return the job that calls ``run_cohort`` with ``options``."""

    def compute(progress: Progress) -> "CohortRun":
        from tumorseg.cohort.runner import run_cohort

        return run_cohort(organ, cases, directory, progress=progress, **options)

    return create_file_job(compute)
