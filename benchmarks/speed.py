"""Time and peak memory of the main workloads, as one Markdown table.

    python benchmarks/speed.py DATA [--parts PART ...]

It needs Linux and the test extra. docs/validation/speed.md has the method.
"""

import argparse
import compileall
import os
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from joblib import cpu_count

import tumorseg
from speed_meter import print_header
from tumorseg.cohort.executors import THREAD_VARIABLES

PARTS = ("whole_liver", "lines", "breast", "cohort", "follow_up", "many_lesions", "large_scene")
"""Each is the function ``run_benchmark`` of the module ``speed_<part>``."""


def run_part(name: str, data_directory: Path) -> None:
    """Print the rows of one part."""
    with TemporaryDirectory() as scratch_directory:
        import_module(f"speed_{name}").run_benchmark(data_directory, Path(scratch_directory))


def describe_machine() -> str:
    """Return the processor, the library versions and any thread limits."""
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = [f"{name} {version(name)}" for name in ("numpy", "scipy", "SimpleITK", "slicer-core")]
    threads = [f"{name}={os.environ[name]}" for name in THREAD_VARIABLES if name in os.environ]
    hardware = f"{cpu_count()} cores of {processor[1] if processor else platform.machine()}"
    return ", ".join([hardware, f"Python {platform.python_version()}", *packages, *threads]) + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA", help="the directory of the public scans")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="all by default")
    arguments = parser.parse_args()
    if not (arguments.data / "liver" / "cases.csv").is_file():
        parser.error(f"{arguments.data} has no liver/cases.csv")
    compileall.compile_dir(tumorseg.__path__[0], quiet=1)  # as installing does
    print(describe_machine(), end="\n\n")
    print_header()
    for name in arguments.parts:  # each in a new process, so that none inherits another's memory
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(run_part, name, arguments.data.resolve()).result()


if __name__ == "__main__":
    main()
