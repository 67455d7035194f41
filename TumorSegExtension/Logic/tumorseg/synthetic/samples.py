"""A generated liver CT and breast exam, for the demo and for trying things out. No patient is in them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import expit

from tumorseg.imaging.grid import Array
from tumorseg.imaging.prompts import Box, Line, Point, Prompt
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.synthetic.canvas import Canvas

LIVER_HU = 112
LIVER_LESIONS = (
    # Centre and radii in mm, then HU at the core and towards the edge.
    ((92.0, -14.0, 8.75), (19.0, 16.0, 17.0), 38, 66),
    ((48.0, 52.0, 13.75), (11.0, 12.0, 11.0), 52, 62),
    ((100.0, 22.0, -28.75), (8.0, 7.5, 8.0), 55, 60),
)
BREAST_TIMES_S = (0.0, 120.0, 270.0, 450.0)
BREAST_TUMOUR = ((84.0, 14.0, 0.75), (12.0, 10.0, 10.5))


@dataclass(frozen=True, eq=False)
class Sample:
    """A generated case. It shows how the program works, not how accurate it is."""

    image: Volume | DynamicSeries
    prompts: tuple[Prompt, ...]
    reference: Volume
    """Label k is the lesion of the k-th prompt."""
    liver_mask: Volume | None = None


def create_liver_sample(seed: int = 0, lesion_scale: float = 1.0) -> Sample:
    """A portal-venous CT in HU with three dark lesions, prompted by a line, a box and a point."""
    canvas = Canvas((56, 208, 280), (2.5, 1.2, 1.2), seed)
    hu, liver = _paint_abdomen(canvas)
    labels = np.zeros(canvas.grid.shape, np.uint8)
    lesion_texture = canvas.sample_texture(7)
    for number, (centre, radii, core_hu, edge_hu) in enumerate(LIVER_LESIONS, 1):
        window, relative_radius = canvas.sample_lesion_shape(centre, np.multiply(radii, lesion_scale))
        tissue = core_hu + (edge_hu - core_hu) * relative_radius**2 + 4 * lesion_texture[window]
        hu[window] += (tissue - hu[window]) * expit((1 - relative_radius) * min(radii) / 0.5)
        labels[window][relative_radius < 1] = number
    hu = ndimage.gaussian_filter(hu + canvas.sample_noise(26), (0.35, 0.6, 0.6))
    ct = Volume(np.rint(np.maximum(hu, -1024)).astype(np.int16), canvas.grid)
    prompts = (
        _create_diameter_line(canvas, labels == 1, LIVER_LESIONS[0][0]),
        Box(LIVER_LESIONS[1][0], (34, 36, 34)),
        Point(LIVER_LESIONS[2][0]),
    )
    liver_mask = Volume((liver | (labels > 0)).astype(np.uint8), canvas.grid)
    return Sample(ct, prompts, Volume(labels, canvas.grid), liver_mask)


def create_breast_sample(seed: int = 0, lesion_scale: float = 1.0) -> Sample:
    """A fat-suppressed bilateral exam of four phases. Its tumour washes out, and a box prompts it."""
    canvas = Canvas((40, 160, 288), (1.5, 1.1, 1.1), seed)
    base, gain, peak_s = _paint_chest(canvas)
    centre, radii = BREAST_TUMOUR
    window, relative_radius = canvas.sample_lesion_shape(centre, np.multiply(radii, lesion_scale))
    fraction = expit((1 - relative_radius) * min(radii) / 0.4)
    lesion_texture = canvas.sample_texture(5)[window]
    for image, tumour in (
        (base, 330),
        (gain, 1.15 + 0.6 * np.minimum(relative_radius, 0.8) + 0.1 * lesion_texture),
        (peak_s, np.clip(460 - 620 * np.minimum(relative_radius, 0.6) + 55 * lesion_texture, 90, None)),
    ):
        image[window] += (tumour - image[window]) * fraction
    base *= 1 + 0.0015 * canvas.a
    phases = []
    for time_s in BREAST_TIMES_S:
        enhancement = gain * -np.expm1(-3 * time_s / peak_s) * np.exp(-np.maximum(time_s - peak_s, 0) / 800)
        signal = ndimage.gaussian_filter(base * (1 + enhancement), (0, 0.55, 0.55))
        noisy = np.hypot(signal + canvas.sample_noise(13), 10)
        phases.append(Volume(np.rint(noisy).astype(np.int16), canvas.grid))
    labels = np.zeros(canvas.grid.shape, np.uint8)
    labels[window] = relative_radius < 1
    series = DynamicSeries(tuple(phases), BREAST_TIMES_S)
    return Sample(series, (Box(centre, (42, 38, 38)),), Volume(labels, canvas.grid))


def _paint_abdomen(canvas: Canvas) -> tuple[Array, Array]:
    """HU without lesions or noise, and the liver's mask."""
    r, a, s, quadric = canvas.r, canvas.a, canvas.s, canvas.compute_squared_radius
    hu = np.full(canvas.grid.shape, -1000, np.float32)
    coarse_texture, fine_texture = canvas.sample_texture(45), canvas.sample_texture(9)

    def paint(mask: Array, value: Array | float) -> None:
        np.copyto(hu, value, where=mask)

    trunk = (np.abs(r / 160) ** 2.4 + np.abs(a / 116) ** 2.4) ** (1 / 2.4) + 0.005 * coarse_texture
    cavity = trunk < 0.83
    paint(trunk < 1, 10)
    paint(trunk < 0.988, -102 + 5 * fine_texture)
    paint(trunk < 0.91, 52 + 4 * fine_texture)
    paint(cavity, -95 + 9 * fine_texture)
    bowel = canvas.sample_texture(16) - 1.4 * quadric((-45, 35, -75), (90, 60, 70))
    paint((bowel > -0.2) & (trunk < 0.8), np.where(bowel > 0.5, 25, 85))
    dome = quadric((62, 4, -25), (105, 125, 88)) + 0.03 * coarse_texture
    paint(
        cavity & (np.minimum(dome, quadric((-62, 4, -25), (105, 125, 80))) > 1.08) & (s > 15),
        -820 + 35 * fine_texture,
    )
    stomach = quadric((-62, 24, -2), (42, 36, 52)) + 0.1 * coarse_texture
    paint(stomach < 1, 78)
    paint(stomach < 0.74, np.where(a > 42, -900, 18 + 7 * fine_texture))
    spleen = (quadric((-92, -42, -6), (44, 44, 50)) + 0.08 * coarse_texture < 1) & (
        quadric((-58, -8), (44, 40)) > 1
    )
    paint(spleen & (trunk < 0.81), 122 + 3 * fine_texture)
    for side in (-1, 1):
        kidney = quadric((62 * side, -52, -88), (25, 26, 46))
        paint(kidney < 1, np.where(kidney < 0.45, 115, 170))
        paint(quadric((27 * side, -88), (25, 15)) < 1, 54 + 5 * fine_texture)

    lobes = np.exp(-3 * quadric((84, 2, -6), (64, 90, 74))) + np.exp(-3 * quadric((14, 56, 14), (72, 36, 42)))
    liver = (lobes > np.exp(-3 + 0.15 * coarse_texture)) & (trunk < 0.82) & (dome < 1.04) & (stomach > 1.15)
    liver &= quadric((62, -52, -88), (31, 32, 54)) > 1
    paint(liver, LIVER_HU + 1.5 * coarse_texture + 1.5 * fine_texture)
    for tree in (
        ((22, 14, -18), (38, -4, 4), 5.5),
        ((40, 14, -14), (-8, 30, 14), 4.0),
        ((28, -14, 44), (34, -16, -18), 4.2),
        ((28, -10, 44), (26, 28, -16), 4.0),
    ):
        paint(canvas.sample_vessel_tree(*tree) & liver, 172)
    gallbladder = quadric((62, 48, -50), (15, 21, 20)) < 1
    paint(gallbladder, 12)
    paint(quadric((24, -16), (13, 10)) < 1, 150)
    paint(quadric((-14, -20), 12) < 1, 185)

    rib = ((trunk - 0.865) / 0.03) ** 2 + (((s + 0.55 * a) % 30 - 15) / 7) ** 2 + (a > 66) + (np.abs(r) < 20)
    vertebra, arch = quadric((0, -52), (21, 17)), quadric((0, -76), (14, 12))
    for bone in (rib, arch, quadric((0, -94), (4, 12)), vertebra):
        paint(bone < 1, np.where(bone < 0.6, 190 + 22 * fine_texture, 620))
    paint((vertebra < 1) & (s % 30 < 5), 85)
    paint(arch < 0.42, 25)
    return hu, liver & ~gallbladder


def _paint_chest(canvas: Canvas) -> tuple[Array, Array, Array]:
    """Of healthy tissue: the pre-contrast signal, its relative gain, and the seconds to its peak."""
    r, a, quadric = canvas.r, canvas.a, canvas.compute_squared_radius
    base, gain, peak_s = (np.full(canvas.grid.shape, value, np.float32) for value in (0, 0, 900))
    coarse_texture, fine_texture = canvas.sample_texture(30), canvas.sample_texture(5)

    def paint(mask: Array, *values: Array | float) -> None:
        for image, value in zip((base, gain, peak_s), values, strict=True):
            np.copyto(image, value, where=mask)

    wall_mm = a + 34 + r**2 / 620
    breast = np.minimum(*(quadric((82 * side, -22, 0), (60, 92, 68)) for side in (-1, 1)))
    nipple = np.minimum(*(quadric((82 * side, 70, 0), 6) for side in (-1, 1)))
    body = np.exp(4 * (1 - breast + 0.012 * coarse_texture)) + np.exp((10 - wall_mm) / 7) + 2 * (nipple < 1)
    paint(body > 1, 290, 0.3, 800)
    paint(body > 1.22, 105 + 8 * fine_texture, 0.08, 900)
    gland = np.minimum(*(quadric((82 * side, 20, 0), (36, 48, 40)) for side in (-1, 1)))
    paint(
        (gland + 0.3 * fine_texture + 0.14 * coarse_texture < 0.62) & (body > 1.2),
        320 + 14 * fine_texture,
        0.36,
        1000,
    )
    for side in (-1, 1):
        for tree in (
            ((42 * side, -36, 2), (9 * side, 34, 0), 1.9),
            ((124 * side, -48, -4), (-6 * side, 40, 3), 1.7),
        ):
            paint(canvas.sample_vessel_tree(*tree) & (body > 1.4), 260, 2.0, 50)
    paint(wall_mm < 0, 270 + 7 * fine_texture, 0.2, 700)
    paint(wall_mm < -17, 22, 0.3, 60)
    paint((quadric((-18, -100), (58, 46)) < 1) & (wall_mm < -17), 280, 1.9, 40)
    paint(quadric((0, -41), (15, 7)) < 1, 130, 0.2, 500)
    return base, gain, peak_s


def _create_diameter_line(canvas: Canvas, mask: Array, centre_ras: tuple[float, float, float]) -> Line:
    """From edge to edge, right to left through the centre."""
    k, j, _ = canvas.grid.find_nearest_voxel(centre_ras)
    inside = np.flatnonzero(mask[k, j])
    start, end = canvas.grid.to_ras([(k, j, inside[0] - 0.5), (k, j, inside[-1] + 0.5)])
    return Line(start, end)
