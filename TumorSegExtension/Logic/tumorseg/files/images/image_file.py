"""Chooses the reader or writer of one image file by its suffix."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tumorseg.errors import InputError
from tumorseg.files.images.frames import Frames
from tumorseg.files.images.limits import create_corrupt_file_error
from tumorseg.files.images.text_header import META, NRRD, find_detached_data, read_with_itk, write_with_itk
from tumorseg.imaging.volume import Volume

NIFTI, NIFTI_PAIR = "NIfTI", "NIfTI or Analyze pair"
FORMATS = {".nrrd": NRRD, ".nhdr": NRRD, ".nii": NIFTI, ".nii.gz": NIFTI, ".mha": META, ".mhd": META}
PAIR_NAME = re.compile(r"(.*)\.(hdr|img)(?:\.gz)?", re.IGNORECASE)


def get_image_format(path: Path) -> str | None:
    """Return the format that the suffix of ``path`` names, in any letter case, or None.

    DICOM files may end in ``.img`` too, so that suffix counts only beside a ``.hdr`` file.
    """
    if find_pair_file(path, "hdr"):
        return NIFTI_PAIR
    return next((name for suffix, name in FORMATS.items() if path.name.lower().endswith(suffix)), None)


def find_pair_file(path: Path, extension: str) -> Path | None:
    """Find one file of an Analyze or NIfTI pair.

    Args:
        path: Either file of the pair.
        extension: "hdr" or "img". The file may be compressed.

    Returns:
        The file, or None if it does not exist or ``path`` has another suffix.
    """
    match = PAIR_NAME.fullmatch(path.name)
    if match is None:
        return None
    if match[2].lower() == extension:
        return path
    suffixes = (extension, f"{extension}.gz", extension.upper(), f"{extension}.gz".upper())
    return next(filter(os.path.isfile, (path.with_name(f"{match[1]}.{suffix}") for suffix in suffixes)), None)


def find_data_file(path: Path) -> Path:
    """Return the other file of an image that is stored as a header and a data file; otherwise ``path``.

    Raises:
        InputError: If a NRRD or MetaImage header is damaged.
    """
    image_format = get_image_format(path)
    if image_format is not None and image_format in (NRRD, META):
        return find_detached_data(path, image_format)
    pair = find_pair_file(path, "hdr"), find_pair_file(path, "img")
    return next((file for file in pair if file and file != path), path)


def read_image_file(path: Path) -> Frames:
    """Read a file for which ``get_image_format`` returns a format.

    Raises:
        InputError: If the file is damaged, exceeds a limit, has no spacing or is not a scalar image.
    """
    image_format = get_image_format(path)
    if image_format is not None and image_format in (NRRD, META):
        return read_with_itk(path, image_format)
    from tumorseg.files.images.nifti import read_nifti  # nibabel is slow to import

    if image_format == NIFTI:
        return read_nifti(path, path, path)
    header_path, data_path = find_pair_file(path, "hdr"), find_pair_file(path, "img")
    if header_path is None or data_path is None:
        raise create_corrupt_file_error(path, "the .img file with its voxels does not exist")
    return read_nifti(path, header_path, data_path)


def write_image_file(volume: Volume, path: Path, metadata: Mapping[str, str]) -> None:
    """Write ``volume`` in the format that the suffix of ``path`` names. NIfTI keeps no ``metadata``.

    Raises:
        InputError: If the suffix is not one of ``FORMATS``.
        OSError: If ``path`` cannot be written.
    """
    image_format = get_image_format(path)
    if image_format is None or image_format == NIFTI_PAIR:
        raise InputError(f"{path} does not name an image format; end it in one of {', '.join(FORMATS)}.")
    if image_format == NIFTI:
        from tumorseg.files.images.nifti import write_nifti

        write_nifti(volume, path)
    else:
        write_with_itk(volume, path, image_format, metadata)
