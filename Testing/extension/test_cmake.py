"""The extension's build files."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from support.cmake_lists import CONTENTS, MODULE, generate_cmake_lists, list_shipped_files

SLICER_CONFIG = """
set(Slicer_USE_FILE "${CMAKE_CURRENT_LIST_DIR}/empty.cmake")
set(Slicer_EXTENSION_GENERATE_CONFIG "${Slicer_USE_FILE}")
set(Slicer_EXTENSION_CPACK "${Slicer_USE_FILE}")
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  add_custom_target(Compile${MY_NAME}PythonFiles)
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    configure_file(${file} "${CMAKE_BINARY_DIR}/qt-scripted-modules/${file}" COPYONLY)
  endforeach()
endfunction()
"""
"""Stands in for Slicer's macro, which copies each file to the same relative path in one folder."""


@pytest.mark.parametrize("directory", CONTENTS, ids=lambda directory: directory.name)
def test_every_shipped_file_is_listed(directory):
    listed = (directory / "CMakeLists.txt").read_text()
    assert listed == generate_cmake_lists(directory), "run: python Testing/support/cmake_lists.py"


def test_no_file_is_unlisted():
    assert {path.name for path in MODULE.iterdir() if not path.name.startswith((".", "__"))} == {
        "CMakeLists.txt",
        "Logic",
        "Resources",
        "TumorSegExtension.py",
        "TumorSegExtensionLib",
    }


@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_the_built_layout_holds_every_file_and_runs(tmp_path):
    (tmp_path / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (tmp_path / "empty.cmake").touch()
    subprocess.run(
        ["cmake", "-S", MODULE.parent, "-B", tmp_path / "build", f"-DSlicer_DIR={tmp_path}"], check=True
    )
    modules = tmp_path / "build" / "qt-scripted-modules"
    built = {path.relative_to(modules).as_posix() for path in modules.rglob("*") if path.is_file()}
    assert built == {name for directory in CONTENTS for name in list_shipped_files(directory)}
    batch = [sys.executable, "-I", "-S", modules / "Resources" / "Scripts" / "batch.py", "--version"]
    assert subprocess.run(batch, capture_output=True, text=True, check=True).stdout.startswith("tumorseg")


def test_the_icon_and_the_index_entry_follow_slicers_conventions():
    with Image.open(MODULE / "Resources" / "Icons" / "TumorSegExtension.png") as icon:
        assert icon.size == (128, 128)
    entry = json.loads((MODULE.parent / "TumorSegExtension.json").read_text())
    assert {"$schema", "category", "scm_url"} <= entry.keys()
    assert f'"{entry["category"]}")]' in (MODULE / "TumorSegExtension.py").read_text()
