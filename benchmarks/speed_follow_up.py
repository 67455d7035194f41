"""Follow-up of six visits on uncompressed CTs of 512 x 512 x 1000 voxels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

import tumorseg
from speed_inputs import format_shape, pad_volume, write_uncompressed
from speed_meter import COMMAND, measure_command, print_row
from tumorseg import Inputs, Volume

CASE = "lits-006"
CT_SHAPE = (1000, 512, 512)
VISIT_COUNT = 6


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    visits = write_visits(data_directory / "liver" / CASE, scratch_directory)
    pair_cost = measure_command("follow-up", *visits[:2], "-o", scratch_directory / "pair")
    cost = measure_command("follow-up", *visits, "-o", scratch_directory / "all")
    workload = f"Follow-up of {len(visits)} visits of {format_shape(CT_SHAPE)}"
    print_row(workload, COMMAND, cost, f"2 visits peak at {pair_cost.peak_mb:.0f} MB")


def write_visits(case_directory: Path, output_directory: Path) -> list[Path]:
    """Write results whose CTs are one scan, padded to ``CT_SHAPE`` and offset by 1 HU for each visit."""
    ct, labels = tumorseg.read_volume(case_directory / "ct.nii.gz"), case_directory / "tumor.nii.gz"
    result = tumorseg.measure_segmentation(ct, tumorseg.read_labels(labels), organ="liver")
    directories = [output_directory / f"visit{index}" for index in range(VISIT_COUNT)]
    for index, directory in enumerate(directories):
        large_ct = pad_volume(Volume(ct.array.astype(np.int16) + np.int16(index), ct.grid), CT_SHAPE)
        path = write_uncompressed(large_ct, directory.with_suffix(".nrrd"))
        tumorseg.write_result(replace(result, image=large_ct), directory, inputs=Inputs(images=(path,)))
    return directories
