"""The DICOM images that a result was computed on, as highdicom wants them for references."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pydicom

from tumorseg.errors import InputError
from tumorseg.files.dicom.pixels import read_voxels
from tumorseg.files.dicom.reading import find_images
from tumorseg.files.dicom.selection import select_named_series
from tumorseg.files.dicom.series import group_series
from tumorseg.files.dicom.slices import Slice, read_dataset, translate_parse_errors
from tumorseg.files.dicom.stacks import Stack
from tumorseg.files.images.patterns import Paths, expand_paths
from tumorseg.files.images.reading import may_be_dicom
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

VALUE_TOLERANCE = 0.01
REQUIRED_IF_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)
"""The standard asks for these even if empty, but anonymisers remove them."""


def find_source(image: Volume, source: Paths, series: str | None) -> Stack:
    """Find the DICOM slices that hold an image, in whichever axis order.

    Args:
        image: The image, or the first phase of an exam.
        source: The DICOM files, directories or zip archives that it was read from.
        series: Limits the search to these series.

    Returns:
        The slices and their grid.

    Raises:
        InputError: If no series has the geometry and values of ``image``, or its slice spacing varies.
    """
    paths = expand_paths(source)
    if not all(map(may_be_dicom, paths)):
        raise InputError(
            f"DICOM output refers to its source images, but {paths[0]} is not DICOM; give their folder."
        )
    all_series = group_series(find_images(paths).slices)
    for candidate in select_named_series(all_series, series) if series else all_series:
        stack = None
        with suppress(InputError):  # A damaged series is not the one that was read.
            stack = next((stack for stack in candidate.split_phases() if _holds_image(stack, image)), None)
        if stack and not stack.is_uniform:
            raise InputError(
                f"The slice spacing of {candidate.name} varies, so the segmentation has planes without a "
                "source image and cannot be written as DICOM; leave DICOM output out."
            )
        if stack:
            return stack
    raise InputError(
        f"No series in {paths[0]} has the geometry and values of the image that was segmented; "
        "give the DICOM folder that it was loaded from, and do not crop, filter or move it first."
    )


def read_source_datasets(slices: Sequence[Slice], grid: Grid) -> list[pydicom.Dataset]:
    """Read the headers of source slices, with the one geometry that highdicom copies into a segmentation.

    Args:
        slices: The slices that the segmentation refers to.
        grid: The grid of their stack.

    Returns:
        A header for each file. A multi-frame header keeps only these frames, so references to it must be
        numbered anew.

    Raises:
        InputError: If the slices are spread over several multi-frame files.
    """
    first = slices[0]
    paths = dict.fromkeys(image.path for image in slices)
    if first.frame is not None and len(paths) > 1:
        raise InputError(
            "DICOM output cannot refer to a volume that spans several multi-frame files; leave it out."
        )
    geometry = pydicom.Dataset()
    geometry.ImageOrientationPatient = first.values["ImageOrientationPatient"]
    geometry.PixelSpacing = first.values["PixelSpacing"]
    geometry.SpacingBetweenSlices = round(float(grid.steps_mm[0] @ first.normal), 6)
    geometry.SliceThickness = first.values.get("SliceThickness", geometry.SpacingBetweenSlices)
    datasets = []
    for path in paths:
        with translate_parse_errors(path):
            dataset = read_dataset(path)
            del dataset.PixelData
            for keyword in REQUIRED_IF_EMPTY:
                dataset.setdefault(keyword, "")
            if first.frame is None:
                dataset.update(geometry)
            else:
                _keep_frames(dataset, [image.frame or 0 for image in slices], geometry)
        datasets.append(dataset)
    return datasets


def _holds_image(stack: Stack, image: Volume) -> bool:
    """Geometry cannot tell phases or patients apart, so the middle slice's values must agree too."""
    slices, grid = stack
    if (
        sorted(grid.shape) != sorted(image.grid.shape)
        or not image.grid.contains(grid.compute_corners_ras()).all()
    ):
        return False
    if not stack.is_uniform:
        return True
    k = len(slices) // 2
    expected = image.sample_points(grid.crop(np.s_[k : k + 1, :, :]).compute_centres_ras(), order=0)
    return np.allclose(read_voxels([slices[k]], slices[k]), expected, atol=VALUE_TOLERANCE)


def _keep_frames(dataset: pydicom.Dataset, frames: Sequence[int], geometry: pydicom.Dataset) -> None:
    dataset.PerFrameFunctionalGroupsSequence = [dataset.PerFrameFunctionalGroupsSequence[n] for n in frames]
    dataset.NumberOfFrames = len(frames)
    shared, orientation = pydicom.Dataset(), pydicom.Dataset()
    orientation.ImageOrientationPatient = geometry.ImageOrientationPatient
    del geometry.ImageOrientationPatient
    shared.PlaneOrientationSequence, shared.PixelMeasuresSequence = [orientation], [geometry]
    dataset.SharedFunctionalGroupsSequence = [shared]
