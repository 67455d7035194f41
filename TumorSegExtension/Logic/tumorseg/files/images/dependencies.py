"""The files that reading an image opens, so that a change to any of them can be detected."""

from collections.abc import Iterable
from pathlib import Path

from tumorseg.files.images.image_file import find_data_file, get_image_format

NON_DICOM_SUFFIXES = (".csv", ".xlsx", ".json", ".fcsv", ".npz", ".txt", ".html")


def list_image_files(path: Path) -> list[Path]:
    """List every file that the image readers may open for ``path``, reading at most a text header.

    Args:
        path: An image file, a DICOM directory, a DICOMDIR, or one DICOM file, which stands for its series.

    Returns:
        The files, in a stable order.

    Raises:
        InputError: If a NRRD or MetaImage header is damaged.
    """
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        return _select_dicom_files((path if path.is_dir() else path.parent).rglob("*"))
    if path.suffix.lower() == ".zip":
        return [path]
    if get_image_format(path) is None:
        return [path, *_select_dicom_files(path.parent.iterdir())]
    sidecar = path.with_name(path.name.removesuffix(".gz")).with_suffix(".json")
    return [file for file in dict.fromkeys((path, find_data_file(path), sidecar)) if file.is_file()]


def _select_dicom_files(paths: Iterable[Path]) -> list[Path]:
    return sorted(
        path
        for path in paths
        if not path.name.startswith(".")
        and not path.name.lower().endswith(NON_DICOM_SUFFIXES)
        and get_image_format(path) is None
        and path.is_file()
    )
