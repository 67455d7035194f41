"""A network's estimate of one prompted lesion, which is the input of the manifold and CRF."""

from typing import Protocol

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Corrections
from tumorseg.liver.ellipsoid import Ellipsoid

NETWORK_FEATURES = 2
"""Outputs of the lesion network that join a supervoxel's features: any tumour, and the liver."""


class Localization(Protocol):
    """What the lesion network (format 2) and the ray networks (format 1) both provide."""

    @property
    def ellipsoid(self) -> Ellipsoid:
        """The lesion's approximate extent."""

    @property
    def prompt_ellipsoid(self) -> Ellipsoid:
        """The same, taken from the prompt wherever that suffices."""

    @property
    def support_ras(self) -> Array:
        """(N, 3) points whose bounding box holds everything that may be lesion."""

    @property
    def confidence(self) -> float:
        """The expected Dice."""

    @property
    def is_present(self) -> bool:
        """Whether the prompt is on a lesion at all."""

    def sample_outputs(self, grid: Grid) -> list[Array]:
        """Return the lesion's log-odds on ``grid``, then any further features."""

    def apply_corrections(self, corrections: Corrections) -> "Localization":
        """Return the localization under correction points."""
