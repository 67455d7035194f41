import os
import time

import pytest

from tumorseg.cohort.executors import WorkerCrashed, WorkerPool


def test_worker_crash_fails_only_current_task():
    with WorkerPool(1) as pool:
        first, crash, last = (pool.submit(*call) for call in [(os.getpid,), (os._exit, 3), (os.getpid,)])
        with pytest.raises(WorkerCrashed, match="code 3"):
            crash.result()
        assert len({first.result(), last.result(), os.getpid()}) == 3


def test_worker_stdout_is_ignored():
    with WorkerPool(1) as pool:
        assert pool.submit(print, "noise").result() is None


def test_leaving_the_pool_ends_a_busy_worker():
    with WorkerPool(1) as pool:
        pool.submit(os.getpid).result()
        busy = pool.submit(time.sleep, 3600)
        while not busy.running():
            time.sleep(0.01)
    assert isinstance(busy.exception(), WorkerCrashed)
