"""Runs jobs in a worker thread, one at a time. MRML and Qt calls stay on the main thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from threading import Event
from typing import Any, Protocol

import qt

from tumorseg.errors import Cancelled
from tumorseg.progress import Progress

POLL_TIMEOUT_S = 0.005
"""Slicer's idle event loop holds the GIL, so the worker runs only while a timer's slot waits this long."""


class JobProtocol(Protocol):
    """What the logic's ``prepare...`` methods return."""

    def compute(self, progress: Progress) -> Any:
        """Compute a value in the worker thread, without accessing MRML nodes."""

    def write(self, value: Any) -> Any:
        """Write the computed ``value`` to the scene, on the main thread."""


@dataclass(frozen=True)
class QueuedJob:
    """A job with its callbacks, which all run on the main thread.

    Attributes:
        title: Progress text until the job reports its first step.
        prepare_job: Creates the job when it reaches the head of the queue.
        on_success: Receives the return value of ``write``.
        on_error: Receives the exception, or ``Cancelled``. Exactly one of the two callbacks is called.
    """

    title: str
    prepare_job: Callable[[], JobProtocol]
    on_success: Callable[[Any], None]
    on_error: Callable[[Exception], None]


class JobRunner:
    """A first-in, first-out job queue, polled by a Qt timer.

    Args:
        on_progress: Called on the main thread with the running job's progress.
        on_idle: Called on the main thread when the queue becomes empty.
    """

    def __init__(self, on_progress: Progress, on_idle: Callable[[], None]) -> None:
        self._on_progress, self._on_idle = on_progress, on_idle
        self._queue: deque[QueuedJob] = deque()
        self._running: tuple[QueuedJob, JobProtocol, Future[Any]] | None = None
        self._cancel_event = Event()
        self._latest_progress = (0.0, "")
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="TumorSeg")
        self._timer = qt.QTimer()
        self._timer.interval = 0
        self._timer.connect("timeout()", self._poll_queue)
        self._is_polling = False

    @property
    def is_busy(self) -> bool:
        """Whether a job is running or queued."""
        return bool(self._running or self._queue)

    def submit_job(self, queued_job: QueuedJob) -> None:
        """Append ``queued_job`` to the queue. It starts from the event loop."""
        self._queue.append(queued_job)
        if not self._running:
            self._on_progress(0.0, queued_job.title)
        self._timer.start()

    def cancel_jobs(self) -> None:
        """Drop the queued jobs. The running job stops at its next progress report and writes nothing."""
        self._cancel_event.set()
        while self._queue:
            self._queue.pop().on_error(Cancelled())

    def close(self) -> None:
        """Cancel all jobs without calling their callbacks, and join the worker thread."""
        self._cancel_event.set()
        self._timer.stop()
        self._executor.shutdown()
        self._queue.clear()
        self._running = None

    def _poll_queue(self) -> None:
        if self._is_polling:  # Writing nodes can make Slicer process events, which re-enters this slot.
            return
        self._is_polling = True
        try:
            if self._running:
                self._poll_job(*self._running)
            elif self._queue:
                self._start_job(self._queue.popleft())
        finally:
            self._is_polling = False
            if not self.is_busy:
                self._timer.stop()
                self._on_idle()

    def _start_job(self, queued_job: QueuedJob) -> None:
        self._cancel_event.clear()
        self._latest_progress = (0.0, queued_job.title)
        try:
            job = queued_job.prepare_job()
        except Exception as error:
            queued_job.on_error(error)
        else:
            self._running = queued_job, job, self._executor.submit(job.compute, self._record_progress)

    def _record_progress(self, fraction: float, step: str) -> None:
        if self._cancel_event.is_set():
            raise Cancelled
        self._latest_progress = (fraction, step)

    def _poll_job(self, queued_job: QueuedJob, job: JobProtocol, future: Future[Any]) -> None:
        if not wait([future], POLL_TIMEOUT_S).done:
            if not self._cancel_event.is_set():
                self._on_progress(*self._latest_progress)
            return
        self._running = None
        try:
            if self._cancel_event.is_set():
                raise Cancelled
            output = job.write(future.result())
        except Exception as error:
            queued_job.on_error(error)
        else:
            queued_job.on_success(output)
