from pathlib import Path

import pytest


def pytest_configure(config):
    # Hooks defined here would not see a subdirectory whose own conftest.py fails to import.
    config.pluginmanager.import_plugin("support.slicer_skips")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real scans beside the checkout; tests that need it skip without it."""
    data_directory = Path(__file__).parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("the real scans are absent")
    return data_directory
