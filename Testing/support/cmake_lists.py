"""The files that each CMakeLists.txt must list. Run this file to write the lists."""

import re
from pathlib import Path

MODULE = Path(__file__).parents[2] / "TumorSegExtension"
CONTENTS = {
    MODULE: ("TumorSegExtension.py", "TumorSegExtensionLib/**/*", "Resources/**/*"),
    MODULE / "Logic": ("tumorseg/**/*",),
}


def list_shipped_files(directory):
    """Paths relative to ``directory``."""
    paths = (
        path.relative_to(directory) for pattern in CONTENTS[directory] for path in directory.glob(pattern)
    )
    visible = (path for path in paths if not any(re.match(r"\.|__pycache__", part) for part in path.parts))
    return sorted(path.as_posix() for path in visible if (directory / path).is_file())


def generate_cmake_lists(directory):
    """Return the text of the directory's CMakeLists.txt with up-to-date lists."""
    files = list_shipped_files(directory)
    scripts = [name for name in files if name.endswith(".py") and not name.startswith("Resources/")]
    text = (directory / "CMakeLists.txt").read_text()
    for list_name, names in (
        ("SCRIPTS", scripts),
        ("RESOURCES", [name for name in files if name not in scripts]),
    ):
        listing = "\n  ".join([f"set(MODULE_PYTHON_{list_name}", *names, ")"])
        text = re.sub(rf"set\(MODULE_PYTHON_{list_name}[^)]*\)", listing, text)
    return text


if __name__ == "__main__":
    for directory in CONTENTS:
        (directory / "CMakeLists.txt").write_text(generate_cmake_lists(directory))
