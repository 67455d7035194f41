"""From a raw CT of 512 x 512 x 400 voxels to the liver, its lesions and their table."""

from pathlib import Path

import numpy as np

import tumorseg
from speed_inputs import CT_CASE, format_shape, write_uncompressed
from speed_meter import COMMAND, LIBRARY, measure_command, measure_median, print_row
from tumorseg import Grid, Volume

CT_SHAPE = (400, 512, 512)
SPACING_MM = (1.0, 0.7, 0.7)


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    ct = create_large_ct(data_directory)
    workload = f"A {format_shape(CT_SHAPE)} CT to liver, lesions and table"
    lesion_counts = []
    cost = measure_median(lambda: lesion_counts.append(len(tumorseg.segment_liver(ct).table.rows)))
    print_row(workload, LIBRARY, cost, f"{lesion_counts[0]} lesions; the peak includes the CT")
    path = write_uncompressed(ct, scratch_directory / "ct.nrrd")
    cost = measure_command("liver", path, "-o", scratch_directory / "result")
    print_row("The same from an uncompressed file to the result directory", COMMAND, cost)


def create_large_ct(data_directory: Path) -> Volume:
    """Resample one patient to ``CT_SHAPE``: the liver from its full resolution, the rest from abdomen/.

    Beyond the scanned range, the first and last slices are repeated.
    """
    abdomen, liver = (
        tumorseg.read_volume(data_directory / name / CT_CASE / "ct.nii.gz") for name in ("abdomen", "liver")
    )
    steps_mm = liver.grid.steps_mm * (SPACING_MM / liver.grid.spacing_mm)[:, None]
    centre_ras = abdomen.grid.compute_corners_ras().mean(axis=0)
    grid = Grid.from_steps(CT_SHAPE, steps_mm, centre_ras - np.subtract(CT_SHAPE, 1) / 2 @ steps_mm)
    hu = np.rint(abdomen.resample_to(grid).array).astype(np.int16)
    window = grid.compute_window(liver.grid.compute_corners_ras())
    hu[window] = np.rint(liver.resample_to(grid.crop(window)).array)
    return Volume(hu, grid)
