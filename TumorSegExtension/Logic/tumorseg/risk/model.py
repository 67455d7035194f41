"""A recurrence-risk model: scaled features, a linear SVM and its calibration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array

TAIL_PERCENT = 2.5
"""Values beyond this percentile at either end are clipped: variances of slopes have very long tails."""
MAX_TIME_RATIO = 1.5
"""A phase may come this many times earlier or later than in any training exam."""


def parse_group_number(name: str) -> int | None:
    """Return the time-to-peak group of the kinetic statistic ``name``, or None for any other column."""
    match = re.fullmatch(r"group(\d+)_(share|(pe|wis|wos)_(mean|variance)\w*)", name)
    return int(match[1]) if match else None


@dataclass(frozen=True, eq=False)
class Scaling:
    """Per feature, learned from training cases only."""

    median: Array
    """Stands for a missing value, such as the mean of an empty time-to-peak group."""
    low: Array
    high: Array
    mean: Array
    sd: Array

    @classmethod
    def fit(cls, values: Array) -> "Scaling":
        """Fit to (N, F) values, with NaN where one is missing."""
        values_or_zero = np.where(np.isnan(values).all(axis=0), 0, values)
        low, median, high = np.nanpercentile(values_or_zero, [TAIL_PERCENT, 50, 100 - TAIL_PERCENT], axis=0)
        winsorized_values = np.clip(np.where(np.isnan(values_or_zero), median, values_or_zero), low, high)
        return cls(
            median,
            low,
            high,
            winsorized_values.mean(axis=0),
            np.where(high > low, winsorized_values.std(axis=0), 1),
        )

    def __call__(self, values: Array) -> Array:
        """Impute, clip and standardise (..., F) values."""
        return (
            np.clip(np.where(np.isnan(values), self.median, values), self.low, self.high) - self.mean
        ) / self.sd

    def select_columns(self, columns: list[int]) -> "Scaling":
        """Return the scaling of the features at the indices ``columns``."""
        return Scaling(*(getattr(self, field.name)[columns] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Protocol:
    """The exams that the features came from. A time-to-peak group means something else under another."""

    post_phases: int | None = None
    """None if a feature table does not show it."""
    elapsed_s: Array | None = None
    """(2, post_phases): the earliest and latest time of each phase after enhancement starts, if known."""

    def __post_init__(self) -> None:
        if self.elapsed_s is not None and self.elapsed_s.shape != (2, self.post_phases):
            raise ValueError("its phase times do not match its phases")

    def require_match(self, other: "Protocol") -> None:
        """Check the exams of ``other`` against this training protocol, as far as both are known.

        Raises:
            InputError: If the phase counts differ, or a phase time differs by over ``MAX_TIME_RATIO``.
        """
        if None not in (self.post_phases, other.post_phases) and self.post_phases != other.post_phases:
            raise InputError(
                f"The exam has {other.post_phases} post-contrast phases, but the risk model was trained on "
                f"exams with {self.post_phases}. Give the matching phases, or train a model on exams like "
                "this one."
            )
        if self.elapsed_s is None or other.elapsed_s is None:
            return
        for (_, index), time_s in np.ndenumerate(other.elapsed_s):
            earliest_s, latest_s = self.elapsed_s[:, index]
            if not earliest_s / MAX_TIME_RATIO <= time_s <= latest_s * MAX_TIME_RATIO:
                raise InputError(
                    f"Post-contrast phase {index + 1} comes {time_s:.0f} s after enhancement starts, but in "
                    f"the risk model's exams it came after {earliest_s:.0f} to {latest_s:.0f} s. Check the "
                    "phase and injection times, or train a model on exams like this one."
                )


@dataclass(frozen=True)
class Accuracy:
    """An AUC with its 95% interval and its p value against chance."""

    auc: float
    auc_low: float
    auc_high: float
    p_value: float | None
    """None if no permutation test was run."""

    @property
    def beats_chance(self) -> bool:
        """At the 5% level, by the permutation test or else by the interval."""
        return self.auc_low > 0.5 if self.p_value is None else self.p_value <= 0.05

    def __str__(self) -> str:
        test = "" if self.p_value is None else f", p = {self.p_value:.2g}"
        return f"AUC {self.auc:.2f} (95% interval {self.auc_low:.2f} to {self.auc_high:.2f}){test}"


@dataclass(frozen=True, eq=False)
class RiskModel:
    """A linear classifier of high recurrence scores. Its field names are keys of the model file."""

    KIND: ClassVar[str] = "risk"

    features: tuple[str, ...]
    """Column names, in the order of selection."""
    scaling: Scaling
    weights: Array
    """The calibrated log odds' intercept, then a weight for each scaled feature."""
    cutoff: float
    protocol: Protocol
    accuracy: Accuracy
    metadata: Mapping[str, Any]

    def __post_init__(self) -> None:
        shapes = {getattr(self.scaling, field.name).shape for field in fields(self.scaling)}
        count = len(self.features)
        if shapes != {(count,)} or self.weights.shape != (count + 1,) or not (self.scaling.sd > 0).all():
            raise ValueError("its arrays do not match its features")

    def predict_probability(self, values: Array) -> Array:
        """Return the probability of a score at or above the cut-off for (..., F) values, NaN if missing."""
        return expit(self.weights[0] + self.scaling(values) @ self.weights[1:])
