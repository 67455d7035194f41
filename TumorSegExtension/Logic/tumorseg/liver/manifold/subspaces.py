"""A supervoxel as a point on a Grassmannian, and the kernels between them (the liver paper's eq. 1-2)."""

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.imaging.supervoxels import Supervoxels

NOISE_SPREAD = 0.25
"""A second direction with this relative spread counts half, so that mere noise counts little."""


def compute_subspaces(regions: Supervoxels, features: Array) -> Array:
    """Represent each supervoxel as a plane in feature space: a point on a Grassmannian.

    The paper does not say how a patch becomes a subspace. Here the first basis vector is the normalised mean
    of its voxels' features. The second is their covariance with the first feature, shortened where it is
    small, so that noise has little weight.

    Args:
        regions: N supervoxels.
        features: (k, j, i, D) lifted features.

    Returns:
        (N, 2, D) float32 orthogonal bases.
    """
    mean = regions.mean(features)
    intensity_residual = features[..., 0] - mean[regions.labels, 0]
    covariation = (
        regions.mean(features * intensity_residual[..., None])
        / np.sqrt(regions.mean(intensity_residual**2) + 1e-8)[:, None]
    )
    length = np.linalg.norm(mean, axis=1, keepdims=True)
    first = mean / length
    second = (covariation - first * (first * covariation).sum(axis=1, keepdims=True)) / length
    second /= np.linalg.norm(second, axis=1, keepdims=True) + NOISE_SPREAD
    return np.stack([first, second], axis=1, dtype=np.float32)


def compute_kernel(
    points: Array, others: Array, projection_weight: float, correlation_weight: float
) -> Array:
    """Compute the weighted sum of the projection and canonical-correlation kernels (eq. 1).

    The first is the squared Frobenius norm of each 2 x 2 product of bases. The second (eq. 2) is its largest
    singular value, which has a closed form.

    Args:
        points: (N, 2, D) bases.
        others: (M, 2, D) bases.
        projection_weight: Weight of the projection kernel.
        correlation_weight: Weight of the canonical-correlation kernel.

    Returns:
        (N, M) kernel values.
    """
    a, b, c, d = (points[:, row] @ others[:, column].T for row in (0, 1) for column in (0, 1))
    rotation_part = np.square(a + d) + np.square(b - c)
    reflection_part = np.square(a - d) + np.square(b + c)
    return projection_weight / 2 * (rotation_part + reflection_part) + correlation_weight / 2 * (
        np.sqrt(rotation_part) + np.sqrt(reflection_part)
    )
