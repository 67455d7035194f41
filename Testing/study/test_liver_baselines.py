import numpy as np
import pytest

from tumorseg.errors import InputError
from tumorseg.imaging.prompts import Box, Line
from tumorseg.imaging.volume import Volume
from tumorseg.measure.agreement import DICE, compute_agreement
from tumorseg.study.liver.baselines import segment_active_contours, segment_ellipsoid
from tumorseg.study.liver.texture_baseline import train_texture_svm
from tumorseg.synthetic.phantoms import GEL_HU, PHANTOMS, simulate_phantom_scan


@pytest.fixture(scope="module")
def scan():
    return simulate_phantom_scan(PHANTOMS[3], noise_hu=4)


def sample_off_centre_box(scan, seed):
    """A box whose ellipsoid misses much of the ball."""
    rng = np.random.default_rng(seed)
    return Box(rng.choice((-4, 4), 3), rng.uniform(38, 52, 3))


def test_the_phantom_has_its_size_contrast_and_noise(scan):
    inside = scan.reference.array
    assert inside.sum() * scan.ct.grid.voxel_volume_mm3 == pytest.approx(np.pi / 6 * 30**3, rel=0.01)
    assert np.median(scan.ct.array[inside]) == pytest.approx(GEL_HU - 20, abs=0.5)
    assert scan.ct.array[:10, 60:140, 60:140].std() == pytest.approx(4, rel=0.02)
    assert scan.line.length_mm == pytest.approx(30)


def test_the_nine_phantoms_differ():
    assert len({(phantom.contrast_hu, phantom.diameter_mm) for phantom in PHANTOMS}) == 9


@pytest.mark.parametrize(
    ("prompt", "half_axes"),
    [
        (Line((-10, 0, 0), (10, 0, 0)), (9, 9, 9)),
        (Box((0, 0, 0), (20, 40, 60), ((0.6, 0.8, 0), (-0.8, 0.6, 0), (0, 0, 1))), (6.5, 13, 19.5)),
        (Box((0, 0, 0), (20, 40, 0)), (6.5, 13, 9.75)),
    ],
)
def test_the_ellipsoid_has_its_volume(scan, prompt, half_axes):
    mask = segment_ellipsoid(scan.ct, prompt)
    volume = mask.array.sum() * mask.grid.voxel_volume_mm3
    assert volume == pytest.approx(4 / 3 * np.pi * np.prod(half_axes), rel=0.02)


def test_both_methods_follow_the_image_from_a_poor_box(scan):
    svm = train_texture_svm(
        [(scan.ct, sample_off_centre_box(scan, seed), scan.reference) for seed in range(1, 7)]
    )
    other, box = simulate_phantom_scan(PHANTOMS[4], noise_hu=2, seed=1), sample_off_centre_box(scan, 0)
    ellipsoid_dice = compute_agreement(segment_ellipsoid(other.ct, box), other.reference)[DICE]
    for method in (segment_active_contours, svm):
        mask = method(other.ct, box)
        assert other.ct.grid.crop(other.ct.grid.locate_crop(mask.grid)).matches(mask.grid)
        assert compute_agreement(mask, other.reference)[DICE] > ellipsoid_dice + 0.08
        assert compute_agreement(method(other.ct, other.box), other.reference)[DICE] > 0.9


def test_training_needs_a_lesion(scan):
    empty_mask = Volume(np.zeros(scan.ct.grid.shape, bool), scan.ct.grid)
    for examples in ([], [(scan.ct, scan.line, empty_mask)]):
        with pytest.raises(InputError, match="no outlined lesion"):
            train_texture_svm(examples)
