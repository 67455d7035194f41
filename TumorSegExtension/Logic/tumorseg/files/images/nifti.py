"""NIfTI-1, NIfTI-2 and Analyze files. nibabel parses the header and writes the files.

The voxels are streamed here: nibabel holds two copies of a compressed file, and stops reading before the
gzip checksum.
"""

import gzip
import re
import zlib
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header, Nifti1Image, data_type_codes
from nibabel.nifti2 import Nifti2Header

from tumorseg.errors import InputError
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.limits import check_extent, check_file_size, create_corrupt_file_error
from tumorseg.files.images.phase_times import NO_TIMES, PhaseTimes, are_times_plausible
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.itk import LPS_TO_RAS
from tumorseg.imaging.volume import Volume

type Header = Any
"""A ``Nifti1Header`` or ``Nifti2Header``. An Analyze header has the layout of the former."""

SINGLE_FILE_MAGICS, PAIR_MAGICS = (b"n+1", b"n+2"), (b"ni1", b"ni2")
EXTENSION_FLAG_BYTES = 4
MAX_HEADER_BYTES = 1 << 18
"""With its extensions. Longer extensions are skipped."""
LABEL_TABLE_ENTRY = re.compile(rb'<Label Key="(\d{1,5})"[^<>]*>\s*(?:<!\[CDATA\[)?([^<>\]]*)')
"""In the XML header extension of Caret, which TotalSegmentator writes."""
SPACE_BITS, MM_PER_UNIT = 0x07, {1: 1000.0, 3: 0.001}
TIME_BITS, SECONDS_PER_UNIT = 0x38, {8: 1.0, 16: 0.001}
SCANNER_CODE = 1
MIN_TIME_STEP_S = 10.0
"""Converters write 1 or the repetition time as the time step; a step this long is neither."""
SHEAR_COSINE = 1e-4
CHUNK_BYTES = 1 << 22


def read_nifti(path: Path, header_path: Path, data_path: Path) -> Frames:
    """Read each 3D frame of a NIfTI or Analyze image.

    Args:
        path: The file that the user named, for error messages.
        header_path: The ``.hdr`` file of a pair; otherwise ``path``.
        data_path: The ``.img`` file of a pair; otherwise ``path``.

    Returns:
        The frames, scaled by ``scl_slope`` and ``scl_inter``, with their times and label names if stated.

    Raises:
        InputError: If the file is damaged, exceeds a limit or is not a scalar image.
    """
    try:
        with _open_file(header_path) as stream:
            header_bytes = stream.read(MAX_HEADER_BYTES)
        header = _parse_header(path, header_bytes, is_pair=header_path != data_path)
        sizes = [*map(int, header["dim"][1 : header["dim"][0] + 1]), 1, 1]
        grids, frame_count = _compute_grids(path, header, (sizes[2], sizes[1], sizes[0])), prod(sizes[3:])
        check_extent(path, grids[0], frame_count)
        data_bytes = prod(sizes) * header.get_data_dtype().itemsize
        check_file_size(path, data_bytes, data_path.stat().st_size, compressed=_is_gzip(data_path))
        offset = int(header["vox_offset"])
        if header_path == data_path:
            offset = offset or header.sizeof_hdr + EXTENSION_FLAG_BYTES  # Some writers leave it at 0.
            header_bytes = header_bytes[:offset]
        with _open_file(data_path) as stream:
            stream.seek(offset)
            voxels = _read_voxels(stream, header, prod(sizes)).reshape(frame_count, *grids[0].shape)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise create_corrupt_file_error(path, error) from None
    label_table = LABEL_TABLE_ENTRY.findall(header_bytes)
    return Frames(
        tuple(Volume(frame, grids[0], header_grids=grids if len(grids) > 1 else ()) for frame in voxels),
        _get_phase_times(header, frame_count),
        label_names={int(label): name.decode(errors="replace").strip() for label, name in label_table},
    )


def write_nifti(volume: Volume, path: Path) -> None:
    """Write ``volume`` as NIfTI-1, compressed if ``path`` ends in ``.gz``. Sheared axes get no qform."""
    array = volume.array.view(np.uint8) if volume.array.dtype == bool else volume.array
    affine = volume.grid.ijk_to_ras
    image = Nifti1Image(array.T, affine, dtype=array.dtype)
    image.set_sform(affine, SCANNER_CODE)
    image.set_qform(affine, 0 if _is_sheared(affine) else SCANNER_CODE)
    image.header.set_xyzt_units("mm")
    # No name or time in the gzip header, so that equal images give equal files.
    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 1, file, mtime=0) if _is_gzip(path) else file as stream,
    ):
        image.to_stream(stream)


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open_file(path: Path) -> BufferedIOBase:
    return gzip.open(path) if _is_gzip(path) else path.open("rb")


def _parse_header(path: Path, content: bytes, *, is_pair: bool) -> Header:
    """nibabel's checks are off: they replace an invalid spacing with 1 mm."""
    header_class = Nifti2Header if Nifti2Header.may_contain_header(content) else Nifti1Header
    if len(content) < header_class.sizeof_hdr:
        raise create_corrupt_file_error(path, "it ends within its header")
    byte_order = "<" if int.from_bytes(content[:4], "little") == header_class.sizeof_hdr else ">"
    header: Header = header_class(content[: header_class.sizeof_hdr], byte_order, check=False)
    magic = header["magic"].item()
    if header["sizeof_hdr"] != header_class.sizeof_hdr or not (is_pair or magic in SINGLE_FILE_MAGICS):
        raise InputError(f"{path} has no NIfTI or Analyze header; save the image as NIfTI, NRRD or MHA.")
    if magic not in SINGLE_FILE_MAGICS + PAIR_MAGICS:  # Analyze has other fields at these offsets.
        header["qform_code"] = header["sform_code"] = header["xyzt_units"] = 0
    rank, offset = header["dim"][0], header["vox_offset"]
    if not 2 <= rank <= 7 or header["dim"][1 : rank + 1].min() < 1:
        raise create_corrupt_file_error(path, f"its header gives the dimensions {header['dim'].tolist()}")
    if not (offset == 0 or (0 if is_pair else header_class.sizeof_hdr) <= offset < 2**31):
        raise create_corrupt_file_error(path, f"its header puts the voxels at byte {offset:g}")
    if np.count_nonzero(header["dim"][4 : rank + 1] > 1) > 1:
        raise InputError(
            f"{path} has more than four dimensions ({header['dim'][1 : rank + 1].tolist()}); "
            "a 3D image or its phases are needed."
        )
    datatype = int(header["datatype"])
    if datatype not in data_type_codes.value_set() or header.get_data_dtype().kind not in "iuf":
        raise InputError(
            f"{path} has the NIfTI datatype {datatype}, such as colours or complex numbers; expected an "
            "integer or floating-point type. Convert the image to a scalar volume."
        )
    return header


def _compute_grids(path: Path, header: Header, shape: tuple[int, ...]) -> tuple[Grid, ...]:
    """The grid to use, and then the other one if the qform and the sform differ.

    The choice is ITK's, so that markups placed in Slicer fit: the sform, unless it leads to another space
    than the scanner's and there is a qform. Unlike in ITK, an sform keeps its own spacing and shear.
    """
    spacing = header["pixdim"][1:4].astype(float)
    is_valid = np.isfinite(spacing) & (spacing != 0)
    has_spacing = (is_valid | (np.array(shape[::-1]) == 1)).all()
    spacing = np.where(is_valid, np.abs(spacing), 1.0)
    affines = []
    sform = header.get_sform()
    if header["sform_code"] > 0 and np.isfinite(sform).all() and np.linalg.det(sform):
        lengths = np.linalg.norm(sform[:3, :3], axis=0)
        if np.allclose(lengths, spacing, rtol=1e-5, atol=0):  # the same geometry, rounded as in Slicer
            sform[:3, :3] *= spacing / lengths
        affines.append(sform)
    if header["qform_code"] > 0 and has_spacing:
        prefer_sform = affines and (header["sform_code"] == SCANNER_CODE or _is_sheared(sform))
        affines.insert(1 if prefer_sform else 0, _compute_qform(header, spacing))
    if not affines and not has_spacing:
        raise create_corrupt_file_error(
            path, f"its header gives the spacing {header['pixdim'][1:4].tolist()}"
        )
    unit_mm = MM_PER_UNIT.get(int(header["xyzt_units"]) & SPACE_BITS, 1.0)
    grids = tuple(
        Grid(shape, np.diag([unit_mm] * 3 + [1]) @ affine)
        for affine in affines or [np.diag([*spacing * LPS_TO_RAS, 1])]
    )
    return grids[:1] if grids[0].matches(grids[-1]) else grids


def _compute_qform(header: Header, spacing: Array) -> Array:
    """nibabel raises on a qfac of 0 and on a rounded quaternion. The standard's own library accepts both."""
    repaired = header.copy()
    repaired["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, *spacing
    keys = "quatern_b", "quatern_c", "quatern_d"
    length = max(1.0, float(np.linalg.norm([header[key] for key in keys])))
    for key in keys:
        repaired[key] = header[key] / length
    return repaired.get_qform()


def _is_sheared(affine: Array) -> bool:
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return bool(np.abs(np.triu(directions.T @ directions, 1)).max() > SHEAR_COSINE)


def _read_voxels(stream: BufferedIOBase, header: Header, voxel_count: int) -> Array:
    dtype = header.get_data_dtype()
    slope, intercept = (np.nan_to_num(header[key], posinf=0, neginf=0) for key in ("scl_slope", "scl_inter"))
    is_scaled = slope != 0 and (slope, intercept) != (1, 0)
    voxels = np.empty(voxel_count, np.float32 if is_scaled else dtype.newbyteorder("="))
    chunk_size = CHUNK_BYTES // dtype.itemsize
    for start in range(0, voxel_count, chunk_size):
        chunk = voxels[start : start + chunk_size]
        content = stream.read(chunk.size * dtype.itemsize)
        if len(content) < chunk.size * dtype.itemsize:
            raise EOFError("it ends before its last voxel")
        stored = np.frombuffer(content, dtype)
        chunk[:] = stored * slope + intercept if is_scaled else stored
    stream.read(1)  # at the end of its stream, gzip verifies the checksum
    return voxels


def _get_phase_times(header: Header, frame_count: int) -> PhaseTimes:
    step_s = float(header["pixdim"][4]) * SECONDS_PER_UNIT.get(int(header["xyzt_units"]) & TIME_BITS, 0.0)
    times_s = tuple(step_s * index for index in range(frame_count))
    if header["dim"][4] == frame_count and step_s >= MIN_TIME_STEP_S and are_times_plausible(times_s):
        return PhaseTimes(times_s, "the NIfTI header's time step")
    return NO_TIMES
