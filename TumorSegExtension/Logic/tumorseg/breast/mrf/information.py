"""Conditional mutual information between channels (eq. 13), and the choice of channels by it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage, special

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array

BINS, SPAN = 128, 4.5
BANDWIDTH_FRACTION = 0.5
"""Of Scott's rule, which suits densities but blurs away part of their dependence."""
LEADING_RELEVANCE, MIN_RELEVANCE = 0.9, 0.03
"""As shares of the best channel's relevance: one chosen channel must reach the first, and all the second."""


@dataclass(frozen=True, eq=False)
class Information:
    """In nats."""

    names: tuple[str, ...]
    dependence: Array
    """I(Y; W | X) for each pair of channels; the diagonal is left at 0."""
    relevance: Array
    """I(Y; X) for each channel."""

    def __post_init__(self) -> None:
        if self.dependence.shape != 2 * self.relevance.shape or self.relevance.shape != (len(self.names),):
            raise ValueError("the information matrix does not fit its channels")


def estimate_channel_information(
    channels: Mapping[str, Array], labels: Array, *, seed: int = 0
) -> Information:
    """Estimate the conditional mutual information of eq. 13 by Gaussian kernel densities.

    Samples are first replaced by their normal scores, with ties in random order. That leaves mutual
    information unchanged, and lets one bandwidth serve heavy tails and the point mass of WOS at 0.

    Args:
        channels: (N,) samples of each channel, by name.
        labels: (N,) classes.
        seed: Seed of the order of ties.

    Returns:
        Each pair's dependence and each channel's relevance, in nats.
    """
    rng = np.random.default_rng(seed)
    samples = list(channels.values())
    dependence = np.zeros((len(samples), len(samples)))
    classes = [labels == label for label in np.unique(labels)]
    for members in classes:
        bins = [_bin_normal_scores(values[members], rng) for values in samples]
        for one, other in combinations(range(len(samples)), 2):
            counts = np.bincount(bins[one] * BINS + bins[other], minlength=BINS**2).reshape(BINS, BINS)
            joint = ndimage.gaussian_filter(counts.astype(float), _compute_bandwidth_bins(members.sum(), 2))
            dependence[one, other] += members.mean() * _compute_mutual_information(joint)
    relevance = []
    for values in samples:
        pooled = _bin_normal_scores(values, rng)
        counts = np.array([np.bincount(pooled[members], minlength=BINS) for members in classes], float)
        relevance.append(
            _compute_mutual_information(
                ndimage.gaussian_filter1d(counts, _compute_bandwidth_bins(len(values), 1))
            )
        )
    return Information(tuple(channels), dependence + dependence.T, np.array(relevance))


def select_channels(information: Information, count: int) -> tuple[str, ...]:
    """Select the least dependent channels by eq. 13. Unlike in the paper, they must also be relevant.

    Args:
        information: From ``estimate_channel_information``.
        count: How many to select.

    Returns:
        Their names, most relevant first.

    Raises:
        InputError: If ``count`` exceeds the number of candidates.
    """
    names, relevance = information.names, information.relevance
    if count > len(names):
        raise InputError(
            f"channels is {count}; expected at most {len(names)}, the number of candidate channels."
        )
    ranked = np.argsort(-relevance, kind="stable")
    useful = ranked[: max(int(np.count_nonzero(relevance >= MIN_RELEVANCE * relevance.max())), count)]
    options = (
        subset
        for subset in combinations(useful, count)
        if relevance[subset[0]] >= LEADING_RELEVANCE * relevance.max()
    )
    best = min(options, key=lambda subset: information.dependence[np.ix_(subset, subset)].sum())
    return tuple(names[index] for index in best)


def _bin_normal_scores(samples: Array, rng: np.random.Generator) -> Array:
    ranks = np.lexsort((rng.random(len(samples)), samples)).argsort()
    scores = special.ndtri((ranks + 0.5) / len(samples))
    return np.clip((scores + SPAN) / (2 * SPAN) * BINS, 0, BINS - 1).astype(int)


def _compute_bandwidth_bins(samples: int, dimensions: int) -> float:
    return float(BANDWIDTH_FRACTION * samples ** (-1 / (dimensions + 4)) * BINS / (2 * SPAN))


def _compute_mutual_information(density: Array) -> float:
    joint = density / density.sum()
    return float(special.rel_entr(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum())
