"""NRRD and MetaImage files, whose headers are text. SimpleITK reads and writes them."""

import re
from collections.abc import Mapping
from math import prod
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumorseg.errors import InputError
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.limits import check_extent, check_file_size, create_corrupt_file_error
from tumorseg.files.images.phase_times import PhaseTimes, parse_slicer_times
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.itk import get_sitk_grid, get_voxel_view, to_sitk
from tumorseg.imaging.volume import Volume

NRRD, META = "NrrdImageIO", "MetaImageIO"
MAX_HEADER_BYTES = 1 << 20
META_RANKS = ("2", "3", "4")
SPACING_FIELDS = ("spacedirections", "spacings", "elementspacing", "elementsize")
MM_PER_UNIT = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "micron": 0.001}
MM_PER_UNIT |= {"millimeter": 1.0, "millimetre": 1.0, "centimeter": 10.0, "centimetre": 10.0}


def read_with_itk(path: Path, image_io: str) -> Frames:
    """Read each 3D frame of a NRRD or MetaImage file.

    Args:
        path: The file, or its detached header.
        image_io: ``NRRD`` or ``META``.

    Returns:
        The frames, on a grid in millimetres, with their times and the header's key-value pairs.

    Raises:
        InputError: If the file is damaged, exceeds a limit, has no spacing or is not a scalar image.
    """
    try:
        return _read_frames(path, image_io)
    except RuntimeError as error:
        if "allocate" in str(error) or "bad_alloc" in str(error):
            raise MemoryError from None
        raise create_corrupt_file_error(path, _get_cause(error)) from None


def write_with_itk(volume: Volume, path: Path, image_io: str, metadata: Mapping[str, str]) -> None:
    """Write ``volume`` compressed, as ``NRRD`` or ``META``, with ``metadata`` in its header.

    Raises:
        OSError: If ``path`` cannot be written.
    """
    image = to_sitk(volume)
    for key, value in metadata.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1, imageIO=image_io)
    except RuntimeError as error:
        raise OSError(f"{path} could not be written: {_get_cause(error)}") from None


def find_detached_data(path: Path, image_io: str) -> Path:
    """Return the data file that the ``NRRD`` or ``META`` header ``path`` names; ``path`` if it names none."""
    return _get_data_path(path, _parse_fields(path, image_io)[0])


def _get_data_path(path: Path, fields: Mapping[str, str]) -> Path:
    name = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
    if name.startswith("LIST") or "%" in name:
        raise InputError(f"{path} spreads its voxels over many files; save the image as one file.")
    return path if name.upper() == "LOCAL" else path.parent / name


def _read_frames(path: Path, image_io: str) -> Frames:
    fields, header_bytes = _parse_fields(path, image_io)
    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    component_count = reader.GetNumberOfComponents()
    pixel_type = sitk.GetPixelIDValueAsString(reader.GetPixelID())
    if "complex" in pixel_type or re.search("color|matrix", fields.get("kinds", "")):
        raise InputError(
            f"{path} holds colours, tensors or complex numbers; one real value a voxel is needed."
        )
    if reader.GetDimension() + (component_count > 1) > 4:
        raise InputError(f"{path} has more than four dimensions; a 3D image or its phases are needed.")
    grid = _convert_to_millimetres(path, get_sitk_grid(reader), fields)
    frame_count = prod(reader.GetSize()[3:]) * component_count
    check_extent(path, grid, frame_count)
    voxel_bytes = int(re.findall(r"\d+", pixel_type)[0]) // 8  # as in "16-bit signed integer"
    _check_data_file(path, fields, header_bytes, prod(grid.shape) * frame_count * voxel_bytes)
    _require_spacing(path, grid, fields)
    voxels = get_voxel_view(reader.Execute())
    if component_count > 1:
        voxels = voxels.reshape(*grid.shape, frame_count).transpose(3, 0, 1, 2)
    metadata = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys() if key.isascii()}
    volumes = tuple(Volume(frame, grid) for frame in voxels.reshape(frame_count, *grid.shape))
    return Frames(volumes, _get_phase_times(frame_count, fields, metadata), metadata=metadata)


def _parse_fields(path: Path, image_io: str) -> tuple[dict[str, str], int]:
    """Return the header's fields (SimpleITK hides them) by lower-case name without spaces, and its size."""
    with path.open("rb") as stream:
        content = stream.read(MAX_HEADER_BYTES)
    fields, header_bytes = {}, 0
    for line in content.split(b"\n"):
        header_bytes += len(line) + 1
        if match := re.match(r"([A-Za-z ]+)(?::(?!=)|=)(.*)", line.decode(errors="replace")):
            fields[match[1].replace(" ", "").lower()] = match[2].strip()
        if "elementdatafile" in fields or (image_io == NRRD and not line.strip()):
            break
    # SimpleITK crashes on a zero byte in a header, and on a negative number of dimensions.
    if b"\0" in content[:header_bytes]:
        raise create_corrupt_file_error(path, "its header is not text")
    if image_io == META and not ("elementdatafile" in fields and fields.get("ndims") in META_RANKS):
        raise create_corrupt_file_error(path, "it has no complete MetaImage header with 2 to 4 dimensions")
    return fields, header_bytes


def _parse_quoted_values(fields: Mapping[str, str], name: str) -> list[str]:
    return re.findall('"(.*?)"', fields.get(name, ""))


def _convert_to_millimetres(path: Path, grid: Grid, fields: Mapping[str, str]) -> Grid:
    """ITK ignores a NRRD's units: ``space units`` for its directions, or ``units`` for its ``spacings``."""
    units = _parse_quoted_values(fields, "spaceunits")[:3]
    if "spacings" in fields:
        kinds = fields.get("kinds", "").split() or ["domain"] * 3
        axes = zip(_parse_quoted_values(fields, "units"), kinds, strict=False)
        units = [unit for unit, kind in axes if kind in ("domain", "space")][:3]
    scales = {MM_PER_UNIT.get(re.sub(r"(?<=[rne])s$", "", unit.lower()), 0.0) for unit in units}
    if len(scales) > 1 or 0 in scales:
        raise InputError(
            f"{path} has the spatial units {units}; expected the same one of mm, cm, m and um for each axis. "
            "Correct its header."
        )
    return Grid(grid.shape, np.diag([max(scales, default=1.0)] * 3 + [1]) @ grid.ijk_to_ras)


def _require_spacing(path: Path, grid: Grid, fields: Mapping[str, str]) -> None:
    """ITK substitutes 1 mm for a spacing that is absent or NaN."""
    value_counts = [len(re.findall(r"\(.*?\)|\S*\d\S*", fields.get(name, ""))) for name in SPACING_FIELDS]
    if max(value_counts) < sum(size > 1 for size in grid.shape):
        raise InputError(
            f"{path} states no voxel spacing, so no size can be measured; expected 'space directions' or "
            "'spacings' in a NRRD header, or 'ElementSpacing' in a MetaImage header. Save it with those."
        )


def _check_data_file(path: Path, fields: Mapping[str, str], header_bytes: int, declared_bytes: int) -> None:
    data_path = _get_data_path(path, fields)
    if not data_path.is_file():
        raise create_corrupt_file_error(
            path, f"its voxels should be in {data_path.name!r}, which does not exist"
        )
    stored_bytes = data_path.stat().st_size - (header_bytes if data_path == path else 0)
    compressed = fields.get("encoding", "raw") != "raw" or fields.get("compresseddata", "").lower() == "true"
    check_file_size(path, declared_bytes, stored_bytes, compressed=compressed)
    if (compressed_bytes := fields.get("compresseddatasize", "")).isdecimal():
        check_file_size(path, int(compressed_bytes), stored_bytes, compressed=False)


def _get_phase_times(frame_count: int, fields: Mapping[str, str], metadata: Mapping[str, str]) -> PhaseTimes:
    """A sequence file names its index, and the unit, on the one axis that is not spatial."""
    axis = next((axis for axis in range(4) if f"axis {axis} index values" in metadata), None)
    if axis is None:
        return parse_slicer_times(frame_count, metadata)
    name, unit = ([*_parse_quoted_values(fields, key), *[""] * 4][axis] for key in ("labels", "units"))
    values = metadata[f"axis {axis} index values"].split()
    return parse_slicer_times(frame_count, metadata, index_values=values, index_name=name, index_unit=unit)


def _get_cause(error: RuntimeError) -> str:
    """Return the last line of ITK's message, without its source locations."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Reason:")]
    return re.sub(r"^(ITK ERROR: |sitk::ERROR: |\[nrrd\] )(\w+(\(\w+\))?: )?", "", lines[-1]).rstrip(". ")
