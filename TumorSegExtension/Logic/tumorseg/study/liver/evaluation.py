"""Score the liver method by patient folds, beside the comparison methods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tumorseg.analysis.liver import get_networks, segment_liver
from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.files.markups import read_prompts
from tumorseg.liver.model import LiverNetworks
from tumorseg.liver.settings import LiverEvaluationSettings, LiverSettings
from tumorseg.measure.agreement import compute_agreement
from tumorseg.measure.table import Column, Row
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.folds import split_patients
from tumorseg.study.liver import columns, scoring
from tumorseg.study.liver.baselines import segment_active_contours, segment_ellipsoid
from tumorseg.study.liver.manifold_study import ManifoldStudy, compare_kernels
from tumorseg.study.liver.manifold_training import CONFIGS
from tumorseg.study.liver.parallel import open_worker_pool, run_jobs
from tumorseg.study.liver.scans import LabelledScan, read_scan
from tumorseg.study.liver.scoring import AnyLiverModel, Baseline
from tumorseg.study.liver.texture_baseline import train_texture_svm
from tumorseg.study.liver.training import train_models
from tumorseg.study.liver.trials import Trial, create_trials
from tumorseg.synthetic.phantoms import (
    PAPER_NOISE_HU,
    PHANTOMS,
    REALISTIC_NOISE_HU,
    Phantom,
    simulate_phantom_scan,
)

PHANTOM_DIAMETER = Column("diameter_mm", "mm", "The phantom lesion's diameter")
PHANTOM_NOISE = Column("noise_hu", "HU", "Standard deviation of the phantom's noise")
PUBLISHED_ERROR = Column("paper_overlap_error_percent", "%", "The paper's Table 1")


@dataclass(frozen=True, eq=False)
class LiverEvaluation:
    """The unsummarised results of ``evaluate_liver``."""

    prompts: list[Row] = field(default_factory=list)
    """A row for each prompt and method."""
    searches: list[Row] = field(default_factory=list)
    """A row for each search of a whole liver."""
    phantoms: list[Row] = field(default_factory=list)
    manifolds: list[ManifoldStudy] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Fold:
    """One fold of a cross-validation, with networks that were not trained on its patients."""

    patients: Collection[str]
    """The held-out patients."""
    networks: LiverNetworks


def evaluate_liver(
    cases: Sequence[Case],
    *,
    settings: LiverEvaluationSettings | None = None,
    model: AnyLiverModel | None = None,
    folds: Sequence[Fold] = (),
    baselines: Mapping[str, Baseline] | None = None,
    progress: Progress = ignore_progress,
) -> LiverEvaluation:
    """Score prompts, healthy tissue and whole-liver searches against reference segmentations.

    Args:
        cases: Each with one CT and a ``reference``. Prompts are simulated where a case has no ``markups``.
        settings: None for the defaults.
        model: A model to score as it is. By default the manifold and CRF are fitted within each fold.
        folds: Each with networks that never saw its patients. By default the shipped ones serve all.
        baselines: Further comparison methods, by name.
        progress: Progress callback.

    Returns:
        The rows of every table; ``summarize_evaluation`` condenses them.

    Raises:
        InputError: If a case is unreadable, or fewer than two patients have lesions to cross-validate on.
    """
    settings, evaluation = settings or LiverEvaluationSettings(), LiverEvaluation()
    case_prompts = [[prompt for path in case.markups for prompt in read_prompts(path)] for case in cases]
    scans = [
        read_scan(case, settings.classes)
        for case in track_progress(cases, scale_progress(progress, 0, 0.05), "Reading case")
    ]
    rng = np.random.default_rng(settings.seed)
    trials = {
        scan: create_trials(scan, prompts, rng) for scan, prompts in zip(scans, case_prompts, strict=True)
    }
    if model:
        folds = [Fold({scan.patient for scan in scans}, get_networks(model))]
    folds = folds or [Fold(patients, get_networks()) for patients in split_scans(scans, settings.folds)]
    with open_worker_pool() as pool:
        fit_jobs = [(trials, fold, settings, model) for fold in folds]
        fitted = run_jobs(
            pool, _fit_fold, fit_jobs, scale_progress(progress, 0.05, 0.35), "Fitting the folds"
        )
        evaluation.manifolds.extend(study for _, _, study in fitted if study)
        jobs = [
            (
                scan,
                trials[scan],
                models,
                {**fold_baselines, **(baselines or {})},
                not settings.brief,
                settings.seed,
            )
            for fold, (models, fold_baselines, _) in zip(folds, fitted, strict=True)
            for scan in scans
            if scan.patient in fold.patients
        ]
        for prompts, searches in run_jobs(
            pool, scoring.score_scan, jobs, scale_progress(progress, 0.35, 0.95), "Scoring"
        ):
            evaluation.prompts.extend(prompts)
            evaluation.searches.extend(searches)
    noise_levels = () if settings.brief else (PAPER_NOISE_HU, REALISTIC_NOISE_HU)
    for phantom in track_progress(PHANTOMS, scale_progress(progress, 0.95, 1), "Phantom"):
        evaluation.phantoms.extend(
            row for noise in noise_levels for row in score_phantom(phantom, noise, fitted[0][0])
        )
    return evaluation


def split_scans(scans: Sequence[LabelledScan], fold_count: int) -> list[set[str]]:
    """Return each fold's held-out patients, with about as many lesions in each fold.

    Raises:
        InputError: If fewer than two patients have a lesion.
    """
    lesion_counts = np.array([len(scan.list_trainable_lesions()) for scan in scans])
    patients = np.array([scan.patient for scan in scans])
    if (patient_count := len(set(patients[lesion_counts > 0]))) < 2:
        raise InputError(
            f"The references hold lesions of {patient_count} patient(s); cross-validation needs two. "
            "Add patients, or score one model with --model."
        )
    masks = split_patients(patients, min(fold_count, patient_count), weights=1 + 2 * lesion_counts)
    return [set(patients[held_out].tolist()) for held_out in masks]


def score_phantom(phantom: Phantom, noise_hu: float, models: Mapping[str, AnyLiverModel]) -> list[Row]:
    """Segment a phantom from a box, as in the paper. Gel is no liver, so the organ test is skipped."""
    scan = simulate_phantom_scan(phantom, noise_hu=noise_hu)
    key = {
        columns.CONTRAST: phantom.contrast_hu,
        PHANTOM_DIAMETER: phantom.diameter_mm,
        PHANTOM_NOISE: noise_hu,
    }
    masks = {
        name: segment_liver(
            scan.ct, [scan.box], model=model, settings=LiverSettings(always_outline=True)
        ).label_map()
        for name, model in models.items()
        if name in ("default", "published")
    }
    published_error = {PUBLISHED_ERROR: phantom.published_overlap_error_percent}
    return [
        {**key, columns.METHOD: name, **published_error, **compute_agreement(mask, scan.reference)}
        for name, mask in masks.items()
    ]


def _fit_fold(
    trials: Mapping[LabelledScan, list[Trial]],
    fold: Fold,
    settings: LiverEvaluationSettings,
    model: AnyLiverModel | None,
) -> tuple[Mapping[str, AnyLiverModel], dict[str, Baseline], ManifoldStudy | None]:
    """Return a fold's models and comparison methods by name, and its study of the kernels."""
    baselines: dict[str, Baseline] = {"ellipsoid": segment_ellipsoid}
    if not settings.brief:
        baselines["active contours"] = segment_active_contours
    if model:
        return {"default": model}, baselines, None
    training = [scan for scan in trials if scan.patient not in fold.patients]
    models = train_models(training, fold.networks, ["default"] if settings.brief else list(CONFIGS), settings)
    if settings.brief:
        return models, baselines, None
    examples = (
        (scan.ct, trial.prompt, scan.masks[trial.lesion])
        for scan in training
        for trial in trials[scan]
        if trial.kind in ("line", "box")
    )
    baselines["texture SVM"] = train_texture_svm(examples, seed=settings.seed)
    held_out = [scan for scan in trials if scan.patient in fold.patients]
    return (
        models,
        baselines,
        compare_kernels(training, held_out, fold.networks, np.random.default_rng(settings.seed)),
    )
