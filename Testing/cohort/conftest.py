from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def in_threads(monkeypatch):
    """Run tasks in a thread, which spares every run the start of a worker process."""
    monkeypatch.setattr("tumorseg.cohort.runner.WorkerPool", lambda workers: ThreadPoolExecutor(1))
