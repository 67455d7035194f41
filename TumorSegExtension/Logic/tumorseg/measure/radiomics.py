"""IBSI radiomic features of one lesion, computed by MIRP (the optional extra ``radiomics``).

Feature names and definitions are those of Zwanenburg et al., "The Image Biomarker Standardization
Initiative", Radiology 2020.
"""

import hashlib
import logging
import re
import sys
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.grid import SAME_POSITION_VOXELS, Array, Grid
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import Column, Row, Value
from tumorseg.settings import RADIOMICS_REQUIREMENT, RadiomicsSettings

FEATURE_PREFIX = "ibsi_"
SPACING = Column("radiomics_spacing_mm", "mm", "Isotropic spacing of the trilinear resampling for radiomics")
BIN_WIDTH = Column("radiomics_bin_width_hu", "HU", "Fixed bin size of the CT's radiomics, from -1000 HU")
BIN_COUNT = Column("radiomics_bin_count", "", "Fixed bin number of the radiomics of other images", int)
PARAMETER_COLUMNS = (SPACING, BIN_WIDTH, BIN_COUNT)
"""Each has the name of the setting that it records."""

MIN_CT_HU = -1000.0
MAX_VOXEL_COUNT = 30_000_000
"""Largest resampled bounding box of a lesion."""

_FAMILIES = {
    "stat": ("statistics", "intensity statistics"),
    "ih": ("intensity_histogram", "intensity histogram"),
    "cm": ("glcm", "grey level co-occurrence matrix (3D, merged)"),
    "rlm": ("glrlm", "grey level run length matrix (3D, merged)"),
    "szm": ("glszm", "grey level size zone matrix (3D)"),
    "dzm": ("gldzm", "grey level distance zone matrix (3D)"),
    "ngt": ("ngtdm", "neighbourhood grey tone difference matrix (3D)"),
    "ngl": ("ngldm", "neighbouring grey level dependence matrix (3D)"),
}
"""By the prefix of IBSI's feature tags: the family's name in MIRP, and its description."""
_LENGTH_EXPONENTS = {
    "morph_volume": 3,
    "morph_vol_approx": 3,
    "morph_area_mesh": 2,
    "morph_av": -1,
    "morph_diam": 1,
    "morph_pca_maj_axis": 1,
    "morph_pca_min_axis": 1,
    "morph_pca_least_axis": 1,
}
"""The shape features that have a unit, and its power of millimetres."""
_UNITS = {-1: "1/mm", 0: "", 1: "mm", 2: "mm2", 3: "mm3"}
_INTENSITY_WEIGHTED_TAGS = {"morph_com", "morph_integ_int", "morph_moran_i", "morph_geary_c"}
"""IBSI lists these under morphology, but they depend on the image."""
_MIRP_SUFFIX = re.compile(r"_(d1|3d|fbn|fbs)(_.*)?$")
"""What MIRP appends to a tag: distance, aggregation and discretisation."""

_MAX_CACHE_SIZE = 2000
_feature_cache: dict[tuple[str, bytes], Mapping[str, Any]] = {}
"""MIRP's results by a digest of its input, so that correcting one lesion does not recompute the others."""


def is_radiomics_column(column: Column) -> bool:
    """Return whether ``column`` is a radiomic feature or a parameter of those."""
    return column.name.startswith((FEATURE_PREFIX, "radiomics_"))


def require_mirp() -> None:
    """Check that MIRP is installed, without importing it.

    Raises:
        InputError: If it is not.
    """
    if find_spec("mirp") is None:
        raise InputError(
            "radiomics=True needs the package mirp, which is not installed. Install it with: "
            f'"{sys.executable}" -m pip install "{RADIOMICS_REQUIREMENT}"'
        )


def resample_isotropic(mask: Volume, image_grid: Grid, spacing_mm: float) -> Volume:
    """Resample a mask trilinearly to cubic voxels and threshold it at 0.5.

    The new grid is orthogonal, parallel to the acquired plane and centred on the mask's bounding box, so it
    does not depend on the field of view or on the stored axis order.

    Args:
        mask: Non-empty mask on a crop of ``image_grid``.
        image_grid: Grid of the whole image. If it has one slice, so has the result.
        spacing_mm: Edge length of the new voxels.

    Returns:
        A boolean mask, which is empty if the lesion is much smaller than a new voxel.

    Raises:
        InputError: If the new grid would have more than ``MAX_VOXEL_COUNT`` voxels.
    """
    crop = mask.crop_to_foreground()
    assert crop is not None
    upright_steps = (
        Volume(np.broadcast_to(False, image_grid.shape), image_grid).reorient_to_canonical().grid.steps_mm
    )
    # Gram-Schmidt from the in-plane axes, which removes the shear of a tilted gantry.
    axes, triangle = np.linalg.qr(upright_steps[::-1].T)
    directions = (axes * np.sign(triangle.diagonal())).T[::-1]
    extent_mm = np.array(crop.grid.shape) @ np.abs(crop.grid.steps_mm @ directions.T)
    shape = np.maximum(np.ceil(extent_mm / spacing_mm - SAME_POSITION_VOXELS), 1).astype(int)
    if 1 in image_grid.shape:
        shape[0] = 1
    if shape.prod() > MAX_VOXEL_COUNT:
        raise InputError(
            f"With radiomics_spacing_mm={spacing_mm:g}, a lesion's bounding box has {shape.prod()} voxels; "
            f"expected at most {MAX_VOXEL_COUNT}. Increase radiomics_spacing_mm."
        )
    steps_mm = spacing_mm * directions
    grid = Grid.from_steps(shape, steps_mm, Box.from_grid(crop.grid).centre_ras - (shape - 1) / 2 @ steps_mm)
    fractions = Volume((crop.array != 0).astype(np.float32), crop.grid).resample_to(grid, fill=0).array
    return Volume(fractions.round(5) >= 0.5, grid)


def compute_shape_features(mask: Volume) -> Row:
    """Compute IBSI's morphological features that do not depend on the image.

    Args:
        mask: Non-empty mask with cubic voxels, from ``resample_isotropic``.

    Returns:
        The ``ibsi_morph_*`` columns; None where a feature is undefined.
    """
    # MIRP takes seconds for Moran's I, which is dropped here. Re-segmentation leaves it two voxels, and by
    # IBSI's definition does not change the morphological mask.
    image = np.zeros(mask.array.shape)
    image.flat[np.flatnonzero(mask.array)[:2]] = 1
    features = _run_mirp(
        image, mask.array, base_feature_families=["morphology"], resegmentation_intensity_range=[0.5, 1.5]
    )
    row: dict[Column, Value] = {}
    for tag, value in features.items():
        if tag.startswith("morph_") and tag not in _INTENSITY_WEIGHTED_TAGS:
            exponent = _LENGTH_EXPONENTS.get(tag, 0)
            column = Column(FEATURE_PREFIX + tag, _UNITS[exponent], f"IBSI morphology: {tag}")
            row[column] = _convert_to_cell(value * mask.grid.spacing_mm.mean() ** exponent)
    return row


def compute_image_features(
    image_name: str, values: Array, mask: Array, settings: RadiomicsSettings, *, is_ct: bool = False
) -> Row:
    """Compute IBSI's first-order and texture features of one image.

    Args:
        image_name: Name of the image in the column names, such as ``ct`` or ``peak_enhancement``.
        values: (k, j, i) finite intensities on cubic voxels.
        mask: (k, j, i) boolean, non-empty.
        settings: The discretisation.
        is_ct: Whether ``values`` are in HU. They are then rounded, raised to at least ``MIN_CT_HU`` and
            given a fixed bin size; other images get a fixed bin number over the lesion's range.

    Returns:
        The ``ibsi_<image_name>_<tag>`` columns; None where a feature is undefined.
    """
    discretisation: dict[str, Any] = {
        "base_discretisation_method": "fixed_bin_number",
        "base_discretisation_n_bins": settings.radiomics_bin_count,
    }
    if is_ct:
        values = np.maximum(np.rint(values), MIN_CT_HU)
        discretisation = {
            "image_modality": "ct",
            "base_discretisation_method": "fixed_bin_size",
            "base_discretisation_bin_width": settings.radiomics_bin_width_hu,
            "resegmentation_intensity_range": [MIN_CT_HU, np.nan],
        }
    features = _run_mirp(
        values,
        mask,
        base_feature_families=[mirp_name for mirp_name, _ in _FAMILIES.values()],
        glcm_spatial_method="3d_volume_merge",
        glrlm_spatial_method="3d_volume_merge",
        **discretisation,
    )
    row: dict[Column, Value] = {}
    for tag, value in features.items():
        if family := _FAMILIES.get(tag.partition("_")[0]):
            description = f"IBSI {family[1]} of {image_name}: {tag}"
            row[Column(f"{FEATURE_PREFIX}{image_name}_{tag}", "", description)] = _convert_to_cell(value)
    return row


def _run_mirp(values: Array, mask: Array, **options: Any) -> Mapping[str, Any]:
    """Return MIRP's one table row by IBSI tag. MIRP gives arrays a spacing of 1."""
    key = (
        repr((mask.shape, options)),
        hashlib.blake2b(values.astype(float).tobytes() + mask.tobytes()).digest(),
    )
    if key in _feature_cache:
        return _feature_cache[key]
    require_mirp()
    import mirp

    # Without a handler on the root logger, MIRP would install one that prints to standard output.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        # Undefined features come with warnings; they become empty cells. The padding keeps MIRP from
        # taking a lesion of one slice for a 2D image.
        with warnings.catch_warnings(action="ignore"):
            (table,) = mirp.extract_features(
                image=np.pad(values.astype(float), 1, mode="edge"), mask=np.pad(mask, 1), **options
            )
    finally:
        logging.root.removeHandler(handler)
    features = {_MIRP_SUFFIX.sub("", name): value for name, value in table.iloc[0].items()}
    if len(_feature_cache) >= _MAX_CACHE_SIZE:
        _feature_cache.clear()
    _feature_cache[key] = features
    return features


def _convert_to_cell(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
