"""The liver paper's Fig. 4: each kernel alone and both, the choice of dimension, and the embedding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.liver.manifold.embedding import ManifoldDesign, compute_residual_errors, fit_manifold
from tumorseg.liver.manifold.segmenter import compute_tumour_log_odds
from tumorseg.liver.model import LiverNetworks
from tumorseg.study.liver.manifold_training import (
    CONFIGS,
    MAX_DIMENSIONS,
    create_example,
    fit_classifier,
    sample_prompted_lesions,
    sample_subspaces,
)
from tumorseg.study.liver.scans import LabelledScan

KERNELS = {
    "projection": ManifoldDesign(correlation=0.0),
    "canonical correlation": ManifoldDesign(projection=0.0),
    "both": ManifoldDesign(),
}
PROMPT_COUNT = 30


@dataclass(frozen=True, eq=False)
class ManifoldStudy:
    """One fold's results. All but the residual errors are of the held-out patients' superpixels."""

    is_tumour: Array
    log_odds: dict[str, Array]
    """By kernel."""
    embedding: Array
    residual_errors: Array
    """For 1, 2, ... dimensions, on the training patients."""


def compare_kernels(
    training: Sequence[LabelledScan],
    held_out: Sequence[LabelledScan],
    networks: LiverNetworks,
    rng: np.random.Generator,
) -> ManifoldStudy:
    """Compare the kernels of eq. 1 on the published preset's subspaces, which use no network output.

    Args:
        training: The scans to which the manifolds are fitted.
        held_out: The scans on which they are scored.
        networks: They locate the lesions.
        rng: Random generator.
    """

    def sample_points(scans: Sequence[LabelledScan]) -> tuple[Array, Array]:
        lesions = sample_prompted_lesions(scans, networks, PROMPT_COUNT, rng)
        return sample_subspaces([create_example(lesion, CONFIGS["published"]) for lesion in lesions], rng)

    points, labels = sample_points(training)
    test_points, test_labels = sample_points(held_out)
    classifiers = {name: fit_classifier(points, labels, design, rng) for name, design in KERNELS.items()}
    log_odds = {
        name: compute_tumour_log_odds(classifier.classify_subspaces(test_points)[1])
        for name, classifier in classifiers.items()
    }
    full_manifold = fit_manifold(points, labels, ManifoldDesign(dimensions=MAX_DIMENSIONS), rng)
    return ManifoldStudy(
        is_tumour=test_labels > 0,
        log_odds=log_odds,
        embedding=classifiers["both"].manifold.embed_subspaces(test_points),
        residual_errors=compute_residual_errors(full_manifold.embed_subspaces(points), labels),
    )
