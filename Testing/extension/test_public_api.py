import subprocess
import sys
from pathlib import Path

import pytest

import tumorseg

SOURCE_ROOT = Path(tumorseg.__file__).parents[1]


@pytest.mark.parametrize("name", tumorseg.__all__)
def test_stub_name_resolves_to_its_definition(name):
    assert getattr(tumorseg, name).__module__.startswith("tumorseg.")


def test_unknown_name_raises_attribute_error():
    assert not hasattr(tumorseg, "segment_kidney")


def test_version_is_printed_without_site_packages():
    code = "from tumorseg import errors; from tumorseg.cli.main import main; main(['--version'])"
    process = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=SOURCE_ROOT, capture_output=True, text=True
    )
    assert tumorseg.__version__ in process.stdout, process.stderr
