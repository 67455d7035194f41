"""Simulated 3D breast exams with a known lesion, among the things that real exams hold.

Real training cases with outlines are few. These add what a threshold gets wrong: dark cores, dim parts,
vessels, enhancing glands, skin, air, the chest wall and the heart, with and without fat suppression.
"""

import numpy as np
from scipy import ndimage, special

from tumorseg.breast.search import blur_gaussian
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.study.breast.examples import USUAL_MARGIN_MM, BreastExample
from tumorseg.synthetic.prompts import sample_voxel_box

MARGIN_MM = 18.0
MAX_SIDE_VOXELS = 72


def simulate_exam(
    seed: int, *, post_phases: int = 2, fat_suppressed: bool | None = None, radius_mm: float | None = None
) -> BreastExample:
    """Simulate an exam around one lesion, which may have a second focus.

    Args:
        seed: Seed of every random choice.
        post_phases: The number of post-contrast phases, from 120 to 450 s.
        fat_suppressed: None to choose at random.
        radius_mm: The lesion's radius; None for 2.2 to 24 mm at random.

    Returns:
        The exam with its reference and a random box.
    """
    rng = np.random.default_rng(seed)
    radius = radius_mm or float(np.exp(rng.uniform(np.log(2.2), np.log(24))))
    side_mm = 2 * (1.3 * radius + MARGIN_MM)
    pixel_mm = max(rng.uniform(0.6, 1.1), side_mm / MAX_SIDE_VOXELS)
    spacing = np.array([max(rng.uniform(0.9, 2.8), pixel_mm), pixel_mm, pixel_mm])
    shape = np.ceil(side_mm / spacing).astype(int)
    grid = Grid.from_steps(shape, spacing, -((shape - 1) * spacing / 2)[::-1])
    position = grid.compute_centres_ras().astype(np.float32)

    def sample_texture(width_mm: float) -> Array:
        """Unit variance, varying over about that width."""
        coarse = rng.standard_normal(np.ceil(np.full(3, side_mm / width_mm)).astype(int) + 1, np.float32)
        for n in shape:  # interpolates the first axis and moves it last
            stretch = ndimage.zoom(np.eye(len(coarse), dtype=np.float32), (1, n / len(coarse)), order=2)
            coarse = np.tensordot(coarse, stretch, (0, 0))
        return coarse / coarse.std()

    depth_mm = _compute_lesion_depth_mm(position, radius, rng) + sample_texture(
        radius * 0.7
    ) * radius * rng.uniform(0.04, 0.2)
    depth_mm += sample_texture(2.5) * rng.uniform(0.1, 0.9) * min(radius / 5, 1)
    labels = ndimage.label(depth_mm >= min(depth_mm.max(), 0))[0]
    sizes = np.bincount(labels.ravel())
    lesion = (sizes >= 0.1 * sizes[1:].max())[labels] & (labels > 0)

    outwards = np.append(rng.normal(size=2), 0)
    height_mm = position @ (outwards / np.linalg.norm(outwards)).astype(np.float32)
    skin_mm = height_mm[lesion].max() + rng.uniform(1, 45) - height_mm - (position**2).sum(axis=-1) / 250
    wall_mm = height_mm[lesion].min() - rng.uniform(0, 40) - height_mm + sample_texture(25)
    gland = special.expit(4 * (sample_texture(12) + 0.7 * sample_texture(3.5) + rng.uniform(-2, 0.8)))
    core = special.expit(depth_mm - rng.uniform(0.25, 0.6) * radius + sample_texture(5)) * (
        rng.random() < 0.4
    )
    uneven = np.exp(
        rng.uniform(0.05, 0.25) * sample_texture(3) + rng.uniform(0.03, 0.22) * sample_texture(radius)
    )

    suppressed = rng.random() < 0.7 if fat_suppressed is None else fat_suppressed
    fat = rng.uniform(0.2, 0.7) if suppressed else rng.uniform(2, 3.5)
    uptake, glandular = rng.uniform(0.8, 2.4), rng.uniform(0.03, 0.3)
    vessel, skin, dimming = rng.uniform(0.9, 1.8), rng.uniform(0.05, 0.35), rng.uniform(0.5, 1)
    # Each tissue covers those before it: its share of a voxel, its signal, and its early and late uptake.
    gland_uptake = glandular * np.exp(0.4 * sample_texture(4))
    tissues: list[tuple[Array, float, Array | float, Array | float]] = [
        (gland, 1.0, gland_uptake, rng.uniform(1.3, 2) * gland_uptake),
        (_draw_vessels(grid, radius, rng), 0.9, vessel, vessel * rng.uniform(0.6, 0.95)),
        (wall_mm > 0, 0.9, 0.12, 0.2),
        (wall_mm > 12, 0.15, 0.05, 0.05),
        (wall_mm > 18, 0.9, 1.8, 1.2),
        (skin_mm < 1.8, 1.1, skin, 1.4 * skin),
        (skin_mm < 0, 0.0, 0.0, 0.0),
        (
            lesion,
            rng.uniform(0.8, 1.2),
            uneven * (1 - dimming * core),
            uneven**0.6 * (1 - 0.8 * dimming * core) * (rng.uniform(0.75, 1.3) + 0.08 * sample_texture(5)),
        ),
    ]
    images = np.empty((3, *grid.shape), np.float32)
    images[:] = fat * (1 + 0.08 * sample_texture(3))
    for cover, signal, early, late in tissues:
        for image, gain in zip(images, (0, early, late), strict=True):
            image += cover * (signal * (1 + uptake * gain) - image)
    blur_mm, coil = rng.uniform(0.4, 0.9), np.exp(0.12 * sample_texture(60))
    pre, first, last = (coil * blur_gaussian(image, blur_mm, grid) for image in images)
    noise, scale = uptake * np.exp(rng.uniform(np.log(0.015), np.log(0.14))), 10 ** rng.uniform(0, 3)
    noiseless_phases = [
        pre,
        *(first + fraction * (last - first) for fraction in np.linspace(0, 1, post_phases, dtype=np.float32)),
    ]
    phases = tuple(
        Volume(
            np.abs(scale * (image + noise * rng.standard_normal(grid.shape, np.float32))).astype(np.float32),
            grid,
        )
        for image in noiseless_phases
    )
    reference = Volume(lesion, grid).crop_to_foreground()
    assert reference is not None
    series = DynamicSeries(phases, (0, *np.linspace(120, 450, post_phases)))
    name = f"simulated-{seed}"
    return BreastExample(
        name, name, series, reference, sample_voxel_box(reference, grid, rng, USUAL_MARGIN_MM)
    )


def _compute_lesion_depth_mm(position: Array, radius_mm: float, rng: np.random.Generator) -> Array:
    """Roughly the depth within an ellipsoid and up to three lobes or foci; negative outside."""
    depth = np.full(position.shape[:-1], -np.inf, np.float32)
    for lobe in range(rng.integers(1, 5)):
        size = radius_mm * (rng.uniform(0.35, 0.65) if lobe else 1)
        turn = np.linalg.qr(rng.normal(size=(3, 3)))[0]
        centre = turn[0] * radius_mm * rng.uniform(0.5, 1.3) * (lobe > 0)
        local = (position - centre.astype(np.float32)) @ (turn / rng.uniform(0.6, 1.1, 3)).astype(np.float32)
        depth = np.maximum(depth, size - np.sqrt(np.einsum("...i,...i", local, local)))
    return depth


def _draw_vessels(grid: Grid, radius_mm: float, rng: np.random.Generator) -> Array:
    """Return the fraction of each voxel that curved tubes fill; some run through the lesion."""
    drawn = np.zeros(grid.shape, np.float32)
    along = np.arange(-60, 60, 0.3)[:, None]
    for _ in range(rng.integers(0, 6)):
        direction = rng.normal(size=3)
        bends = rng.uniform(1, 5, 3) * np.sin(along / rng.uniform(4, 12, 3) + rng.uniform(0, 6, 3))
        path = rng.normal(0, radius_mm * 0.6 + 4, 3) + along * direction / np.linalg.norm(direction) + bends
        area_mm2 = np.pi * rng.uniform(0.5, 1.4) ** 2
        np.add.at(
            drawn,
            tuple(grid.find_nearest_voxel(path[grid.contains(path)]).T),
            0.3 * area_mm2 / grid.voxel_volume_mm3,
        )
    return np.minimum(blur_gaussian(drawn, 0.6, grid), 1)
