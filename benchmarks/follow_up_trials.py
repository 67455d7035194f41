"""Trials with known answers on a pair of repeat scans, for ``follow_up.py``."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumorseg import Visit, Volume, follow_up
from tumorseg.longitudinal.registration import transform_volume
from tumorseg.longitudinal.visits import Status
from tumorseg.measure.matching import compute_voxel_centres_ras

PLANTED_RADII_MM = (4, 7, 12) * 4
PLANTED_CONTRAST_HU = -40
PERTURBATION_COUNT = 5


def get_matches(outcome):
    """Return the (earlier, later) lesion numbers of a follow-up of two visits, without tiny lesions."""
    pairs = [(link.earlier, link.later) for link in outcome.links if link.earlier and link.later]
    return {
        (earlier.number, later.number) for earlier, later in pairs if not (earlier.is_tiny or later.is_tiny)
    }


def perturb_visit(visit, rng):
    """Shift a visit by up to 500 mm, rotate it by up to 6 degrees about each axis, and crop a fifth."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", rng.uniform(-6, 6, 3), degrees=True).as_matrix()
    matrix[:3, 3] = rng.uniform(-500, 500, 3)
    axis = rng.integers(3)
    fifth = visit.image.grid.shape[axis] // 5
    window = [slice(None)] * 3
    window[axis] = slice(fifth, None) if rng.random() < 0.5 else slice(-fifth)
    image = visit.image.crop(tuple(window))
    whole = {
        n: mask
        for n, mask in visit.outlines.items()
        if image.grid.contains(compute_voxel_centres_ras(mask)).all()
    }
    return Visit(
        transform_volume(image, matrix), {n: transform_volume(mask, matrix) for n, mask in whole.items()}
    )


def plant_balls(visit, liver, rng):
    """Return the visit with dark balls in healthy liver, and their lesion numbers, from 101."""
    spacing_mm, positions = liver.grid.spacing_mm, liver.grid.compute_centres_ras()
    depth_mm = ndimage.distance_transform_edt(np.pad(liver.array, 1), spacing_mm)[1:-1, 1:-1, 1:-1]
    lesions = np.any([mask.resample_mask(liver.grid) for mask in visit.outlines.values()], axis=0)
    clearance_mm = ndimage.distance_transform_edt(~lesions, spacing_mm)
    hu, grid, balls = visit.image.array.astype(np.float32), visit.image.grid, {}
    for number, radius in enumerate(PLANTED_RADII_MM, 101):
        centre = rng.choice(positions[(depth_mm > radius) & (clearance_mm > radius + 15)])
        clearance_mm = np.minimum(clearance_mm, np.linalg.norm(positions - centre, axis=-1) - radius)
        window = grid.compute_window(centre, radius + 2)
        inside_mm = radius - np.linalg.norm(grid.crop(window).compute_centres_ras() - centre, axis=-1)
        hu[window] += PLANTED_CONTRAST_HU * np.clip(0.5 + inside_mm / 2, 0, 1)
        balls[number] = Volume(inside_mm > 0, grid.crop(window))
    return replace(visit, image=Volume(hu, grid), outlines={**visit.outlines, **balls}), set(balls)


def get_statuses(visits, visit_number, numbers):
    """Follow two visits, and return the statuses of the lesions ``numbers`` of visit 1 or 2."""
    links = [link for link in follow_up(visits).links if link.visit == 2]
    observations = [link.earlier if visit_number == 1 else link.later for link in links]
    return [
        str(link.status) for o, link in zip(observations, links, strict=True) if o and o.number in numbers
    ]


def withhold_lesions(visit, numbers):
    return replace(visit, outlines={n: mask for n, mask in visit.outlines.items() if n not in numbers})


def run_trials(first, second, outcome, liver, rng):
    """Yield the name and the statuses of each trial on two visits, whose own follow-up is ``outcome``."""
    matches = get_matches(outcome)
    earlier, later = zip(*sorted(matches), strict=True)
    yield (
        "Withheld at follow-up",
        get_statuses([first, withhold_lesions(second, second.outlines)], 1, earlier),
    )
    for half in (slice(0, None, 2), slice(1, None, 2)):
        baseline = withhold_lesions(first, earlier[half])
        if earlier[half] and baseline.outlines:
            yield "Withheld at baseline", get_statuses([baseline, second], 2, later[half])
    with_balls, balls = plant_balls(first, liver, rng)
    yield "Planted at baseline only", get_statuses([with_balls, second], 1, balls)
    yield "Planted at follow-up only", get_statuses([second, with_balls], 2, balls)
    for _ in range(PERTURBATION_COUNT):
        perturbed = perturb_visit(second, rng)
        outcome = follow_up([first, perturbed])
        expected = {pair for pair in matches if pair[1] in perturbed.outlines}
        verdict = "same matches" if get_matches(outcome) == expected else "other matches"
        has_failed = any(link.status == Status.NOT_REGISTERED for link in outcome.links)
        yield "Shifted, rotated and cropped", ["not registered" if has_failed else verdict]
