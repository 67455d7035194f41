"""A worker process: it runs the calls that arrive on standard input, and ends when that closes."""

import os
import pickle
import queue
import threading
from typing import Any


def serve_requests() -> None:
    """Unpickle calls from standard input, and pickle their return values to standard output."""
    # The pipes move to descriptors of their own, out of reach of whatever a library reads or prints.
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive_requests() -> None:
        try:
            while True:
                calls.put(pickle.load(requests))
        finally:  # Even in mid-case: a parent that was killed must leave no worker behind.
            os._exit(0)

    threading.Thread(target=receive_requests, daemon=True).start()
    while True:
        function, arguments = pickle.loads(calls.get())
        pickle.dump(function(*arguments), responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests()
