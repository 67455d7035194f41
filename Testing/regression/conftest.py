import shutil

import pytest

from support.baselines import REGRESSION_DIRECTORY, read_baseline


def pytest_addoption(parser):
    parser.addoption("--update-baselines", action="store_true", help="rewrite Testing/regression/baselines")


@pytest.fixture
def stored_directory(tmp_path):
    """A writable copy of the files that release 0.1.0 wrote, as after a move to another machine."""
    return shutil.copytree(REGRESSION_DIRECTORY / "format_1", tmp_path / "study")


@pytest.fixture(scope="session")
def expected():
    """What release 0.1.0 computed for those files."""
    return read_baseline(REGRESSION_DIRECTORY / "format_1" / "expected.json")
