"""Measure the time and memory of a call or a command, and print them as table rows."""

import ctypes
import gc
import re
import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

LIBRARY, LOGIC, COMMAND = "library", "logic class", "command line"
REPEAT_COUNT = 3


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float
    """Of all threads and child processes."""
    peak_mb: float
    """The highest resident size. For a command with workers, that of its largest process."""
    added_mb: float = 0.0
    """For a call, the peak less the resident size before it."""


def measure_once(function: Callable[[], object], *, trim: bool = False) -> Cost:
    """Measure one call. ``trim`` first returns freed memory to the system, which the call then pays for."""
    if trim:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    initial_mb, start_time_s, initial_cpu_s = _read_peak_mb("self"), time.perf_counter(), _get_cpu_s()
    function()
    wall_s, cpu_s = time.perf_counter() - start_time_s, _get_cpu_s() - initial_cpu_s
    peak_mb = _read_peak_mb("self")
    return Cost(wall_s, cpu_s, peak_mb, peak_mb - initial_mb)


def measure_median(function: Callable[[], object]) -> Cost:
    """Return the median cost of ``REPEAT_COUNT`` calls, after one that warms up."""
    measure_once(function, trim=True)
    return combine_costs([measure_once(function) for _ in range(REPEAT_COUNT)], median)


def measure_command(*arguments: object) -> Cost:
    """Measure one run of ``tumorseg`` as a whole process."""
    start_time_s, initial_cpu_s = time.perf_counter(), _get_children_cpu_s()
    command = [sys.executable, "-m", "tumorseg", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    peak_mb, has_ended = 0.0, threading.Event()

    def poll_memory() -> None:
        """The peak that ``getrusage`` reports for a child includes its parent's, so it cannot be used."""
        nonlocal peak_mb
        while not has_ended.wait(min(0.01 + (time.perf_counter() - start_time_s) / 100, 0.3)):
            with suppress(OSError, psutil.Error):
                for pid in (process.pid, *(child.pid for child in psutil.Process(process.pid).children())):
                    peak_mb = max(peak_mb, _read_peak_mb(pid))

    threading.Thread(target=poll_memory, daemon=True).start()
    exit_code, wall_s = process.wait(), time.perf_counter() - start_time_s
    has_ended.set()
    if exit_code:
        raise subprocess.CalledProcessError(exit_code, command)
    return Cost(wall_s, _get_children_cpu_s() - initial_cpu_s, peak_mb)


def combine_costs(costs: Sequence[Cost], statistic: Callable[[list[float]], float]) -> Cost:
    """Return the ``statistic`` of the times, such as ``sum`` or ``median``, and the highest memory."""
    return Cost(
        statistic([cost.wall_s for cost in costs]),
        statistic([cost.cpu_s for cost in costs]),
        max(cost.peak_mb for cost in costs),
        max(cost.added_mb for cost in costs),
    )


def print_header() -> None:
    print("| Workload | Interface | Wall, s | CPU, s | Peak, MB | Comparison |")
    print("|---|---|--:|--:|--:|---|", flush=True)


def print_row(workload: str, interface: str, cost: Cost, comparison: str = "") -> None:
    times = format_seconds(cost.wall_s), format_seconds(cost.cpu_s)
    print(f"| {' | '.join([workload, interface, *times, f'{cost.peak_mb:.0f}', comparison])} |", flush=True)


def format_ratio(cost: Cost, baseline: Cost, name: str) -> str:
    """Return the ratio of the wall times, with the baseline's name and time."""
    return f"{cost.wall_s / baseline.wall_s:.2f} x {name} ({format_seconds(baseline.wall_s)} s)"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.{3 if seconds < 1 else 2 if seconds < 10 else 1}f}"


def _get_cpu_s() -> float:
    return time.process_time() + _get_children_cpu_s()


def _get_children_cpu_s() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return children.ru_utime + children.ru_stime


def _read_peak_mb(pid: int | str) -> float:
    """Return the highest resident size so far; 0 for a process that has ended."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0.0
