"""Scoring of proposals: the probability that there is a lesion, and the expected Dice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Corrections, Prompt
from tumorseg.inference.perceptron import Perceptron
from tumorseg.liver.ellipsoid import Ellipsoid
from tumorseg.liver.ray_model.patch_cache import PatchCache
from tumorseg.liver.ray_model.proposals import (
    PROPOSAL_FEATURE_COUNT,
    Proposal,
    Proposer,
    compute_tumour_overlap,
)
from tumorseg.liver.ray_model.rays import POINTS, RayPrediction

MIN_PRESENCE = 0.4
"""For a box or point to be segmented. It is under a half, since the prompt is itself evidence."""


@dataclass(frozen=True, eq=False)
class RayLocalization:
    """The ray model's ``Localization``."""

    prediction: RayPrediction
    quality: float
    """The expected Dice, if there is a lesion."""
    presence: float
    """The probability that there is one."""

    @property
    def ellipsoid(self) -> Ellipsoid:
        return self.prediction.ellipsoid

    prompt_ellipsoid = ellipsoid

    @property
    def support_ras(self) -> Array:
        return self.ellipsoid.to_ras(POINTS[self.prediction.lesion > -2])

    @property
    def confidence(self) -> float:
        return self.quality

    @property
    def is_present(self) -> bool:
        return self.presence >= MIN_PRESENCE

    def sample_outputs(self, grid: Grid) -> list[Array]:
        """Return the lesion's (k, j, i) log-odds on ``grid``, as the only output."""
        return [self.prediction.sample_log_odds(grid.compute_centres_ras())]

    def apply_corrections(self, corrections: Corrections) -> "RayLocalization":
        """Return ``self``: the ray network takes no correction points."""
        return self

    @property
    def score(self) -> float:
        return self.presence * self.quality


@dataclass(frozen=True, eq=False)
class Locator:
    """The proposer and the two perceptrons that score its proposals. The field names are file keys."""

    reader: Proposer
    quality: Perceptron
    presence: Perceptron
    search_threshold: float
    """The least ``score`` that a search of the whole liver reports."""

    def score_proposals(self, proposals: Sequence[Proposal]) -> list[RayLocalization]:
        """Return each proposal with its expected Dice and its probability of being a lesion."""
        features = np.array([proposal.features for proposal in proposals]).reshape(-1, PROPOSAL_FEATURE_COUNT)
        scores = (
            expit(perceptron.logits(features)[:, 0]).tolist() for perceptron in (self.quality, self.presence)
        )
        return [
            RayLocalization(proposal.prediction, *score)
            for proposal, *score in zip(proposals, *scores, strict=True)
        ]

    def locate_lesion(self, patches: PatchCache, prompt: Prompt) -> RayLocalization:
        """Return a prompt's best proposal, with the highest presence of any, or a box's tumour overlap."""
        localizations = self.score_proposals(self.reader.propose_from_prompt(patches, prompt))
        best = max(localizations, key=lambda localization: localization.score)
        box_overlap = compute_tumour_overlap(localizations[0].prediction) if isinstance(prompt, Box) else 0.0
        return RayLocalization(
            best.prediction,
            best.quality,
            max(box_overlap, *(localization.presence for localization in localizations)),
        )
