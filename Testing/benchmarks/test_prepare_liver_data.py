"""The data script on small generated stand-ins for the layouts of the public downloads."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from support import dicom_files
from tumorseg import Grid, Volume, read_labels, read_prompts, read_volume, write_volume
from tumorseg.files.tables import read_rows
from tumorseg.study.liver.scans import read_scan

BENCHMARKS_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
prepare_data = runpy.run_path(str(BENCHMARKS_DIRECTORY / "prepare_liver_data.py"))["main"]
read_public_cases = runpy.run_path(str(BENCHMARKS_DIRECTORY / "liver_data.py"))["read_public_cases"]

GRID = Grid.from_steps((16, 64, 64), np.diag([4.0, -2.0, -2.0])[:, ::-1], (63, 63, -30))
LESION_RAS, LESION_RADIUS_MM = (8, 5, 2), 11


def create_ball(centre_ras, radius_mm):
    return np.linalg.norm(GRID.compute_centres_ras() - centre_ras, axis=-1) < radius_mm


LIVER, LESION, SMALL_LESION = create_ball(0, 28), create_ball(LESION_RAS, 11), create_ball((-13, -7, -6), 3)
CT = Volume(np.where(LIVER, 110 - 50 * (LESION | SMALL_LESION), -100).astype(np.int16), GRID)


def write_lits_scan(image_path, label_path):
    """The labels' header has no geometry in common with the CT's."""
    labels = Volume(LIVER.astype(np.uint8) + (LESION | SMALL_LESION), Grid.from_steps(GRID.shape, (1, 1, 1)))
    for volume, path in ((CT, image_path), (labels, label_path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_volume(volume, path)


def write_ircad_patient(directory):
    masks = {"liver": LIVER & ~LESION, "livertumor01": LESION, "livertumor02": SMALL_LESION, "bone": ~LIVER}
    volumes = {
        f"MASKS_DICOM/{name}": Volume(255 * mask.astype(np.int16), GRID) for name, mask in masks.items()
    }
    for name, volume in {"PATIENT_DICOM": CT, **volumes}.items():
        (directory / name).mkdir(parents=True)
        for index, dataset in enumerate(dicom_files.create_slice_datasets(volume, modality="CT")):
            dataset.save_as(directory / name / f"image_{index}", enforce_file_format=True)


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    root = tmp_path_factory.mktemp("downloads")
    for number in (0, 1, 28, 53):
        write_lits_scan(
            *(root / "lits" / name / f"liver_{number}.nii.gz" for name in ("imagesTr", "labelsTr"))
        )
    (root / "lits" / "imagesTr" / "._liver_0.nii.gz").write_text(
        "macOS metadata, as in the Decathlon's archive"
    )
    write_lits_scan(root / "lits" / "batch 1" / "volume-4.nii", root / "lits" / "segmentation-4.nii")
    for number in (1, 3):
        write_ircad_patient(root / "ircad" / f"3Dircadb1.{number}")
    for name in ("PATIENT_DICOM", "MASKS_DICOM"):
        directory = root / "ircad" / "3Dircadb1.3" / name
        shutil.make_archive(str(directory), "zip", directory.parent, name)
        shutil.rmtree(directory)
    return root


CASES = ["ircad-01", "ircad-03", "lits-000", "lits-001", "lits-004"]


@pytest.fixture(scope="module")
def data(downloads):
    sources = ["--lits", str(downloads / "lits"), "--ircad", str(downloads / "ircad")]
    prepare_data([*sources, "--cases", *CASES, "-o", str(downloads / "data")])
    return downloads / "data"


@pytest.mark.parametrize("case", CASES)
def test_case_keeps_its_voxels_and_positions(data, case):
    scan = read_scan(read_public_cases(data)[CASES.index(case)])
    assert scan.ct.array.size < CT.array.size
    assert np.array_equal(scan.ct.array, CT.resample_to(scan.ct.grid, order=0).array)
    assert np.array_equal(scan.liver_mask.resample_mask(GRID), LIVER)
    assert np.array_equal(scan.lesions.resample_mask(GRID), LESION | SMALL_LESION)


def test_case_table_groups_repeat_scans_by_patient(data):
    rows = read_rows(data / "liver" / "cases.csv")
    assert [row["patient"] for row in rows] == ["ircad-01", "ircad-03", "lits-000", "lits-000", "lits-004"]


@pytest.mark.parametrize("kind", ["line", "box", "point"])
def test_only_measurable_lesion_is_prompted_under_its_label(data, kind):
    (prompt,) = read_prompts(data / "liver" / "ircad-01" / f"{kind}.mrk.json")
    label = read_labels(data / "liver" / "ircad-01" / "tumor.nii.gz").sample_points(
        prompt.centre_ras, order=0
    )
    assert np.linalg.norm(np.subtract(prompt.centre_ras, LESION_RAS)) < LESION_RADIUS_MM
    assert prompt.name == f"lesion-{label:.0f}"


def test_abdomen_is_averaged_to_3_mm_or_the_slice_spacing(data):
    liver = read_volume(data / "abdomen" / "lits-000" / "liver.nii.gz")
    assert liver.grid.spacing_mm == pytest.approx((4, 3, 3))
    assert liver.array.sum() * 36 == pytest.approx(4 / 3 * np.pi * 28**3, rel=0.05)


def test_shapes_come_from_scans_that_are_not_cases(data):
    (path,) = (data / "liver_lesion_shapes").iterdir()
    assert path.name.startswith("lits-053-")
    assert np.array_equal(read_labels(path).resample_mask(GRID), LESION)


def test_all_cases_exclude_the_ircad_copies_in_lits(downloads, tmp_path):
    prepare_data(["--lits", str(downloads / "lits"), "--cases", "all", "-o", str(tmp_path / "data")])
    cases = [row["case"] for row in read_rows(tmp_path / "data" / "liver" / "cases.csv")]
    assert cases == ["lits-000", "lits-001", "lits-004", "lits-053"]


def test_missing_case_is_named_before_anything_is_written(downloads, tmp_path):
    with pytest.raises(SystemExit, match="lack ircad-01"):
        prepare_data(["--lits", str(downloads / "lits"), "-o", str(tmp_path / "data")])
    assert not list(tmp_path.iterdir())


def test_incomplete_patient_is_named_and_leaves_no_output(tmp_path):
    (tmp_path / "3Dircadb1.2").mkdir()
    with pytest.raises(SystemExit, match=r"ircad-02: .*PATIENT_DICOM holds no DICOM"):
        prepare_data(["--ircad", str(tmp_path), "--cases", "all", "-o", str(tmp_path / "data")])
    assert not (tmp_path / "data").exists()
