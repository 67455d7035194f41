"""The speed benchmark's part on the logic class with many lesions in a CT of 512 x 512 x 1000 voxels."""

from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import tumorseg
from speed_meter import LOGIC, combine_costs, measure_once, print_row
from tumorseg import Line, Volume
from tumorseg.scene import TumorSegExtensionLogic

CT_SHAPE = (1000, 512, 512)
TILE_COUNTS = (8, 5, 5)
"""Lesions along (k, j, i)."""
SPACING_MM = 0.8
RADIUS_VOXELS = 12
BACKGROUND_HU, LESION_HU, NOISE_HU = 100, 40, 10
CORRECTION_COUNT = 5


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    """Load a synthetic CT, correct one lesion among 3 and among 100, and save the scene with 200."""
    ct, lines = create_tiled_ct()
    path, image_mb = scratch_directory / "ct.nrrd", ct.array.nbytes / 2**20
    tumorseg.write_volume(ct, path)
    del ct
    logic, exams = TumorSegExtensionLogic(), []
    initial_mb = psutil.Process().memory_info().rss / 2**20
    cost = measure_once(lambda: exams.append(logic.loadImage(path)))
    print_row(
        "Load a CT of 512 x 512 x 1000",
        LOGIC,
        cost,
        f"adds {(cost.peak_mb - initial_mb) / image_mb:.2f} x the image's memory",
    )

    result, node = None, exams[0].volumeNode
    for lesion_count in (3, 100):
        result = logic.segmentLiver(node, lines[:lesion_count], into=result)
        # Every point is another one in the first lesion; a repeated one would be answered from the cache.
        start, end = lines[0].get_extreme_points_ras()
        points = start + np.linspace(0.1, 0.2, CORRECTION_COUNT)[:, None] * (end - start)
        costs = [measure_once(partial(logic.correct, result, exclude=[tuple(point)])) for point in points]
        print_row(f"One correction among {lesion_count} lesions", LOGIC, combine_costs(costs, median))

    result = logic.segmentLiver(node, lines, into=result)
    segment_count = result.segmentationNode.GetSegmentation().GetNumberOfSegments()
    cost = measure_once(partial(logic.saveScene, scratch_directory / "scene.mrb"))
    size_mb = (scratch_directory / "scene.mrb").stat().st_size / 1e6
    print_row(f"Save the scene with {segment_count} lesions", LOGIC, cost, f"the file has {size_mb:.0f} MB")


def create_tiled_ct() -> tuple[Volume, list[Line]]:
    """Create a noisy CT of evenly spaced hypodense spheres, and a line across each."""
    rng, array = np.random.default_rng(0), np.empty(CT_SHAPE, np.int16)
    for plane in array:
        plane[:] = BACKGROUND_HU + NOISE_HU * rng.standard_normal(plane.shape, np.float32)
    ct = Volume.from_array(array, np.diag([SPACING_MM] * 3 + [1]))
    offsets = np.indices([2 * RADIUS_VOXELS + 1] * 3) - RADIUS_VOXELS
    sphere_offsets = offsets[:, np.linalg.norm(offsets, axis=0) <= RADIUS_VOXELS].T
    tile_shape = np.floor_divide(CT_SHAPE, TILE_COUNTS)
    centres = np.array(list(np.ndindex(TILE_COUNTS))) * tile_shape + tile_shape // 2
    for centre in centres:
        array[tuple((centre + sphere_offsets).T)] += LESION_HU - BACKGROUND_HU
    radius = (0, 0, RADIUS_VOXELS)
    return ct, [Line(*ct.grid.to_ras([centre - radius, centre + radius])) for centre in centres]
