"""The pixel values of slices, decoded one at a time so that a volume is held only once."""

import re
import struct
from collections.abc import Iterator, Sequence
from math import ceil, floor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels.utils import iter_pixels

from tumorseg.errors import InputError
from tumorseg.files.dicom.slices import (
    PHILIPS_SCALE,
    DicomPath,
    Slice,
    get_file_size,
    read_dataset,
    translate_parse_errors,
)
from tumorseg.files.dicom.stacks import Stack, group_by
from tumorseg.files.images.limits import check_file_size
from tumorseg.imaging.grid import Array
from tumorseg.imaging.volume import Volume

PIXEL_MODULE = (
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
)
START_OF_JPEG_FRAME = re.compile(rb"\xff[\xc0-\xc3]\x00\x0b[\x02-\x10](.{4})\x01", re.DOTALL)
"""Marker, length, bits a sample, rows and columns, and one component."""
END_OF_JPEG = b"\xff\xd9"
SUPPORTED_SYNTAXES = {
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *uid.JPEG2000TransferSyntaxes,
    uid.RLELossless,
}


def read_stack(stack: Stack, reference: Slice) -> Volume:
    """Read one volume, interpolating linearly between slices where their spacing varies.

    Args:
        stack: The slices and their grid.
        reference: As for ``read_voxels``.

    Returns:
        The volume on ``stack.grid``.
    """
    voxels = read_voxels(stack.slices, reference)
    if stack.is_uniform:
        return Volume(voxels, stack.grid)
    resampled = np.empty(stack.grid.shape, np.float32)
    indices = np.interp(np.arange(len(resampled)), stack.slice_indices.round(2), np.arange(len(voxels)))
    for plane, index in zip(resampled, indices, strict=True):
        plane[:] = (1 - index % 1) * voxels[floor(index)] + index % 1 * voxels[ceil(index)]
    return Volume(resampled, stack.grid)


def read_voxels(slices: Sequence[Slice], reference: Slice) -> Array:
    """Decode and rescale slices, so that a CT is in HU.

    Args:
        slices: Slices of one shape.
        reference: A slice of the exam's first phase, to whose intensity scale the others are converted.

    Returns:
        (slice, row, column): int16 if that holds the values exactly, else float32.

    Raises:
        InputError: If a file is damaged or its compression is not supported.
    """
    voxels: Array = np.empty((len(slices), *slices[0].shape), np.int16)
    for k, pixels in iterate_stored_pixels(slices):
        gain = compute_philips_gain(reference, slices[k])
        slope = slices[k].get_number("RescaleSlope") or 1
        intercept = slices[k].get_number("RescaleIntercept") or 0
        values = pixels * np.float32(slope * gain) + np.float32(intercept * gain)
        if voxels.dtype == np.int16 and not _fits_int16(values):
            voxels = voxels.astype(np.float32) if k else np.empty(voxels.shape, np.float32)
        voxels[k] = values
    return voxels


def iterate_stored_pixels(slices: Sequence[Slice]) -> Iterator[tuple[int, Array]]:
    """Yield the index of each slice and its (row, column) pixels as stored. Each file is opened once."""
    for indices in group_by(range(len(slices)), lambda index: slices[index].path):
        path = slices[indices[0]].path
        planes = _decode_frames(path, [slices[index].frame or 0 for index in indices])
        for index in indices:
            with translate_parse_errors(path):
                plane = next(planes).reshape(slices[index].shape)
            yield index, plane


def _decode_frames(path: DicomPath, frames: Sequence[int]) -> Iterator[Array]:
    dataset = read_dataset(path)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax not in SUPPORTED_SYNTAXES:
        raise InputError(
            f"{path} is compressed as {syntax.name}, which is not supported; export it uncompressed."
        )
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if not syntax.is_compressed:
        declared_bytes = frame_count * dataset.Rows * dataset.Columns * dataset.BitsAllocated // 8
        check_file_size(path, declared_bytes, get_file_size(path), compressed=syntax.is_deflated)
    if syntax in uid.JPEGTransferSyntaxes:
        for frame in frames:
            yield _decode_jpeg(dataset, get_frame(dataset.PixelData, frame, number_of_frames=frame_count))
    elif dataset.BitsAllocated == 1 and not syntax.is_compressed:
        # pydicom 3.0 misreads frames that do not start on a byte.
        packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
        for frame in frames:
            start, skipped = divmod(frame * size, 8)
            yield np.unpackbits(packed[start : start + size // 8 + 2], bitorder="little")[skipped:][:size]
    else:
        can_stream = frame_count > 1 and not syntax.is_deflated
        yield from iter_pixels(
            path if can_stream and isinstance(path, Path) else dataset, indices=frames, raw=True
        )


def _decode_jpeg(dataset: pydicom.Dataset, encoded: bytes) -> Array:
    """pydicom's decoder for lossless and 12-bit JPEG is under the GPL, so SimpleITK's GDCM does it.

    GDCM reads only files, and rescales what it reads; it is given a file with nothing but the pixels.
    """
    if END_OF_JPEG not in encoded[-16:]:
        raise EOFError("its compressed pixels end early")
    start = START_OF_JPEG_FRAME.search(encoded)  # GDCM crashes on a precision over 16 bits
    if not start or start[1] != struct.pack(">HH", dataset.Rows, dataset.Columns):
        raise ValueError("its compressed pixels do not match its header")
    pixel_dataset = pydicom.Dataset()
    for keyword in PIXEL_MODULE:
        pixel_dataset.add(dataset[keyword])
    pixel_dataset.SOPClassUID, pixel_dataset.SOPInstanceUID = (
        uid.SecondaryCaptureImageStorage,
        uid.generate_uid(),
    )
    pixel_dataset.PhotometricInterpretation = "MONOCHROME2"
    pixel_dataset.add_new("PixelData", "OB", encapsulate([encoded]))
    pixel_dataset.ensure_file_meta()
    pixel_dataset.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with TemporaryDirectory() as directory:
        path = Path(directory, "frame.dcm")
        pixel_dataset.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))


def compute_philips_gain(reference: Slice, image: Slice) -> float:
    """Return the factor that converts the rescaled values of ``image`` to the scale of ``reference``.

    Philips scales each series anew: rescaled value = true signal x rescale slope x a private slope. The
    factor is 1 if either slice lacks that slope.
    """
    reference_scale, scale = (
        (header.get_number(PHILIPS_SCALE) or 0) * (header.get_number("RescaleSlope") or 1)
        for header in (reference, image)
    )
    return reference_scale / scale if reference_scale and scale else 1.0


def _fits_int16(values: Array) -> bool:
    return bool(np.abs(values).max() <= np.iinfo(np.int16).max and (values == np.rint(values)).all())
