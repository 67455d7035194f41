import gzip
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import tumorseg
from support.dicom_files import AXIAL, GRIDS, OBLIQUE, TILTED, assert_same_volume, create_noise_volume
from support.itk import from_sitk
from tumorseg.errors import InputError
from tumorseg.files.images.reading import expand_paths, read_image, read_series, read_volume, write_volume
from tumorseg.imaging.itk import to_sitk
from tumorseg.imaging.volume import Volume

SUFFIXES = [".nrrd", ".nii", ".nii.gz", ".mha"]
PHASES = [create_noise_volume(seed, OBLIQUE) for seed in range(4)]


def assert_phases(series, expected=PHASES):
    for phase, original in zip(series.phases, expected, strict=True):
        assert_same_volume(phase, original)


def patch_file(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)
    return path


@pytest.fixture
def nifti(tmp_path):
    write_volume(PHASES[0], tmp_path / "a.nii")
    return tmp_path / "a.nii"


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".nhdr", ".mhd"])
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_round_trip(tmp_path, grid, suffix):
    path = tmp_path / "Peña [1]" / f"foie é{suffix}"
    path.parent.mkdir()
    volume = create_noise_volume(grid=grid, low=-1000)
    write_volume(volume, path)
    assert_same_volume(read_volume(path), volume)
    assert_same_volume(read_image(str(path.rename(path.with_name(path.name.upper())))), volume)


def test_vtk_reads_sheared_nifti(tmp_path):
    import vtk

    write_volume(create_noise_volume(grid=TILTED), tmp_path / "a.nii.gz")
    reader = vtk.vtkNIFTIImageReader()
    reader.SetFileName(str(tmp_path / "a.nii.gz"))
    reader.Update()
    rows = [getattr(reader.GetNIFTIHeader(), f"GetSRow{axis}")() for axis in "XYZ"]
    np.testing.assert_allclose(rows, TILTED.ijk_to_ras[:3], atol=1e-5)
    assert reader.GetOutput().GetScalarComponentAsDouble(3, 2, 1, 0) == create_noise_volume().array[1, 2, 3]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_single_slice_keeps_nan(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    array = np.array([[1, np.nan, 3], [4, 5, 6]], np.float32)
    for shape in ((2, 3), (1, 2, 3)):
        sitk.WriteImage(sitk.GetImageFromArray(array.reshape(shape), isVector=False), path)
        np.testing.assert_array_equal(read_volume(path).array, array[None])


@pytest.mark.parametrize(
    "change",
    [(112, "<2f", 0.5, -1024), (123, "B", 3), (252, "<h", 0), (254, "<h", 0), (292, "<f", 99)],
    ids=["scaled", "micrometres", "sform only", "qform only", "forms differ"],
)
def test_nifti_header_variants_agree_with_itk(nifti, change, monkeypatch):
    monkeypatch.setattr("tumorseg.files.images.limits.SPACING_RANGE_MM", (0, 9))
    patch_file(nifti, *change)
    assert_same_volume(read_volume(nifti), from_sitk(sitk.ReadImage(nifti)))


def test_big_endian_nifti(tmp_path):
    header = bytearray(352)
    for offset, layout, *values in [
        (0, "i", 348),
        (40, "8h", 3, 16, 12, 5, 1, 1, 1, 1),
        (70, "2h", 4, 16),
        (76, "4f", 1, 1, 1, 1),
        (108, "f", 352),
        (344, "4s", b"n+1"),
    ]:
        struct.pack_into(">" + layout, header, offset, *values)
    (tmp_path / "a.nii").write_bytes(header + create_noise_volume().array.astype(">i2").tobytes())
    np.testing.assert_array_equal(read_volume(tmp_path / "a.nii").array, create_noise_volume().array)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("join", [sitk.JoinSeries, sitk.Compose], ids=["fourth axis", "components"])
def test_4d_files_without_times(tmp_path, suffix, join):
    path = tmp_path / f"exam{suffix}"
    sitk.WriteImage(join([to_sitk(phase) for phase in PHASES]), path)
    assert_phases(read_series(path))
    assert read_image(path).times_s is None
    assert read_image(path, times_s=[0, 60, 120, 300]).times_s == (0, 60, 120, 300)
    with pytest.raises(InputError, match="holds 4 volumes"):
        read_volume(path)


@pytest.mark.parametrize(
    ("step", "units", "expected"),
    [
        (90, 10, (0, 90, 180, 270)),
        (90000, 18, (0, 90, 180, 270)),
        (90, 2, None),
        (4.1, 10, None),
        (0.0041, 10, None),
    ],
)
def test_nifti_time_step_gives_phase_times(tmp_path, step, units, expected):
    path = tmp_path / "exam.nii"
    sitk.WriteImage(sitk.JoinSeries([to_sitk(phase) for phase in PHASES]), path)
    assert read_series(patch_file(patch_file(path, 92, "<f", step), 123, "B", units)).times_s == expected


@pytest.mark.parametrize(
    ("index", "unit", "labels", "expected"),
    [
        ([0, 90, 180, 275.5], "s", None, (0, 90, 180, 275.5)),
        ([0, 1.5, 3, 4.5], "min", None, (0, 90, 180, 270)),
        ([0, 1, 2, 3], "s", None, None),
        ([0, 1, 2, 3], "", "0,60000,120000,190000", (0, 60, 120, 190)),
    ],
)
def test_slicer_sequence_gives_phases_and_times(tmp_path, index, unit, labels, expected):
    import slicer

    from support.mrml import add_volume, create_empty_scene

    scene = create_empty_scene()
    sequence = scene.AddNewNodeByClass("vtkMRMLSequenceNode")
    sequence.SetIndexUnit(unit)
    for value, phase in zip(index, PHASES, strict=True):
        sequence.SetDataNodeAtValue(add_volume(scene, phase), str(value))
    if labels:
        sequence.SetAttribute("MultiVolume.FrameLabels", labels)
        sequence.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagName", "AcquisitionTime")
        sequence.SetAttribute("MultiVolume.FrameIdentifyingDICOMTagUnits", "ms")
    storage = scene.AddNode(slicer.vtkMRMLVolumeSequenceStorageNode())
    storage.SetFileName(str(tmp_path / "exam.seq.nrrd"))
    assert storage.WriteData(sequence)
    series = read_series(tmp_path / "exam.seq.nrrd")
    assert_phases(series)
    assert series.times_s == expected


def test_ras_multivolume_gives_phases_and_times(tmp_path):
    directions = " ".join("({},{},{})".format(*step) for step in OBLIQUE.steps_mm[::-1])
    header = (
        "NRRD0005\ntype: short\ndimension: 4\nspace: right-anterior-superior\nsizes: 4 16 12 5\n"
        f"space directions: none {directions}\nkinds: list domain domain domain\nendian: little\n"
        "encoding: raw\nspace origin: (30,40,-10)\nMultiVolume.FrameIdentifyingDICOMTagName:=TriggerTime\n"
        "MultiVolume.FrameIdentifyingDICOMTagUnits:=ms\nMultiVolume.FrameLabels:=0.0,8e4,16e4,24e4\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(
        header.encode() + np.stack([phase.array for phase in PHASES], -1).tobytes()
    )
    series = read_series(tmp_path / "a.nrrd")
    assert_phases(series)
    assert series.times_s == (0, 80, 160, 240)


@pytest.mark.parametrize(
    "names", [[f"phase{n}" for n in range(12)], ["dce_pre", "dce_post1", "dce_post2", "dce_post10"]]
)
def test_phases_come_in_natural_order(tmp_path, names):
    directory = tmp_path / "pre op [2]"
    directory.mkdir()
    files = [directory / f"{name}.nrrd" for name in names]
    phases = [create_noise_volume(seed) for seed in range(len(names))]
    for phase, file in zip(phases, files, strict=True):
        write_volume(phase, file)
    (directory / f"._{files[0].name}").touch()
    assert_phases(read_series(directory / "*.nrrd"), phases)
    typed = [files[2], files[0], files[1]]
    assert expand_paths(typed) == typed


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["*.nrrd"], "do not tell the order"),
        (["box.nrrd", "phase0.nrrd", "phase1.nrrd"], "is a mask"),
        (["phase0.nrrd", "phase1.nrrd", "phase0.nrrd"], "given twice"),
        (["phase0.nrrd", "phase1.nrrd", "notes.txt"], "notes.txt is not"),
        (["phase0.nrrd"], "has 1 phase"),
        (["."], "a pattern such as"),
        (["none*"], "No file matches"),
        (["none.nrrd"], "does not exist"),
        ([], "No image"),
    ],
)
def test_invalid_phase_list_is_refused(tmp_path, names, message):
    for index, phase in enumerate(PHASES):
        write_volume(phase, tmp_path / f"phase{index}.nrrd")
    write_volume(Volume(create_noise_volume().array > 500, AXIAL), tmp_path / "box.nrrd")
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=message):
        read_series([tmp_path / name for name in names])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("compressed", [False, True])
def test_truncated_file_is_refused(tmp_path, suffix, compressed, capfd):
    path = tmp_path / f"a{suffix}"
    sitk.WriteImage(to_sitk(PHASES[0]), path, compressed)
    content = path.read_bytes()
    for length in [*range(0, len(content) - 20, 37), len(content) - 20]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_volume(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_wrong_checksum_is_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_volume(PHASES[0], path)
    with pytest.raises(InputError, match="damaged"):
        read_volume(patch_file(path, -8, "<I", 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((42, "<3h", 30000, 30000, 30000), "the limit is"),
        ((42, "<3h", 1000, 1000, 1000), "more than the file holds"),
        ((42, "<h", -5), "dimensions"),
        ((40, "<h", 99), "dimensions"),
        ((80, "<f", 0), "spacing"),
        ((80, "<f", float("nan")), "spacing"),
        ((108, "<f", 1e30), "puts the voxels"),
        ((70, "<h", 128), "colours"),
        ((344, "4s", b"abc"), "no NIfTI or Analyze header"),
    ],
)
def test_invalid_nifti_header_is_refused(nifti, change, message):
    patch_file(nifti, 254, "<h", 0)  # no sform, which has its own spacing
    with pytest.raises(InputError, match=message):
        read_volume(patch_file(nifti, *change))


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        (".mha", b"NDims = 3", b"NDims = -3"),
        (".nrrd", b"Note", b"N\0te"),
        (".mha", b"= LOCAL", b"= gone.raw"),
    ],
)
def test_damaged_text_header_is_refused(tmp_path, suffix, old, new):
    path = tmp_path / f"a{suffix}"
    write_volume(PHASES[0], path, {"Note": "text"})
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match="damaged"):
        read_volume(path)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_oversized_headers_are_refused_under_memory_limit(tmp_path, nifti):
    for side in (1200, 10**6):
        for encoding in ("raw", "gzip"):
            header = f"NRRD0004\ntype: double\ndimension: 3\nsizes: {side} {side} {side}\n"
            header += f"endian: little\nencoding: {encoding}\n\n"
            (tmp_path / f"{side}{encoding}.nrrd").write_bytes(header.encode() + gzip.compress(bytes(100)))
        header = (
            f"NDims = 3\nDimSize = {side} {side} {side}\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n"
        )
        (tmp_path / f"{side}.mha").write_bytes(header.encode() + bytes(100))
    content = patch_file(nifti, 42, "<3h", 1200, 1200, 1200).read_bytes()
    (tmp_path / "plausible.nii.gz").write_bytes(gzip.compress(content + bytes(5_000_000), 0))
    script = (
        "import pathlib, resource, sys, tumorseg\n"
        "tumorseg.read_volume\n"
        "used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()\n"
        "resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    try: tumorseg.read_volume(path)\n"
        "    except tumorseg.InputError as error: print(error)\n"
    )
    root = Path(tumorseg.__file__).parents[1]
    run = subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=root, capture_output=True, text=True, check=True
    )
    counts = [
        run.stdout.count(cause) for cause in ("the limit is", "more than the file holds", "more memory")
    ]
    assert counts == [3, 4, 1]
