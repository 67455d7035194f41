"""Fit the manifold, its posterior and the CRF's weights to reference segmentations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Prompt
from tumorseg.inference.perceptron import fit_perceptron
from tumorseg.liver.manifold.crf import CrfWeights
from tumorseg.liver.manifold.embedding import (
    ManifoldDesign,
    compute_residual_errors,
    fit_manifold,
    select_dimension_count,
)
from tumorseg.liver.manifold.segmenter import (
    Classifier,
    ManifoldObservation,
    ManifoldSegmenter,
    SegmenterConfig,
)
from tumorseg.liver.model import LiverNetworks
from tumorseg.liver.views import LesionView, locate_lesion
from tumorseg.measure.agreement import compute_dice
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.liver.scans import LabelledScan
from tumorseg.synthetic.prompts import PROMPT_SAMPLERS

POINT_COUNT = 9000
MAX_TUNING_EXAMPLES = 60
MAX_DIMENSIONS = 12
INITIAL_WEIGHTS = CrfWeights(network=0.7, bias=0.0, dense=0.15, neighbours=1.0, cliques=0.5)
WEIGHT_CHOICES = {
    "network": (0.4, 0.9),
    "bias": (-0.5, 0.5),
    "dense": (0.3,),
    "neighbours": (0.4,),
    "cliques": (1.5,),
}
"""Each weight is tried at these values too, with the others as in ``INITIAL_WEIGHTS``."""
MIN_GAIN_STANDARD_ERRORS = 1.0
"""A weight changes only if Dice rises by this many standard errors."""
CONFIGS = {
    "default": SegmenterConfig(per_slice=False, uses_network=True),
    "published": SegmenterConfig(per_slice=True, uses_network=False),
    "manifold alone": SegmenterConfig(per_slice=False, uses_network=False),
}


@dataclass(frozen=True, eq=False)
class PromptedLesion:
    """A reference lesion, with the lesion network's outputs for one simulated prompt."""

    scan: LabelledScan
    number: int
    view: LesionView


@dataclass(frozen=True, eq=False)
class ManifoldExample:
    """One prompted lesion's subspaces, with its reference on the same grid."""

    observation: ManifoldObservation
    reference: Array
    """Each voxel's class: 0 outside the lesion."""


def sample_prompted_lesions(
    scans: Sequence[LabelledScan],
    networks: LiverNetworks,
    count: int,
    rng: np.random.Generator,
    progress: Progress = ignore_progress,
) -> list[PromptedLesion]:
    """Run the lesion network on ``count`` simulated prompts, spread over the scans' lesions."""
    numbers = {scan: scan.list_trainable_lesions() for scan in scans}
    lesions = [(scan, number) for scan in scans for number in numbers[scan]]
    weights = np.array([len(numbers[scan]) ** -0.5 for scan, _ in lesions])
    chosen = [lesions[index] for index in rng.choice(len(lesions), count, p=weights / weights.sum())]
    return [
        PromptedLesion(
            scan, number, locate_lesion(networks.lesion, scan.ct, _sample_prompt(scan, number, rng))
        )
        for scan, number in track_progress(chosen, progress, "Simulating prompt")
    ]


def create_example(lesion: PromptedLesion, config: SegmenterConfig) -> ManifoldExample:
    """Return a lesion's supervoxel subspaces with its reference."""
    scan = lesion.scan
    observation = config.observe_lesion(scan.ct, lesion.view)
    reference = scan.masks[lesion.number].resample_mask(observation.roi.grid).astype(np.uint8)
    if scan.classes:
        reference *= np.maximum(scan.classes.resample_to(observation.roi.grid, order=0).array, 1).astype(
            np.uint8
        )
    return ManifoldExample(observation, reference)


def train_segmenter(
    examples: Sequence[ManifoldExample],
    config: SegmenterConfig,
    design: ManifoldDesign,
    rng: np.random.Generator,
    progress: Progress = ignore_progress,
) -> ManifoldSegmenter:
    """Fit the embedding (eq. 10), and choose the CRF's weights (eq. 11) by Dice on the examples.

    The paper gives no weights. Each is varied alone from ``INITIAL_WEIGHTS``.

    Args:
        examples: From ``create_example``, with the same ``config``.
        config: How a lesion becomes subspaces.
        design: The manifold's hyperparameters.
        rng: Random generator.
        progress: Progress callback.

    Raises:
        InputError: If a class has too few supervoxels.
    """
    initial = replace(INITIAL_WEIGHTS, network=INITIAL_WEIGHTS.network * config.uses_network)
    segmenter = ManifoldSegmenter(
        config, fit_classifier(*sample_subspaces(examples, rng), design, rng), initial
    )
    changes = [
        {name: value}
        for name, values in WEIGHT_CHOICES.items()
        for value in values
        if config.uses_network or name != "network"
    ]
    weight_candidates = [initial, *(replace(initial, **change) for change in changes)]
    scores = []
    for example in track_progress(
        examples[:MAX_TUNING_EXAMPLES], scale_progress(progress, 0.3, 1), "Tuning the CRF on prompt"
    ):
        field = segmenter.create_field(example.observation)
        scores.append(
            [
                compute_dice(field.infer_log_odds(weights)[0].array > 0, example.reference > 0)
                for weights in weight_candidates
            ]
        )
    gains = np.array(scores)[:, 1:] - np.array(scores)[:, :1]
    gain_lower_bounds = gains.mean(axis=0) - MIN_GAIN_STANDARD_ERRORS * gains.std(axis=0) / np.sqrt(
        len(gains)
    )
    best: dict[str, float] = {}
    for index in np.argsort(gain_lower_bounds):  # a better value of a weight comes later, and wins
        best |= changes[index] if gain_lower_bounds[index] > 0 else {}
    return replace(segmenter, weights=replace(initial, **best))


def sample_subspaces(examples: Sequence[ManifoldExample], rng: np.random.Generator) -> tuple[Array, Array]:
    """Return about ``POINT_COUNT`` (N, 2, D) subspaces, mostly near the lesions, and their (N,) classes."""
    points, labels = [], []
    for example in examples:
        regions, reference = example.observation.regions, example.reference
        sampling_weights = regions.sizes * (
            expit(regions.mean(example.observation.initial_log_odds) / 2 + 0.5) + 0.02
        )
        count = min(POINT_COUNT // len(examples), regions.count // 2)
        indices = rng.choice(regions.count, count, replace=False, p=sampling_weights / sampling_weights.sum())
        points.append(example.observation.subspaces[indices])
        labels.append(
            regions.mean(np.eye(reference.max() + 1, dtype=np.float32)[reference]).argmax(axis=1)[indices]
        )
    return np.concatenate(points), np.concatenate(labels)


def fit_classifier(
    points: Array, labels: Array, design: ManifoldDesign, rng: np.random.Generator
) -> Classifier:
    """Fit the manifold and the posterior on it. A design of 0 dimensions has them chosen by residual error.

    Raises:
        InputError: If a class has too few points.
    """
    counts = np.bincount(labels, minlength=2)
    if counts.min() <= design.within_neighbours:
        raise InputError(
            f"The references hold too little of class {counts.argmin()} to learn it: {counts.min()} "
            f"supervoxels, where over {design.within_neighbours} are needed. Add cases."
        )
    manifold = fit_manifold(
        points, labels, replace(design, dimensions=design.dimensions or MAX_DIMENSIONS), rng
    )
    if not design.dimensions:
        count = select_dimension_count(compute_residual_errors(manifold.embed_subspaces(points), labels))
        manifold = replace(
            manifold, design=replace(design, dimensions=count), mapping=manifold.mapping[:, :count]
        )
    seed, epochs = int(rng.integers(2**31)), 30 if len(labels) > 5000 else 60
    return Classifier(
        manifold,
        fit_perceptron(manifold.embed_subspaces(points), labels, hidden=(16,), epochs=epochs, seed=seed),
    )


def _sample_prompt(scan: LabelledScan, number: int, rng: np.random.Generator) -> Prompt:
    draw = rng.random()
    kind = "line" if draw < 0.45 else "box" if draw < 0.8 else "point"
    return PROMPT_SAMPLERS[kind](scan.masks[number], rng)
