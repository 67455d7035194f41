"""Stored lesion masks and measurements, and their comparison with a new result.

A checksum of a mask would change with the CPU or the BLAS build, because rounding can move a voxel across
the threshold. So a digest here is the compressed mask itself, and masks are compared by differing voxels.
"""

import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import tumorseg

REGRESSION_DIRECTORY = Path(__file__).parents[1] / "regression"
MAX_CHANGED_VOXEL_FRACTION = 0.01
RELATIVE_TOLERANCE = 0.02
ABSOLUTE_TOLERANCE = 0.005
POSITION_TOLERANCE_MM = 0.2
# Near-ties between chords let one voxel move a diameter's ends, or an intensity extreme, by any amount.
UNSTABLE_COLUMN_PARTS = ("_start_", "_end_", "intensity_min", "intensity_max")


def encode_mask(mask):
    """Return a boolean array as compressed text."""
    return base64.b64encode(zlib.compress(np.packbits(mask).tobytes(), 9)).decode()


def decode_mask(digest):
    """Return the flat boolean array of ``encode_mask``, padded to a multiple of 8."""
    return np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(digest)), np.uint8)).astype(bool)


def describe_result(result):
    """Return each lesion's table row and mask digest, as JSON values."""
    labels = result.label_map().array
    return [{"row": row, "mask": encode_mask(labels == row["lesion"])} for row in result.table.records()]


def write_baseline(value, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_baseline(path):
    return json.loads(path.read_bytes())


def assert_masks_match(result, expected_lesions, max_changed_fraction=MAX_CHANGED_VOXEL_FRACTION):
    """Require the same lesions, each with at most ``max_changed_fraction`` of its voxels changed."""
    lesions = describe_result(result)
    assert [lesion["row"]["status"] for lesion in lesions] == [
        lesion["row"]["status"] for lesion in expected_lesions
    ]
    for lesion, expected in zip(lesions, expected_lesions, strict=True):
        expected_mask = decode_mask(expected["mask"])
        changed_count = np.count_nonzero(decode_mask(lesion["mask"]) != expected_mask)
        assert changed_count <= max_changed_fraction * expected_mask.sum(), (
            f"lesion {lesion['row']['lesion']}: {changed_count} of {expected_mask.sum()} voxels changed"
        )


def assert_measurements_match(result, expected_lesions, ignored_columns=()):
    """Require every stored cell within the tolerances above. New columns are allowed."""
    for row, expected in zip(result.table.records(), expected_lesions, strict=True):
        expected_row = {
            name: _get_tolerant_value(name, value)
            for name, value in expected["row"].items()
            if name not in ignored_columns and not any(part in name for part in UNSTABLE_COLUMN_PARTS)
        }
        assert {name: row[name] for name in expected_row} == expected_row


def _get_tolerant_value(name, value):
    if not isinstance(value, float):
        return value
    if name.startswith("centroid_"):
        return pytest.approx(value, abs=POSITION_TOLERANCE_MM)
    # Slopes per second are far below ABSOLUTE_TOLERANCE.
    return pytest.approx(value, rel=RELATIVE_TOLERANCE, abs=1e-9 if "_per_s" in name else ABSOLUTE_TOLERANCE)


LIVER_SCENARIOS = ("line", "box", "point", "corrections", "search")


def segment_stored_liver(data_directory, model_name, scenario):
    """Run one of ``LIVER_SCENARIOS`` on the stored CT with a stored model."""
    images = data_directory / "images"
    ct = tumorseg.read_volume(images / "ct.nrrd")
    model = data_directory / "models" / f"{model_name}.npz"
    if scenario == "search":
        liver_mask = tumorseg.read_labels(images / "liver-mask.nrrd")
        return tumorseg.segment_liver(ct, liver_mask=liver_mask, model=model)
    prompts = dict(zip(LIVER_SCENARIOS, tumorseg.read_prompts(images / "liver.mrk.json"), strict=False))
    if scenario == "corrections":
        corrections = tumorseg.Corrections(include_ras=((92, 6, 9),), exclude_ras=((104, -14, 9),))
        return tumorseg.correct(tumorseg.segment_liver(ct, [prompts["line"]], model=model), corrections)
    return tumorseg.segment_liver(ct, [prompts[scenario]], model=model)


def segment_stored_breast(data_directory, **options):
    """Segment the stored exam from its box; ``options`` go to ``segment_breast``."""
    images = data_directory / "images"
    exam = tumorseg.read_series(sorted(images.glob("phase*.nrrd")), times_s=(0, 120, 270, 450))
    return tumorseg.segment_breast(exam, tumorseg.read_prompts(images / "breast.mrk.json"), **options)
