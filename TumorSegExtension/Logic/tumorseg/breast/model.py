"""The learned parameters of the breast method."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from tumorseg.breast.mrf.channels import CONTEXT_FEATURES, SCALE_FREE, list_paper_channels
from tumorseg.breast.mrf.information import Information
from tumorseg.breast.mrf.mixtures import Mixtures
from tumorseg.imaging.grid import Array
from tumorseg.inference.perceptron import Perceptron

MAX_POST_PHASES = 1000
CONFIDENCE_TERMS, PRESENCE_TERMS = 4, 11


@dataclass(frozen=True)
class Weights:
    """What the paper leaves open: a node's log odds are ``evidence`` times its channels', plus ``bias``."""

    evidence: float = 1.0
    bias: float = 0.0
    beta: float = 0.0
    """The Potts weight of eq. 3."""

    def __post_init__(self) -> None:
        if not np.isfinite([self.evidence, self.bias, self.beta]).all() or self.beta < 0:
            raise ValueError(f"the weights are {self}; expected finite values and beta >= 0")


@dataclass(frozen=True, eq=False)
class BreastModel:
    KIND: ClassVar[str] = "breast"

    information: Information
    mixtures: tuple[Mixtures, ...]
    """For the chosen channels, most relevant first."""
    weights: Weights = field(default_factory=Weights)
    single_weights: Weights = field(default_factory=Weights)
    """For the first channel alone."""
    post_phases: int | None = None
    """The number that the paper's channels are tied to; None for the scale-free channels."""
    context: Perceptron | None = None
    """Turns the channels' evidence and a voxel's surroundings into its log odds."""
    confidence: Array | None = None
    """Coefficients that estimate an outline's Dice."""
    presence: Array | None = None
    """Coefficients of the log odds that a prompt holds a lesion."""
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.post_phases is not None and not (
            2 <= self.post_phases <= MAX_POST_PHASES and not self.context
        ):
            raise ValueError(
                f"post_phases is {self.post_phases}; expected 2 to {MAX_POST_PHASES}, and no context"
            )
        valid_channels = SCALE_FREE if self.post_phases is None else list_paper_channels(self.post_phases)
        if not self.mixtures or not set(self.channels) <= set(valid_channels):
            raise ValueError(f"its channels are unknown: {self.channels}; expected some of {valid_channels}")
        if self.context and len(self.context.weights[0]) != CONTEXT_FEATURES + len(self.mixtures):
            raise ValueError(
                f"its context term takes {len(self.context.weights[0])} features; "
                f"expected {CONTEXT_FEATURES + len(self.mixtures)}"
            )
        for coefficients, terms in ((self.confidence, CONFIDENCE_TERMS), (self.presence, PRESENCE_TERMS)):
            if coefficients is not None and coefficients.shape != (terms,):
                raise ValueError(f"its coefficients have shape {coefficients.shape}; expected ({terms},)")

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(mixture.channel for mixture in self.mixtures)

    def reduce_to_single_channel(self) -> "BreastModel":
        """Return the paper's single-channel MRF, which keeps only the most relevant channel."""
        return replace(
            self, mixtures=self.mixtures[:1], weights=self.single_weights, context=None, confidence=None
        )
