"""Searching a whole liver for lesions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from tumorseg.errors import InputError
from tumorseg.imaging.volume import Volume
from tumorseg.liver.ray_model.blobs import find_blobs
from tumorseg.liver.ray_model.locator import RayLocalization
from tumorseg.liver.ray_model.patch_cache import PatchCache
from tumorseg.liver.ray_model.proposals import MIN_BLOB_MM, Proposal, Proposer
from tumorseg.liver.ray_model.rays import POINTS, RayPrediction
from tumorseg.progress import Progress, ignore_progress, track_progress

BLOB_RADII_MM = (MIN_BLOB_MM, 5.5, 8.5, 13.0, 20.0, 31.0, 47.0)
BLOBS_PER_RADIUS = 600
EXTRA_BLOB_COUNT = 70
"""The ray networks run on every blob with positive log-odds, and on up to this many more."""
MIN_TUMOUR_PROBABILITY = 0.2
"""The mean that a first prediction needs to be refined."""
GRID_MM = 3.0
CLOSING_MM = 27.0
"""A mask that leaves tumours out is closed over concavities up to about this radius."""
MIN_LIVER_FRACTION = 0.5
LOBE_MM, LOBE_HU = 14.0, 12.0
"""Anything of over this radius and this near the liver's own density is a rounded part of the liver."""
MIN_ENCLOSED_FRACTION = 0.8
"""A gap with this fraction of liver around it is a hole, not a concavity."""
BILE_HU = 38.0
GALLBLADDER_BED = np.array([-1, 0, -1]) / np.sqrt(2)
"""The direction in which its concavity opens: to the patient's left and down."""
GALLBLADDER_MM = 27.0
"""The largest mean radius of a gallbladder in a slice."""


@dataclass(frozen=True, eq=False)
class SearchRegion:
    """The region in which lesions may lie, on a grid of about ``GRID_MM``."""

    given_mask: Volume
    region: Volume
    """The mask with its holes filled and its concavities closed."""
    liver_hu: float

    @classmethod
    def from_mask(cls, mask: Volume, ct: Volume) -> "SearchRegion":
        """Create the region from a liver mask on any grid, with or without the tumours.

        Raises:
            InputError: If ``mask`` is empty within ``ct``.
        """
        strides = tuple(slice(None, None, max(1, round(GRID_MM / mm))) for mm in ct.grid.spacing_mm)
        coarse = ct.grid.crop(strides)
        given_mask = Volume(mask.resample_mask(coarse), coarse).crop_to_foreground()
        if given_mask is None:
            raise InputError("The liver mask is empty within the CT; check that it was made for this scan.")
        spacing = coarse.spacing_mm
        padding = np.ceil(CLOSING_MM / spacing).astype(int) + 1
        padded = np.pad(given_mask.array, padding[:, None])
        dilated = ndimage.distance_transform_edt(~padded, sampling=spacing) <= CLOSING_MM
        closed = (
            ndimage.distance_transform_edt(ndimage.binary_fill_holes(dilated), sampling=spacing) > CLOSING_MM
        )
        region = ndimage.binary_fill_holes(closed | padded)[tuple(slice(width, -width) for width in padding)]
        # Above the median, since most tumour is darker than liver.
        liver_hu = np.nanpercentile(
            ct.crop(strides).resample_to(given_mask.grid, order=0).array[given_mask.array], 60
        )
        return cls(given_mask, Volume(region, given_mask.grid), float(liver_hu))

    def accepts_lesion(self, prediction: RayPrediction) -> bool:
        """Return whether a lesion is in the liver, and is neither a lobe, a vessel nor the gallbladder."""
        points = prediction.ellipsoid.to_ras(POINTS)
        on_grid = self.region.grid.pad(1).contains(points)
        given_mask, region = (on_grid * mask.sample_points(points) for mask in (self.given_mask, self.region))
        if np.average(region > 0.25, weights=prediction.weights) < MIN_LIVER_FRACTION:
            return False
        hu = np.median(prediction.inputs.smooth_hu[prediction.lesion >= min(0, prediction.lesion.max())])
        if prediction.ellipsoid.radius_mm > LOBE_MM and abs(hu - self.liver_hu) < LOBE_HU:
            return False
        background_count = np.cumsum(prediction.lesion < -1, axis=0)
        shell = (background_count > 2) & (background_count <= 6)
        enclosed_fraction = given_mask[shell].sum() / (shell.sum() + 1)
        if (
            np.average(given_mask, weights=prediction.weights) >= MIN_LIVER_FRACTION
            or enclosed_fraction > MIN_ENCLOSED_FRACTION
        ):
            return True
        opening = (enclosed_fraction - given_mask[shell]) @ (points[shell] - prediction.ellipsoid.centre_ras)
        opens_downwards = opening @ GALLBLADDER_BED > 0.8 * np.linalg.norm(opening)
        is_gallbladder = opens_downwards and hu < BILE_HU and prediction.ellipsoid.radius_mm < GALLBLADDER_MM
        return not (is_gallbladder or hu > self.liver_hu - LOBE_HU)


def propose_lesions(
    proposer: Proposer,
    patches: PatchCache,
    liver: SearchRegion,
    progress: Progress = ignore_progress,
) -> list[Proposal]:
    """Run the ray networks on the highest-scoring blobs in a liver.

    Args:
        proposer: The blob classifier and ray networks.
        patches: The CT.
        liver: The region to search.
        progress: Progress callback.

    Returns:
        A proposal for each prediction that ``liver`` accepts. They may overlap.
    """
    bounds_ras = liver.region.grid.pad(1).compute_corners_ras()
    blobs = find_blobs(patches, bounds_ras, BLOB_RADII_MM, BLOBS_PER_RADIUS, liver.region)
    proposals = []
    scores = proposer.score_blobs(blobs)
    ellipsoids = blobs.select_ellipsoids(scores, int((scores > 0).sum()) + EXTRA_BLOB_COUNT, patches.ct.grid)
    for ellipsoid in track_progress(ellipsoids, progress, "Searching the liver: candidate"):
        initial = proposer.predict_rays(patches, ellipsoid, first_network_only=True)
        if np.average(expit(initial.tumour), weights=initial.weights) < MIN_TUMOUR_PROBABILITY:
            continue
        prediction = proposer.refine_prediction(patches, initial)
        if liver.accepts_lesion(prediction):
            proposals += proposer.create_proposals(patches, [prediction], None)
    return proposals


def suppress_duplicates(localizations: Sequence[RayLocalization], min_score: float) -> list[RayLocalization]:
    """Return those of at least ``min_score``, best first, without any that better ones mostly cover."""
    kept: list[RayLocalization] = []
    accepted = [candidate for candidate in localizations if candidate.score >= min_score]
    for localization in sorted(accepted, key=lambda candidate: -candidate.score):
        prediction = localization.prediction
        points = prediction.ellipsoid.to_ras(POINTS)
        covered = np.zeros(prediction.lesion.shape, bool)
        for other in kept:
            distance_mm = np.linalg.norm(
                other.prediction.ellipsoid.centre_ras - prediction.ellipsoid.centre_ras
            )
            if distance_mm < 1.5 * (
                other.prediction.ellipsoid.radii_mm.max() + prediction.ellipsoid.radii_mm.max()
            ):
                covered |= other.prediction.sample_log_odds(points) > 0
        if np.average(covered, weights=prediction.weights) < 0.6:
            kept.append(localization)
    return kept
