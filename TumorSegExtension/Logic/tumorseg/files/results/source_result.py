"""The result that a segmentation file belongs to, so that measuring it again keeps its definitions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumorseg.files.manifest import RUN, read_manifest
from tumorseg.files.results.directory import ORGAN_MASK, read_run, restore_result
from tumorseg.files.results.inputs import Inputs, is_recorded_image
from tumorseg.files.results.segment_tags import read_tagged_lesions
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.volume import Volume
from tumorseg.measure.result import Result
from tumorseg.settings import Settings


def find_source_directory(segmentation_path: Path, segments: Sequence[Segment] = ()) -> Path | None:
    """Return the result directory that holds a segmentation of its lesions, or None.

    Args:
        segmentation_path: One of a result's segmentation files, or a copy saved beside them.
        segments: The file's segments. A copy is recognised by a segment with a lesion's name.
    """
    path = segmentation_path.resolve()
    for directory in path.parents[:2]:  # the DICOM SEG lies in a subdirectory
        files = read_manifest(directory).files
        if RUN in files and (directory / RUN).is_file() and path.name != ORGAN_MASK:
            names = {lesion["name"] for lesion in read_run(directory)["lesions"]}
            is_listed = path.relative_to(directory).as_posix() in files and path.name.startswith(
                "segmentation"
            )
            return directory if is_listed or any(segment.name in names for segment in segments) else None
    return None


def read_source_result(
    segmentation_path: Path, segments: Sequence[Segment], image: Volume | DynamicSeries, inputs: Inputs
) -> Result | None:
    """Restore the result that a segmentation belongs to.

    Args:
        segmentation_path: As for ``find_source_directory``.
        segments: All segments of that file.
        image: The image to measure.
        inputs: What the user gave. Typed phase and injection times stay if these name none.

    Returns:
        The result with ``segments`` as its masks. Without its directory, or on another image, only the
        lesions that the segments' tags describe; None if there are none.
    """
    directory = find_source_directory(segmentation_path, segments)
    if directory is None or not is_recorded_image(image, run := read_run(directory)):
        lesions = read_tagged_lesions(segmentation_path, image.grid)
        return Result(None, image, Settings(), lesions=lesions) if lesions else None
    if isinstance(image, DynamicSeries) and inputs.times_s is None and run["times_s"]:
        injection_s = run["injection_s"] if inputs.injection_s is None else inputs.injection_s
        if image.times_s is None or run["times_source"] == "given" or "injection_s" in run["inputs"]:
            image = replace(
                image, times_s=run["times_s"], injection_s=injection_s, times_source=run["times_source"]
            )
    return restore_result(directory, run, image, segments)
