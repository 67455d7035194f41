from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tumorseg.breast.model import BreastModel
from tumorseg.breast.mrf.information import estimate_channel_information, select_channels
from tumorseg.breast.mrf.mixtures import fit_mixtures
from tumorseg.files.models import SHIPPED, resolve_model
from tumorseg.inference.perceptron import fit_perceptron

COUNT = 30_000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("correlations", [(0, 0), (0.5, 0.5), (0.8, -0.3)])
def test_conditional_information_of_gaussians(rng, correlations):
    """The classes' means differ, so the channels are dependent overall even where eq. 13 is 0."""
    labels = rng.random(COUNT) < 0.3
    rho = np.take(correlations, labels.astype(int))
    one, noise = rng.normal(size=(2, COUNT))
    other = rho * one + np.sqrt(1 - rho**2) * noise
    found = estimate_channel_information({"a": np.exp(one + 3 * labels), "b": other + 3 * labels}, labels)
    assert found.dependence[0, 1] == pytest.approx(np.mean(-0.5 * np.log(1 - rho**2)), abs=0.02)


def test_information_with_a_point_mass(rng):
    """A channel that only tells on which side of its median the other lies shares log 2 with it."""
    labels, values = rng.random(COUNT) < 0.5, rng.normal(size=COUNT)
    mostly_zero = np.minimum(rng.normal(0.7, 1, COUNT), 0)
    found = estimate_channel_information(
        {"a": values, "sign": values > 0, "zero": mostly_zero, "label": labels}, labels
    )
    assert 0.75 * np.log(2) < found.dependence[0, 1] < np.log(2)  # the kernel blurs the step
    assert found.dependence[0, 2] < 0.02
    assert found.relevance == pytest.approx([0, 0, 0, np.log(2)], abs=0.05)


def test_selection_passes_over_noise_and_copies(rng):
    labels = rng.random(COUNT) < 0.5
    a, b, c, d, e = rng.normal(size=(5, COUNT))
    channels = {
        "noise": a,
        "more noise": b,
        "best": c + 3 * labels,
        "copy": c + 2.5 * labels + 0.9 * d,
        "own": e + labels,
    }
    information = estimate_channel_information(channels, labels)
    assert select_channels(information, 2) == ("best", "own")
    assert select_channels(information, 3) == ("best", "copy", "own")


def test_mixtures_give_the_log_likelihood_ratio(rng):
    labels = rng.random(COUNT) < 0.5
    mixtures = fit_mixtures("x", rng.normal(2.0 * labels, 1), labels, components=5, seed=0)
    at = np.linspace(0, 2, 9)
    assert mixtures.compute_log_ratio(at) == pytest.approx(
        stats.norm.logpdf(at, 2) - stats.norm.logpdf(at), abs=0.2
    )


def test_mixtures_do_not_collapse_on_a_point_mass(rng):
    labels = rng.random(COUNT) < 0.5
    values = -rng.exponential(size=COUNT) * (rng.random(COUNT) > np.where(labels, 0.4, 0.8))
    ratios = fit_mixtures("x", values, labels, components=5, seed=0).compute_log_ratio(
        np.array([0, -1e-6, -1.5, -1e9])
    )
    assert ratios == pytest.approx(np.log([0.5, 0.5, 3, 3]), abs=0.45)


def test_the_perceptron_learns_what_no_line_can_on_any_scale(rng):
    features = rng.normal(size=(4000, 2))
    labels = features.prod(axis=1) > 0
    scaled = features * (100, 1) + (500, -3)
    network = fit_perceptron(scaled, labels, hidden=(16,), epochs=60, seed=0)
    assert np.mean((network.logits(scaled)[:, 0] > 0) == labels) > 0.95


@pytest.mark.parametrize("preset", ["default", "published"])
def test_shipped_models_are_small_and_record_provenance(preset):
    model = resolve_model(BreastModel, None, preset)
    assert (SHIPPED / f"breast-{preset}.npz").stat().st_size < 2**21
    assert {"trained_on", "terms", "accuracy"} <= model.metadata.keys()
    assert "non-commercial" in model.metadata["terms"].lower()
    with pytest.raises(ValueError, match="unknown"):
        replace(model, mixtures=(replace(model.mixtures[0], channel="other"),))
