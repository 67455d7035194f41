"""A dynamic contrast-enhanced exam: one pre-contrast phase, then the post-contrast phases in order."""

from dataclasses import dataclass

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume

LONG_WAIT_S = 300.0
"""A first gap longer than this, and over twice the next, was mostly spent waiting for the injection."""
EXAM_S = (30.0, 3 * 3600.0)
"""Times that span less or more than this are in another unit."""


@dataclass(frozen=True, eq=False)
class DynamicSeries:
    """Phases may lie on different grids; results lie on the first one's."""

    phases: tuple[Volume, ...]
    times_s: tuple[float, ...] | None = None
    """One per phase, on any clock; None if unknown. Times are never invented."""
    injection_s: float | None = None
    """On the same clock."""
    times_source: str = "given"
    """Where the times came from, in words for the user."""
    source: ImageSource | None = None
    """Set by the DICOM readers."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "phases", tuple(self.phases))
        if len(self.phases) < 3:
            raise InputError(
                f"The exam has {len(self.phases)} phase{'' if len(self.phases) == 1 else 's'}; "
                "a pre-contrast phase and at least two post-contrast phases are needed."
            )
        if self.times_s is None:
            object.__setattr__(self, "times_source", "unknown")
            if self.injection_s is not None:
                raise InputError("An injection time was given without phase times; give those too.")
            return
        times = tuple(float(time) for time in self.times_s)
        object.__setattr__(self, "times_s", times)
        formatted_times = ", ".join(f"{time:g}" for time in times)
        if len(times) != len(self.phases):
            raise InputError(
                f"There are {len(self.phases)} phases but {len(times)} times; give one per phase."
            )
        if not (np.isfinite(times).all() and (np.diff(times) > 0).all()):
            raise InputError(
                f"The phase times are {formatted_times} s; they must increase from phase to phase."
            )
        if not EXAM_S[0] <= times[-1] - times[0] <= EXAM_S[1]:
            raise InputError(
                f"The phase times are {formatted_times} s, but an exam lasts from 30 seconds to 3 hours. "
                "Give the times in seconds, not minutes or milliseconds."
            )
        if self.injection_s is not None and not -np.inf < self.injection_s < times[1]:
            raise InputError(
                f"The injection time is {self.injection_s:g} s and the phase times are {formatted_times} s; "
                "the injection must come before the first post-contrast phase, on the same clock."
            )

    @property
    def grid(self) -> Grid:
        return self.phases[0].grid

    def get_enhancement_start(self) -> tuple[float, str] | None:
        """Return the breast paper's t0 in seconds and the rule that gave it; None without times."""
        if self.times_s is None:
            return None
        if self.injection_s is not None:
            return float(self.injection_s), "injection time"
        pre, first, second = self.times_s[:3]
        if first - pre > max(LONG_WAIT_S, 2 * (second - first)):
            return 2 * first - second, "one interval before the first post-contrast phase, after a long wait"
        return pre, "pre-contrast time"

    def compute_elapsed_s(self) -> Array | None:
        """Return the seconds from t0 to each post-contrast phase; None without times."""
        start = self.get_enhancement_start()
        return None if start is None else np.array(self.times_s)[1:] - start[0]

    def resample_phases(self, grid: Grid) -> Array:
        """Resample all phases linearly onto one grid.

        Args:
            grid: The target grid, usually a crop around a lesion.

        Returns:
            (phase, k, j, i) float32 signal.

        Raises:
            InputError: If a resampled value is not finite.
        """
        crops = [
            phase.resample_to(grid).require_finite_values(f"Phase {index}")
            for index, phase in enumerate(self.phases)
        ]
        return np.stack([crop.array for crop in crops])
