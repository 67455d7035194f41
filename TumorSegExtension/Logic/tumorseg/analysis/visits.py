"""Results as the visits of a follow-up."""

import datetime
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from tumorseg.analysis.organs import get_organ
from tumorseg.breast.kinetics.enhancement import compute_signal_floor
from tumorseg.errors import InputError
from tumorseg.files.results.directory import read_result
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.downsampling import downsample_image, reduce_visit
from tumorseg.longitudinal.registration import SOFT_TISSUE_HU
from tumorseg.longitudinal.visits import Visit
from tumorseg.measure.contrast_phase import get_phase_limitation
from tumorseg.measure.result import Result

type VisitLike = Visit | Result | str | PathLike[str]
"""A visit, a result, or a result directory."""

MR_WINDOW_PERCENTILE = 99


def load_visit(visit: VisitLike) -> Visit:
    """Return a visit with a downsampled image, whichever form it is given in.

    Raises:
        InputError: If ``visit`` is of another type, or its directory cannot be read.
    """
    if isinstance(visit, Result):
        return create_visit(visit)
    if isinstance(visit, str | PathLike):
        return read_visit(visit)
    if not isinstance(visit, Visit):
        raise InputError(
            f"A visit is a {type(visit).__name__}; expected a Result, a Visit or a result directory."
        )
    return reduce_visit(visit)


def read_visit(
    directory: str | PathLike[str], name: str | None = None, date: datetime.date | None = None
) -> Visit:
    """Read a result directory as a visit. Only a downsampled copy of its image stays in memory.

    Args:
        directory: The output of ``tumorseg liver``, ``breast`` or ``measure``.
        name: The visit's name; by default the directory's.
        date: The visit's date; by default the DICOM study date, if there is one.

    Raises:
        InputError: If the directory is not a result, or its image is missing or has changed.
    """
    name = Path(directory).resolve().name if name is None else name
    return create_visit(read_result(directory), name, date, get_result=partial(read_result, directory))


def create_visit(
    result: Result,
    name: str = "",
    date: datetime.date | None = None,
    *,
    get_result: Callable[[], Result] | None = None,
) -> Visit:
    """Create a visit from a liver or breast result.

    Args:
        result: Its image counts as a liver CT unless it is a dynamic series.
        name: The visit's name.
        date: The visit's date; by default the DICOM study date, if there is one.
        get_result: Loads ``result`` again. Without it, a breast visit keeps ``result`` in memory.

    Raises:
        InputError: If a breast result holds one volume instead of the exam's phases.
    """
    image, source = result.image, result.image.source
    if date is None and source and source.study_date:
        date = datetime.date.fromisoformat(source.study_date)
    if isinstance(image, DynamicSeries):
        registration_image, enhancement = _summarize_exam(image)
        get_result = get_result or (lambda: result)
    elif result.organ and get_organ(result.organ).is_dynamic:
        raise InputError(
            f"{name or 'A visit'} is a {result.organ} result on one volume; expected the exam's phases."
        )
    else:
        registration_image, enhancement = image, None
    visit = Visit(
        registration_image,
        {number: outline.mask for number, outline in result.outlines.items()},
        name,
        date,
        source=source,
        original_grid=result.grid,
        lesions={lesion.number: lesion for lesion in result.lesions},
        settings=result.settings,
        model=result.model,
        has_organ_mask=result.organ_mask is not None,
        enhancement=enhancement,
        get_result=get_result,
        phase_limitation=get_phase_limitation(result.values),
    )
    return reduce_visit(visit)


def _summarize_exam(series: DynamicSeries) -> tuple[Volume, Volume]:
    """Return the pre-contrast phase rescaled for registration, and peak enhancement in percent."""
    pre_contrast = downsample_image(series.phases[0])
    signal, grid = np.nan_to_num(pre_contrast.array.astype(np.float32)), pre_contrast.grid
    peak = signal.copy()
    for phase in series.phases[1:]:
        np.fmax(peak, downsample_image(phase).resample_to(grid).array, out=peak)
    enhancement = 100 * (peak - signal) / np.maximum(signal, compute_signal_floor(series))
    window = (0.0, float(np.percentile(signal[::2, ::2, ::2], MR_WINDOW_PERCENTILE)))
    rescaled = np.interp(signal, window, SOFT_TISSUE_HU)
    return Volume(rescaled.astype(np.int16), grid), Volume(
        np.minimum(enhancement, 1000).astype(np.int16), grid
    )
