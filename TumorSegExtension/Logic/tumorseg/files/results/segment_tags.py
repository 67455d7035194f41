"""A segment tag with a lesion's identity and FTV regions. Slicer keeps it wherever it saves the segment."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumorseg.files.results.serialization import deserialize_lesion, serialize_lesion
from tumorseg.imaging.grid import Grid
from tumorseg.measure.lesion import FOUND, Lesion

LESION_TAG = "TumorSegExtension.Lesion"
ACCEPTED_TAG = "Segmentation.Status:completed"
_TAGGED_KEYS = ("tracking_uid", "prompt", "ftv_box", "ftv_omit")


def encode_lesion_tag(lesion: Lesion, grid: Grid) -> str:
    """Return the value of ``LESION_TAG`` for a lesion on the image ``grid``: JSON in Base64."""
    record = serialize_lesion(lesion)
    content = {key: record[key] for key in _TAGGED_KEYS}
    content |= {"shape": grid.shape, "ijk_to_ras": grid.ijk_to_ras.tolist()}
    return urlsafe_b64encode(json.dumps(content).encode()).decode()


def decode_lesion_tag(text: str, grid: Grid) -> Lesion | None:
    """Invert ``encode_lesion_tag``, as lesion 0 without measures.

    Returns:
        None if ``text`` is no such tag, or is of another grid, where its regions would be misplaced.
    """
    try:
        content = json.loads(urlsafe_b64decode(text))
        if grid.matches(Grid(tuple(content["shape"]), np.array(content["ijk_to_ras"]))):
            return deserialize_lesion({"lesion": 0, "status": FOUND, **content}, {})
    except (ValueError, LookupError, TypeError):
        pass
    return None


def read_segment_tags(path: Path) -> dict[str, list[str]]:
    """Read each segment's 'key:value' tags by segment name; none unless ``path`` is a ``.seg.nrrd``."""
    if not path.name.lower().endswith(".seg.nrrd"):
        return {}
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return {
        header.get(key.replace("_Tags", "_Name"), ""): text.split("|")
        for key, text in header.items()
        if key.startswith("Segment") and key.endswith("_Tags")
    }


def read_tagged_lesions(path: Path, grid: Grid) -> tuple[Lesion, ...]:
    """Read the lesions that the tags of a ``.seg.nrrd`` describe on ``grid``, under their segments' names."""
    lesions: dict[str, Lesion] = {}
    for name, tags in read_segment_tags(path).items():
        text = next((tag.partition(":")[2] for tag in tags if tag.startswith(f"{LESION_TAG}:")), "")
        if lesion := decode_lesion_tag(text, grid):  # a cloned segment repeats a UID; the first keeps it
            lesions.setdefault(lesion.tracking_uid, replace(lesion, name=name, accepted=ACCEPTED_TAG in tags))
    return tuple(lesions.values())
