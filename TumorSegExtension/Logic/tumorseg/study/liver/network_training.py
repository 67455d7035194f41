"""Train or fine-tune the liver networks from a case table."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tumorseg.analysis.liver import get_networks
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.files.images.reading import read_labels, read_volume
from tumorseg.imaging.volume import Volume
from tumorseg.liver.encoding import INPUT_CHANNELS
from tumorseg.liver.model import LiverNetworks
from tumorseg.liver.preprocessing import reorient_to_anatomical, require_hounsfield
from tumorseg.liver.settings import NetworkTrainingSettings
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.liver.calibration import calibrate_presence
from tumorseg.study.liver.scans import crop_lesions, number_lesions, read_case_masks, read_scan
from tumorseg.study.liver.training_set import (
    TrainingScan,
    TrainingSet,
    compute_shape_fields,
    create_training_scan,
)

FINE_TUNING_FRACTION = 0.02
"""Fine-tuning takes this fraction of the steps of a training from scratch."""


def train_networks(
    cases: Sequence[Case],
    *,
    shape_paths: Sequence[Path] = (),
    settings: NetworkTrainingSettings | None = None,
    progress: Progress = ignore_progress,
) -> LiverNetworks:
    """Train the networks with PyTorch, on a GPU if there is one.

    Args:
        cases: Each with a CT and a ``liver_mask``. One without a ``reference`` trains only the organ net.
        shape_paths: Masks whose shapes simulated lesions take; by default the references' lesions.
        settings: None to fine-tune all three shipped networks.
        progress: Progress callback.

    Raises:
        InputError: If PyTorch is not installed, or the cases are unreadable or hold no lesion.
    """
    if not find_spec("torch"):
        raise InputError("Training the networks needs PyTorch; install it with: pip install '.[train]'")
    from tumorseg.study.liver.network.trainer import CONFIGS, train_network

    settings, shipped = settings or NetworkTrainingSettings(), get_networks()
    training_set = read_training_set(cases, shape_paths, settings.seed, scale_progress(progress, 0, 0.02))
    networks = {task: getattr(shipped, task) for task in INPUT_CHANNELS}
    tasks = [task for task in networks if settings.network in (task, "all")]
    for index, task in enumerate(tasks):
        step_fraction = settings.effort * (1 if settings.from_scratch else FINE_TUNING_FRACTION)
        networks[task] = train_network(
            training_set,
            task,
            replace(CONFIGS[task], step_count=max(1, round(CONFIGS[task].step_count * step_fraction))),
            initial=None if settings.from_scratch else networks[task],
            seed=settings.seed,
            progress=scale_progress(
                scale_progress(progress, 0.02, 1), index / len(tasks), (index + 1) / len(tasks)
            ),
        )
    if "lesion" in tasks:
        scans = [read_scan(case) for case in cases if case.reference]
        networks["lesion"] = calibrate_presence(
            networks["lesion"], scans, np.random.default_rng(settings.seed)
        )
    terms = "Those of the scans that they were trained on."
    if not (settings.from_scratch and settings.network == "all"):
        terms += f" They derive from the shipped networks: {shipped.metadata['terms']}"
    trained_on = f"{len(cases)} scans of {len({case.patient for case in cases})} patients"
    return LiverNetworks(
        **networks, metadata={"trained_on": trained_on, "terms": terms, "training": asdict(settings)}
    )


def read_training_set(
    cases: Sequence[Case], shape_paths: Sequence[Path], seed: int, progress: Progress = ignore_progress
) -> TrainingSet:
    """Read the arguments of ``train_networks`` into compact arrays."""
    rng, scans, shapes = np.random.default_rng(seed), [], []
    for case in track_progress(cases, progress, "Reading case"):
        try:
            case_scans, lesion_masks = _read_case(case, rng)
        except InputError as error:
            raise InputError(f"Case {case.case}: {error}") from error
        scans += case_scans
        shapes += lesion_masks
    fields, radii_mm = compute_shape_fields(shapes)
    if not len(fields):
        raise InputError("The references hold no lesion of 7 mm and three slices or more; add cases that do.")
    if shape_paths:
        fields, radii_mm = compute_shape_fields(
            read_labels(path).reorient_to_canonical() for path in shape_paths
        )
    return TrainingSet(tuple(scans), fields, radii_mm)


def _read_case(case: Case, rng: np.random.Generator) -> tuple[list[TrainingScan], list[Volume]]:
    ct = read_volume(case.images, series=case.series, modality="CT")
    require_hounsfield(ct)
    reference, liver_mask = read_case_masks(case, ct)
    ct = reorient_to_anatomical(ct)
    if liver_mask is None or not (liver := liver_mask.resample_mask(ct.grid)).any():
        raise InputError(
            "liver_mask is missing or empty within the CT; the networks need one for every case."
        )
    if reference is None:
        return [create_training_scan(case.patient, ct, Volume(liver, ct.grid), None, rng)], []
    labels = number_lesions(reference.resample_to(ct.grid, order=0, fill=0).array.astype(np.uint16))
    organ, lesions = Volume(liver | (labels > 0), ct.grid), Volume(labels, ct.grid)
    scans = [create_training_scan(case.patient, ct, organ, lesions, rng)]
    if ct.array.size * ct.grid.voxel_volume_mm3 > 2 * scans[0].ct.size * scans[0].spacing_mm.prod():
        scans.append(create_training_scan(case.patient, ct, organ, None, rng))  # the body around the liver
    return scans, list(crop_lesions(lesions).values())
