"""The one pipeline of the command line, cohorts and the scene: segment or measure, then risk, then maps.

``run_pipeline`` works in memory. ``run_job`` puts reading and writing files around it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.analysis.organs import ORGANS, get_organ
from tumorseg.analysis.radiomics import add_requested_radiomics
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import require_inputs_kept, require_new_directory, stage_directory
from tumorseg.files.images.reading import (
    expand_paths,
    may_be_dicom,
    read_image,
    read_labels,
    read_segments,
    read_series,
    read_volume,
)
from tumorseg.files.markups import read_points, read_prompts
from tumorseg.files.models import read_model
from tumorseg.files.results.directory import Inputs, Outputs, write_result_files
from tumorseg.files.results.source_result import read_source_result
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections, Prompt, get_prompt_name
from tumorseg.imaging.segments import Segment, choose_segments
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.radiomics import require_mirp
from tumorseg.measure.result import Result
from tumorseg.progress import Progress, ignore_progress, scale_progress
from tumorseg.settings import select_radiomics_settings

MAPS_PROGRESS_SHARE = 0.2

Addition = Callable[[Result, Path], None]
"""Writes further files of a result into its staging directory."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The inputs of one run, in memory. With ``segments`` it measures those; otherwise it segments."""

    organ: str | None
    image: Volume | DynamicSeries
    settings: Any = None
    """The organ's settings; None for the defaults."""
    prompts: Sequence[Prompt] = ()
    corrections: Corrections = NO_CORRECTIONS
    model: Any = None
    """A model or its path; None for the shipped one. Likewise ``risk_model``, where None adds no risk."""
    risk_model: Any = None
    segments: Sequence[Segment] | None = None
    earlier_visits: Sequence[Any] = ()
    """Results, result directories or visits whose lesions are carried onto ``image``."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further keywords of the organ's method or of ``measure_segmentation``, such as ``liver_mask``."""
    kinetic_maps: bool = False


def analyze_request(request: Request, progress: Progress = ignore_progress) -> Result:
    """Run the first step of the pipeline: measure ``request.segments``, or else segment the image."""
    options = {"settings": request.settings, "progress": progress, **request.options}
    if request.segments is not None:
        return measure_segmentation(request.image, request.segments, organ=request.organ, **options)
    options |= {"corrections": request.corrections, "model": request.model}
    if request.earlier_visits:
        from tumorseg.analysis.carry_forward import carry_forward

        return carry_forward(request.earlier_visits, request.image, request.prompts, **options)
    return get_organ(request.organ).segment(request.image, request.prompts, **options)


def run_pipeline(
    request: Request,
    progress: Progress = ignore_progress,
    *,
    analyze: Callable[[Request, Progress], Result] = analyze_request,
) -> tuple[Result, dict[str, Volume]]:
    """Segment or measure, add any radiomics and recurrence risk, and compute the kinetic maps.

    Args:
        request: The inputs.
        progress: Progress callback.
        analyze: The first step. The scene passes one that works around edited and accepted lesions.

    Returns:
        The result, and the kinetic maps by name if they were requested of a dynamic series.
    """
    maps_start = 1 - MAPS_PROGRESS_SHARE * request.kinetic_maps
    if select_radiomics_settings(request.settings).radiomics:
        require_mirp()
    analysis_progress = scale_progress(progress, 0, maps_start)
    result, maps = add_requested_radiomics(analyze(request, analysis_progress), analysis_progress), {}
    if request.risk_model is not None:
        from tumorseg.analysis.risk import add_risk

        result = add_risk(result, request.risk_model)
    if request.kinetic_maps and isinstance(result.image, DynamicSeries):
        from tumorseg.analysis.breast import kinetic_maps

        maps = kinetic_maps(
            result.image, settings=request.settings, progress=scale_progress(progress, maps_start, 1)
        )
    progress(1.0, "Done")
    return result, maps


@dataclass(frozen=True)
class FileJob:
    """A request whose inputs are files."""

    organ: str | None
    inputs: Inputs
    settings: Any = None
    """The organ's settings; None for the defaults."""
    outputs: Outputs = field(default_factory=Outputs)
    title: str = ""
    """For the report."""

    @property
    def command(self) -> str:
        return "measure" if self.inputs.segmentation else str(self.organ)


def run_job(
    job: FileJob,
    output_directory: Path,
    *,
    overwrite: bool = False,
    add: Addition | None = None,
    progress: Progress = ignore_progress,
) -> Result:
    """Read the inputs, run the pipeline and write a result directory, whole or not at all.

    Args:
        job: What to read and write.
        output_directory: Checked before any work starts.
        overwrite: Whether to replace an unedited, unaccepted result of the same command.
        add: Writes further files into the directory.
        progress: Progress callback.

    Raises:
        InputError: If an input is invalid, or the output may not be replaced.
    """
    inputs = replace(job.inputs, images=tuple(expand_paths(job.inputs.images)))
    require_inputs_kept(output_directory, inputs.list_paths())
    require_new_directory(output_directory, overwrite=overwrite, command=job.command)
    if job.outputs.dicom and not all(map(may_be_dicom, inputs.images)):
        raise InputError(
            f"DICOM output refers to DICOM images, and {inputs.images[0]} is none; leave --dicom out."
        )
    progress(0.0, "Reading")
    start_time_s = perf_counter()
    request = read_request(job)
    read_s = perf_counter() - start_time_s
    result, maps = run_pipeline(request, scale_progress(progress, 0.1, 0.95))
    result = replace(result, seconds={"read": read_s, **result.seconds})
    progress(0.95, "Writing")
    with stage_directory(
        output_directory, overwrite=overwrite, command=job.command, protected=result.is_reviewed
    ) as staged:
        write_result_files(
            result, staged, output_directory, inputs=inputs, outputs=job.outputs, title=job.title, maps=maps
        )
        if add:
            add(result, staged)
    return result


def read_request(job: FileJob) -> Request:
    """Read each input of a job once, the small files first so that their errors are raised early.

    Args:
        job: The paths and options.

    Returns:
        The pipeline's inputs in memory.

    Raises:
        InputError: If a file is invalid, a required prompt is missing, or the inputs contradict each other.
    """
    inputs = job.inputs
    model, risk_model = read_models(job.organ, inputs)
    prompts = _read_prompts(inputs.prompts)
    ftv_sources = {"ftv_boxes": inputs.ftv_boxes, "ftv_omit": inputs.ftv_omit}
    options: dict[str, Any] = {
        name: _read_prompts(sources) for name, sources in ftv_sources.items() if sources
    }
    corrections = Corrections(_read_points(inputs.include), _read_points(inputs.exclude))
    segments, organ = None, job.organ
    if not (inputs.segmentation or prompts or inputs.earlier_results) and get_organ(organ).needs_prompt:
        raise InputError("There is no prompt; give --markups, --line, --box or --point.")
    image = _read_image(organ, inputs)
    if any(ftv_sources.values()) and not isinstance(image, DynamicSeries):
        raise InputError(
            "FTV regions were given, but the image is one volume; expected a breast exam's phases."
        )
    mask_options: dict[str, Any] = {"grid": image.grid, "trust_mask": inputs.trust_mask}
    if inputs.segmentation:
        all_segments = read_segments(inputs.segmentation, **mask_options)
        segments = choose_segments(all_segments, inputs.segments)
        if source := read_source_result(inputs.segmentation, all_segments, image, inputs):
            image, organ, options["source"] = source.image, organ or source.organ, source
    elif inputs.liver_mask:
        options["liver_mask"] = read_labels(inputs.liver_mask, organ="liver", **mask_options)
    if inputs.detect:
        options["detect"] = True
    if inputs.earlier_results:
        options["reidentified"] = inputs.reidentified
    return Request(
        organ=organ,
        image=image,
        settings=job.settings,
        prompts=prompts,
        corrections=corrections,
        model=model,
        risk_model=risk_model,
        segments=segments,
        earlier_visits=inputs.earlier_results,
        options=options,
        kinetic_maps=job.outputs.maps,
    )


def read_models(organ: str | None, inputs: Inputs) -> tuple[Any, Any]:
    """Return the segmentation model and the risk model that ``inputs`` names; None for each that it does not.

    Raises:
        InputError: If a model file is damaged or of another kind.
    """
    model = get_organ(organ).read_model(inputs.model) if inputs.model else None
    if inputs.risk_model is None:
        return model, None
    from tumorseg.risk.model import RiskModel

    return model, read_model(RiskModel, inputs.risk_model)


def _read_image(organ_name: str | None, inputs: Inputs) -> Volume | DynamicSeries:
    organ = ORGANS.get(organ_name or "")
    if organ and not organ.is_dynamic:
        return read_volume(inputs.images, series=inputs.series, modality=organ.modality)
    read = read_image if inputs.segmentation else read_series  # one phase can be measured, but not segmented
    return read(inputs.images, times_s=inputs.times_s, injection_s=inputs.injection_s, series=inputs.series)


def _read_points(paths: Sequence[Path]) -> tuple[Any, ...]:
    return tuple(point for path in paths for point in read_points(path))


def _read_prompts(sources: Sequence[Path | Prompt]) -> list[Prompt]:
    """Slicer saves each markup under its name, so with a file a lesion, the files name the lesions."""
    has_several_files = sum(isinstance(source, Path) for source in sources) > 1
    prompts = []
    for source in sources:
        source_prompts = read_prompts(source) if isinstance(source, Path) else [source]
        if (
            has_several_files
            and isinstance(source, Path)
            and len(source_prompts) == 1
            and not source_prompts[0].name
        ):
            source_prompts = [
                replace(source_prompts[0], name=get_prompt_name(source.stem.removesuffix(".mrk")))
            ]
        prompts += source_prompts
    return prompts
