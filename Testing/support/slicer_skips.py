"""A pytest plugin that skips, with the reason, whatever imports slicer-core where it is not installed."""

import re
from importlib.util import find_spec

import pytest

HAS_SLICER = find_spec("slicer") is not None
NO_SLICER_REASON = "needs slicer-core, which is not installed (it has no wheel after Python 3.13)"
MISSING_SLICER_PATTERN = re.compile(r"No module named '(slicer|vtk|PySide6)'")


def skip_if_slicer_is_missing(report):
    """Without slicer-core, report a test or module that tried to import it as skipped, with the reason."""
    if not HAS_SLICER and MISSING_SLICER_PATTERN.search(str(report.longrepr)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 1, NO_SLICER_REASON)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_slicer_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    # A failed assertion stays a failure, even if it quotes a subprocess's import error.
    if call.excinfo and call.excinfo.errisinstance((ModuleNotFoundError, pytest.skip.Exception)):
        return skip_if_slicer_is_missing(report)
    return report
