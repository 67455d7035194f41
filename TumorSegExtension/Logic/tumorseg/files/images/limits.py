"""Limits on what a header may declare. They are checked before memory is allocated."""

from math import prod

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid

MAX_VOXELS = 2_500_000_000
"""In one image, or in all phases of an exam together."""
MAX_FRAMES = 1000
"""Phases, or layers of a segmentation."""
MAX_DICOM_FILES = 100_000
SPACING_RANGE_MM = (0.01, 200.0)
MAX_DEFLATE_RATIO = 1032
"""No gzip or zlib stream expands further."""


def check_extent(name: object, grid: Grid, frame_count: int = 1) -> None:
    """Check the size and spacing that a header declares.

    Args:
        name: The file, for error messages.
        grid: The grid of one frame.
        frame_count: The number of phases or layers.

    Raises:
        InputError: If a limit of this module is exceeded.
    """
    if prod(grid.shape) * frame_count > MAX_VOXELS or frame_count > MAX_FRAMES:
        size = " x ".join(map(str, (*grid.shape[::-1], *([frame_count] if frame_count > 1 else []))))
        raise InputError(
            f"{name} claims {size} voxels; the limit is {MAX_VOXELS:,} voxels and {MAX_FRAMES} phases. "
            "Crop the image, or export it again if its header is damaged."
        )
    low, high = SPACING_RANGE_MM
    if not low <= grid.spacing_mm.min() <= grid.spacing_mm.max() <= high:
        spacing = " x ".join(f"{step:g}" for step in grid.spacing_mm[::-1])
        raise InputError(
            f"{name} claims voxels of {spacing} mm; each side must be {low:g} to {high:g} mm. "
            "Correct its spacing or its units."
        )


def check_file_size(name: object, declared_bytes: int, stored_bytes: int, *, compressed: bool) -> None:
    """Check that a file can hold the voxels that its header declares.

    Args:
        name: The file, for error messages.
        declared_bytes: The size of the uncompressed voxels.
        stored_bytes: The size of the file.
        compressed: Whether the file is deflated.

    Raises:
        InputError: If the file is too small.
    """
    if declared_bytes > stored_bytes * (MAX_DEFLATE_RATIO if compressed else 1):
        raise create_corrupt_file_error(
            name, f"its header claims {declared_bytes:,} bytes of voxels, more than the file holds"
        )


def create_corrupt_file_error(name: object, cause: object) -> InputError:
    """Return the error that reports the file ``name`` as truncated or damaged, with the ``cause``."""
    return InputError(f"{name} is truncated or damaged ({cause}); copy or export it again.")
