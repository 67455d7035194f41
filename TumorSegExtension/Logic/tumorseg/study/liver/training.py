"""Adapt the liver method to reference segmentations, without PyTorch."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np

from tumorseg.analysis.liver import get_networks
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.liver.manifold.embedding import ManifoldDesign
from tumorseg.liver.model import LiverModel, LiverNetworks
from tumorseg.liver.settings import LiverFittingSettings, LiverTrainingSettings
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.liver.manifold_training import (
    CONFIGS,
    create_example,
    sample_prompted_lesions,
    train_segmenter,
)
from tumorseg.study.liver.scans import MIN_LESION_MM, LabelledScan, read_scan

PROMPT_COUNT = 120


def train_liver(
    cases: Sequence[Case],
    *,
    settings: LiverTrainingSettings | None = None,
    networks: LiverNetworks | None = None,
    progress: Progress = ignore_progress,
) -> LiverModel:
    """Fit the manifold and CRF to the convention of a set of reference segmentations.

    Args:
        cases: Each with one CT and a ``reference``.
        settings: None for the defaults.
        networks: Their outputs are the manifold's features; None for the shipped ones.
        progress: Progress callback.

    Returns:
        A model that holds the networks too.

    Raises:
        InputError: If a case is unreadable, or no reference holds a lesion to learn from.
    """
    settings = settings or LiverTrainingSettings()
    scans = [
        read_scan(case, settings.classes)
        for case in track_progress(cases, scale_progress(progress, 0, 0.2), "Reading case")
    ]
    models = train_models(
        scans, networks or get_networks(), [settings.preset], settings, scale_progress(progress, 0.2, 1)
    )
    return models[settings.preset]


def train_models(
    scans: Sequence[LabelledScan],
    networks: LiverNetworks,
    names: Sequence[str],
    settings: LiverFittingSettings,
    progress: Progress = ignore_progress,
) -> dict[str, LiverModel]:
    """Return a model for each of the ``names`` in ``CONFIGS``. Each is the same as if trained alone."""
    lesion_count = sum(len(scan.list_trainable_lesions()) for scan in scans)
    if not lesion_count:
        raise InputError(f"The references hold no lesion of {MIN_LESION_MM:g} mm or more; add cases that do.")
    prompt_count = max(8, round(PROMPT_COUNT * settings.effort))
    lesions = sample_prompted_lesions(
        scans, networks, prompt_count, np.random.default_rng(settings.seed), scale_progress(progress, 0, 0.4)
    )
    patient_count, models = len({scan.patient for scan in scans}), {}
    for index, name in enumerate(names):
        examples = [create_example(lesion, CONFIGS[name]) for lesion in lesions]
        design = ManifoldDesign(dimensions=settings.dimensions, fisher=name != "published")
        stage = scale_progress(scale_progress(progress, 0.4, 1), index / len(names), (index + 1) / len(names))
        segmenter = train_segmenter(
            examples, CONFIGS[name], design, np.random.default_rng([settings.seed, 1]), stage
        )
        metadata = {
            "trained_on": f"{lesion_count} lesions in {len(scans)} scans of {patient_count} patients",
            "terms": f"Those of the scans that it was trained on. Its networks: {networks.metadata['terms']}",
            "accuracy": "Not measured; run 'tumorseg evaluate liver' on the same cases.",
            "training": {item.name: getattr(settings, item.name) for item in fields(LiverFittingSettings)}
            | {"preset": name},
        }
        models[name] = LiverModel(networks, segmenter, metadata)
    return models
