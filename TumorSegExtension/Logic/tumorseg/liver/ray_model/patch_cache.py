"""Patches of a CT at a resolution that follows the lesion's size."""

import numpy as np

from tumorseg.imaging.grid import Array, Window
from tumorseg.imaging.volume import Volume
from tumorseg.liver.ellipsoid import Ellipsoid
from tumorseg.liver.manifold.patches import MIN_RESOLUTION_MM, Patch, downsample_ct

VOXELS_PER_RADIUS = 10.0
"""The resolution is the power of two times ``MIN_RESOLUTION_MM`` that comes nearest to this."""


class PatchCache:
    """A CT with the slice axis first, from which patches are cropped on demand and reused."""

    def __init__(self, ct: Volume, around_ras: Array | None = None) -> None:
        """Every patch also covers the (N, 3) points ``around_ras``, so that one serves a whole region."""
        self.ct = ct
        self._around_ras = np.empty((0, 3)) if around_ras is None else around_ras
        self._patches: list[tuple[Window, Patch]] = []

    def get_patch(self, ellipsoid: Ellipsoid, scale: float) -> Patch:
        """Return a patch that covers ``scale`` times ``ellipsoid``, at a resolution suited to its size."""
        level = max(
            0, round(np.log2(ellipsoid.radii_mm.prod() ** (1 / 3) / VOXELS_PER_RADIUS / MIN_RESOLUTION_MM))
        )
        return self.get_patch_around(
            ellipsoid.compute_bounds_ras(scale),
            MIN_RESOLUTION_MM * 2**level,
            margin_mm=0.3 * ellipsoid.radius_mm,
        )

    def get_patch_around(self, points_ras: Array, resolution_mm: float, *, margin_mm: float = 0.0) -> Patch:
        """Return a patch that covers the (N, 3) points. A new one extends ``margin_mm`` beyond them."""
        required_window = self.ct.grid.compute_window(points_ras)
        for window, patch in self._patches:
            is_covered = all(
                a.start <= b.start and b.stop <= a.stop for a, b in zip(window, required_window, strict=True)
            )
            if is_covered and patch.resolution_mm == resolution_mm:
                return patch
        window = self.ct.grid.compute_window(np.vstack([points_ras, self._around_ras]), margin_mm)
        patch = Patch(downsample_ct(self.ct.crop(window), resolution_mm), resolution_mm)
        self._patches.append((window, patch))
        return patch
