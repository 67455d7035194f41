"""Validated settings. Every interface reads a setting's default, range and help text from here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Self

from tumorseg.errors import InputError


@dataclass(frozen=True)
class Setting:
    """What one setting means and which values it takes. Its type is that of its default."""

    default: bool | int | float | str
    help: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] | None = None

    def validate(self, name: str, value: Any) -> bool | int | float | str:
        """Convert a value to the type of ``default``.

        Args:
            name: The setting's name, for the error message.
            value: The value to validate. numpy scalars are accepted; booleans are not numbers.

        Returns:
            ``value`` as a built-in type.

        Raises:
            InputError: If ``value`` has another type, or is outside ``limits`` or ``choices``.
        """
        value_type: Any = type(self.default)
        accepted_type = {int: Integral, float: Real}.get(value_type, value_type)
        if not isinstance(value, accepted_type) or isinstance(value, bool) != (value_type is bool):
            raise InputError(f"The setting {name} is {value!r}; it must be of type {value_type.__name__}.")
        value = value_type(value)
        if self.choices and value not in self.choices:
            raise InputError(f"The setting {name} is {value!r}; choose from {', '.join(self.choices)}.")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            low, high = self.limits
            raise InputError(f"The setting {name} is {value}; it must be from {low:g} to {high:g}.")
        return value


def declare_setting[Default: (bool, int, float, str)](
    default: Default,
    help: str,
    *,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
) -> Default:
    """Declare a field of a ``Settings`` dataclass.

    Args:
        default: The default value, which also fixes the type.
        help: The text of the option's help and of the control's tooltip.
        limits: The inclusive range of a number.
        choices: The allowed values of a string.

    Returns:
        A dataclass field, typed as its value.
    """
    return field(default=default, metadata={"setting": Setting(default, help, limits, choices)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Base of the frozen, validated settings. ``dataclasses.asdict`` gives their JSON form."""

    def __post_init__(self) -> None:
        for name, definition in self.get_definitions().items():
            object.__setattr__(self, name, definition.validate(name, getattr(self, name)))

    @classmethod
    def get_definitions(cls) -> dict[str, Setting]:
        """Return each field's ``Setting`` by name, in order of declaration."""
        return {item.name: item.metadata["setting"] for item in fields(cls)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Create settings from their JSON form.

        Args:
            values: By setting name. Missing settings take their defaults.

        Raises:
            InputError: If a name is unknown or a value is invalid.
        """
        if unknown_names := sorted(values.keys() - cls.get_definitions().keys()):
            raise InputError(
                f"There is no setting {unknown_names[0]!r}; choose from {', '.join(cls.get_definitions())}."
            )
        return cls(**values)


RADIOMICS_REQUIREMENT = "mirp>=2.7,<3"
"""The optional package that the setting ``radiomics`` needs."""


@dataclass(frozen=True, kw_only=True)
class RadiomicsSettings(Settings):
    """Whether to compute radiomic features, and their resampling and discretisation."""

    radiomics: bool = declare_setting(
        False, "Add IBSI shape, first-order and texture features. Needs the optional package mirp."
    )
    radiomics_spacing_mm: float = declare_setting(
        1.0, "Isotropic voxel spacing to which each lesion is resampled for radiomics.", limits=(0.25, 10.0)
    )
    radiomics_bin_width_hu: float = declare_setting(
        25.0, "Fixed bin size for the radiomics of a CT, from -1000 HU.", limits=(1.0, 200.0)
    )
    radiomics_bin_count: int = declare_setting(
        32, "Fixed bin number for the radiomics of kinetic maps and other images.", limits=(2, 256)
    )

    @classmethod
    def get_definitions(cls) -> dict[str, Setting]:
        """Return the settings with those of radiomics last, as options and forms list them."""
        return dict(
            sorted(super().get_definitions().items(), key=lambda item: item[0].startswith("radiomics"))
        )


def select_radiomics_settings(settings: Settings | None) -> RadiomicsSettings:
    """Return only the radiomics fields of ``settings``, or the defaults if it has none."""
    if not isinstance(settings, RadiomicsSettings):
        return RadiomicsSettings()
    return RadiomicsSettings(
        **{name: getattr(settings, name) for name in RadiomicsSettings.get_definitions()}
    )


PRESETS = ("default", "published")


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Settings):
    """What the training of both segmentation methods offers."""

    preset: str = declare_setting(
        "default",
        "Which method to train: the most accurate one, or the paper's. An evaluation runs both.",
        choices=PRESETS,
    )


@dataclass(frozen=True, kw_only=True)
class MethodSettings(RadiomicsSettings):
    """What both segmentation methods offer."""

    preset: str = declare_setting(
        "default",
        "Which shipped model to use: the most accurate one, or the one that follows the paper.",
        choices=PRESETS,
    )
