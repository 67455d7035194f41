"""Installs the Python packages that Slicer does not ship, on first use and through ``slicer.packaging``."""

import importlib
from collections.abc import Sequence
from functools import cache
from subprocess import CalledProcessError

import slicer.packaging
from packaging.requirements import Requirement
from slicer.i18n import tr as _

from tumorseg.errors import InputError
from tumorseg.settings import RADIOMICS_REQUIREMENT, RadiomicsSettings, Settings
from TumorSegExtensionLib.resources import RESOURCES_DIRECTORY

REQUIREMENTS_PATH = RESOURCES_DIRECTORY / "requirements.txt"


@cache
def has_required_packages() -> bool:
    """Return whether everything in ``requirements.txt`` is installed."""
    return slicer.packaging.pip_check(slicer.packaging.load_requirements(REQUIREMENTS_PATH))


def ensure_required_packages() -> None:
    """Install what is missing from ``requirements.txt``, after asking the user.

    Raises:
        InputError: If the user declines or the installation fails.
    """
    if not has_required_packages():
        has_required_packages.cache_clear()
        _install_packages(
            slicer.packaging.load_requirements(REQUIREMENTS_PATH), _("Click Install to add them.")
        )


def ensure_optional_packages(settings: Settings) -> None:
    """Install the optional packages that ``settings`` need, after asking the user.

    Raises:
        InputError: If the user declines or the installation fails.
    """
    if isinstance(settings, RadiomicsSettings) and settings.radiomics:
        remedy = _("Run again to install them, or turn off Radiomics under Advanced.")
        _install_packages([Requirement(RADIOMICS_REQUIREMENT)], remedy)


def _install_packages(requirements: Sequence[Requirement], remedy: str) -> None:
    if slicer.packaging.pip_check(requirements):
        return
    try:
        slicer.packaging.pip_ensure(requirements, requester="TumorSeg")
    except RuntimeError:  # The user declined; the check below reports it.
        pass
    except CalledProcessError as error:
        message = _("pip failed with exit status {status}. Check the network connection. {remedy}")
        raise InputError(message.format(status=error.returncode, remedy=remedy)) from None
    importlib.invalidate_caches()
    # Slicer also installs nothing under --testing.
    if missing := [item.name for item in requirements if not slicer.packaging.pip_check([item])]:
        message = _("These Python packages are missing: {names}. {remedy}")
        raise InputError(message.format(names=", ".join(missing), remedy=remedy))
