"""One record for each organ, so that the code that serves both never compares organ names."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.liver.settings import LiverSettings
from tumorseg.settings import Settings

if TYPE_CHECKING:
    from tumorseg.measure.result import Result


@dataclass(frozen=True, kw_only=True)
class Organ:
    """The functions import their method on first use: each takes long to load, and a run needs one."""

    name: str
    image_name: str
    is_dynamic: bool
    """Whether the image is a ``DynamicSeries`` rather than a ``Volume``."""
    modality: str | None
    """The modality to choose among several DICOM series of one volume."""
    intensity_unit: str
    needs_prompt: bool
    """False if the method searches the whole organ when there is no prompt."""
    settings_class: type[Settings]
    segment: Callable[..., "Result"]
    """Takes the image, the prompts, and ``corrections``, ``settings``, ``model`` and ``progress``."""
    read_model: Callable[[Any], Any]
    """Reads a model file, or raises ``InputError`` if it is damaged or of another organ."""

    def resolve_settings(self, settings: Settings | None) -> Settings:
        """Return ``settings``, or the defaults for None.

        Raises:
            InputError: If ``settings`` are another organ's.
        """
        if settings is not None and not isinstance(settings, self.settings_class):
            raise InputError(f"settings is a {type(settings).__name__}; give {self.settings_class.__name__}.")
        return settings or self.settings_class()


def _segment_liver(*arguments: Any, **options: Any) -> "Result":
    from tumorseg.analysis.liver import segment_liver

    return segment_liver(*arguments, **options)


def _read_liver_model(path: Any) -> Any:
    from tumorseg.analysis.liver import load_liver_model

    return load_liver_model(path)


def _segment_breast(*arguments: Any, **options: Any) -> "Result":
    from tumorseg.analysis.breast import segment_breast

    return segment_breast(*arguments, **options)


def _read_breast_model(path: Any) -> Any:
    from tumorseg.breast.model import BreastModel
    from tumorseg.files.models import read_model

    return read_model(BreastModel, path)


LIVER = Organ(
    name="liver",
    image_name="CT",
    is_dynamic=False,
    modality="CT",
    intensity_unit="HU",
    needs_prompt=False,
    settings_class=LiverSettings,
    segment=_segment_liver,
    read_model=_read_liver_model,
)
BREAST = Organ(
    name="breast",
    image_name="DCE-MRI",
    is_dynamic=True,
    modality=None,
    intensity_unit="",
    needs_prompt=True,
    settings_class=BreastSettings,
    segment=_segment_breast,
    read_model=_read_breast_model,
)
ORGANS = {organ.name: organ for organ in (LIVER, BREAST)}


def get_organ(name: str | None) -> Organ:
    """Return the record of 'liver' or 'breast'.

    Raises:
        InputError: For any other ``name``.
    """
    if name not in ORGANS:
        raise InputError(f"organ is {name!r}; choose from {', '.join(ORGANS)}.")
    return ORGANS[name]
