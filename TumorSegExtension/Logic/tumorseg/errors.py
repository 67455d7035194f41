"""The two exceptions that callers are meant to catch."""


class InputError(ValueError):
    """Bad input. The message says what was found, what is needed and what to do."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work."""
