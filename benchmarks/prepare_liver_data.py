"""Build the liver training directory from public downloads that are already on disk.

    python benchmarks/prepare_liver_data.py --lits Task03_Liver --ircad 3Dircadb1 -o DATA

It writes liver/ (with cases.csv and simulated prompts), abdomen/ and liver_lesion_shapes/, and downloads
nothing. docs/reference/models.md describes the layout.
"""

import argparse
import re
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk

from tumorseg import Volume, read_volume, write_volume
from tumorseg.cli.registry import add_output
from tumorseg.errors import InputError
from tumorseg.files.atomic_write import stage_directory
from tumorseg.files.markups import write_markups
from tumorseg.files.tables import write_rows
from tumorseg.imaging.itk import get_sitk_grid
from tumorseg.imaging.resampling import resample_by_averaging
from tumorseg.liver.preprocessing import require_hounsfield
from tumorseg.study.liver.columns import MEASURABLE_MM
from tumorseg.study.liver.scans import crop_lesions, number_lesions
from tumorseg.study.liver.training_set import create_coarse_grid
from tumorseg.study.liver.trials import compute_diameter_mm
from tumorseg.synthetic.prompts import PROMPT_SAMPLERS

SHIPPED_CASES = (
    *(f"ircad-{number:02}" for number in (1, 3, 5, 6, 7, 8, 12, 15, 16, 19, 20)),
    *(f"lits-{number:03}" for number in (0, 1, 4, 5, 6, 8, 14, 15, 18, 50)),
)
"""The scans that the shipped models were trained on."""
REPEAT_SCANS = {"lits-001": "lits-000", "lits-008": "lits-006", "lits-015": "lits-014"}
"""Scans that appear to show another scan's patient, and so must share its fold."""
IRCAD_IN_LITS = range(28, 49)
"""LiTS numbers that may be copies of IRCAD scans, mostly without their spacing. They are never used."""
SHAPE_NUMBERS = range(51, 131)
"""LiTS scans whose lesions give the shapes of simulated lesions, unless the scan is a case."""
LITS_TUMOR_LABEL = 2
MIN_SHAPE_VOXELS = 3
"""Along each axis."""
CROP_MARGIN_MM = 20.0
ABDOMEN_SPACING_MM = 3.0
HU_RANGE = (-1024, 3071)

Scan = tuple[Volume, np.ndarray, np.ndarray]
"""A CT, and the boolean arrays of its liver and of its tumours."""


def find_lits_files(directory: Path) -> dict[str, tuple[Path, Path]]:
    """Return the CT's and the labels' path by case, for LiTS's or the Decathlon's file names."""

    def find_files(*patterns: str) -> dict[int, Path]:
        paths = (path for pattern in patterns for path in sorted(directory.rglob(pattern)) if path.is_file())
        return {
            int(match[1]): path for path in paths if (match := re.search(r"(\d+)\.nii(\.gz)?$", path.name))
        }

    images = find_files("volume-*", "imagesTr/liver_*")
    labels = find_files("segmentation-*", "labelsTr/liver_*")
    numbers = sorted((images.keys() & labels.keys()) - set(IRCAD_IN_LITS))
    if not numbers:
        raise InputError(
            f"--lits {directory} holds no labelled scan; expected imagesTr/liver_N.nii.gz with "
            "labelsTr/liver_N.nii.gz, or volume-N.nii with segmentation-N.nii. Unpack the download first."
        )
    return {f"lits-{number:03}": (images[number], labels[number]) for number in numbers}


def find_ircad_directories(directory: Path) -> dict[str, Path]:
    """Return each patient's directory by case."""
    paths = [path for path in directory.rglob("3Dircadb1.*") if path.suffix[1:].isdigit() and path.is_dir()]
    if not paths:
        raise InputError(
            f"--ircad {directory} holds no patient; expected the directories 3Dircadb1.1 to 3Dircadb1.20. "
            "Unpack the download first."
        )
    return {f"ircad-{int(path.suffix[1:]):02}": path for path in paths}


def read_lits_scan(image_path: Path, label_path: Path) -> Scan:
    """Read a scan. The labels are matched by voxel index, since their headers can differ from the CT's."""
    labels = read_volume(label_path).array
    return read_volume(image_path), labels > 0, labels == LITS_TUMOR_LABEL


def read_ircad_scan(directory: Path) -> Scan:
    """Read a patient, whose PATIENT_DICOM and MASKS_DICOM may each be a directory or a ZIP file."""
    with TemporaryDirectory() as scratch:
        ct = _read_dicom_series(_unpack(directory / "PATIENT_DICOM", Path(scratch)))
        masks_directory = _unpack(directory / "MASKS_DICOM", Path(scratch))
        liver = _read_dicom_series(masks_directory / "liver").array > 0
        tumor = np.zeros_like(liver)
        for tumor_directory in masks_directory.glob("livertumor*"):
            tumor |= _read_dicom_series(tumor_directory).array > 0
    return ct, liver | tumor, tumor


def write_case(case: str, scan: Scan, output_directory: Path, seed: int) -> tuple[int, int]:
    """Write a case to liver/ and abdomen/, and return its counts of lesions and of prompted lesions."""
    ct, liver_array, tumor_array = scan
    if liver_array.shape != ct.grid.shape:
        raise InputError(f"The labels have shape {liver_array.shape}; expected the CT's, {ct.grid.shape}.")
    require_hounsfield(ct)
    ct = Volume(np.rint(ct.array.clip(*HU_RANGE)).astype(np.int16), ct.grid)
    liver = Volume(liver_array.astype(np.uint8), ct.grid)
    if (extent := liver.crop_to_foreground()) is None:
        raise InputError("The labels hold no liver.")
    _write_volumes(output_directory / "abdomen" / case, **_downsample_scan(ct, liver))

    window = ct.grid.compute_window(extent.grid.compute_corners_ras(), CROP_MARGIN_MM)
    lesions = Volume(number_lesions(tumor_array[window]), ct.grid.crop(window))
    case_directory = output_directory / "liver" / case
    _write_volumes(case_directory, ct=ct.crop(window), liver=liver.crop(window), tumor=lesions)
    masks = crop_lesions(lesions)
    prompted = {n: mask for n, mask in masks.items() if compute_diameter_mm(mask, ct.grid) >= MEASURABLE_MM}
    rng = np.random.default_rng([seed, *case.encode()])
    for kind, sample_prompt in PROMPT_SAMPLERS.items() if prompted else ():
        prompts = [
            replace(sample_prompt(mask.reorient_to_canonical(), rng), name=f"lesion-{n}")
            for n, mask in prompted.items()
        ]
        write_markups(prompts, case_directory / f"{kind}.mrk.json")
    return len(masks), len(prompted)


def write_lesion_shapes(case: str, scan: Scan, output_directory: Path) -> None:
    """Write each lesion of a scan to liver_lesion_shapes/, as a mask on its own extent."""
    ct, _, tumor_array = scan
    for number, mask in crop_lesions(Volume(number_lesions(tumor_array), ct.grid)).items():
        if min(mask.grid.shape) >= MIN_SHAPE_VOXELS:
            shape = Volume(mask.array.astype(np.uint8), mask.grid)
            _write_volumes(output_directory / "liver_lesion_shapes", **{f"{case}-{number:02}": shape})


def prepare_data(arguments: argparse.Namespace) -> None:
    """Write the training directory. It appears only once it is complete."""
    lits_files = find_lits_files(arguments.lits) if arguments.lits else {}
    readers = {case: partial(read_lits_scan, *paths) for case, paths in lits_files.items()}
    if arguments.ircad:
        directories = find_ircad_directories(arguments.ircad)
        readers |= {case: partial(read_ircad_scan, path) for case, path in directories.items()}
    cases = sorted(readers if arguments.cases == ["all"] else set(arguments.cases))
    if missing_cases := [case for case in cases if case not in readers]:
        raise InputError(
            f"The downloads lack {', '.join(missing_cases)}. Give both --lits and --ircad, or choose other "
            "cases with --cases ('all' takes every scan found)."
        )
    shape_cases = [case for case in lits_files if int(case[-3:]) in SHAPE_NUMBERS and case not in cases]
    with stage_directory(arguments.output, overwrite=arguments.overwrite, command="prepare data") as staged:
        rows = []
        for case in [*cases, *shape_cases]:
            print(case, flush=True)
            try:
                if case in cases:
                    counts = write_case(case, readers[case](), staged, arguments.seed)
                    rows.append((case, REPEAT_SCANS.get(case, case), *counts))
                else:
                    write_lesion_shapes(case, readers[case](), staged)
            except (InputError, zipfile.BadZipFile) as error:
                raise InputError(f"Case {case}: {error}") from error
        write_rows(["case", "patient", "lesions", "prompted"], rows, staged / "liver" / "cases.csv")


def _unpack(directory: Path, scratch_directory: Path) -> Path:
    """Return ``directory``, or else where the ZIP file of that name has been unpacked."""
    if directory.is_dir() or not directory.with_suffix(".zip").is_file():
        return directory
    target = scratch_directory / directory.name
    with zipfile.ZipFile(directory.with_suffix(".zip")) as archive:
        archive.extractall(target)
    return target / directory.name if (target / directory.name).is_dir() else target


def _read_dicom_series(directory: Path) -> Volume:
    if not directory.is_dir() or not (paths := sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))):
        raise InputError(f"{directory} holds no DICOM series; check that the download is complete.")
    image = sitk.ReadImage(paths)
    return Volume(sitk.GetArrayFromImage(image), get_sitk_grid(image))


def _downsample_scan(ct: Volume, liver: Volume) -> dict[str, Volume]:
    """Average the whole field of view to ``ABDOMEN_SPACING_MM``, along the axes that are finer."""
    grid = create_coarse_grid(ct.grid, ABDOMEN_SPACING_MM)
    return {
        "ct": Volume(np.rint(resample_by_averaging(ct, grid, HU_RANGE)).astype(np.int16), grid),
        "liver": Volume((resample_by_averaging(liver, grid, (0, 1)) > 0.5).astype(np.uint8), grid),
    }


def _write_volumes(directory: Path, **volumes: Volume) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, volume in volumes.items():
        write_volume(volume, directory / f"{name}.nii.gz")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lits", type=Path, help="LiTS's training set, or the Decathlon's Task03_Liver")
    parser.add_argument("--ircad", type=Path, help="the directory that holds 3Dircadb1.1 to 3Dircadb1.20")
    parser.add_argument(
        "--cases",
        nargs="+",
        default=list(SHIPPED_CASES),
        metavar="CASE",
        help="such as lits-004 or ircad-01, or 'all'; by default those of the shipped models",
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the simulated prompts")
    add_output(parser, "DATA")
    arguments = parser.parse_args(argv)
    if not (arguments.lits or arguments.ircad):
        parser.error("give --lits, --ircad or both")
    try:
        prepare_data(arguments)
    except InputError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
