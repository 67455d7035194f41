"""What a user can choose about a run and its result folder."""

from dataclasses import dataclass

from tumorseg.breast.settings import BreastSettings
from tumorseg.liver.settings import LiverSettings
from tumorseg.settings import RadiomicsSettings, Settings, declare_setting

ORGAN_SETTINGS: dict[str, type[Settings]] = {"liver": LiverSettings, "breast": BreastSettings}


@dataclass(frozen=True, kw_only=True)
class Outputs(Settings):
    """The files to write besides the four that every result has."""

    nifti: bool = declare_setting(False, "Also write the label map, and any maps, as NIfTI.")
    maps: bool = declare_setting(False, "Also write the probability map, lesion label maps and kinetic maps.")
    dicom: bool = declare_setting(False, "Also write a DICOM SEG and a TID 1500 report; needs DICOM input.")


def get_settings_class(organ: str | None) -> type[Settings]:
    """Return the settings class of a result of ``organ``; for None, that of radiomics alone."""
    return ORGAN_SETTINGS[organ] if organ else RadiomicsSettings
