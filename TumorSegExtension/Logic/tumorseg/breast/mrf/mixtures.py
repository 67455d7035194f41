"""Node potentials: a Gaussian mixture for each channel and class (eq. 14-16)."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from tumorseg.imaging.grid import Array

SD_FLOOR_FRACTION = 0.05
"""Of the channel's spread. Without a floor, a component collapses on the point mass of WOS at 0."""
RANGE_PERCENTILES = (0.5, 99.5)
TABLE_STEPS = 1024


@dataclass(frozen=True, eq=False)
class Mixtures:
    """One channel's two mixtures. Arrays are (class, component), with the tumour class second."""

    channel: str
    weights: Array
    means: Array
    variances: Array
    low: float
    high: float
    """Values beyond this range count as its ends, since the mixtures' tails were not learned."""

    def __post_init__(self) -> None:
        shapes = {self.weights.shape, self.means.shape, self.variances.shape}
        if shapes != {(2, self.weights.shape[-1])} or not -np.inf < self.low < self.high < np.inf:
            raise ValueError(f"the mixtures of {self.channel} have the wrong shape or range")
        if min(self.weights.min(), self.variances.min()) <= 0:
            raise ValueError(
                f"the mixtures of {self.channel} have weights or variances that are not positive"
            )

    @cached_property
    def _table(self) -> Array:
        values = np.linspace(self.low, self.high, TABLE_STEPS + 1)[:, None, None]
        exponents = -((values - self.means) ** 2) / (2 * self.variances)
        log_density = special.logsumexp(
            exponents, axis=2, b=self.weights / np.sqrt(2 * np.pi * self.variances)
        )
        return np.asarray(log_density[:, 1] - log_density[:, 0], np.float32)

    def compute_log_ratio(self, values: Array) -> Array:
        """log P(value | tumour) - log P(value | other), from a fine table."""
        steps = (np.clip(values, self.low, self.high) - self.low) * (TABLE_STEPS / (self.high - self.low))
        return self._table.take((steps + 0.5).astype(np.intp))


def fit_mixtures(channel: str, values: Array, tumour: Array, *, components: int, seed: int) -> Mixtures:
    """Fit one channel's Gaussian mixture for each class by expectation maximisation (eq. 14-16).

    Args:
        channel: The channel's name.
        values: (N,) samples.
        tumour: (N,) boolean classes.
        components: Gaussians in each mixture.
        seed: Seed of the initialisation.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    low, high = map(float, np.percentile(values, RANGE_PERCENTILES))
    high = max(high, low + 1e-6)
    clipped = np.clip(values.astype(float), low, high)[:, None]
    spread = clipped.std() or 1.0
    with warnings.catch_warnings(
        action="ignore", category=ConvergenceWarning
    ):  # fewer values than components
        fits = [
            GaussianMixture(
                components, covariance_type="diag", reg_covar=SD_FLOOR_FRACTION**2, random_state=seed
            ).fit(clipped[members] / spread)
            for members in (~tumour, tumour)
        ]
    weights, means, variances = (
        np.array([getattr(fit, name).ravel() for fit in fits])
        for name in ("weights_", "means_", "covariances_")
    )
    return Mixtures(channel, weights, means * spread, variances * spread**2, low, high)
