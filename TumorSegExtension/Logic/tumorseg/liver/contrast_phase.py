"""Classify a CT's contrast phase from the attenuation of the aorta, the liver and its vessels."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from tumorseg.imaging.volume import Volume
from tumorseg.liver.aorta import MAX_UNENHANCED_BLOOD_HU, locate_aorta
from tumorseg.measure.contrast_phase import ContrastPhase

MASK_STEP_MM = 4.0
MARGIN_STEPS = 2
"""Erosion of the subsampled mask. It keeps the vena cava, ribs and fat out of the samples."""
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 200, 4000
SAMPLE_OFFSETS_MM = np.array([(0, 0, 0), *product((-1.2, 1.2), repeat=3)])
"""Each sample is the mean at these offsets, so that noise does not pass for vessels."""
VESSEL_PERCENTILE = 99

MAX_UNENHANCED_LIVER_HU = 72.0
MAX_UNENHANCED_VESSEL_HU = 100.0
"""Leaves room for the noise of thin slices."""
MIN_PORTAL_VESSEL_CONTRAST_HU = 40.0
"""In a dark liver. Unenhanced vessels can be as much brighter than a fatty one, but stay as dark as blood."""
MIN_ENHANCED_BLOOD_HU = 90.0
MIN_ARTERIAL_AORTA_HU = 150.0
MIN_ARTERIAL_RATIO = 2.2
"""Aorta over parenchyma."""
MAX_ARTERIAL_VESSEL_FRACTION = 0.4
"""The vessels' contrast with the parenchyma over the aorta's. A fatty portal venous liver exceeds it."""

HEADER_PHASES = {"unenhanced": ContrastPhase.NON_CONTRAST, "arterial": ContrastPhase.ARTERIAL}


@dataclass(frozen=True)
class Attenuation:
    """What the phase is classified from, in HU."""

    parenchyma_hu: float
    vessel_hu: float
    """The ``VESSEL_PERCENTILE`` of the liver's interior."""
    aorta_hu: float | None
    """None if the aorta was not found."""


def classify_contrast_phase(ct: Volume, liver_mask: Volume) -> ContrastPhase:
    """Classify the contrast phase of a liver CT.

    Args:
        ct: A CT in HU. Its ``source`` counts only if the aorta is not found and the liver agrees.
        liver_mask: A boolean mask on any grid.

    Returns:
        The phase. A delayed scan counts as portal venous. Unknown for a small part of a liver, without an
        aorta, or for ambiguous values.
    """
    attenuation = measure_attenuation(ct, liver_mask)
    if attenuation is None:
        return ContrastPhase.UNKNOWN
    return classify_attenuation(attenuation, ct.source.contrast_phase if ct.source else "")


def measure_attenuation(ct: Volume, liver_mask: Volume) -> Attenuation | None:
    """Sample the liver and the aorta. Returns None if the interior of ``liver_mask`` is too small."""
    strides = np.maximum(np.rint(MASK_STEP_MM / liver_mask.grid.spacing_mm), 1).astype(int)
    mask = liver_mask.crop(tuple(slice(None, None, stride) for stride in strides))
    voxels = np.argwhere(ndimage.binary_erosion(mask.array, iterations=MARGIN_STEPS))
    points_ras = mask.grid.to_ras(voxels[:: len(voxels) // MAX_SAMPLE_COUNT + 1])
    samples_hu = ct.sample_points(points_ras[:, None] + SAMPLE_OFFSETS_MM).mean(axis=1)
    samples_hu = samples_hu[np.isfinite(samples_hu)]
    if samples_hu.size < MIN_SAMPLE_COUNT:
        return None
    parenchyma_hu, vessel_hu = np.percentile(samples_hu, (50, VESSEL_PERCENTILE))
    aorta = locate_aorta(ct, mask.grid.to_ras(np.argwhere(mask.array).mean(axis=0)))
    return Attenuation(float(parenchyma_hu), float(vessel_hu), aorta[1] if aorta else None)


def classify_attenuation(attenuation: Attenuation, header_phase: str = "") -> ContrastPhase:
    """Apply the thresholds of this module. ``header_phase`` is ``ImageSource.contrast_phase``."""
    parenchyma_hu, aorta_hu = attenuation.parenchyma_hu, attenuation.aorta_hu
    vessel_contrast_hu = attenuation.vessel_hu - parenchyma_hu
    max_vessel_hu = np.clip(
        parenchyma_hu + MIN_PORTAL_VESSEL_CONTRAST_HU, MAX_UNENHANCED_BLOOD_HU, MAX_UNENHANCED_VESSEL_HU
    )
    is_liver_enhanced = parenchyma_hu > MAX_UNENHANCED_LIVER_HU or attenuation.vessel_hu > max_vessel_hu
    if aorta_hu is None:
        return HEADER_PHASES.get("" if is_liver_enhanced else header_phase, ContrastPhase.UNKNOWN)
    if aorta_hu <= MAX_UNENHANCED_BLOOD_HU and not is_liver_enhanced:
        return ContrastPhase.NON_CONTRAST
    if aorta_hu >= max(MIN_ARTERIAL_AORTA_HU, MIN_ARTERIAL_RATIO * parenchyma_hu) and (
        vessel_contrast_hu < MAX_ARTERIAL_VESSEL_FRACTION * (aorta_hu - parenchyma_hu)
    ):
        return ContrastPhase.ARTERIAL
    if aorta_hu >= MIN_ENHANCED_BLOOD_HU and is_liver_enhanced:
        return ContrastPhase.PORTAL_VENOUS
    return ContrastPhase.UNKNOWN
