import numpy as np
import pytest

from support.visits import A, B, C, D, create_ct, create_pose
from tumorseg import Grid, Visit, Volume, read_labels, read_volume
from tumorseg.longitudinal import downsampling
from tumorseg.longitudinal.registration import register_images, transform_points

LESIONS = {1: (A, 30), 2: (B, 20), 3: (C, 12)}
POSE = create_pose((40, -120, 900), (4, -3, 6))


def register_posed_scan():
    later = create_ct(LESIONS, matrix=POSE, window=np.s_[10:, ::-1, 8:])
    return register_images(create_ct(LESIONS, seed=99), later, np.array([A, B, C]))


def test_registration_recovers_shifted_rotated_and_cropped_scan():
    registration, points = register_posed_scan(), np.array([A, B, C, D])
    errors_mm = transform_points(points, registration.matrix) - transform_points(points, POSE)
    assert registration.is_reliable
    assert np.linalg.norm(errors_mm, axis=1).max() < 2


def test_registration_is_deterministic_and_silent(capfd):
    assert np.array_equal(register_posed_scan().matrix, register_posed_scan().matrix)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("fixed", "moving", "expected"),
    [("ircad-01", "ircad-15", False), ("ircad-19", "ircad-03", False), ("lits-008", "lits-006", True)],
)
def test_only_scans_of_one_patient_register(real_data, fixed, moving, expected):
    images = (read_volume(real_data / "liver" / case / "ct.nii.gz") for case in (fixed, moving))
    lesions = read_labels(real_data / "liver" / fixed / "tumor.nii.gz").crop_to_foreground()
    assert register_images(*images, lesions.grid.compute_corners_ras()).is_reliable == expected


def test_downsampling_keeps_linear_function_of_position(monkeypatch):
    monkeypatch.setattr(downsampling, "MAX_VOXEL_COUNT", 1000)
    grid = Grid.from_steps((21, 40, 37), (1.2, -0.7, 0.7), (5, -3, 100))
    reduced = downsampling.downsample_image(Volume(grid.compute_centres_ras() @ (1, 2, 3), grid))
    assert reduced.grid.shape == (10, 13, 12)
    np.testing.assert_allclose(reduced.array, reduced.grid.compute_centres_ras() @ (1, 2, 3), rtol=1e-5)


def test_reduced_visit_does_not_keep_whole_scan(monkeypatch):
    monkeypatch.setattr(downsampling, "MAX_VOXEL_COUNT", 50_000)
    ct = Volume(np.zeros((1000, 10, 10), np.int16), Grid.from_steps((1000, 10, 10), (2, 2, 2)))
    reduced = downsampling.reduce_visit(Visit(ct, {1: ct.crop(np.s_[500:501, :1, :1])}))
    assert reduced.grid is ct.grid
    assert reduced.image.grid.shape == (221, 10, 10)
    assert not np.shares_memory(reduced.image.array, ct.array)
