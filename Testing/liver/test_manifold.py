import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold._locally_linear import barycenter_kneighbors_graph
from sklearn.metrics import roc_auc_score

from tumorseg.imaging.supervoxels import Supervoxels
from tumorseg.liver.manifold import embedding as manifold
from tumorseg.liver.manifold.subspaces import compute_kernel, compute_subspaces


def sample_bases(rng, count, size=7):
    return np.linalg.qr(rng.normal(size=(count, size, 2)))[0].mT


def test_both_kernels_follow_from_the_principal_angles():
    rng = np.random.default_rng(0)
    one, other = sample_bases(rng, 5), sample_bases(rng, 6)
    cosines = np.array([[np.cos(subspace_angles(a.T, b.T)) for b in other] for a in one])
    assert compute_kernel(one, other, 1, 0) == pytest.approx(np.square(cosines).sum(axis=2))
    assert compute_kernel(one, other, 0, 1) == pytest.approx(cosines.max(axis=2))


def test_kernel_does_not_depend_on_the_basis():
    rng = np.random.default_rng(0)
    one, other = sample_bases(rng, 5), sample_bases(rng, 6)
    assert compute_kernel(one[:, ::-1], -other, 1, 5) == pytest.approx(compute_kernel(one, other, 1, 5))


def create_dark_and_bright_subspaces():
    intensity = np.array([1.0, 2, 3, 11, 12, 13]).reshape(1, 1, 6)
    features = np.stack([intensity, 2 * intensity, np.full_like(intensity, 5)], axis=-1)
    return compute_subspaces(Supervoxels(np.array([[[0, 0, 0, 1, 1, 1]]])), features), features


def test_subspace_is_an_orthogonal_basis_of_its_voxels():
    points, features = create_dark_and_bright_subspaces()
    assert np.sin(subspace_angles(points[0].T, features[0, 0, :2].T)).max() < 1e-3
    assert points[0, 0] @ points[0, 1] == pytest.approx(0, abs=1e-6)


def test_constant_feature_separates_dark_from_bright():
    points, _ = create_dark_and_bright_subspaces()
    assert points[0, 0] @ points[1, 0] < 0.9


def sample_two_classes():
    return np.random.default_rng(1).normal(size=(40, 5)), np.repeat([0, 1], 20)


def test_within_class_graph_matches_locally_linear_embedding():
    coordinates, labels = sample_two_classes()
    reconstruction = barycenter_kneighbors_graph(coordinates[:20], 4, reg=1e-2).toarray()
    within = manifold.create_within_class_graph(coordinates, labels, 4).toarray()
    assert within[:20, :20] == pytest.approx(
        (reconstruction + reconstruction.T - reconstruction.T @ reconstruction)
        * ((reconstruction != 0) | (reconstruction.T != 0)),
        abs=1e-6,
    )
    assert not within[:20, 20:].any()


def test_between_class_graph_matches_brute_force():
    coordinates, labels = sample_two_classes()
    distances = np.linalg.norm(coordinates[:, None] - coordinates, axis=2) + 1e9 * (labels[:, None] == labels)
    near = distances <= np.sort(distances, axis=1)[:, 2:3]
    assert manifold.create_between_class_graph(coordinates, labels, 3).toarray() == pytest.approx(
        (near | near.T) / 3
    )


@pytest.mark.parametrize("fisher", [False, True])
def test_embedding_separates_held_out_points(fisher):
    rng = np.random.default_rng(2)
    labels = rng.integers(2, size=900)
    raw = rng.normal(0, 0.3, (900, 6, 2)) + np.eye(6)[:, :2]
    raw[:, 2, 0] += labels - 0.5
    points = np.linalg.qr(raw)[0].mT.astype(np.float32)
    design = manifold.ManifoldDesign(landmarks=30, fisher=fisher)
    fitted = manifold.fit_manifold(points[:600], labels[:600], design, rng)
    known, unseen = fitted.embed_subspaces(points[:600]), fitted.embed_subspaces(points[600:])
    assert known.std(axis=0) == pytest.approx(1, abs=0.01)
    scores = LinearDiscriminantAnalysis().fit(known, labels[:600]).decision_function(unseen)
    assert roc_auc_score(labels[600:], scores) > 0.9


def test_selected_dimension_is_the_first_that_separates_the_classes():
    embedding = np.random.default_rng(3).normal(size=(1500, 4))
    errors = manifold.compute_residual_errors(embedding, (embedding[:, 0] * embedding[:, 1] > 0).astype(int))
    assert manifold.select_dimension_count(errors) == 2
