"""Small cases on disk, and results with known outlines, for tests of runs and their output."""

import csv
from functools import cache

import numpy as np

from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.files.images.reading import write_volume
from tumorseg.files.markups import write_markups
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.synthetic import samples

create_liver_sample = cache(samples.create_liver_sample)
create_breast_sample = cache(samples.create_breast_sample)
TIMES = "0,120,270,450"
BALLS = {1: ((-12.0, 6.0, 2.0), 7.0), 3: ((14.0, -8.0, -4.0), 5.0)}


def create_small_exam():
    """The sample exam around its tumour, and the reference there."""
    sample = create_breast_sample()
    window = sample.image.grid.compute_window(sample.prompts[0].get_extreme_points_ras(), 4)
    phases = tuple(phase.crop(window) for phase in sample.image.phases)
    return DynamicSeries(phases, sample.image.times_s), sample.reference.crop(window)


def write_exam(directory):
    """phase0.nrrd and so on, box.mrk.json and reference.nrrd."""
    directory.mkdir(parents=True, exist_ok=True)
    series, reference = create_small_exam()
    for number, phase in enumerate(series.phases):
        write_volume(phase, directory / f"phase{number}.nrrd")
    write_volume(reference, directory / "reference.nrrd")
    write_markups(create_breast_sample().prompts, directory / "box.mrk.json")
    return directory


def create_two_ball_ct(steps_mm=(2.0, 1.0, 1.0), shape=(20, 44, 56)):
    """A CT with two dark balls around the origin, and their label map with the labels of ``BALLS``."""
    grid = Grid.from_steps(shape, steps_mm)
    grid = Grid.from_steps(shape, steps_mm, -grid.compute_corners_ras().mean(axis=0))
    labels = np.zeros(shape, np.uint8)
    for label, (centre, radius) in BALLS.items():
        labels[np.linalg.norm(grid.compute_centres_ras() - centre, axis=-1) < radius] = label
    return Volume(np.where(labels, 40, 110).astype(np.int16), grid), Volume(labels, grid)


def measure_two_balls(**grid):
    return measure_segmentation(*create_two_ball_ct(**grid), organ="liver")


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_directory_contents(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
