"""Prompts on healthy liver, and the lesion network's operating point on them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from tumorseg.imaging.prompts import Box, Point, to_vector
from tumorseg.inference.unet import UNet
from tumorseg.liver.encoding import OUTPUT_CHANNELS, PRESENCE
from tumorseg.liver.views import locate_lesion
from tumorseg.study.liver.scans import LabelledScan

SIZE_RANGE_MM = (15.0, 45.0)
SPECIFICITY = 0.96
"""The fraction of boxes and points on the training scans' healthy liver that give no lesion."""
CALIBRATION_BOX_COUNT = 150


def sample_healthy_boxes(scan: LabelledScan, count: int, rng: np.random.Generator) -> list[Box]:
    """Return up to ``count`` boxes that are centred in the liver and hold no lesion."""
    boxes: list[Box] = []
    for centre in rng.permutation(scan.healthy_ras):
        box = Box(to_vector(centre), to_vector(rng.uniform(*SIZE_RANGE_MM) * rng.uniform(0.85, 1.15, 3)))
        if not scan.lesions.array[scan.ct.grid.compute_window(box.get_extreme_points_ras())].any():
            boxes.append(box)
        if len(boxes) == count:
            break
    return boxes


def calibrate_presence(network: UNet, scans: Sequence[LabelledScan], rng: np.random.Generator) -> UNet:
    """Shift the lesion network's presence output so that a probability of 0.5 has ``SPECIFICITY``."""
    presences = [
        locate_lesion(network, scan.ct, prompt).presence
        for scan in scans
        for box in sample_healthy_boxes(scan, CALIBRATION_BOX_COUNT // len(scans) + 1, rng)
        for prompt in (box, Point(box.centre_ras))
    ]
    head_bias = network.biases[-1].copy()
    head_bias[PRESENCE::OUTPUT_CHANNELS] -= logit(
        np.clip(np.quantile(presences, SPECIFICITY), 1e-4, 1 - 1e-4)
    )
    return replace(network, biases=(*network.biases[:-1], head_bias))
