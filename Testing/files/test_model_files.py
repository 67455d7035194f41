import json
import zipfile

import numpy as np
import pytest

from tumorseg import InputError
from tumorseg.files.models import SHIPPED, read_model, write_model
from tumorseg.liver.model import LiverModel

DEFAULT = SHIPPED / "liver-default.npz"


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.npz")), ids=lambda path: path.name)
def test_a_shipped_model_states_its_data_terms_and_accuracy(path):
    metadata = json.loads(np.load(path)["header"].tobytes())["model"]["metadata"]
    assert "non-commercial" in metadata["terms"].lower()
    assert metadata["trained_on"] and "Dice" in metadata["accuracy"]


def test_shipped_models_stay_within_15_mb():
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.npz")) < 15e6


def test_model_round_trips_and_is_replaced_only_with_overwrite(tmp_path):
    model = read_model(LiverModel, DEFAULT)
    write_model(model, tmp_path / "my model")
    with np.load(tmp_path / "my model") as again, np.load(DEFAULT) as first:
        assert all(np.array_equal(again[key], first[key]) for key in first)
    with pytest.raises(InputError, match="exists already"):
        write_model(model, tmp_path / "my model")


def test_overwrite_replaces_only_a_model_file(tmp_path):
    (tmp_path / "notes.npz").write_text("notes")
    with pytest.raises(InputError, match="not a model file"):
        write_model(read_model(LiverModel, DEFAULT), tmp_path / "notes.npz", overwrite=True)


def test_damaged_and_foreign_files_are_refused(tmp_path):
    arrays = dict(np.load(DEFAULT))
    key = "model.segmenter.classifier.manifold.mapping"
    (tmp_path / "cut.npz").write_bytes(DEFAULT.read_bytes()[:5_000])
    np.savez(tmp_path / "foreign.npz", weights=np.ones(3))
    np.savez(tmp_path / "pickle.npz", **{**arrays, key: np.array([{}])})
    np.savez(tmp_path / "shape.npz", **{**arrays, key: arrays[key][:3]})
    np.savez(tmp_path / "nan.npz", **{**arrays, key: arrays[key] * np.nan})
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged or is not"):
            read_model(LiverModel, path)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("header.npy", bytes(70 * 2**20))
    np.savez(
        tmp_path / "newer.npz", header=np.frombuffer(b'{"format_version": 99, "kind": "liver"}', np.uint8)
    )
    for path, cause in (
        (tmp_path / "huge.npz", "over 64 MB"),
        (tmp_path / "newer.npz", "format 99"),
        (tmp_path / "absent.npz", "cannot be read"),
        (SHIPPED / "breast-default.npz", "is a breast model"),
    ):
        with pytest.raises(InputError, match=cause):
            read_model(LiverModel, path)
