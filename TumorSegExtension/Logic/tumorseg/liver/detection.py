"""The detector network on a whole liver: a finer liver mask, and a prompt for each lesion."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.special import expit

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, to_vector
from tumorseg.imaging.resampling import resample_by_averaging
from tumorseg.imaging.volume import Volume
from tumorseg.inference.unet import UNet
from tumorseg.liver import encoding
from tumorseg.liver.organ import create_network_grid, select_largest_component
from tumorseg.liver.preprocessing import reorient_to_anatomical
from tumorseg.liver.views import LesionView

MARGIN_MM = 16.0
"""The detector sees this far beyond the liver, for exophytic lesions."""
MIN_TUMOR_PROBABILITY = 0.4
MIN_DETECTION_ML = 0.03
MIN_LIVER_SHARE = 0.35
"""Of a detection. The predicted liver holds its tumours, so what lies mostly outside it is another organ."""
MAX_FLUID_HU = 28.0
"""Where a user's mask has a concavity, only denser tissue can be a lesion; bile and ascites cannot."""
CERTAIN_PRESENCE = 0.73
"""A prompt that the lesion network rates lower also gets the detector's opinion."""
NEUTRAL_PEAK_LOG_ODDS = -3.0
"""The detector's peak within a prompted mask that speaks neither for nor against a lesion."""
BOX_MARGIN = 0.25
"""A detection's box is larger than its extent by this fraction on each side, as users' boxes are."""


@dataclass(frozen=True)
class Detection:
    box: Box
    peak_probability: float


@dataclass(frozen=True, eq=False)
class LiverSearch:
    """The detector's input and outputs, on one 2 mm grid with its axes in anatomical order."""

    hu: Volume
    liver_log_odds: Array
    tumor_log_odds: Array
    is_enclosed: Array
    """Where a lesion counts as within the liver; a user's mask may leave lesions out."""

    def list_detections(self) -> list[Detection]:
        """Return a box around each component of tumour that lies in the liver."""
        probability, grid = expit(self.tumor_log_odds), self.hu.grid
        labels, _ = ndimage.label(probability > MIN_TUMOR_PROBABILITY)
        detections = []
        for label, window in enumerate(ndimage.find_objects(labels), 1):
            mask = labels[window] == label
            is_large = mask.sum() * grid.voxel_volume_mm3 >= 1000 * MIN_DETECTION_ML
            if is_large and self.is_enclosed[window][mask].mean() >= MIN_LIVER_SHARE:
                tight = Box.from_grid(grid.crop(window))
                size_mm = np.add(tight.size_mm, 2 * np.maximum(BOX_MARGIN * np.array(tight.size_mm), 2))
                box = Box(tight.centre_ras, to_vector(size_mm), tight.axes_ras)
                detections.append(Detection(box, float(probability[window][mask].max())))
        return detections

    def create_liver_mask(self, grid: Grid) -> Volume | None:
        """Return the liver as a boolean crop of the CT's ``grid``."""
        log_odds = Volume(self.liver_log_odds, self.hu.grid).reorient_like(grid)
        extent = Volume(log_odds.array > 0, log_odds.grid).crop_to_foreground()
        if extent is None:
            return None
        crop = grid.crop(grid.compute_window(extent.grid.pad(1).compute_corners_ras()))
        return Volume(resample_by_averaging(log_odds, crop, (-4, 4)) > 0, crop)


def search_liver(detector: UNet, ct: Volume, liver: Volume) -> LiverSearch:
    """Run the detector over the liver.

    Args:
        detector: The detector network.
        ct: In HU.
        liver: The organ network's log-odds, which the detector refines; or a boolean mask on a grid
            parallel to that of ``ct``, which it leaves as it is.
    """
    ct, is_given = reorient_to_anatomical(ct), liver.array.dtype == bool
    liver = liver.reorient_like(ct.grid)
    extent = liver if is_given else Volume(liver.array > 0, liver.grid).crop_to_foreground() or liver
    grid = create_network_grid(
        ct.grid, extent.grid.compute_corners_ras(), MARGIN_MM, encoding.DETECTOR_VOXEL_MM
    )
    hu = resample_by_averaging(ct, grid, encoding.WINDOW_HU)
    prior = (
        np.where(liver.resample_mask(grid), 1, -1)
        if is_given
        else resample_by_averaging(liver, grid, (-12, 12))
    )
    liver_hu = _estimate_parenchyma_hu(hu[prior > 0] if (prior > 0).any() else hu)
    logits = detector.compute_logits(encoding.encode_detector_inputs(hu, liver_hu, np))
    is_outside = np.ones(grid.shape, bool)
    is_outside[grid.compute_window(ct.grid.compute_corners_ras())] = False
    tumor = np.where(is_outside, -12, logits[..., encoding.TUMOR])
    if is_given:
        is_adjacent = (logits[..., encoding.LIVER] > 0) & (hu > MAX_FLUID_HU)
        is_enclosed = ndimage.binary_propagation(prior > 0, mask=is_adjacent & (tumor > 0))
        return LiverSearch(Volume(hu, grid), prior, tumor, ndimage.binary_fill_holes(is_enclosed))
    log_odds = (prior + logits[..., encoding.LIVER].clip(-12, 12)) / 2
    mask = select_largest_component(log_odds > 0)
    return LiverSearch(Volume(hu, grid), np.where(mask, log_odds, -np.abs(log_odds)), tumor, mask)


def verify_presence(detector: UNet, view: LesionView, liver: Volume) -> LesionView:
    """Add the detector's evidence to a view whose lesion is in doubt.

    Args:
        detector: The detector network.
        view: The lesion network's outputs for one prompt.
        liver: A boolean mask on any grid.

    Returns:
        ``view``, with ``presence_offset`` set if its presence is under ``CERTAIN_PRESENCE``.
    """
    if view.presence >= CERTAIN_PRESENCE:
        return view
    points_ras = view.grid.to_ras(np.argwhere(view.mask))
    ct = view.ct.crop(view.ct.grid.compute_window(points_ras, 2 * MARGIN_MM))
    search = search_liver(detector, ct, liver)
    peak = Volume(search.tumor_log_odds, search.hu.grid).sample_points(points_ras).max()
    return replace(view, presence_offset=float(peak - NEUTRAL_PEAK_LOG_ODDS))


def _estimate_parenchyma_hu(values_hu: Array) -> float:
    """Return the mode of the denser three quarters of the values, since tumour may fill half a liver."""
    ordered = np.sort(values_hu, axis=None)[values_hu.size // 4 :: 7]
    span = len(ordered) // 3
    return float(ordered[np.argmin(ordered[span:] - ordered[: len(ordered) - span]) + span // 2])
