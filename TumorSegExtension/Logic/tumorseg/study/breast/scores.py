"""How well an outline and its probabilities agree with an example's reference."""

from dataclasses import dataclass

import numpy as np

from tumorseg.breast.search import rasterize_box
from tumorseg.imaging.grid import Array
from tumorseg.measure.agreement import compute_dice
from tumorseg.measure.lesion import LesionSegmentation
from tumorseg.study.breast.examples import BreastExample

FALSE_POSITIVE_RATES = np.linspace(0, 1, 401)


@dataclass(frozen=True, eq=False)
class LesionScore:
    dice: float
    auc: float | None
    """Over the voxels of the example's box; None if they are all of one class."""
    true_rates: Array | None
    """The ROC curve at ``FALSE_RATES``."""


def score_outline(example: BreastExample, outline: LesionSegmentation | None) -> LesionScore:
    """Score a segmentation on the slices that the reference covers.

    Args:
        example: Supplies the reference and the box.
        outline: None, for finding nothing, scores a Dice of 0 and an AUC of 0.5.
    """
    from sklearn.metrics import auc, roc_curve

    grid = example.series.grid
    labelled, tumour = example.get_labelled_mask(grid), example.reference.resample_mask(grid)
    mask, probability = np.zeros(grid.shape, bool), np.zeros(grid.shape)
    if outline:
        mask, probability = (
            outline.mask.resample_mask(grid),
            outline.probability.resample_to(grid, order=0, fill=0).array,
        )
    overlap = compute_dice(mask[labelled], tumour[labelled])
    counted = labelled & rasterize_box(example.box, grid)
    if len(np.unique(tumour[counted])) < 2:
        return LesionScore(overlap, None, None)
    false_rates, true_rates, _ = roc_curve(tumour[counted], probability[counted])
    return LesionScore(
        overlap, float(auc(false_rates, true_rates)), np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates)
    )
