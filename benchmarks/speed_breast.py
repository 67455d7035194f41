"""A breast lesion beside fuzzy C-means, and the kinetic maps of a large exam."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import tumorseg
from speed_inputs import format_shape, pad_volume
from speed_meter import LIBRARY, format_ratio, measure_median, print_row
from tumorseg import Box
from tumorseg.study.breast.baselines import segment_fcm

EXAM_CASE = "duke-Breast_MRI_153"
"""The one exam that is whole in 3D."""
BOX_MM = 60
LARGE_SHAPE = (160, 512, 512)


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    directory = data_directory / "breast" / EXAM_CASE
    times_s = json.loads((directory / "case.json").read_text())["times"]
    series = tumorseg.read_series(directory / "phase*.nii.gz", times_s=times_s)
    (prompt,) = tumorseg.read_prompts(directory / "box.mrk.json")
    box, phases = Box(prompt.centre_ras, (BOX_MM,) * 3), f"{len(series.phases)} phases"
    cost = measure_median(partial(tumorseg.segment_breast, series, [box]))
    ratio = format_ratio(cost, measure_median(partial(segment_fcm, series, box)), "fuzzy C-means")
    print_row(f"A breast lesion in a {BOX_MM} mm box, {phases}", LIBRARY, cost, ratio)

    large_series = replace(series, phases=tuple(pad_volume(phase, LARGE_SHAPE) for phase in series.phases))
    cost = measure_median(partial(tumorseg.kinetic_maps, large_series))
    print_row(f"Kinetic maps of {format_shape(LARGE_SHAPE)}, {phases}", LIBRARY, cost)
