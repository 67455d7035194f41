"""The jobs that create or change a result: they read its nodes, run the pipeline, and write its nodes."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumorseg.analysis.cache import SegmentationCache
from tumorseg.analysis.incremental import IncrementalRun, LesionState, ResultUpdate
from tumorseg.analysis.lesions import check_prompts
from tumorseg.analysis.pipeline import Request
from tumorseg.analysis.record import ResultRecord, is_same_prompt
from tumorseg.breast.ftv_regions import FtvRegions
from tumorseg.errors import Cancelled, InputError
from tumorseg.imaging.digest import compute_mask_digest
from tumorseg.measure.result import Result
from tumorseg.progress import Progress
from tumorseg.scene.host import Node, Scene
from tumorseg.scene.jobs.job import SceneJob, create_scene_job
from tumorseg.scene.nodes.exam import Exam
from tumorseg.scene.nodes.maps import create_lesion_maps
from tumorseg.scene.nodes.segments import read_liver_mask
from tumorseg.scene.results.result import SceneResult, read_added_states
from tumorseg.scene.results.writer import create_result_nodes, write_result_nodes


def create_request(exam: Exam, record: ResultRecord, cache: SegmentationCache) -> Request:
    """Read the image and return the pipeline's inputs, less any liver mask and segmentation model."""
    FtvRegions(record.ftv_boxes, record.ftv_omit).validate(exam.grid)
    regions = {"ftv_boxes": record.ftv_boxes, "ftv_omit": record.ftv_omit}
    return Request(
        organ=record.organ,
        image=exam.read(),
        settings=record.settings,
        prompts=record.prompts,
        corrections=record.corrections,
        risk_model=_resolve_model(record.risk_model, cache.risk_model),
        options={name: boxes for name, boxes in regions.items() if boxes},
    )


def create_segment_job(
    scene: Scene,
    exam: Exam,
    record: ResultRecord,
    cache: SegmentationCache,
    target: SceneResult | None,
    *,
    inputs: Sequence[Node] = (),
    liver_node: Node = None,
    maps: bool = False,
    kinetic_maps: bool = False,
) -> SceneJob[SceneResult]:
    """Return the job that segments as ``record`` asks.

    Args:
        scene: The scene to write to.
        exam: The image's nodes.
        record: The request.
        cache: Work to reuse.
        target: The result to update around its protected lesions; None for a new one.
        inputs: Further nodes that must stay in the scene until the job is written.
        liver_node: The user's liver mask; by default that of ``target``, if ``record`` has one.
        maps: Whether to add the lesions' maps.
        kinetic_maps: Whether to add the whole exam's maps.

    Raises:
        InputError: If a prompt is outside the image, or the liver mask or model is gone.
    """
    request = replace(create_request(exam, record, cache), model=_resolve_model(record.model, cache.model))
    check_prompts(exam.grid, record.prompts)
    liver_mask = None
    if record.has_liver_mask:
        liver_node = liver_node or (target and target.node.GetNodeReference("liverMask"))
        if liver_node is None:
            raise InputError(
                "The liver mask that was searched is no longer in the scene; start a new result."
            )
        liver_mask, segment_id = read_liver_mask(liver_node, record.liver_segment_id, exam)
        record = replace(record, liver_segment_id=segment_id)
        request = replace(request, options={"liver_mask": liver_mask})
    method_key = (
        record.settings,
        record.ftv_boxes,
        record.ftv_omit,
        _get_model_key(request.model),
        compute_mask_digest(liver_mask, exam.grid),
    )
    cache = cache.drop_stale(get_image_key(exam, record), method_key)
    run = _create_run(target, exam, replace(request, kinetic_maps=kinetic_maps), record, cache)
    job = _create_job(scene, exam, run, target, [*inputs, liver_node], maps=maps)

    def write(update: ResultUpdate) -> SceneResult:
        result = job.write(update)
        result.node.SetNodeReferenceID("liverMask", liver_node and liver_node.GetID())
        return result

    return SceneJob(job.compute, write)


def merge_request(target: SceneResult, exam: Exam, requested: ResultRecord) -> ResultRecord:
    """Put a new request on top of an earlier result. A search keeps the prompts, and prompts the search.

    Raises:
        InputError: If ``target`` is no result of this image and organ, or only measures a segmentation.
    """
    if not isinstance(target, SceneResult):
        raise InputError(f"into is a {type(target).__name__}; give the result of an earlier run.")
    earlier = target.get_current_record()
    if earlier.borrowed:
        raise InputError("That result measures a segmentation made elsewhere; start a new result instead.")
    if not target.has_sources(exam) or earlier.organ not in (requested.organ, None):
        raise InputError("The earlier result is of another image or organ; start a new result instead.")
    repeats_search = earlier.searched and not requested.has_liver_mask
    prompts = requested.prompts or (earlier.prompts if requested.searched and not repeats_search else ())
    mask_record = earlier if repeats_search else requested
    return replace(
        requested,
        prompts=prompts,
        searched=requested.searched or earlier.searched,
        has_liver_mask=mask_record.has_liver_mask,
        liver_segment_id=mask_record.liver_segment_id,
        entries=earlier.entries,
        deleted=tuple(
            source
            for source in earlier.deleted
            if source.searched or any(is_same_prompt(source.prompt, prompt) for prompt in prompts)
        ),
        last_number=earlier.last_number,
        model_metadata=earlier.model_metadata,
        run_notes=earlier.run_notes if _are_measurements_valid(earlier, exam, requested) else (),
        scan_row=earlier.scan_row,
        organ_digest=earlier.organ_digest,
    )


def create_measure_job(
    scene: Scene,
    exam: Exam,
    record: ResultRecord,
    cache: SegmentationCache,
    segmentation: Node,
    source: SceneResult | None,
) -> SceneJob[SceneResult]:
    """Return the job that measures the user's ``segmentation`` into a new result.

    If it belongs to the result ``source``, its lesions keep their identity and FTV regions.

    Raises:
        InputError: If every segment to measure is empty.
    """
    states = read_added_states(segmentation, exam, record, source.list_entries() if source else ())
    if not states:
        raise InputError(
            f"'{segmentation.GetName()}' has no voxel in the segments to measure; outline one first."
        )
    states = _assign_ftv_regions(states, record)
    cache = cache.drop_stale(get_image_key(exam, record), None)
    run = IncrementalRun(create_request(exam, record, cache), record, cache, states, measure_only=True)
    return _create_job(scene, exam, run, None, [segmentation], segmentation=segmentation)


def create_remeasure_job(
    target: SceneResult, record: ResultRecord, cache: SegmentationCache, *, maps: bool = False
) -> SceneJob[SceneResult]:
    """Return the job that measures the segments of ``target`` as they are now, added ones included."""
    return _create_job(
        target.scene, target.exam, _create_remeasure_run(target, record, cache), target, [], maps=maps
    )


def prepare_current_result(target: SceneResult) -> Callable[[Progress], Result]:
    """Read the segments now, and return a function that computes their ``Result`` in any thread."""
    run = _create_remeasure_run(target, target.get_current_record(), target.cache)
    return lambda progress: run.run(progress).result


def get_model_path(model: Any) -> str | None:
    """Return what a record stores of a model: its absolute path, "" for an object, or None."""
    return str(Path(model).absolute()) if isinstance(model, str | os.PathLike) else model and ""


def get_image_key(exam: Exam, record: ResultRecord) -> Hashable:
    """Return a value that changes whenever cached measurements become stale."""
    return exam.compute_stamp(), (
        record.settings,
        record.ftv_boxes,
        record.ftv_omit,
    ) if exam.dynamic else None


def _resolve_model(path: str | None, cached_model: Any) -> Any:
    if path == "" and cached_model is None:
        raise InputError(
            "This result was made with a model that is not in a file; run again with that model."
        )
    return cached_model if path == "" else path


def _get_model_key(model: Any) -> Hashable:
    if isinstance(model, str):
        return model, Path(model).is_file() and Path(model).stat().st_mtime_ns
    return id(model)


def _create_remeasure_run(
    target: SceneResult, record: ResultRecord, cache: SegmentationCache
) -> IncrementalRun:
    exam = target.exam
    cache = cache.drop_stale(get_image_key(exam, record), cache.method_key)
    run = _create_run(target, exam, create_request(exam, record, cache), record, cache)
    added = _assign_ftv_regions(read_added_states(target.segmentationNode, exam, record), record)
    return replace(run, states=[*run.states, *added], measure_only=True)


def _create_run(
    target: SceneResult | None, exam: Exam, request: Request, record: ResultRecord, cache: SegmentationCache
) -> IncrementalRun:
    """Read the segments and maps that ``target`` has now."""
    if target is None:
        return IncrementalRun(request, record, cache)
    states = target.read_states(record.entries, exam)
    states = _assign_ftv_regions(states, record, target.record)
    is_retimed = not _are_measurements_valid(target.record, exam, record)
    if is_retimed or target.cache.image_key not in (None, get_image_key(exam, record)):
        states = [replace(state, entry=replace(state.entry, measured_digest="")) for state in states]
    if "subtraction" in target.mapNodes:
        request = replace(request, kinetic_maps=is_retimed)
    organ_mask = target.read_organ_mask(exam)
    is_organ_edited = bool(organ_mask) and compute_mask_digest(organ_mask, exam.grid) != record.organ_digest
    return IncrementalRun(request, record, cache, states, organ_mask, is_organ_edited)


def _create_job(
    scene: Scene,
    exam: Exam,
    run: IncrementalRun,
    target: SceneResult | None,
    inputs: Sequence[Node],
    *,
    maps: bool = False,
    segmentation: Node = None,
) -> SceneJob[SceneResult]:
    """The job writes only if the user has left the segments of ``target`` alone meanwhile."""
    maps = maps or (target is not None and target.has_lesion_maps)
    snapshot = target and _take_snapshot(target)

    def compute(progress: Progress) -> ResultUpdate:
        update = run.run(progress)
        if not maps:
            return update
        return replace(update, maps={**create_lesion_maps(update.result, update.record), **update.maps})

    def write(update: ResultUpdate) -> SceneResult:
        if target and _take_snapshot(target) != snapshot:
            raise Cancelled("The lesions were changed during the run, so it was not applied; run again.")
        return write_result_nodes(
            target or create_result_nodes(scene, exam, run.record, segmentation), exam, update
        )

    own_nodes = [target.node, target.segmentationNode] if target else []
    return create_scene_job(scene, [*exam.sources, *inputs, *own_nodes], compute, write)


def _assign_ftv_regions(
    states: Sequence[LesionState], record: ResultRecord, earlier: ResultRecord | None = None
) -> list[LesionState]:
    """Give existing lesions the FTV regions of ``record``, in place of those of ``earlier``."""
    regions = FtvRegions(record.ftv_boxes, record.ftv_omit)
    replaced = FtvRegions(earlier.ftv_boxes, earlier.ftv_omit) if earlier else None
    lesions = (regions.assign_to(state.entry.lesion, state.mask, replaced) for state in states)
    return [
        replace(state, entry=replace(state.entry, lesion=lesion))
        for state, lesion in zip(states, lesions, strict=True)
    ]


def _are_measurements_valid(earlier: ResultRecord, exam: Exam, requested: ResultRecord) -> bool:
    """Only a dynamic exam's measures depend on the settings, the phase order and the times."""
    return not exam.dynamic or (
        earlier.settings == requested.settings
        and all(earlier.exam[name] == getattr(exam, name) for name in ("order", "times", "injectionTime"))
    )


def _take_snapshot(target: SceneResult) -> Any:
    exam = target.exam
    states = target.read_states(target.list_entries(), exam)
    return target.record, [(state.entry.number, state.digest, state.accepted) for state in states]
