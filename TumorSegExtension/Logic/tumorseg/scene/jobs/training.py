"""Training from a case table, or from outlines in the scene."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tumorseg.errors import InputError
from tumorseg.files.case_table import Case, read_cases
from tumorseg.files.images.reading import write_volume
from tumorseg.files.models import require_model_output, write_model
from tumorseg.files.results.lesions import resample_mask
from tumorseg.imaging.segments import Segment, merge_segments
from tumorseg.imaging.series import DynamicSeries
from tumorseg.progress import Progress, scale_progress, track_progress
from tumorseg.scene.host import Node
from tumorseg.scene.jobs.job import SceneJob, create_file_job
from tumorseg.scene.nodes.exam import create_dynamic_exam, create_volume_exam
from tumorseg.scene.nodes.segments import (
    get_segment_ids,
    is_liver,
    read_liver_mask,
    read_segments,
    require_matching_image,
)

MODEL_TYPES = ("liver", "breast", "risk")


@dataclass(frozen=True)
class Outlined:
    """A case in the scene whose tumours are outlined."""

    image: Any
    """A volume node, or a breast exam's phases."""
    segmentationNode: Node
    segmentIds: Sequence[str] | None = None
    """The tumours, by ID or name; by default every segment but the liver. The n-th gets label n."""
    times: Sequence[float] | None = None
    liverMask: Node = None
    liverSegmentId: str | None = None
    patient: str = ""
    """Cases of one patient stay together in cross-validation."""
    score: float | None = None
    """The recurrence score, for a risk model."""


def create_training_job(
    model_type: str,
    cases: str | PathLike[str] | Sequence[Outlined],
    path: Path,
    settings: Any,
    overwrite: bool,
) -> SceneJob[Path]:
    """Return the job that trains a model and saves it.

    Args:
        model_type: One of ``MODEL_TYPES``.
        cases: A case table's path, or cases in the scene.
        path: The model file to write.
        settings: The training settings of ``model_type``; None for the defaults.
        overwrite: Whether to replace ``path``.

    Raises:
        InputError: If ``model_type`` is unknown, there is no case, or ``path`` may not be replaced.
    """
    if model_type not in MODEL_TYPES:
        raise InputError(f"The kind of model is {model_type!r}; choose from {', '.join(MODEL_TYPES)}.")
    require_model_output(path, overwrite=overwrite)
    writers = []
    if not isinstance(cases, str | PathLike):
        writers = [
            _create_case_writer(model_type, f"case {number}", case) for number, case in enumerate(cases, 1)
        ]
        if not writers:
            raise InputError("There is no case to train on; give a case table, or images with outlines.")

    def write_cases(directory: Path, progress: Progress) -> Any:
        if not isinstance(cases, str | PathLike):
            return [write(directory) for write in track_progress(writers, progress, "Reading case")]
        return (
            cases if model_type == "risk" else read_cases(cases, required=["reference"])
        )  # may hold features

    def compute(progress: Progress) -> Path:
        train = _import_trainer(model_type)
        with TemporaryDirectory(prefix="tumorseg-training-") as directory:
            training_cases = write_cases(Path(directory), scale_progress(progress, 0, 0.1))
            model = train(training_cases, settings=settings, progress=scale_progress(progress, 0.1, 1))
        write_model(model, path, overwrite=overwrite)
        return path

    return create_file_job(compute)


def _import_trainer(model_type: str) -> Callable[..., Any]:
    """Each trainer takes long to import, and a job needs one."""
    if model_type == "liver":
        from tumorseg.study.liver.training import train_liver

        return train_liver
    if model_type == "breast":
        from tumorseg.study.breast.training import train_breast

        return train_breast
    from tumorseg.study.risk_training import train_risk

    return train_risk


def _create_case_writer(model_type: str, name: str, case: Outlined) -> Callable[[Path], Case]:
    """Read the nodes now. Training reads its cases from files, one at a time, so they are written later."""
    exam = (
        create_volume_exam(case.image)
        if model_type == "liver"
        else create_dynamic_exam(case.image).override_times(case.times, None)
    )
    image, node = exam.read(), case.segmentationNode
    liver, liver_id = None, None
    if case.liverMask is not None:
        liver, liver_id = read_liver_mask(case.liverMask, case.liverSegmentId, exam)
    ids = get_segment_ids(node, case.segmentIds)
    if case.segmentIds is None:
        ids = [segment_id for segment_id in ids if not (node is case.liverMask and segment_id == liver_id)]
        ids = [segment_id for segment_id in ids if not is_liver(node, segment_id)]
    require_matching_image(node, exam)
    masks = list(map(read_segments(node, ids, exam.frame, exam.grid).get, ids))

    def write(root: Path) -> Case:
        directory = root / name
        directory.mkdir()
        phases = image.phases if isinstance(image, DynamicSeries) else (image,)
        images = tuple(directory / f"phase{n}.nrrd" for n in range(len(phases)))
        for phase, target in zip(phases, images, strict=True):
            write_volume(phase, target)

        def write_labels(label_masks: Sequence[Any], file_name: str) -> Path:
            numbered_masks = enumerate((mask and resample_mask(mask, image.grid) for mask in label_masks), 1)
            segments = [Segment(number, "", mask) for number, mask in numbered_masks if mask]
            write_volume(merge_segments(segments, image.grid), directory / file_name)
            return directory / file_name

        return Case(
            name,
            images,
            case.patient,
            exam.times,
            liver_mask=write_labels([liver], "liver.nrrd") if liver else None,
            reference=write_labels(masks, "reference.nrrd"),
            score=case.score,
            injection_s=exam.injectionTime,
        )

    return write
