"""Path edits and file dialogs."""

from itertools import count
from pathlib import Path

import ctk
import qt
import slicer
from slicer.i18n import tr as _

from TumorSegExtensionLib.resources import Widget


def configure_model_edit(path_edit: Widget) -> None:
    """Make a ``ctkPathLineEdit`` browse for model files."""
    _configure_edit(path_edit, ctk.ctkPathLineEdit.Files, [_get_model_filter()])


def configure_table_edit(path_edit: Widget) -> None:
    """Make a ``ctkPathLineEdit`` browse for table files."""
    _configure_edit(path_edit, ctk.ctkPathLineEdit.Files, [_("Tables") + " (*.csv *.tsv *.txt *.xlsx)"])


def configure_directory_edit(path_edit: Widget) -> None:
    """Make a ``ctkPathLineEdit`` browse for directories."""
    _configure_edit(path_edit, ctk.ctkPathLineEdit.Dirs, [])


def get_path(path_edit: Widget) -> Path | None:
    """Return the path in a ``ctkPathLineEdit`` without the quotes that Windows adds, or None if empty."""
    text = path_edit.currentPath.strip().strip('"')
    return Path(text).expanduser() if text else None


def ask_output_directory(name: str) -> Path | None:
    """Ask for a parent directory.

    Args:
        name: Name of the output directory. If it exists, "-2", "-3" and so on is appended.

    Returns:
        A path in the parent directory that does not exist yet, or None if the user cancels.
    """
    parent = qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), _("Export into"), "")
    if not parent:
        return None
    candidates = (Path(parent) / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def ask_model_path(default_name: str) -> Path | None:
    """Ask where to save a model. Return None if the user cancels; the dialog confirms overwriting."""
    path = qt.QFileDialog.getSaveFileName(
        slicer.util.mainWindow(), _("Save the model"), default_name, _get_model_filter()
    )
    return Path(path) if path else None


def _configure_edit(path_edit: Widget, filters: int, name_filters: list[str]) -> None:
    path_edit.filters, path_edit.nameFilters = filters, name_filters
    # With the default policy, a long path widens the panel.
    path_edit.sizeAdjustPolicy = ctk.ctkPathLineEdit.AdjustToMinimumContentsLength


def _get_model_filter() -> str:
    return _("Models") + " (*.npz)"
