"""The callback through which long functions report progress and are cancelled."""

from collections.abc import Callable, Iterator, Sequence

Progress = Callable[[float, str], None]
"""Called with the fraction done and the current step. Raising ``Cancelled`` in it stops the work."""


def ignore_progress(fraction: float, step: str) -> None:
    """Discard a progress report; the default callback."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Create the callback for one stage of a longer operation.

    Args:
        progress: The whole operation's callback.
        start: The fraction of the operation that is done when the stage begins.
        stop: The fraction that is done when it ends.

    Returns:
        A callback that maps the stage's fractions, 0 to 1, onto ``start`` to ``stop``.
    """
    return lambda fraction, step: progress(start + fraction * (stop - start), step)


def track_progress[Item](items: Sequence[Item], progress: Progress, step: str) -> Iterator[Item]:
    """Iterate over ``items``, reporting progress before each one.

    Args:
        items: The work items.
        progress: Progress callback.
        step: The start of the step's name: "Prompt" gives "Prompt 2 of 5".

    Yields:
        The items in order.
    """
    for index, item in enumerate(items):
        progress(index / len(items), f"{step} {index + 1} of {len(items)}")
        yield item
