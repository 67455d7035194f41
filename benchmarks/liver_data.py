"""The public liver scans as cases."""

from pathlib import Path

from tumorseg.files.case_table import Case
from tumorseg.files.tables import read_rows

PROMPTS = ("line", "box", "point")


def read_public_cases(data: Path) -> list[Case]:
    """Return the scans that are cropped around the liver, with their lesions and prompts."""
    rows = read_rows(data / "liver" / "cases.csv", ("case", "patient"))
    return [_create_case(data / "liver" / row["case"], row["patient"]) for row in rows]


def read_abdomen_cases(data: Path) -> list[Case]:
    """Return the same scans with their whole field of view, and the liver's mask alone."""
    directories = {case: data / "abdomen" / case for case in _list_patients(data)}
    return [
        Case(
            f"abdomen-{case}",
            (directories[case] / "ct.nii.gz",),
            patient,
            liver_mask=directories[case] / "liver.nii.gz",
        )
        for case, patient in _list_patients(data).items()
    ]


def _list_patients(data: Path) -> dict[str, str]:
    return {case.case: case.patient for case in read_public_cases(data)}


def _create_case(directory: Path, patient: str) -> Case:
    markups = (directory / f"{kind}.mrk.json" for kind in PROMPTS)
    return Case(
        directory.name,
        (directory / "ct.nii.gz",),
        patient,
        markups=tuple(path for path in markups if path.exists()),
        liver_mask=directory / "liver.nii.gz",
        reference=directory / "tumor.nii.gz",
        metadata=(("collection", directory.name.partition("-")[0]),),
    )
