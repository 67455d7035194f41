"""The order and times of an exam's phases, as GE, Siemens and Philips record them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.dicom.slices import Slice, read_dataset, translate_parse_errors
from tumorseg.files.images.phase_times import PhaseTimes, are_times_plausible
from tumorseg.imaging.grid import Array

DAY_S = 86400.0
GE_DURATION_TAG = (0x0019, 0x5A, "GEMS_ACQU_01")
"""GE's private acquisition duration, in microseconds, of all temporal positions of a series together."""

Reading = Callable[[Slice], float | None]
Groups = Sequence[Sequence[Slice]]


class Timing(NamedTuple):
    order: list[int]
    times: PhaseTimes
    """From the first phase."""
    injection_s: float | None = None


def get_acquisition_time_s(image: Slice) -> float | None:
    """Return a slice's acquisition time in seconds, or None if its header has none."""
    return image.get_clock_s("FrameAcquisitionDateTime", "AcquisitionTime", "AcquisitionDateTime")


def _get_trigger_time_s(image: Slice) -> float | None:
    milliseconds = image.get_number("TriggerTime", "NominalCardiacTriggerDelayTime")
    return image.get_number("TemporalPositionTimeOffset") if milliseconds is None else milliseconds / 1000


def sort_by_phase(name: str, positions: Groups) -> list[list[Slice]]:
    """Sort the slices at each position by the first DICOM attribute that distinguishes them all.

    Args:
        name: What the error message calls the series.
        positions: The slices at each position; equally many at each.

    Returns:
        The slices at each position, in order of phase.

    Raises:
        InputError: If no attribute distinguishes them.
    """
    if len(positions[0]) == 1:
        return [list(images) for images in positions]
    keys: list[tuple[Reading, bool]] = [
        (lambda image: image.get_number("TemporalPositionIndex", "TemporalPositionIdentifier"), False),
        (get_acquisition_time_s, True),
        (_get_trigger_time_s, False),
        (lambda image: image.get_number("FrameAcquisitionNumber", "AcquisitionNumber"), False),
        (lambda image: image.get_clock_s("ContentTime"), True),
        (lambda image: image.get_number("InstanceNumber"), False),
        (lambda image: image.frame, False),
    ]
    for reading, is_clock in keys:
        values = np.array([[reading(image) for image in images] for images in positions], float)
        values = _unwrap_midnight(values, values[0, 0]) if is_clock else values
        if (np.diff(np.sort(values)) > 0).all():
            return [[images[n] for n in row] for images, row in zip(positions, values.argsort(), strict=True)]
    raise InputError(
        f"{name} has {len(positions[0])} images at each position and nothing that orders them; "
        "remove any copies, or save each phase as a file of its own."
    )


def determine_timing(phases: Groups) -> Timing:
    """Determine the order and times of an exam's phases from their headers.

    Acquisition times reorder the phases; other times count only if they follow the order given.

    Args:
        phases: The slices of each phase.

    Returns:
        The indices of ``phases`` in order of time, their times from the first, and the injection time.

    Raises:
        InputError: If a header time runs backwards through the post-contrast phases.
    """
    input_order = list(range(len(phases)))
    acquired = _get_start_times_s(phases, get_acquisition_time_s)
    triggered = np.array(
        [np.min(np.array([_get_trigger_time_s(image) for image in phase], float)) for phase in phases]
    )
    # GE and Philips may stamp every phase with the start of the run, and count on from it in TriggerTime.
    shared = (acquired[:, None] == acquired).sum(axis=1) > 1
    for source, clock in (
        ("AcquisitionTime", acquired),
        ("AcquisitionTime and TriggerTime", acquired + np.where(shared, triggered, 0)),
    ):
        order = np.argsort(clock).tolist()
        if are_times_plausible(clock[order].tolist()):
            return Timing(
                order,
                _create_phase_times(clock[order], source),
                _find_injection_s(
                    [phases[index] for index in order], clock[order], _read_bolus_s(phases, clock[order])
                ),
            )
    clocks = {"TriggerTime": triggered} | {
        tag: _get_start_times_s(phases, methodcaller("get_clock_s", tag))
        for tag in ("FrameReferenceDateTime", "ContentTime", "SeriesTime")
    }
    for tag, clock in clocks.items():
        if are_times_plausible(clock.tolist(), tag):
            return Timing(
                input_order, _create_phase_times(clock, tag), _find_injection_s(phases, clock, None)
            )
    for tag, clock in clocks.items():
        if len(clock) > 2 and are_times_plausible([clock[0], *clock[:0:-1]], tag):
            listed = ", ".join(f"{time_s - clock[0]:g}" for time_s in clock)
            raise InputError(
                f"By DICOM {tag}, the phases are at {listed} s; expected rising times. The post-contrast "
                "phases are in reverse order; give them in order of time (--series for DICOM series)."
            )
    return Timing(input_order, PhaseTimes(None, "the DICOM headers hold no usable phase times"))


def _get_start_times_s(phases: Groups, clock: Reading) -> Array:
    """Return each phase's earliest time; NaN if one of its slices has none."""
    readings = [np.array([clock(image) for image in phase], float) for phase in phases]
    return np.array([_unwrap_midnight(times_s, readings[0][0]).min() for times_s in readings])


def _unwrap_midnight(clock_s: Array, near_s: float) -> Array:
    """Times of day, each on the day that brings it nearest. Dates go unused: anonymisers flatten them."""
    return clock_s - DAY_S * np.round((clock_s - near_s) / DAY_S)


def _create_phase_times(clock_s: Array, attribute: str) -> PhaseTimes:
    return PhaseTimes(tuple(np.round(clock_s - clock_s[0], 6).tolist()), f"DICOM {attribute}")


def _read_bolus_s(phases: Groups, clock_s: Array) -> float | None:
    """Return the recorded start of the bolus, if it lies between the first two phases."""
    recorded = np.array([phase[0].get_clock_s("ContrastBolusStartTime") for phase in phases], float)
    since_s = _unwrap_midnight(recorded, clock_s[0]) - clock_s[0]
    return next((round(float(time), 6) for time in since_s if 0 <= time < clock_s[1] - clock_s[0]), None)


def _find_injection_s(phases: Groups, clock_s: Array, bolus_s: float | None) -> float | None:
    """Return the injection time from the first phase: ``bolus_s``, except for GE, which is timed as by UCSF.

    There a phase's time is the middle of its acquisition, and without a recorded bolus the injection is the
    start of the first post-contrast acquisition.
    """
    if len(phases) < 3:
        return bolus_s
    path = phases[1][0].path
    with translate_parse_errors(path):
        dataset = read_dataset(path)
        if not str(dataset.get("Manufacturer", "")).upper().startswith("GE"):
            return bolus_s
        duration_s = float(clock_s[2] - clock_s[1])
        with suppress(KeyError, TypeError, ValueError):  # anonymisers remove private attributes
            total_s = float(dataset.get_private_item(*GE_DURATION_TAG).value) / 1e6
            if total_s > 0:
                duration_s = min(duration_s, total_s / int(dataset.get("NumberOfTemporalPositions") or 1))
    start_s = float(clock_s[1] - clock_s[0]) if bolus_s is None else bolus_s
    return round(start_s - duration_s / 2, 3)
