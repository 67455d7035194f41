import json
from pathlib import Path

import pytest

from support.runs import read_directory_contents
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import (
    MANIFEST,
    compute_file_digest,
    is_output_complete,
    stage_addition,
    stage_directory,
)


def write_staged_files(directory, files, overwrite=False):
    with stage_directory(directory, overwrite=overwrite) as staged:
        for name, text in files.items():
            (staged / name).parent.mkdir(exist_ok=True)
            (staged / name).write_text(text)


def read_output_files(directory):
    return {
        name: data.decode() for name, data in read_directory_contents(directory).items() if name != MANIFEST
    }


def test_failed_block_leaves_no_directory(tmp_path):
    with pytest.raises(RuntimeError), stage_directory(tmp_path / "out", overwrite=False) as staged:
        (staged / "a").write_text("1")
        assert not (tmp_path / "out").exists()
        raise RuntimeError
    assert not list(tmp_path.iterdir())


def test_an_earlier_output_is_replaced_only_on_request(tmp_path):
    write_staged_files(tmp_path / "out", {"a": "1", "maps/b": "2"})
    with pytest.raises(InputError, match="--overwrite"):
        write_staged_files(tmp_path / "out", {"a": "3"})
    write_staged_files(tmp_path / "out", {"a": "3"}, overwrite=True)
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [MANIFEST, "a"]
    assert read_output_files(tmp_path / "out") == {"a": "3"}


def test_empty_working_directory_can_be_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_staged_files(Path(), {"a": "1"})
    assert Path("a").read_text() == "1"


def test_overwrite_refuses_directory_without_manifest(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write_staged_files(tmp_path, {"a": "1"}, overwrite=True)
    assert read_output_files(tmp_path) == {"thesis.txt": "mine"}


def test_overwrite_keeps_user_files(tmp_path):
    write_staged_files(tmp_path, {"a": "1", "maps/b": "2"})
    (tmp_path / "maps/notes").write_text("mine")
    write_staged_files(tmp_path, {"a": "3"}, overwrite=True)
    assert read_output_files(tmp_path) == {"a": "3", "maps/notes": "mine"}


def test_overwrite_refuses_to_replace_user_file(tmp_path):
    write_staged_files(tmp_path, {"a": "3", "maps/b": "2"})
    (tmp_path / "maps/notes").write_text("mine")
    with pytest.raises(InputError, match="notes was not written"):
        write_staged_files(tmp_path, {"a": "4", "maps/notes": "ours"}, overwrite=True)
    assert read_output_files(tmp_path) == {"a": "3", "maps/b": "2", "maps/notes": "mine"}


def test_overwrite_refuses_to_replace_edited_file(tmp_path):
    write_staged_files(tmp_path, {"a": "3"})
    (tmp_path / "a").write_text("edited")
    with pytest.raises(InputError, match="was edited"):
        write_staged_files(tmp_path, {"a": "5"}, overwrite=True)
    assert read_output_files(tmp_path) == {"a": "edited"}


def test_concurrent_edit_is_preserved(tmp_path):
    write_staged_files(tmp_path, {"a": "1"})
    with pytest.raises(InputError, match="was edited"), stage_directory(tmp_path, overwrite=True) as staged:
        (staged / "a").write_text("2")
        (tmp_path / "a").write_text("edited")
    assert read_output_files(tmp_path) == {"a": "edited"}


def test_failed_move_restores_previous_output(tmp_path, monkeypatch):
    write_staged_files(tmp_path, {"a": "1", "b": "2"})
    rename = Path.rename

    def rename_unless_locked(path, target):
        if path == tmp_path / "b":
            raise PermissionError("open in a spreadsheet")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", rename_unless_locked)
    with pytest.raises(PermissionError):
        write_staged_files(tmp_path, {"a": "3", "b": "4"}, overwrite=True)
    assert read_output_files(tmp_path) == {"a": "1", "b": "2"}
    assert is_output_complete(tmp_path)


def test_manifest_paths_outside_directory_are_ignored(tmp_path):
    write_staged_files(tmp_path / "out", {"a": "1"})
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out" / MANIFEST).write_text(json.dumps({"../mine": compute_file_digest(tmp_path / "mine")}))
    write_staged_files(tmp_path / "out", {"b": "2"}, overwrite=True)
    assert (tmp_path / "mine").exists()


def test_staged_addition_is_recorded_in_manifest(tmp_path):
    write_staged_files(tmp_path, {"a": "1"})
    with stage_addition(tmp_path, "scene") as path:
        path.write_text("2")
    write_staged_files(tmp_path, {"a": "3"}, overwrite=True)
    assert read_output_files(tmp_path) == {"a": "3"}


@pytest.mark.parametrize("name", ["file", "file/below"])
def test_file_on_output_path_is_reported(tmp_path, name):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        write_staged_files(tmp_path / name, {"a": "1"}, overwrite=True)
