"""The job that segments a later scan in the scene from the results of earlier visits."""

from collections.abc import Sequence
from dataclasses import replace

from tumorseg.analysis.pipeline import Request, run_pipeline
from tumorseg.analysis.record import ResultRecord
from tumorseg.analysis.visits import create_visit
from tumorseg.errors import InputError
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, ignore_progress
from tumorseg.scene.host import Scene
from tumorseg.scene.jobs.job import SceneJob, create_scene_job
from tumorseg.scene.jobs.updates import prepare_current_result
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.results.export import add_external_result
from tumorseg.scene.results.result import SceneResult


def create_carry_forward_job(
    scene: Scene, earlier_results: Sequence[SceneResult], exam: Exam, request: Request
) -> SceneJob[SceneResult]:
    """Return the job that carries the lesions of ``earlier_results`` onto ``exam``, into a new result.

    Like those of an opened result, the new segments are never replaced by a later run.

    Args:
        scene: The scene to write to.
        earlier_results: The earlier visits, baseline first. Their segments are read as they are now.
        exam: The later scan's nodes.
        request: The image of ``exam``, the settings, the model, and the options of ``carry_forward``.

    Raises:
        InputError: If ``earlier_results`` is empty or holds anything but results of other images.
    """
    if not earlier_results or not all(isinstance(result, SceneResult) for result in earlier_results):
        raise InputError(f"earlierResults is {earlier_results!r}; expected the results of earlier visits.")
    if any(result.has_sources(exam) for result in earlier_results):
        raise InputError(f"'{exam.name}' is the image of an earlier visit; choose the later scan.")
    if request.options.get("aligned") and any(result.exam.frame != exam.frame for result in earlier_results):
        raise InputError(
            "The visits lie under different transforms; harden those, or let them be registered."
        )
    compute_results = [prepare_current_result(result) for result in earlier_results]

    def compute(progress: Progress) -> Result:
        visits = [create_visit(compute_result(ignore_progress)) for compute_result in compute_results]
        return run_pipeline(replace(request, earlier_visits=visits), progress)[0]

    def write(result: Result) -> SceneResult:
        record = ResultRecord(
            organ=result.organ,
            settings=result.settings,
            model_metadata=result.model,
            run_notes=result.run_notes,
        )
        return add_external_result(scene, exam, result, record)

    inputs = [*exam.sources, *(node for result in earlier_results for node in result.exam.sources)]
    return create_scene_job(scene, inputs, compute, write)
