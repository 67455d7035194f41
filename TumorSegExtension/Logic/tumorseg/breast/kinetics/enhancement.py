"""Relative enhancement and the kinetic maps of eq. 8-12."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tumorseg.breast.settings import BreastSettings
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.table import Column

FLOOR_FRACTION = 0.05
"""Eq. 8 divides by no less than this share of the pre-contrast image's 99th percentile."""
SAMPLE_VOXELS_PER_AXIS = 48
NEGATIVE_FRACTION = 0.2
"""Magnitude images are not negative; with this share of negative voxels one was normalised or subtracted."""

PEAK = Column("peak_enhancement", "", "Highest relative enhancement over the phases, as a fraction (PE)")
TIME_TO_PEAK = Column("time_to_peak", "s", "Time from the start of enhancement to its peak (TTP)")
WASH_IN = Column("wash_in_slope", "1/s", "Peak enhancement over the time to peak (WIS)")
WASH_OUT = Column("wash_out_slope", "1/s", "Slope from the peak to the last phase; 0 or negative (WOS)")
SUBTRACTION = Column("subtraction", "", "Early phase less the pre-contrast phase, in the scanner's units")
SER = Column("ser", "", "Signal enhancement ratio, early over late subtraction; 0 where the late one is 0")
MIP = Column("mip", "", "Maximum of the subtraction across the slices")


def create_enhancement_column(phase: int) -> Column:
    """Return the name, unit and meaning of the eq. 8 map of post-contrast ``phase``, from 1."""
    return Column(
        f"enhancement_{phase}", "", f"Relative enhancement at post-contrast phase {phase}, as a fraction"
    )


def describe_map(name: str) -> Column:
    """Return the unit and meaning of the kinetic map called ``name``."""
    named = {column.name: column for column in (PEAK, TIME_TO_PEAK, WASH_IN, WASH_OUT, SUBTRACTION, SER, MIP)}
    return named.get(name) or create_enhancement_column(int(name.rpartition("_")[2]))


def subsample_volume(phase: Volume, per_axis: int = SAMPLE_VOXELS_PER_AXIS) -> Volume:
    """Return an even sample of at most ``per_axis`` voxels along each axis, the same in any axis order."""
    canonical = phase.reorient_to_canonical()
    return canonical.crop(tuple(slice(None, None, -(-n // per_axis)) for n in canonical.grid.shape))


def compute_signal_floor(series: DynamicSeries) -> float:
    """Compute the minimum divisor of eq. 8. The paper has none, but air has almost no signal.

    Args:
        series: The exam.

    Returns:
        ``FLOOR_FRACTION`` of the pre-contrast phase's 99th percentile, in the scanner's units.

    Raises:
        InputError: If the first phase is no magnitude image.
    """
    values = subsample_volume(series.phases[0]).array
    positive = values[(values > 0) & np.isfinite(values)]
    if not positive.size:
        raise InputError(
            "The first phase holds no positive signal; the pre-contrast image is needed, not a subtraction."
        )
    floor = FLOOR_FRACTION * float(np.percentile(positive, 99))
    if np.mean(values < -floor) > NEGATIVE_FRACTION:
        raise InputError(
            "Much of the first phase is negative, so it was normalised or subtracted and relative "
            "enhancement cannot be computed. Give the phases in the scanner's own units."
        )
    return floor


def compute_enhancement(signal: Array, floor: float) -> Array:
    """Compute the relative enhancement of eq. 8.

    Args:
        signal: (1 + phases, ...) floating-point signal, pre-contrast first.
        floor: The minimum divisor of eq. 8, from ``compute_signal_floor``.

    Returns:
        (phases, ...) enhancement as a fraction.
    """
    relative = signal[1:] - signal[0]
    relative /= np.maximum(signal[0], floor)
    return relative


@dataclass(frozen=True, eq=False)
class Kinetics:
    """Per voxel. Without phase times only the peak and its phase exist."""

    peak: Array
    group: Array
    """The post-contrast phase of the peak, from 1; the first of equal ones."""
    time_to_peak_s: Array | None = None
    wash_in_per_s: Array | None = None
    wash_out_per_s: Array | None = None


def compute_kinetics(
    relative: Array | Sequence[Array], elapsed_s: Array | None, out: Sequence[Array] = ()
) -> Kinetics:
    """Compute peak enhancement, time to peak and the wash-in and wash-out slopes (eq. 9-12).

    Args:
        relative: (phases, ...) relative enhancement.
        elapsed_s: (phases,) seconds since t0; with None, only the peak and its phase are computed.
        out: Arrays to write PE and, with times, TTP, WIS and WOS into.

    Returns:
        Arrays with the shape of one phase.
    """
    peak, *timed = out or [np.empty_like(relative[0]) for _ in range(1 if elapsed_s is None else 4)]
    group = np.ones(peak.shape, np.min_scalar_type(len(relative)))
    highest = relative[0]
    for number, phase in enumerate(relative[1:], 2):
        np.maximum(group, (phase > highest).view(np.uint8) * group.dtype.type(number), out=group)
        highest = np.maximum(highest, phase, out=peak)
    if elapsed_s is None:
        return Kinetics(peak, group)
    time_to_peak, wash_in, wash_out = timed
    times = np.array([0, *elapsed_s], peak.dtype)
    times.take(group, mode="clip", out=time_to_peak)
    remaining = np.subtract(times[-1], time_to_peak, out=wash_in)
    remaining += np.finfo(peak.dtype).tiny  # where the peak is last, 0 over 0 is to be 0
    np.subtract(relative[-1], peak, out=wash_out)
    wash_out /= remaining
    np.divide(peak, time_to_peak, out=wash_in)
    return Kinetics(peak, group, time_to_peak, wash_in, wash_out)


def select_early_and_late_phases(series: DynamicSeries, settings: BreastSettings) -> tuple[int, int] | None:
    """Select the two different phases nearest to the early and late times of FTV and SER.

    Args:
        series: The exam.
        settings: Supplies ``ftv_early_s`` and ``ftv_late_s``.

    Returns:
        Their indices in ``series.phases``; None if only unknown times could tell.
    """
    if len(series.phases) == 3:
        return 1, 2
    elapsed = series.compute_elapsed_s()
    if elapsed is None:
        return None
    early = int(np.abs(elapsed[:-1] - settings.ftv_early_s).argmin()) + 1
    return early, early + 1 + int(np.abs(elapsed[early:] - settings.ftv_late_s).argmin())
