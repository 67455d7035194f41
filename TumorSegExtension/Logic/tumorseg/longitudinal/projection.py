"""Registered scans, and a lesion's projection from one of them into another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.registration import refine_registration, register_images, transform_volume
from tumorseg.longitudinal.scale import estimate_scale_change
from tumorseg.longitudinal.visibility import VisibilityResult, is_lesion_unchanged, measure_visibility
from tumorseg.longitudinal.visits import Observation, Visit
from tumorseg.measure.matching import MIN_REMNANT_MM3, compute_voxel_centres_ras

MAX_OUTSIDE_SHARE = 0.2
"""A lesion with a larger share beyond a scan's edge cannot be assessed on that scan."""
MIN_REMNANT_SCALE = 0.5


@dataclass(frozen=True, eq=False)
class RegisteredVisit:
    """A visit with its measured lesions and its transform."""

    visit: Visit
    observations: Mapping[int, Observation]
    from_baseline: Array | None
    """4 x 4; None if the registration failed."""


def register_to_baseline(image: Volume, earlier: Sequence[RegisteredVisit]) -> Array | None:
    """Register an image to the baseline, directly or else through the previous visit.

    Args:
        image: The ``Visit.image`` of a later visit.
        earlier: The visits before it, baseline first.

    Returns:
        The 4 x 4 transform from the baseline to ``image``, or None if no registration is reliable.
    """
    for fixed in dict.fromkeys((earlier[0], earlier[-1])):
        if fixed.from_baseline is not None and fixed.observations:
            region_ras = np.concatenate(
                [lesion.mask.grid.compute_corners_ras() for lesion in fixed.observations.values()]
            )
            registration = register_images(fixed.visit.image, image, region_ras)
            if registration.is_reliable:
                return np.asarray(registration.matrix @ fixed.from_baseline)
    return None


@dataclass(frozen=True, eq=False)
class Projection:
    """A lesion of the ``source`` visit, transformed into the ``destination`` visit."""

    observation: Observation
    source: Visit
    destination: Visit
    matrix: Array

    @property
    def mask(self) -> Volume:
        """In the destination's coordinates."""
        return transform_volume(self.observation.mask, self.matrix)

    @property
    def outside_share(self) -> float:
        """The share of the lesion that lies beyond the destination's scan."""
        return float(1 - self.destination.grid.contains(compute_voxel_centres_ras(self.mask)).mean())

    @property
    def is_outside(self) -> bool:
        return self.outside_share > MAX_OUTSIDE_SHARE

    def measure_visibility(self) -> VisibilityResult:
        """Search the destination for the lesion. The test is for liver CT; it is unreliable elsewhere."""
        if self.source.organ != "liver":
            return VisibilityResult(0.0, 0.0, is_reliable=False)
        return measure_visibility(
            self.observation.mask, self.source.image, self._project_back(self.destination.image)
        )

    def has_vanished(self) -> bool:
        """Test whether the destination reliably shows nothing at the position of a liver lesion."""
        visibility = self.measure_visibility()
        is_absent = visibility.is_reliable and visibility.other_mm3 < MIN_REMNANT_MM3 and not self.is_outside
        return is_absent and not self.has_remnant() and not self.is_unchanged([self.observation.mask], [])

    def has_remnant(self) -> bool:
        """Test whether the mask, at ``MIN_REMNANT_SCALE`` or more, fits something in the destination.

        This finds faint lesions that the threshold of ``measure_visibility`` misses.
        """
        return self.scale_change is not None and bool(self.scale_change[0, 0] >= MIN_REMNANT_SCALE)

    @cached_property
    def scale_change(self) -> Array | None:
        """See ``estimate_scale_change``; in the source's coordinates."""
        destination_image = self._project_back(self.destination.image)
        return estimate_scale_change(self.observation.mask, self.source.image, destination_image)

    def is_unchanged(self, source_masks: Sequence[Volume], destination_masks: Sequence[Volume]) -> bool:
        """Test whether the images refute the difference between the two visits' masks of this lesion."""
        return is_lesion_unchanged(
            list(source_masks),
            self.source.lesion_image,
            [self._project_back(mask) for mask in destination_masks],
            self._project_back(self.destination.lesion_image),
        )

    def _project_back(self, volume: Volume) -> Volume:
        return transform_volume(volume, np.linalg.inv(self.matrix))


def project_lesion(
    observation: Observation, source: RegisteredVisit, destination: RegisteredVisit
) -> Projection | None:
    """Transform a lesion of ``source`` into ``destination``, refined on the lesion's neighbourhood.

    Returns:
        None if either visit is not registered.
    """
    if source.from_baseline is None or destination.from_baseline is None:
        return None
    matrix = destination.from_baseline @ np.linalg.inv(source.from_baseline)
    projection = Projection(observation, source.visit, destination.visit, matrix)
    if projection.is_outside:
        return projection
    refined = refine_registration(source.visit.image, observation.mask, destination.visit.image, matrix)
    return replace(projection, matrix=refined)
