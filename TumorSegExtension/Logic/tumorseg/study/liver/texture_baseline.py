"""The liver paper's second comparison method: an SVM on intensity and texture, then a pairwise CRF."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Prompt
from tumorseg.imaging.supervoxels import Supervoxels
from tumorseg.imaging.volume import Volume
from tumorseg.inference.cut import minimum_cut
from tumorseg.study.liver.baselines import PromptEllipsoid, resample_lesion_region, select_central_component

TEXTURE_WINDOWS_VOXELS = (3, 7)
CORE_RADIUS = 0.5
SURROUNDING_RADIUS = 1.2
MIN_CONTRAST_HU = 5.0
SAMPLES_PER_LESION = 400
LANDMARKS = 200
LESION_WEIGHT = 1.6
"""Most voxels around a prompt are not lesion; unweighted, the masks are too small."""
SMOOTHNESS = 0.05


@dataclass(frozen=True, eq=False)
class TextureSvm:
    """Called with a CT and a prompt, it returns a mask on a crop of the CT's grid.

    The paper gives no details, so it gets what our method gets from a prompt: intensities relative to the
    lesion's core and surroundings, and the distance from the centre. With two labels the CRF has one level.
    """

    classifier: Any

    def __call__(self, ct: Volume, prompt: Prompt) -> Volume:
        ellipsoid = PromptEllipsoid.estimate_lesion(prompt, ct.grid)
        image = resample_lesion_region(ct, ellipsoid)
        margin = self.classifier.decision_function(_compute_texture_features(image, ellipsoid))
        labels = minimum_cut(
            np.column_stack([margin, -margin]).clip(min=0), *_create_potts_edges(image.array)
        )
        return select_central_component(
            Volume(labels.reshape(image.grid.shape) == 1, image.grid), ct, ellipsoid
        )


def train_texture_svm(examples: Iterable[tuple[Volume, Prompt, Volume]], *, seed: int = 0) -> TextureSvm:
    """Fit a Gaussian-kernel SVM, by the Nystroem approximation, to voxels sampled around prompts.

    Args:
        examples: Each a CT in HU, a prompt and that lesion's reference mask.
        seed: Of the sampling and the approximation.

    Raises:
        InputError: If no reference overlaps its prompt's region.
    """
    from sklearn.kernel_approximation import Nystroem
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC

    rng = np.random.default_rng(seed)
    features, labels = [], []
    for ct, prompt, reference in examples:
        ellipsoid = PromptEllipsoid.estimate_lesion(prompt, ct.grid)
        image = resample_lesion_region(ct, ellipsoid)
        indices = rng.choice(image.array.size, SAMPLES_PER_LESION, replace=False)
        features.append(_compute_texture_features(image, ellipsoid)[indices])
        labels.append(reference.resample_mask(image.grid).ravel()[indices])
    if np.unique(labels).size < 2:
        raise InputError(
            "The texture SVM has no outlined lesion at a prompt to learn from; give at least one."
        )
    classifier = make_pipeline(
        StandardScaler(),
        Nystroem(n_components=LANDMARKS, random_state=seed),
        LinearSVC(class_weight={True: LESION_WEIGHT}, random_state=seed),
    )
    return TextureSvm(classifier.fit(np.concatenate(features), np.concatenate(labels)))


def _compute_texture_features(image: Volume, ellipsoid: PromptEllipsoid) -> Array:
    """(voxels, features): radius, intensity, and the local mean, spread, skewness, kurtosis and gradient."""
    radii = ellipsoid.compute_relative_radii(image.grid)
    background_hu = np.median(image.array[radii > SURROUNDING_RADIUS])
    contrast_hu = np.median(image.array[radii < CORE_RADIUS]) - background_hu
    values = (image.array - background_hu) / np.copysign(
        max(abs(contrast_hu), MIN_CONTRAST_HU), contrast_hu, dtype=float
    )
    gradient = np.linalg.norm(np.gradient(values), axis=0)
    maps = [radii, values]
    for size in TEXTURE_WINDOWS_VOXELS:
        mean, square, cube, fourth = (ndimage.uniform_filter(values**power, size) for power in (1, 2, 3, 4))
        variance = np.maximum(square - mean**2, 1e-4)
        skewness = (cube - 3 * mean * square + 2 * mean**3) / variance**1.5
        kurtosis = (fourth - 4 * mean * cube + 6 * mean**2 * square - 3 * mean**4) / variance**2
        maps += [mean, np.sqrt(variance), skewness, kurtosis, ndimage.uniform_filter(gradient, size)]
    return np.arcsinh(np.stack(maps, axis=-1).reshape(values.size, -1), dtype=np.float32)


def _create_potts_edges(values: Array) -> tuple[Array, Array]:
    """Pairs of voxels that share a face, and Potts weights that fall across edges of the image."""
    edges, _ = Supervoxels(np.arange(values.size).reshape(values.shape)).compute_adjacency()
    squared_differences = np.diff(values.ravel()[edges])[:, 0] ** 2
    return edges, SMOOTHNESS * np.exp(-squared_differences / (2 * squared_differences.mean() + 1e-6))
