"""Every line of the liver scans beside Grow from seeds, on an idle and on a busy machine; and corrections."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import tumorseg
from grow_from_seeds import grow_from_seeds
from speed_meter import LIBRARY, Cost, combine_costs, format_ratio, format_seconds, measure_once, print_row
from tumorseg import Corrections, Line, Volume

BASELINE, SINGLE, BATCHED = "Grow from seeds", "one a call", "a scan's in one call"


def run_benchmark(data_directory: Path, scratch_directory: Path) -> None:
    idle_costs, busy_costs, correction_costs = defaultdict(list), defaultdict(list), []
    for path in sorted(data_directory.glob("liver/*/line.mrk.json")):
        ct, lines = tumorseg.read_volume(path.with_name("ct.nii.gz")), tumorseg.read_prompts(path)
        if not correction_costs:  # warm up
            measure_lines(ct, lines[:1], defaultdict(list))
        measure_lines(ct, lines, idle_costs)
        with occupy_one_core():
            measure_lines(ct, lines, busy_costs)
        correction_costs += [measure_correction(ct, line) for line in lines]

    line_count = len(correction_costs)
    for condition, costs in ("", idle_costs), (", with one core busy", busy_costs):
        totals = {name: combine_costs(method_costs, sum) for name, method_costs in costs.items()}
        for name in SINGLE, BATCHED:
            ratio = format_ratio(totals[name], totals[BASELINE], BASELINE)
            print_row(f"All {line_count} lines, {name}{condition}", LIBRARY, totals[name], ratio)
    slowest = f"the slowest takes {format_seconds(max(cost.wall_s for cost in correction_costs))} s"
    print_row(
        f"A correction, median of {line_count}", LIBRARY, combine_costs(correction_costs, median), slowest
    )


def measure_lines(ct: Volume, lines: list[Line], costs: dict[str, list[Cost]]) -> None:
    """Append each method's costs on one scan to ``costs``. Grow from seeds computes no measurements."""
    for line in lines:
        costs[BASELINE].append(measure_once(partial(grow_from_seeds, ct, line)))
        costs[SINGLE].append(measure_once(partial(tumorseg.segment_liver, ct, [line])))
    costs[BATCHED].append(measure_once(partial(tumorseg.segment_liver, ct, lines)))


def measure_correction(ct: Volume, line: Line) -> Cost:
    """Exclude the point halfway from a line's centre to its end, which changes the mask."""
    exclude_ras = tuple(np.mean([line.centre_ras, line.end_ras], axis=0))
    result = tumorseg.segment_liver(ct, [line])
    return measure_once(partial(tumorseg.correct, result, Corrections((), (exclude_ras,))))


@contextmanager
def occupy_one_core() -> Iterator[None]:
    """Run a busy loop in another process, which ends by itself if this one does."""
    program = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        try:
            yield
        finally:
            process.terminate()
