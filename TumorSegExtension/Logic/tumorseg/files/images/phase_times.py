"""Phase times as Slicer keeps them, in a scene and in its files. Times are never invented."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isfinite
from typing import NamedTuple

from tumorseg.imaging.series import EXAM_S

SECONDS_PER_UNIT = {"ms": 0.001, "msec": 0.001, "s": 1.0, "sec": 1.0, "seconds": 1.0, "min": 60.0}
TIME_TAGS = ("acquisitiontime", "seriestime", "contenttime", "triggertime", "deltastarttime", "time")
"""What Slicer's DICOM importer may order frames by and is a time. Echo and repetition times are not."""
MIN_INTERVAL_S = 0.5
"""No scanner acquires the phases of a contrast exam faster; closer labels are not phase times."""
WRITTEN_TIME_TAGS, MIN_WRITTEN_INTERVAL_S = ("contenttime", "seriestime"), 10.0
"""Such times that are closer tell when the files were written, not when the scan was made."""


class PhaseTimes(NamedTuple):
    times_s: tuple[float, ...] | None
    source: str
    """Where they came from, or why there are none, in words for the user."""


NO_TIMES = PhaseTimes(None, "the files record no phase times")


def are_times_plausible(times_s: Sequence[float], tag: str = "") -> bool:
    """Return whether ``times_s``, read from the DICOM attribute ``tag``, can be an exam's times in order."""
    min_interval_s = MIN_WRITTEN_INTERVAL_S if tag.strip().casefold() in WRITTEN_TIME_TAGS else MIN_INTERVAL_S
    return (
        len(times_s) > 1
        and all(map(isfinite, times_s))
        and all(later - earlier >= min_interval_s for earlier, later in pairwise(times_s))
        and EXAM_S[0] <= times_s[-1] - times_s[0] <= EXAM_S[1]
    )


def parse_slicer_times(
    count: int,
    attributes: Mapping[str, str | None],
    *,
    index_values: Sequence[str] = (),
    index_name: str = "",
    index_unit: str = "",
) -> PhaseTimes:
    """Parse the frame times of a Slicer sequence or multivolume.

    The ``MultiVolume.*`` attributes take precedence. A sequence's index is used only if it is a time with a
    unit and does not just number the frames, since every new sequence declares "time" in "s".

    Args:
        count: The number of frames.
        attributes: The node's attributes, or the fields of its file's header.
        index_values: A sequence's index value for each frame.
        index_name: The name of that index.
        index_unit: Its unit.

    Returns:
        The times in seconds with their source, or the reason that there are none.
    """
    if labels := attributes.get("MultiVolume.FrameLabels"):
        tag = attributes.get("MultiVolume.FrameIdentifyingDICOMTagName") or "an unnamed quantity"
        unit = attributes.get("MultiVolume.FrameIdentifyingDICOMTagUnits") or ""
        if tag.casefold() not in TIME_TAGS:
            return PhaseTimes(None, f"the frames are labelled by {tag}, which is not a phase time")
        return _parse_times(count, labels.split(","), unit, tag, f"the frame labels ({tag})")
    if not index_values or index_name.strip().casefold() not in TIME_TAGS:
        return PhaseTimes(None, "the frames are not indexed by time")
    return _parse_times(count, index_values, index_unit, index_name, "the sequence's index values")


def _parse_times(count: int, labels: Sequence[str], unit: str, tag: str, source: str) -> PhaseTimes:
    try:
        values = [float(label) for label in labels]
    except ValueError:
        return PhaseTimes(None, f"{source} are not numbers")
    if len(values) != count:
        return PhaseTimes(None, f"{source} list {len(values)} values for {count} frames")
    scale = SECONDS_PER_UNIT.get(unit.strip().casefold())
    if scale != SECONDS_PER_UNIT["min"] and all(b - a == 1 for a, b in pairwise(values)):
        return PhaseTimes(None, f"{source} are frame numbers")
    if scale is None:
        return PhaseTimes(None, f"{source} have no unit of time")
    times_s = tuple(value * scale for value in values)
    if not are_times_plausible(times_s, tag):
        return PhaseTimes(None, f"{source} do not rise as the times of a contrast exam do")
    return PhaseTimes(times_s, source)
