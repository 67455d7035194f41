"""Small cohorts on disk, and edits to their results."""

import shutil

from support.runs import read_csv_rows, write_exam
from tumorseg.files.images.image_file import read_image_file
from tumorseg.files.images.reading import write_volume
from tumorseg.files.tables import write_rows
from tumorseg.imaging.volume import Volume


def write_breast_cohort(directory, cases, **columns):
    """Write a table whose n-th case is a copy of one exam in the directory n.

    Returns the table's path and an output directory. ``columns`` are further cells, a list per column.
    """
    write_exam(directory / "0")
    for index in range(1, len(cases)):
        shutil.copytree(directory / "0", directory / str(index))
    rows = [
        [case, f"{index}/phase*.nrrd", f"{index}/box.mrk.json", "0 120 270 450", *cells]
        for index, (case, *cells) in enumerate(zip(cases, *columns.values(), strict=True))
    ]
    write_rows(["case", "images", "markups", "times", *columns], rows, directory / "cases.csv")
    return directory / "cases.csv", directory / "out"


def read_column(path, name):
    return [row[name] for row in read_csv_rows(path)]


def erase_label(directory, label=1, fraction=0.5):
    """Erase the first ``fraction`` of a lesion's voxels in a result, and return the rest's volume in mL."""
    path = directory / "segmentation.seg.nrrd"
    frames = read_image_file(path)
    labels = frames.volumes[0]
    array = labels.array.copy()
    (indices,) = (array.ravel() == label).nonzero()
    array.flat[indices[: int(fraction * len(indices))]] = 0
    metadata = {key: value for key, value in frames.metadata.items() if key.startswith("Segment")}
    write_volume(Volume(array, labels.grid), path, metadata)
    return (array == label).sum() * labels.grid.voxel_volume_mm3 / 1000
