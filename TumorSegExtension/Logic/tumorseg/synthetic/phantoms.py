"""The nine agar phantoms of Kadoury et al., Table 1, simulated: a dark ball in a uniform cylinder."""

from dataclasses import dataclass

import numpy as np

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box, Line, Point, to_vector
from tumorseg.imaging.volume import Volume

PAPER_NOISE_HU = 1.5
REALISTIC_NOISE_HU = 10.0

# The paper gives the slice thickness, but neither the pixel size, the gel's density nor the contrast's sign.
SPACING_MM = (1.0, 0.7, 0.7)
GEL_HU = 40.0
AIR_HU = -1000.0
GEL_RADIUS_MM = 65.0
SHAPE = (110, 200, 200)
BOX_PER_DIAMETER = 1.5


@dataclass(frozen=True)
class Phantom:
    """One row of the paper's Table 1."""

    contrast_hu: float
    diameter_mm: float
    published_overlap_error_percent: float


PHANTOMS = (
    Phantom(20, 10, 20.48),
    Phantom(13, 10, 24.17),
    Phantom(8, 10, 34.84),
    Phantom(20, 30, 16.72),
    Phantom(13, 30, 21.82),
    Phantom(8, 30, 32.77),
    Phantom(20, 50, 13.12),
    Phantom(13, 50, 18.55),
    Phantom(8, 50, 28.45),
)


@dataclass(frozen=True, eq=False)
class PhantomScan:
    """A phantom's CT, with its reference and three prompts."""

    ct: Volume
    reference: Volume
    """The voxels whose centre is in the ball, on the CT's grid."""
    line: Line
    """An exact diameter, so it gives the answer away to a method that trusts it."""
    box: Box
    """Half as large again as the ball, and off centre."""
    point: Point


def simulate_phantom_scan(
    phantom: Phantom, *, noise_hu: float = PAPER_NOISE_HU, seed: int = 0
) -> PhantomScan:
    """Simulate a phantom's CT, with partial volume at the ball's edge.

    Args:
        phantom: One of ``PHANTOMS``.
        noise_hu: Standard deviation of white noise.
        seed: Of the noise, the prompts and a sub-voxel shift.
    """
    rng = np.random.default_rng(seed)
    grid = Grid.from_steps(SHAPE, SPACING_MM, (np.multiply(SPACING_MM, np.subtract(1, SHAPE)) / 2)[::-1])
    centre, radius = rng.uniform(-0.5, 0.5, 3), phantom.diameter_mm / 2
    axis_distance_mm = np.linalg.norm(grid.crop(np.s_[:1, :, :]).compute_centres_ras()[..., :2], axis=-1)
    ct = (
        np.where(axis_distance_mm <= GEL_RADIUS_MM, GEL_HU, AIR_HU)
        .repeat(SHAPE[0], axis=0)
        .astype(np.float32)
    )
    window = grid.compute_window(centre, radius + 2)
    depth_mm = radius - np.linalg.norm(grid.crop(window).compute_centres_ras() - centre, axis=-1)
    ct[window] -= phantom.contrast_hu * np.clip(0.5 + depth_mm / np.mean(SPACING_MM), 0, 1)
    reference = np.zeros(SHAPE, bool)
    reference[window] = depth_mm >= 0
    angle = rng.uniform(0, np.pi)
    half_line_mm = radius * np.array([np.cos(angle), np.sin(angle), 0])
    box_centre, point = centre + radius * rng.uniform(-0.2, 0.2, (2, 3))
    return PhantomScan(
        add_noise(Volume(ct, grid), noise_hu, seed),
        Volume(reference, grid),
        Line(to_vector(centre - half_line_mm), to_vector(centre + half_line_mm)),
        Box(to_vector(box_centre), to_vector([BOX_PER_DIAMETER * phantom.diameter_mm] * 3)),
        Point(to_vector(point)),
    )


def add_noise(ct: Volume, noise_hu: float, seed: int = 0) -> Volume:
    """Return ``ct`` plus white Gaussian noise of standard deviation ``noise_hu``, as in Fig. 8."""
    noise = np.random.default_rng(seed).standard_normal(ct.grid.shape, dtype=np.float32)
    return Volume(ct.array + np.float32(noise_hu) * noise, ct.grid)
