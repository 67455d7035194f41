"""Parallel work in threads, with the BLAS library held to one.

BLAS threads spin while they wait for each other, so they are slow on small products whenever another process
holds a core. Whole tasks in a queue share the cores fairly, and give the same results on any number.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

THREAD_COUNT = min(4, os.cpu_count() or 1)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context in which BLAS uses one thread."""
    return _get_controller().limit(limits=1, user_api="blas")


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item]
) -> Iterator[Output]:
    """Yield ``function(item)`` in order. Closing the iterator cancels the calls that have not started."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        yield from pool.map(function, items)


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()
