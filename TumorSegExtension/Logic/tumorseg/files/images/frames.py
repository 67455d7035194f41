"""What every image reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tumorseg.files.images.phase_times import NO_TIMES, PhaseTimes
from tumorseg.imaging.volume import Volume


@dataclass(frozen=True, eq=False)
class Frames:
    """The contents of an image file or of DICOM series."""

    volumes: tuple[Volume, ...]
    """One for a 3D image; else its phases, or the layers of a segmentation."""
    times: PhaseTimes = NO_TIMES
    injection_s: float | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The key-value pairs of a NRRD or MetaImage header."""
    label_names: Mapping[int, str] = field(default_factory=dict)
    """The label table of a NIfTI file."""
