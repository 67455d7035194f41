"""Fit a breast model to outlined exams."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tumorseg.breast.candidate import solve_prompt
from tumorseg.breast.kinetics.enhancement import compute_signal_floor
from tumorseg.breast.model import BreastModel, Weights
from tumorseg.breast.mrf.field import build_field
from tumorseg.breast.mrf.information import estimate_channel_information, select_channels
from tumorseg.breast.mrf.mixtures import fit_mixtures
from tumorseg.breast.mrf.observation import ChannelObservation, locate_target, observe_target
from tumorseg.breast.presence import compute_presence_features
from tumorseg.breast.settings import BreastSettings, BreastTrainingSettings
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Prompt
from tumorseg.inference.perceptron import fit_perceptron
from tumorseg.measure.agreement import compute_dice
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.breast.examples import BreastExample

PROMPTS_PER_EXAMPLE, BACKGROUND_PROMPT_COUNT = 4, 3
VOXELS_PER_PROMPT = 500
"""Every lesion gives the same number of samples, so that small ones count as much as large ones."""
FAR_FRACTION = 0.1
"""The sampling rate of voxels that are plainly not tumour."""
DENSITY_SAMPLES = 30_000
HIDDEN, EPOCHS, MIN_SAMPLES_SEEN = (32, 16), 20, 200_000
BETAS = (0.05, 0.1, 0.2, 0.4)
BIAS_SHIFTS = (0.0, 0.5, 1.0, 1.5, 2.0)
TUNING_EXAMPLES, CONFIDENCE_EXAMPLES = 24, 60
MIN_CONFIDENCE_EXAMPLES, MIN_PRESENCE_PROMPTS = 20, 100


@dataclass(frozen=True, eq=False)
class Samples:
    """Labelled voxels of one example. They depend on no model, so every fold can share them."""

    example: BreastExample
    channels: dict[str, Array]
    context: Array | None
    tumour: Array
    present: list[Array]
    """The presence terms of prompts on the lesion."""
    absent: list[Array]
    """And of prompts away from it."""


def draw_samples(example: BreastExample, *, post_phases: int | None, seed: int) -> Samples:
    """Sample labelled voxels of one example.

    Args:
        example: The lesion.
        post_phases: For the paper's channels, sampled evenly in the example's box; None for the
            scale-free channels, sampled under random prompts.
        seed: Seed of the prompts and voxels.

    Raises:
        InputError: If the reference lies outside the example's box.
    """
    rng = np.random.default_rng(seed)
    scale_free = post_phases is None
    prompts = (
        [example.sample_prompt(rng) for _ in range(PROMPTS_PER_EXAMPLE)] if scale_free else [example.box]
    )
    channels, contexts, labels, present = [], [], [], []
    for prompt in prompts:
        observation, tumour, labelled = _observe_example(example, prompt, post_phases)
        odds = labelled.ravel().astype(float)
        if scale_free:
            odds[((observation.channels["early_subtraction"] < 0.15) & ~tumour).ravel()] *= FAR_FRACTION
        if not odds.any():
            continue
        sample_indices = rng.choice(
            odds.size, VOXELS_PER_PROMPT * PROMPTS_PER_EXAMPLE // len(prompts), p=odds / odds.sum()
        )
        channels.append(
            {name: values.ravel()[sample_indices] for name, values in observation.channels.items()}
        )
        labels.append(tumour.ravel()[sample_indices])
        if scale_free:
            present.append(compute_presence_features(observation))
            contexts.append(observation.compute_context()[:, sample_indices].T)
    absent = []
    if scale_free:
        present.append(
            compute_presence_features(_observe_example(example, example.sample_point(rng), None)[0])
        )
        others = filter(None, (example.sample_background_prompt(rng) for _ in range(BACKGROUND_PROMPT_COUNT)))
        absent = [compute_presence_features(_observe_example(example, prompt, None)[0]) for prompt in others]
    if not labels:
        raise InputError(
            f"The reference of case {example.case} lies outside its box; check that they belong together."
        )
    return Samples(
        example,
        _concatenate_channels(channels),
        np.concatenate(contexts) if contexts else None,
        np.concatenate(labels),
        present,
        absent,
    )


def fit_model(
    samples: Sequence[Samples],
    settings: BreastTrainingSettings,
    *,
    post_phases: int | None,
    progress: Progress = ignore_progress,
) -> BreastModel:
    """Select channels (eq. 13), then fit mixtures (eq. 14-16), the perceptron, beta and the confidence.

    Args:
        samples: From ``draw_samples``.
        settings: The numbers of channels and components, and the seed.
        post_phases: As given to ``draw_samples``.
        progress: Progress callback.

    Returns:
        The model, without metadata.

    Raises:
        InputError: If either class has too few voxels.
    """
    rng = np.random.default_rng(settings.seed)
    channels, tumour = (
        _concatenate_channels([sample.channels for sample in samples]),
        np.concatenate([sample.tumour for sample in samples]),
    )
    sample_indices = rng.permutation(len(tumour))[:DENSITY_SAMPLES]
    if np.bincount(tumour[sample_indices], minlength=2).min() < 2 * settings.components:
        raise InputError(
            "The references hold too few voxels of tumour, or of other tissue, to train on; add cases."
        )
    progress(0.0, "Choosing channels")
    information = estimate_channel_information(
        {n: v[sample_indices] for n, v in channels.items()}, tumour[sample_indices], seed=settings.seed
    )
    mixtures = tuple(
        fit_mixtures(
            name,
            channels[name][sample_indices],
            tumour[sample_indices],
            components=settings.components,
            seed=settings.seed,
        )
        for name in select_channels(information, settings.channels)
    )
    ratios = np.column_stack([mixture.compute_log_ratio(channels[mixture.channel]) for mixture in mixtures])
    model = BreastModel(
        information,
        mixtures,
        _calibrate_weights(ratios[sample_indices].sum(axis=1), tumour[sample_indices]),
        _calibrate_weights(ratios[sample_indices, 0], tumour[sample_indices]),
        post_phases,
    )
    examples = [samples[n].example for n in rng.permutation(len(samples))]
    tuning = examples[:TUNING_EXAMPLES]
    if post_phases is not None:
        single = _tune_weights(
            model.reduce_to_single_channel(), tuning, BIAS_SHIFTS, scale_progress(progress, 0.1, 0.5)
        )
        model = replace(
            model,
            weights=_tune_weights(model, tuning, BIAS_SHIFTS, scale_progress(progress, 0.5, 0.9)),
            single_weights=single,
        )
    else:
        features = np.hstack(
            [np.concatenate([sample.context for sample in samples if sample.context is not None]), ratios]
        )
        epochs = max(EPOCHS, MIN_SAMPLES_SEEN // len(tumour))
        context = fit_perceptron(
            features,
            tumour,
            hidden=HIDDEN,
            epochs=epochs,
            seed=settings.seed,
            progress=scale_progress(progress, 0.1, 0.6),
        )
        model = replace(model, context=context, weights=Weights(), presence=_fit_presence(samples))
        model = replace(
            model, weights=_tune_weights(model, tuning, (0.0,), scale_progress(progress, 0.6, 0.8))
        )
    return replace(
        model,
        confidence=_fit_confidence(model, examples[:CONFIDENCE_EXAMPLES], scale_progress(progress, 0.9, 1)),
    )


def _observe_example(
    example: BreastExample, prompt: Prompt, post_phases: int | None
) -> tuple[ChannelObservation, Array, Array]:
    """Return a prompt's observation, its tumour voxels, and the voxels whose class is known."""
    floor = compute_signal_floor(example.series)
    observation = observe_target(
        example.series, locate_target(example.series, prompt, floor), floor, post_phases=post_phases
    )
    grid = observation.patch.grid
    return (
        observation,
        example.reference.resample_mask(grid),
        observation.search_mask & example.get_labelled_mask(grid),
    )


def _concatenate_channels(parts: Sequence[dict[str, Array]]) -> dict[str, Array]:
    """Concatenate the channels that all parts have; exams without times have no slopes."""
    names = [name for name in parts[0] if all(name in channels for channels in parts)]
    return {name: np.concatenate([channels[name] for channels in parts]) for name in names}


def _calibrate_weights(evidence: Array, tumour: Array) -> Weights:
    from sklearn.linear_model import LogisticRegression

    fit = LogisticRegression().fit(evidence[:, None], tumour)
    return Weights(float(fit.coef_[0, 0]), float(fit.intercept_[0]))


def _fit_presence(samples: Sequence[Samples]) -> Array | None:
    """Logistic regression from the presence terms; None with too few prompts of either kind."""
    from sklearn.linear_model import LogisticRegression

    present = [terms for sample in samples for terms in sample.present]
    absent = [terms for sample in samples for terms in sample.absent]
    if min(len(present), len(absent)) < MIN_PRESENCE_PROMPTS:
        return None
    fit = LogisticRegression(C=10, class_weight="balanced", max_iter=500)
    fit.fit(np.array(present + absent)[:, 1:], [True] * len(present) + [False] * len(absent))
    return np.append(fit.intercept_, fit.coef_)


def _tune_weights(
    model: BreastModel, examples: Sequence[BreastExample], shifts: Sequence[float], progress: Progress
) -> Weights:
    """Find the beta and the bias offset that give the highest mean Dice."""
    options = [
        replace(model.weights, beta=beta, bias=model.weights.bias + shift)
        for beta in BETAS
        for shift in shifts
    ]
    scores = np.zeros(len(options))
    for example in track_progress(examples, progress, "Fitting beta on case"):
        observation, tumour, labelled = _observe_example(example, example.box, model.post_phases)
        field = build_field(observation, model)
        scores += [
            compute_dice(field.infer_log_odds(weights)[0][labelled] > 0, tumour[labelled])
            for weights in options
        ]
    return options[int(scores.argmax())]


def _fit_confidence(
    model: BreastModel, examples: Sequence[BreastExample], progress: Progress
) -> Array | None:
    """Least squares from an outline's confidence terms to its Dice; None with too few examples."""
    if len(examples) < MIN_CONFIDENCE_EXAMPLES:
        return None
    terms, scores = [], []
    settings = BreastSettings(always_outline=True, correct_motion=False)
    for example in track_progress(examples, progress, "Fitting the confidence on case"):
        candidate = solve_prompt(
            example.series, example.box, compute_signal_floor(example.series), model, settings
        )
        grid = candidate.observation.patch.grid
        labelled = example.get_labelled_mask(grid)
        terms.append(candidate.compute_confidence_features())
        scores.append(
            compute_dice(candidate.lesion[labelled], example.reference.resample_mask(grid)[labelled])
        )
    return np.asarray(np.linalg.lstsq(terms, scores)[0])
