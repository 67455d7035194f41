"""The discriminant embedding of Grassmannian points (the liver paper's eq. 4-10)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian

from tumorseg.imaging.grid import Array
from tumorseg.liver.manifold.subspaces import compute_kernel

SEARCH_DIMENSIONS = 32
"""Neighbours are sought in this many coordinates, whose products approximate the kernel."""
FISHER_WEIGHT = 10.0
FISHER_RIDGE = 5e-6
"""As a fraction of the kernel vectors' total variance."""
_BLOCK_SIZE = 256


@dataclass(frozen=True)
class ManifoldDesign:
    """The field names are keys of model files. All defaults but ``landmarks`` are the paper's."""

    projection: float = 1.0
    correlation: float = 5.0
    """The weights of the two kernels in eq. 1."""
    within_neighbours: int = 10
    between_neighbours: int = 5
    within_weight: float = 1.0
    """h in eq. 10."""
    dimensions: int = 6
    landmarks: int = 128
    fisher: bool = False
    """Also link every pair of points from different classes, which tolerates noisy references better."""


@dataclass(frozen=True, eq=False)
class Manifold:
    """A fitted embedding. The field names are keys of model files."""

    design: ManifoldDesign
    landmarks: Array
    """(M, 2, D): cluster centres that stand in for the training points of the paper's kernel vector."""
    mean: Array
    """(M,)."""
    mapping: Array
    """(M, d): the paper's A."""

    def __post_init__(self) -> None:
        if self.landmarks.shape[:2] != (len(self.mapping), 2) or self.mean.shape != self.mapping.shape[:1]:
            raise ValueError(
                f"the manifold's landmarks {self.landmarks.shape} and mean {self.mean.shape} "
                f"do not match its mapping {self.mapping.shape}"
            )

    def embed_subspaces(self, points: Array) -> Array:
        """Map (N, 2, D) bases to (N, d) coordinates v = A^T K, of unit variance on the training points."""
        return (_compute_kernel_vectors(points, self.landmarks, self.design) - self.mean) @ self.mapping


def fit_manifold(points: Array, labels: Array, design: ManifoldDesign, rng: np.random.Generator) -> Manifold:
    """Fit the discriminant embedding (eq. 10).

    Eq. 10 has no scale constraint. The published design adds A^T A = I. The Fisher design adds the scatter of
    the class means, and constrains the variance with a ridge; without that scatter, such a constraint favours
    low-variance kernel directions, which fit only outliers. The kernel is taken with cluster centres, not
    with every training point.

    Args:
        points: (N, 2, D) bases.
        labels: (N,) classes from 0.
        design: Hyperparameters.
        rng: Initialises the clustering.

    Returns:
        A manifold whose coordinates have unit variance on ``points``.
    """
    landmarks = _select_landmarks(points, design.landmarks, rng)
    vectors = _compute_kernel_vectors(points, landmarks, design).astype(float)
    mean = vectors.mean(axis=0)
    vectors -= mean
    scatter = vectors.T @ vectors
    variances, directions = linalg.eigh(scatter)
    variances, directions = variances[-SEARCH_DIMENSIONS:], directions[:, -SEARCH_DIMENSIONS:]
    coordinates = (vectors @ directions / np.maximum(variances, 1e-12) ** 0.25).astype(np.float32)
    between = laplacian(create_between_class_graph(coordinates, labels, design.between_neighbours))
    within = laplacian(create_within_class_graph(coordinates, labels, design.within_neighbours))
    objective = vectors.T @ ((between - design.within_weight * within) @ vectors)
    constraint = np.eye(len(mean))
    if design.fisher:
        members = np.eye(labels.max() + 1)[labels]
        means = members.T @ vectors / np.sqrt(members.sum(axis=0))[:, None]
        objective += FISHER_WEIGHT * means.T @ means
        constraint += scatter / (FISHER_RIDGE * np.trace(scatter))
    _, solutions = linalg.eigh(objective, constraint)
    mapping = solutions[:, ::-1][:, : design.dimensions]
    mapping /= (vectors @ mapping).std(axis=0) + 1e-9
    return Manifold(design, landmarks, mean.astype(np.float32), mapping.astype(np.float32))


def create_within_class_graph(coordinates: Array, labels: Array, neighbour_count: int) -> sparse.csr_array:
    """Compute the within-class similarity graph (eq. 4-5).

    Eq. 4 is printed with its sum outside the norm. Here it is inside, as in locally linear embedding.

    Args:
        coordinates: (N, C) positions in which neighbours are sought.
        labels: (N,) classes.
        neighbour_count: Neighbours of each point within its class.

    Returns:
        Symmetric (N, N) weights.
    """
    neighbours = _find_neighbours(coordinates, labels, neighbour_count, same_class=True)
    offsets = (coordinates[neighbours] - coordinates[:, None]).astype(float)
    gram_matrices = offsets @ offsets.mT
    gram_matrices += (
        np.eye(neighbour_count) * (1e-2 * np.trace(gram_matrices, axis1=1, axis2=2) + 1e-12)[:, None, None]
    )
    weights = np.linalg.solve(gram_matrices, np.ones(neighbour_count))
    reconstruction = _create_graph(neighbours, weights / weights.sum(axis=1, keepdims=True))
    return (reconstruction + reconstruction.T - reconstruction.T @ reconstruction) * _create_adjacency(
        neighbours
    )


def create_between_class_graph(coordinates: Array, labels: Array, neighbour_count: int) -> sparse.csr_array:
    """Return the (N, N) penalty graph (eq. 6). The arguments are those of the within-class graph."""
    return (
        _create_adjacency(_find_neighbours(coordinates, labels, neighbour_count, same_class=False))
        / neighbour_count
    )


def _compute_kernel_vectors(points: Array, landmarks: Array, design: ManifoldDesign) -> Array:
    blocks = (points[start : start + _BLOCK_SIZE] for start in range(0, len(points), _BLOCK_SIZE))
    return np.vstack(
        [compute_kernel(block, landmarks, design.projection, design.correlation) for block in blocks]
    )


def _select_landmarks(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Return (count, 2, D) k-means centres of the bases, orthogonalised."""
    from sklearn.cluster import KMeans

    clusters = KMeans(
        min(count, len(points)), init="random", n_init=1, max_iter=8, random_state=int(rng.integers(2**31))
    )
    centres = clusters.fit(points.reshape(len(points), -1)).cluster_centers_.reshape(-1, *points.shape[1:])
    first, second = centres[:, 0], centres[:, 1]
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    second -= first * (first * second).sum(axis=1, keepdims=True)
    return centres


def _find_neighbours(coordinates: Array, labels: Array, neighbour_count: int, *, same_class: bool) -> Array:
    """Return (N, neighbour_count) indices of each point's nearest neighbours in or outside its class."""
    from sklearn.neighbors import NearestNeighbors

    indices = np.empty((len(coordinates), neighbour_count), int)
    for label in np.unique(labels):
        is_member = labels == label
        candidates = np.flatnonzero(is_member == same_class)
        search = NearestNeighbors(n_neighbors=neighbour_count, algorithm="brute").fit(coordinates[candidates])
        indices[is_member] = candidates[
            search.kneighbors(None if same_class else coordinates[is_member], return_distance=False)
        ]
    return indices


def _create_graph(neighbours: Array, weights: Array) -> sparse.csr_array:
    point_count, neighbour_count = neighbours.shape
    return sparse.csr_array(
        (weights.ravel(), neighbours.ravel(), np.arange(point_count + 1) * neighbour_count),
        (point_count, point_count),
    )


def _create_adjacency(neighbours: Array) -> sparse.csr_array:
    graph = _create_graph(neighbours, np.ones(neighbours.shape))
    return graph.maximum(graph.T)


def compute_residual_errors(embedding: Array, labels: Array, neighbours: int = 10) -> Array:
    """Compute the residual error from which the paper chooses the dimension d.

    Args:
        embedding: (N, d) coordinates.
        labels: (N,) classes from 0.
        neighbours: How many nearest neighbours reconstruct a point's class.

    Returns:
        (d,) mean squared errors of that reconstruction, in the first 1, 2, ... coordinates.
    """
    from scipy.spatial import KDTree

    one_hot_labels = np.eye(labels.max() + 1)[labels]
    spaces = (embedding[:, :count] for count in range(1, embedding.shape[1] + 1))
    nearest = (KDTree(space).query(space, neighbours + 1)[1][:, 1:] for space in spaces)
    return np.array(
        [
            np.square(one_hot_labels[indices].mean(axis=1) - one_hot_labels).sum(axis=1).mean() / 2
            for indices in nearest
        ]
    )


def select_dimension_count(errors: Array, tolerance: float = 0.03) -> int:
    """Return the first dimension whose residual error is within the fraction ``tolerance`` of the least."""
    return int(np.argmax(errors <= errors.min() * (1 + tolerance))) + 1
