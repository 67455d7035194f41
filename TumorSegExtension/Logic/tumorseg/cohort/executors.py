"""Where a cohort's cases run: in worker processes here, or on a Dask cluster. Both are executors.

``ProcessPoolExecutor`` will not do. One crash breaks its whole pool, its workers outlive a killed parent,
and inside Slicer it forks the application or runs the calling script again.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile
from typing import Any

from joblib import cpu_count

import tumorseg
from tumorseg.errors import InputError

CONNECT_TIMEOUT_S = 10
SHUTDOWN_TIMEOUT_S = 1.0
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


class WorkerCrashed(Exception):
    """The process that ran a call ended without answering."""


class WorkerPool(Executor):
    """Each of its threads hands calls to a process of its own, and starts another if that one crashes."""

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._workers: dict[int, _Worker] = {}
        self._cores_per_worker = max(1, cpu_count() // workers)
        self._start_lock = threading.Lock()
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **unused: Any) -> Future[Any]:
        """Schedule ``function(*arguments)`` in a worker process. Both must be picklable."""
        return self._threads.submit(self._call, function, arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers at once, even in mid-call."""
        with self._start_lock:
            self._is_closed = True
            for worker in self._workers.values():
                worker.stop()
        self._threads.shutdown(cancel_futures=True)
        while self._workers:
            self._workers.popitem()[1].close()

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        thread = threading.get_ident()
        with self._start_lock:
            if self._is_closed:
                raise WorkerCrashed("The work was stopped.")
            if thread in self._workers and self._workers[thread].process.poll() is not None:
                self._workers.pop(thread).close()
            if thread not in self._workers:
                self._workers[thread] = _Worker(self._cores_per_worker)
            worker = self._workers[thread]
        return worker.call(function, arguments)


class _Worker:
    def __init__(self, cores: int) -> None:
        search_path = [os.path.dirname(tumorseg.__path__[0]), *filter(None, sys.path)]  # noqa: PTH120
        self._stderr_file = TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tumorseg.cohort.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            env={
                **dict.fromkeys(THREAD_VARIABLES, str(cores)),
                **os.environ,
                "PYTHONPATH": os.pathsep.join(search_path),
            },
            start_new_session=True,  # Ctrl-C reaches only the parent, which ends its workers.
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        assert self.process.stdin and self.process.stdout
        stderr_offset = self._stderr_file.seek(0, os.SEEK_END)
        try:
            pickle.dump(pickle.dumps((function, arguments)), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.stop()
            exit_code = self.process.wait()
            self._stderr_file.seek(stderr_offset)
            last_stderr_line = self._stderr_file.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_stderr_line or "memory may have run out"
            raise WorkerCrashed(f"Its worker process ended with code {exit_code}: {cause}.") from None

    def stop(self) -> None:
        """Closing the pipe also ends a worker that runs behind a launcher, as Slicer's Python does."""
        assert self.process.stdin
        with suppress(subprocess.TimeoutExpired, OSError):
            self.process.stdin.close()
            self.process.wait(SHUTDOWN_TIMEOUT_S)
        self.process.kill()

    def close(self) -> None:
        with self._stderr_file, suppress(OSError), self.process:
            self.stop()


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Executor]:
    """Yield the executor of the Dask scheduler at ``address``. Dask reruns a task whose worker died.

    Raises:
        InputError: If Dask is not installed, or the scheduler does not answer.
    """
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask; install it with: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}); give the one that 'dask scheduler' prints."
        ) from None
    with client:
        yield client.get_executor(pure=False)
