"""A small multilayer perceptron: fitted by scikit-learn, applied with NumPy alone."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.progress import Progress, ignore_progress, track_progress

BATCH_SIZE = 512
LEARNING_RATE = 3e-3
AVERAGED_FRACTION = 0.4
"""The weights are averaged over this last fraction of the epochs, which removes the optimiser's noise."""


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Rectified hidden layers and a linear output."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __post_init__(self) -> None:
        widths = [len(self.weights[0]), *(len(bias) for bias in self.biases)]
        shapes, expected_shapes = [weight.shape for weight in self.weights], list(pairwise(widths))
        if shapes != expected_shapes:
            raise ValueError(f"the perceptron's weights have shapes {shapes}; expected {expected_shapes}")

    def logits(self, features: Array) -> Array:
        """Return the (N, output_count) logits of (N, feature_count) ``features``; two classes have one."""
        values = features @ self.weights[0] + self.biases[0]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            values = np.maximum(values, 0, out=values) @ weight + bias
        return values


def fit_perceptron(
    features: Array,
    labels: Array,
    *,
    hidden: tuple[int, ...],
    epochs: int,
    seed: int,
    progress: Progress = ignore_progress,
) -> Perceptron:
    """Fit a perceptron by minimising the cross-entropy.

    Args:
        features: (N, feature_count). Their standardisation is folded into the first layer.
        labels: (N,) classes.
        hidden: Width of each hidden layer.
        epochs: Passes over the data.
        seed: Seed of the initial weights and the batches.
        progress: Progress callback.

    Returns:
        The perceptron, in float32.
    """
    from sklearn.neural_network import MLPClassifier

    mean, sd = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float) + 1e-3
    scaled = ((features - mean) / sd).astype(np.float32)
    network = MLPClassifier(
        hidden,
        alpha=0.02,
        batch_size=min(BATCH_SIZE, len(labels)),
        learning_rate_init=LEARNING_RATE,
        random_state=np.random.RandomState(seed),
    )
    history = []
    for _ in track_progress(range(epochs), progress, "Epoch"):
        network.partial_fit(scaled, labels, classes=np.unique(labels))
        history.append([array.copy() for array in (*network.coefs_, *network.intercepts_)])
    averaged = [
        np.mean(snapshots, axis=0)
        for snapshots in zip(*history[int((1 - AVERAGED_FRACTION) * epochs) :], strict=True)
    ]
    weights, biases = averaged[: len(hidden) + 1], averaged[len(hidden) + 1 :]
    weights[0] = weights[0] / sd[:, None]
    biases[0] = biases[0] - mean @ weights[0]
    return Perceptron(
        tuple(weight.astype(np.float32) for weight in weights),
        tuple(bias.astype(np.float32) for bias in biases),
    )
