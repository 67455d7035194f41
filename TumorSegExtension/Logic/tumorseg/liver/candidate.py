"""One liver lesion, from its localization to a mask that obeys the correction points."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.prompts import NO_CORRECTIONS, Corrections, Line, Prompt, Vector
from tumorseg.imaging.volume import Volume
from tumorseg.liver.localization import Localization
from tumorseg.liver.manifold.segmenter import ManifoldSegmenter, RandomField
from tumorseg.liver.masks import solve_mask
from tumorseg.liver.settings import LiverSettings
from tumorseg.measure.intensity import measure_intensity
from tumorseg.measure.lesion import DOUBTFUL, FOUND, OUTSIDE_LIVER, LesionSegmentation, Measurement, NoLesion

MAX_INCLUDE_DISTANCE_MM = 50.0
"""How far beyond a lesion's ellipsoid an include point may lie."""


@dataclass(frozen=True, eq=False)
class LiverCandidate:
    """One prompt's localization, from which masks are computed for any correction points."""

    prompt: Prompt
    ct: Volume
    localization: Localization
    segmenter: ManifoldSegmenter
    settings: LiverSettings
    is_in_liver: bool = True
    is_detected: bool = False
    """The prompt comes from a search of the whole liver, which has already decided that there is a lesion."""
    _cache: dict[Corrections, LesionSegmentation | None] = field(default_factory=dict, init=False)

    @cached_property
    def _canonical_ct(self) -> Volume:
        return self.ct.reorient_to_canonical()

    @cached_property
    def _field(self) -> RandomField:
        return self.segmenter.create_field(
            self.segmenter.config.observe_lesion(self._canonical_ct, self.localization)
        )

    @cached_property
    def _uncorrected(self) -> LesionSegmentation | None:
        return self._segment(NO_CORRECTIONS)

    @property
    def _is_doubtful(self) -> bool:
        return not (self.is_detected or (self.is_in_liver and self.localization.is_present))

    def measure(self, mask: Volume) -> Measurement:
        """Return the attenuation within ``mask``, a crop of the CT's grid, and a note if it is doubtful."""
        cause = "it looks like healthy liver" if self.is_in_liver else "it seems to lie outside the liver"
        return Measurement(
            measure_intensity(self.ct.resample_to(mask.grid).array[mask.array], "HU"),
            notes=(f"{cause}; check that it is a liver lesion.",) * self._is_doubtful,
        )

    def segment(self, corrections: Corrections) -> LesionSegmentation | NoLesion | None:
        """Segment the lesion. A line asserts one within the liver, and an include point anywhere."""
        if self._is_doubtful and not (self.settings.always_outline or corrections.include_ras):
            if not self.is_in_liver:
                return NoLesion(OUTSIDE_LIVER)
            if not isinstance(self.prompt, Line):
                return None
        if not corrections.include_ras:
            corrections = _drop_distant_points(corrections, self._field)
        # The network takes any point as the sign of an error, and would move a boundary that is right.
        if not corrections or (not self._is_doubtful and _satisfies_points(self._uncorrected, corrections)):
            return self._uncorrected
        if corrections not in self._cache:
            self._cache.clear()
            self._cache[corrections] = self._segment(corrections)
        return self._cache[corrections]

    def _segment(self, corrections: Corrections) -> LesionSegmentation | None:
        config, localization, crf = self.segmenter.config, self.localization, self._field
        include_ras = np.reshape(corrections.include_ras, (-1, 3))
        is_covered = crf.roi.grid.contains(include_ras).all()
        if not is_covered:
            ellipsoid = localization.ellipsoid
            distance_mm = (
                np.linalg.norm(include_ras - ellipsoid.centre_ras, axis=1).max() - ellipsoid.radii_mm.max()
            )
            if distance_mm > MAX_INCLUDE_DISTANCE_MM:
                raise InputError(
                    f"An include point is {distance_mm:.0f} mm from the nearest lesion; at most "
                    f"{MAX_INCLUDE_DISTANCE_MM:.0f} mm can be joined. Move it, or make it a prompt."
                )
        if corrections and config.uses_network:
            localization = localization.apply_corrections(corrections)
        if localization is not self.localization or not is_covered:
            observation = config.observe_lesion(
                self._canonical_ct, localization, include_ras if len(include_ras) else None
            )
            crf = self.segmenter.create_field(observation)
        segmentation = solve_mask(
            crf,
            self.segmenter.weights,
            self._canonical_ct.grid,
            None if self.is_detected else self.prompt,
            _drop_distant_points(corrections, crf),
            self.settings.threshold,
        )
        return segmentation and replace(
            segmentation,
            mask=segmentation.mask.reorient_like(self.ct.grid),
            probability=segmentation.probability.reorient_like(self.ct.grid),
            classes=segmentation.classes and segmentation.classes.reorient_like(self.ct.grid),
            confidence=localization.confidence,
            status=DOUBTFUL if self._is_doubtful else FOUND,
        )


def _drop_distant_points(corrections: Corrections, crf: RandomField) -> Corrections:
    return replace(
        corrections, exclude_ras=tuple(filter(crf.roi.grid.pad(1).contains, corrections.exclude_ras))
    )


def _satisfies_points(segmentation: LesionSegmentation | None, corrections: Corrections) -> bool:
    """Return whether the mask contains every include point and no exclude point."""
    if segmentation is None:
        return False
    grid, array = segmentation.mask.grid, segmentation.mask.array

    def contains_point(point_ras: Vector) -> bool:
        return bool(grid.contains(point_ras) and array[tuple(grid.find_nearest_voxel(point_ras))])

    includes_all = all(map(contains_point, corrections.include_ras))
    return includes_all and not any(map(contains_point, corrections.exclude_ras))
