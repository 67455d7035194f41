import logging

import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)  # Linux may lack Qt's system libraries

from host.desktop import Desktop
from host.user import User
from support.mrml import add_volume
from support.panel_cases import create_liver_case


@pytest.fixture
def desktop(monkeypatch, caplog):
    desktop = Desktop(monkeypatch)
    yield desktop
    desktop.close()
    unexpected = [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert not unexpected, unexpected[0].exc_info


@pytest.fixture
def panel(desktop):
    desktop.select_module("TumorSegExtension")
    return desktop.widget.panel


@pytest.fixture
def user(desktop, panel):
    return User(desktop, panel.session)


@pytest.fixture
def ct(desktop):
    return add_volume(desktop.scene, create_liver_case().image, "CT")
