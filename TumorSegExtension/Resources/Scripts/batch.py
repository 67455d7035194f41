"""Run a ``tumorseg`` command inside Slicer, then exit with its code.

    Slicer --no-main-window --python-script batch.py liver ct.nrrd --markups line.mrk.json -o result

``@FILE`` in place of the arguments reads them from a UTF-8 file, one a line. Slicer reads this script in
the system's encoding, so it stays ASCII.
"""

import os
import sys
import traceback
from pathlib import Path

RESOURCES = Path(__file__).resolve().parents[1]
FAILED, BAD_INPUT = 1, 2


def run(arguments: list[str]) -> int:
    """Run the ``tumorseg`` command line with ``arguments``, and return its exit code."""
    checkout = RESOURCES.parent / "Logic"
    sys.path.insert(0, str(checkout if (checkout / "tumorseg").is_dir() else RESOURCES.parent))
    if application := getattr(sys.modules.get("slicer"), "app", None):
        os.chdir(application.startupWorkingPath)  # relative paths are meant from where Slicer was started
    if arguments[:1] in (["--"], ["--ignore-rest"]):
        arguments = arguments[1:]
    if len(arguments) == 1 and arguments[0].startswith("@"):
        try:
            lines = Path(arguments[0][1:]).read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError) as error:
            return refuse(f"{arguments[0][1:]} cannot be read ({error}); give a UTF-8 file of arguments.")
        arguments = [line.strip() for line in lines if line.strip()]
    try:
        from tumorseg.cli.main import main

        return main(arguments)
    except ModuleNotFoundError as error:
        install = f'"{sys.executable}" -m pip install -r "{RESOURCES / "requirements.txt"}"'
        return refuse(f"The package {error.name} is missing. Install what is needed with: {install}")


def refuse(message: str) -> int:
    """Print ``message`` as an error, and return the exit code for bad input."""
    print(f"tumorseg: error: {message}", file=sys.stderr)
    return BAD_INPUT


if __name__ == "__main__":
    try:
        code = run(sys.argv[1:])
    except BaseException:  # after an uncaught exception, Slicer would run on for ever
        traceback.print_exc()
        code = FAILED
    sys.exit(code)
