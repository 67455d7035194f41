"""Segment and measure liver tumours in CT and breast tumours in DCE-MRI. For research, not diagnosis.

``__init__.pyi`` lists the public names. Their modules are imported on first use.
"""

from functools import cache
from importlib.util import find_spec
from typing import Any

__version__ = "0.2.0"


@cache
def _attach_stub() -> Any:
    # Slicer does not bundle lazy_loader, and imports this package before it installs the requirements.
    import lazy_loader

    return lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    # Python asks here before it imports a submodule, and tools probe for special names.
    if name.startswith("_") or find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    get_attribute, _, _ = _attach_stub()
    return get_attribute(name)


def __dir__() -> list[str]:
    _, _, public_names = _attach_stub()
    return list(public_names)
