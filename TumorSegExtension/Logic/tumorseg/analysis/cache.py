"""Work that a later run into the same result can reuse. It is not saved with the scene."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tumorseg.analysis.record import PromptSource
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections, Prompt
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Candidate, Lesion, LesionSegmentation, Measurement, NoLesion

SourcedCandidate = tuple[PromptSource, Candidate]


@dataclass(frozen=True, eq=False)
class SegmentationCache:
    """Measured lesions, valid while ``image_key`` is; and candidates, valid while both keys are."""

    image_key: Hashable = None
    lesions: Mapping[tuple[int, str], Lesion] = field(default_factory=dict)
    """By lesion number and mask digest."""
    method_key: Hashable = None
    prompted: tuple[SourcedCandidate, ...] = ()
    searched: tuple[SourcedCandidate, ...] | None = None
    """None until the whole liver has been searched."""
    segmented_lesions: tuple[Lesion, ...] = ()
    """What the candidates last gave, before any risk model."""
    model: Any = None
    risk_model: Any = None
    """The models as the user gave them; a record cannot store one that is not a file."""

    def drop_stale(self, image_key: Hashable, method_key: Hashable) -> "SegmentationCache":
        """Return the cache without the entries that these keys invalidate."""
        if (image_key, method_key) == (self.image_key, self.method_key):
            return self
        lesions = self.lesions if image_key == self.image_key else {}
        return SegmentationCache(image_key, lesions, method_key, model=self.model, risk_model=self.risk_model)


class CachedCandidate:
    """A candidate that keeps its last answers, so that one more prompt costs one lesion."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._segmentations: dict[Corrections, LesionSegmentation | NoLesion | None] = {}
        self._last_measurement: tuple[Volume, Measurement] | None = None

    @property
    def prompt(self) -> Prompt:
        return self._candidate.prompt

    def segment(self, corrections: Corrections) -> LesionSegmentation | NoLesion | None:
        """Return the candidate's segmentation, computed again only if ``corrections`` changed."""
        if corrections not in self._segmentations:
            # The uncorrected segmentation stays, since every run compares detections and prompts by it.
            self._segmentations = {
                key: value for key, value in self._segmentations.items() if key == NO_CORRECTIONS
            }
            self._segmentations[corrections] = self._candidate.segment(corrections)
        return self._segmentations[corrections]

    def measure(self, mask: Volume) -> Measurement:
        """Return the candidate's measurement, computed again only if ``mask`` changed."""
        last = self._last_measurement
        if not (last and last[0].grid.matches(mask.grid) and np.array_equal(last[0].array, mask.array)):
            last = self._last_measurement = mask, self._candidate.measure(mask)
        return last[1]
