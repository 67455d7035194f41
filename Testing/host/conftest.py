import pytest

pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)  # Linux may lack Qt's system libraries
