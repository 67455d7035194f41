"""Generates one control for each field of a settings dataclass, from its default, limits and help."""

import math
from dataclasses import asdict
from decimal import Decimal
from typing import Any

import qt
from slicer.i18n import translate

from tumorseg.settings import Setting, Settings
from TumorSegExtensionLib.resources import Widget
from TumorSegExtensionLib.state import SceneState

MAX_SPIN_BOX_VALUE = 2**31 - 1
UNIT_SUFFIXES = {"mm": " mm", "ml": " mL", "s": " s", "percent": " %", "hu": " HU"}
"""Spin box suffixes, by the last word of a setting's name."""
ACRONYMS = {"ftv", "ser", "crf", "mrf", "svm", "auc", "mip", "ttp"}


class SettingsForm[SettingsType: Settings]:
    """The controls of one settings dataclass.

    Args:
        settings_class: The dataclass. Its name and its field names form the state keys.
        form_layout: The ``QFormLayout`` that receives the controls.
        state: The state that stores their values.

    Attributes:
        controls: The widgets by field name.
    """

    def __init__(self, settings_class: type[SettingsType], form_layout: Widget, state: SceneState) -> None:
        self._settings_class = settings_class
        self.controls: dict[str, Widget] = {}
        self._property_names: dict[str, str] = {}
        for name, setting in settings_class.get_definitions().items():
            control, property_name, signal = _create_control(name, setting)
            control.objectName = name
            control.toolTip = translate("TumorSegSettings", setting.help)
            setattr(control, property_name, setting.default)
            state.bind_property(f"{settings_class.__name__}.{name}", control, property_name, signal)
            form_layout.addRow(translate("TumorSegSettings", format_label(name)) + ":", control)
            self.controls[name], self._property_names[name] = control, property_name

    def get_settings(self) -> SettingsType:
        """Return the settings that the controls show.

        Raises:
            InputError: If the dataclass rejects the values.
        """
        values: dict[str, Any] = {
            name: getattr(control, self._property_names[name]) for name, control in self.controls.items()
        }
        return self._settings_class(**values)

    def reset_controls(self) -> None:
        """Set every control to its default."""
        for name, value in asdict(self._settings_class()).items():
            setattr(self.controls[name], self._property_names[name], value)


def format_label(name: str) -> str:
    """Convert an identifier to a label without its unit: 'ftv_early_s' gives 'FTV early'."""
    words = name.split("_")
    if words[-1] in UNIT_SUFFIXES:
        words.pop()
    text = " ".join(word.upper() if word in ACRONYMS else word for word in words)
    return text[0].upper() + text[1:]


def _create_control(name: str, setting: Setting) -> tuple[Widget, str, str]:
    """Return the widget, the name of its value property and the signature of its change signal."""
    if setting.choices:
        combo_box = qt.QComboBox()
        combo_box.addItems(list(setting.choices))
        return combo_box, "currentText", "currentTextChanged(QString)"
    if isinstance(setting.default, bool):
        return qt.QCheckBox(), "checked", "toggled(bool)"
    if isinstance(setting.default, str):
        return qt.QLineEdit(), "text", "textChanged(QString)"
    minimum, maximum = setting.limits or (-math.inf, math.inf)
    minimum, maximum = max(minimum, -MAX_SPIN_BOX_VALUE), min(maximum, MAX_SPIN_BOX_VALUE)
    if isinstance(setting.default, int):
        spin_box, signal = qt.QSpinBox(), "valueChanged(int)"
    else:
        spin_box, signal = qt.QDoubleSpinBox(), "valueChanged(double)"
        exponent = math.floor(math.log10(abs(setting.default) or 1))
        spin_box.decimals = max(1 - exponent, *map(_count_decimals, (setting.default, minimum, maximum)))
        spin_box.singleStep = 10.0**exponent / 2
    spin_box.minimum, spin_box.maximum = minimum, maximum
    spin_box.suffix = UNIT_SUFFIXES.get(name.rpartition("_")[2], "")
    return spin_box, "value", signal


def _count_decimals(value: float) -> int:
    return max(0, -int(Decimal(repr(value)).normalize().as_tuple().exponent))
