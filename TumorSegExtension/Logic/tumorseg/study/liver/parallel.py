"""A process pool for the evaluation. Results do not depend on the number of workers."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from joblib import Parallel, cpu_count, delayed, parallel_config

from tumorseg.progress import Progress, ignore_progress

MAX_WORKERS = 4


@contextmanager
def open_worker_pool() -> Iterator[Parallel]:
    """Yield a pool of single-threaded workers. Large arrays reach them as memory-mapped files."""
    with (
        warnings.catch_warnings(),
        parallel_config("loky", inner_max_num_threads=1),
        Parallel(min(cpu_count(), MAX_WORKERS), return_as="generator", batch_size=1) as pool,
    ):
        # joblib replaces a worker whose memory has grown, which loses nothing.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        yield pool


def run_jobs[Item](
    pool: Parallel,
    function: Callable[..., Item],
    jobs: Sequence[Iterable[Any]],
    progress: Progress = ignore_progress,
    message: str = "",
) -> list[Item]:
    """Return ``function(*job)`` for each of ``jobs``, in order, reporting ``message`` as progress."""
    results: list[Item] = []
    progress(0, message)
    for result in pool(delayed(function)(*job) for job in jobs):
        results.append(result)
        progress(len(results) / len(jobs), message)
    return results
