"""Radiomic features for the lesions of a result: of the CT or other volume, or of the kinetic maps."""

from dataclasses import replace
from time import perf_counter

from tumorseg.analysis.organs import get_organ
from tumorseg.breast.settings import BreastSettings
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.radiomics import (
    BIN_COUNT,
    BIN_WIDTH,
    SPACING,
    compute_image_features,
    compute_shape_features,
    is_radiomics_column,
    resample_isotropic,
)
from tumorseg.measure.result import Result
from tumorseg.measure.table import Column, Row, Value
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.settings import RadiomicsSettings, select_radiomics_settings

_TOO_SMALL_NOTE = "no voxel remains after resampling, so it has no radiomics; lower radiomics_spacing_mm."


def add_radiomics(
    result: Result, settings: RadiomicsSettings | None = None, *, progress: Progress = ignore_progress
) -> Result:
    """Add IBSI's shape, first-order and texture features to each lesion's row.

    A lesion that already has features with the same resampling and binning keeps them.

    Args:
        result: Any result. A dynamic series gets the features of its kinetic maps.
        settings: Resampling and binning; by default those of ``result.settings``.
        progress: Progress callback.

    Returns:
        A copy of ``result`` with the ``ibsi_*`` columns and the ``radiomics_*`` parameters that gave them.

    Raises:
        InputError: If MIRP is not installed, or the image is not finite around a lesion.
    """
    start_time_s = perf_counter()
    settings = settings or select_radiomics_settings(result.settings)
    lesions = tuple(
        _add_lesion_features(result, lesion, settings)
        for lesion in track_progress(result.lesions, progress, "Radiomics of lesion")
    )
    elapsed_s = result.seconds.get("radiomics", 0.0) + perf_counter() - start_time_s
    return replace(result, lesions=lesions, seconds={**result.seconds, "radiomics": elapsed_s})


def add_requested_radiomics(result: Result, progress: Progress = ignore_progress) -> Result:
    """Return ``result`` with radiomics if its settings ask for them, as the last stage of ``progress``."""
    if select_radiomics_settings(result.settings).radiomics:
        return add_radiomics(result, progress=scale_progress(progress, 1, 1))
    return result


def _add_lesion_features(result: Result, lesion: Lesion, settings: RadiomicsSettings) -> Lesion:
    measurement = lesion.measurement
    parameter_columns = (SPACING, BIN_WIDTH if _is_ct(result) else BIN_COUNT)
    parameters = {column: getattr(settings, column.name) for column in parameter_columns}
    if lesion.outline is None or parameters.items() <= measurement.values.items():
        return lesion
    features = _compute_features(result, lesion.outline.mask, settings)
    values = {
        column: value for column, value in measurement.values.items() if not is_radiomics_column(column)
    }
    notes = [note for note in measurement.notes if note != _TOO_SMALL_NOTE]
    if not features:
        notes.append(_TOO_SMALL_NOTE)
    values |= {**parameters, **features}
    return replace(lesion, measurement=replace(measurement, values=values, notes=tuple(notes)))


def _is_ct(result: Result) -> bool:
    source = result.image.source
    modalities = (result.organ and get_organ(result.organ).modality, source and source.modality)
    return isinstance(result.image, Volume) and "CT" in modalities


def _compute_features(result: Result, mask: Volume, settings: RadiomicsSettings) -> Row:
    resampled = resample_isotropic(mask, result.grid, settings.radiomics_spacing_mm)
    if not resampled.array.any():
        return {}
    is_ct = _is_ct(result)
    if isinstance(result.image, DynamicSeries):
        assert isinstance(result.settings, BreastSettings)
        images = _compute_kinetic_maps(result.image, resampled.grid, result.settings)
    else:
        crop = result.image.crop(_get_window(result.grid, resampled.grid)).require_finite_values("The image")
        images = {"ct" if is_ct else "image": crop.resample_to(resampled.grid).array}
    row: dict[Column, Value] = {} if 1 in result.grid.shape else dict(compute_shape_features(resampled))
    for image_name, values in images.items():
        row |= compute_image_features(image_name, values, resampled.array, settings, is_ct=is_ct)
    return row


def _get_window(image_grid: Grid, grid: Grid) -> tuple[slice, ...]:
    """Return the voxels of the image that linear interpolation on ``grid`` reads."""
    return image_grid.compute_window(grid.compute_corners_ras(), image_grid.spacing_mm / 2)


def _compute_kinetic_maps(series: DynamicSeries, grid: Grid, settings: BreastSettings) -> dict[str, Array]:
    """Compute the maps from the aligned phases on the exam's voxels, then resample them to ``grid``."""
    from tumorseg.breast.kinetics import enhancement
    from tumorseg.breast.motion import align_phases

    crop_grid = series.grid.crop(_get_window(series.grid, grid))
    aligned, _ = align_phases(series, Box.from_grid(crop_grid), correct=settings.correct_motion)
    relative = enhancement.compute_enhancement(
        aligned.resample_phases(crop_grid), enhancement.compute_signal_floor(series)
    )
    kinetics = enhancement.compute_kinetics(relative, series.compute_elapsed_s())
    maps = {
        enhancement.PEAK: kinetics.peak,
        enhancement.WASH_IN: kinetics.wash_in_per_s,
        enhancement.WASH_OUT: kinetics.wash_out_per_s,
    }
    return {
        column.name: Volume(values, crop_grid).resample_to(grid).array
        for column, values in maps.items()
        if values is not None
    }
