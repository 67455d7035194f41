import numpy as np
import pytest
import SimpleITK as sitk

from support.dicom_files import (
    AXIAL,
    SAGITTAL,
    assert_same_volume,
    create_enhanced_dataset,
    create_noise_volume,
    create_slice_datasets,
    format_clock,
    save_datasets,
)
from support.itk import from_sitk
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_image, read_series, read_volume
from tumorseg.imaging.grid import Grid

PHASES = [create_noise_volume(seed) for seed in range(4)]
TIMES_S = (0, 95, 185, 280)
MORNING_S, NEAR_MIDNIGHT_S = 36000.0, 86400.0 - 100
SIEMENS = ["ax dyn pre", "ax dyn 1st pass", "ax dyn 2nd pass", "ax dyn 3rd pass"]
GE = ["ax 3d dyn", "Ph1/ax 3d dyn", "Ph2/ax 3d dyn", "Ph3/ax 3d dyn"]
GRADIENT_ECHO = {"RepetitionTime": 4.1, "EchoTime": 1.4, "FlipAngle": 12, "ScanOptions": "FS"}


def create_exam(numbers=(2, 4, 7, 12), descriptions=SIEMENS, **by_phase):
    """Attributes are lists with a value for each phase."""
    return [
        dataset
        for n, phase in enumerate(PHASES)
        for dataset in create_slice_datasets(
            phase,
            numbers[n],
            descriptions[n],
            **(GRADIENT_ECHO | {name: values[n] for name, values in by_phase.items()}),
        )
    ]


def create_single_series(**by_phase):
    return create_exam([5] * 4, ["dyn_THRIVE"] * 4, **by_phase)


def format_phase_clocks(start_s=MORNING_S):
    return [format_clock(start_s + time) for time in TIMES_S]


def assert_exam(series, times_s=TIMES_S):
    for phase, expected in zip(series.phases, PHASES, strict=True):
        assert_same_volume(phase, expected)
    assert series.times_s == (times_s and pytest.approx(times_s))


def create_layouts(start_s):
    same, triggers = [format_clock(start_s)] * 4, [1000 * time for time in TIMES_S]
    each_slice = [lambda k, time=time: format_clock(start_s + time + 3 * (4 - k)) for time in TIMES_S]
    stamps = [f"19900101{time}+0100" for time in format_phase_clocks(start_s)]
    return {
        "Siemens, a series a phase": lambda: create_exam(
            (9, 30, 4, 12), AcquisitionTime=format_phase_clocks(start_s), AcquisitionDate=["19900101"] * 4
        ),
        "Siemens, a time a slice": lambda: create_single_series(AcquisitionTime=each_slice),
        "Siemens, enhanced": lambda: [
            create_enhanced_dataset(
                create_slice_datasets(
                    phase, 5, "twist", FrameAcquisitionDateTime=stamp, TemporalPositionIndex=1
                )
            )
            for phase, stamp in zip(PHASES, stamps, strict=True)
        ],
        "Philips, trigger times": lambda: create_single_series(AcquisitionTime=same, TriggerTime=triggers),
        "Philips, trigger times alone": lambda: create_single_series(TriggerTime=triggers),
        "Philips, enhanced": lambda: [
            create_enhanced_dataset(create_single_series(FrameAcquisitionDateTime=stamps)[::-1])
        ],
        "GE, a series a phase": lambda: create_exam(
            (500, 501, 502, 503), GE, AcquisitionTime=same, TriggerTime=triggers
        ),
        "GE, separate pre-contrast": lambda: create_exam(
            (4, 5, 5, 5),
            ["Ax Vibrant PRE", *["Ax Vibrant POST"] * 3],
            AcquisitionTime=[same[0], *[format_phase_clocks(start_s)[1]] * 3],
            TriggerTime=[0, 0, 90000, 185000],
            TemporalPositionIdentifier=[1, 1, 2, 3],
        ),
        "GE, content times": lambda: create_exam(
            descriptions=GE, AcquisitionTime=same, ContentTime=format_phase_clocks(start_s)
        ),
        "separate late phase": lambda: create_exam(
            (5, 5, 5, 9), [*["T1 dyn"] * 3, "T1 late"], AcquisitionTime=format_phase_clocks(start_s)
        ),
        "unrelated descriptions": lambda: create_exam(
            descriptions=["nativ", "arteriell", "venös", "spät"], AcquisitionTime=format_phase_clocks(start_s)
        ),
    }


@pytest.mark.parametrize("start_s", [MORNING_S, NEAR_MIDNIGHT_S], ids=["morning", "midnight"])
@pytest.mark.parametrize("layout", create_layouts(0))
def test_order_and_times(tmp_path, layout, start_s):
    save_datasets(tmp_path, create_layouts(start_s)[layout]())
    assert_exam(read_series(tmp_path))


@pytest.mark.parametrize(
    "datasets",
    [
        lambda: create_single_series(
            TemporalPositionIdentifier=[1, 2, 3, 4], AcquisitionTime=[format_clock(MORNING_S)] * 4
        ),
        lambda: create_single_series(InstanceNumber=[lambda k, n=n: 5 * n + k for n in range(4)]),
        lambda: create_single_series(TriggerTime=[0, 10, 20, 30]),
        lambda: create_single_series(ContentTime=[format_clock(MORNING_S + 2 * n) for n in range(4)]),
        lambda: [create_enhanced_dataset(create_single_series())],
        lambda: create_exam((9, 2, 3, 10)),
    ],
    ids=[
        "phase numbers",
        "instance numbers",
        "10 ms apart",
        "export times",
        "stacked frames",
        "series numbers",
    ],
)
def test_headers_without_phase_times_give_none(tmp_path, datasets):
    save_datasets(tmp_path, datasets())
    assert_exam(read_series(tmp_path), None)
    assert_exam(read_series(tmp_path, times_s=TIMES_S))


def test_echoes_are_not_phases(tmp_path):
    save_datasets(tmp_path, create_single_series(EchoTime=[1.2, 2.4, 3.6, 4.8]))
    with pytest.raises(InputError, match=r"(?s)No set of series.*5\.1.*TE 1.2 ms.*5\.4"):
        read_series(tmp_path)


def create_auxiliary_series():
    at = {"AcquisitionTime": format_clock(MORNING_S + 95), **GRADIENT_ECHO}
    diffusion = [
        d
        for n in range(3)
        for d in create_slice_datasets(
            create_noise_volume(9), 30, "ep2d", RepetitionTime=6000, AcquisitionNumber=n
        )
    ]
    return [
        *create_slice_datasets(create_noise_volume(5), 20, "ax dyn 1st pass_SUB", **at),
        *create_slice_datasets(create_noise_volume(5), 21, "(501/5/1)-(500/5/1)", **at),
        *create_slice_datasets(
            create_noise_volume(5), 22, "ax dyn 1st pass", ImageType=["DERIVED", "PRIMARY", "SUB"], **at
        ),
        *create_slice_datasets(
            create_noise_volume(5), 23, "ax dyn 1st pass", ImageType=["DERIVED", "PRIMARY", "MOCO"], **at
        ),
        *create_slice_datasets(
            create_noise_volume(6),
            24,
            "ax dyn",
            ImageType=["DERIVED", "PRIMARY", "PROJECTION IMAGE", "MIP_TRA"],
            **at,
        )[:1],
        *create_slice_datasets(create_noise_volume(7, SAGITTAL), 1, "3 plane Localizer"),
        *create_slice_datasets(create_noise_volume(8), 3, "t2_tse_tra"),
        *create_slice_datasets(create_noise_volume(8), 25, "ax t1", **(at | {"ScanOptions": "PFP"})),
        *diffusion,
    ]


def test_exam_is_found_in_whole_study(tmp_path):
    save_datasets(tmp_path, [*create_exam(AcquisitionTime=format_phase_clocks()), *create_auxiliary_series()])
    assert_exam(read_series(tmp_path))
    assert_exam(read_image(tmp_path))
    assert_same_volume(read_volume(tmp_path, series="7"), PHASES[2])


def test_phases_in_separate_directories(tmp_path):
    datasets = create_exam(AcquisitionTime=format_phase_clocks())
    for n, name in enumerate(["2 pre", "4 post", "7 post", "12 post"]):
        save_datasets(tmp_path / name, datasets[5 * n : 5 * n + 5])
    assert_exam(read_series(sorted(tmp_path.iterdir(), reverse=True)))
    assert_exam(read_series(tmp_path / "*"))


def test_dixon_fat_images_are_not_phases(tmp_path):
    water = create_single_series(
        AcquisitionTime=format_phase_clocks(), ImageType=[["DERIVED", "PRIMARY", "W"]] * 4
    )
    fat = [
        d
        for time in format_phase_clocks()
        for d in create_slice_datasets(
            create_noise_volume(9),
            5,
            "dyn_THRIVE",
            ImageType=["DERIVED", "PRIMARY", "F"],
            AcquisitionTime=time,
        )
    ]
    save_datasets(tmp_path, water + fat)
    assert_exam(read_series(tmp_path))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (
            lambda: create_exam((42, 44, 47, 52), StudyInstanceUID=["1.2.3"] * 4),
            r"(?s)several dynamic exams.*study 2",
        ),
        (lambda: create_exam((42, 44, 47, 52), AcquisitionTime=format_phase_clocks()), "there twice"),
        (
            lambda: create_slice_datasets(create_noise_volume(9), 1, "ax dyn pre", **GRADIENT_ECHO),
            "Several series seem to be pre-contrast",
        ),
        (
            lambda: create_slice_datasets(create_noise_volume(9), 1, "fat sat test", **GRADIENT_ECHO),
            "Series 1 .* may or may not be a phase",
        ),
    ],
    ids=["two visits", "corrected copies", "two baselines", "a like scan"],
)
def test_ambiguous_exam_requires_selection(tmp_path, extra, message):
    save_datasets(tmp_path, [*create_exam(AcquisitionTime=format_phase_clocks()), *extra()])
    with pytest.raises(InputError, match=message):
        read_series(tmp_path)
    assert_exam(read_series(tmp_path, series="12, 2,4 7"))


@pytest.mark.parametrize("descriptions", [SIEMENS, GE])
def test_exam_without_pre_contrast_phase_is_refused(tmp_path, descriptions):
    save_datasets(tmp_path, create_exam(descriptions=descriptions, AcquisitionTime=format_phase_clocks())[5:])
    with pytest.raises(InputError, match="a pre-contrast phase is needed"):
        read_series(tmp_path)


def test_two_patients_are_never_joined(tmp_path):
    save_datasets(
        tmp_path, create_exam(PatientID=["a", "a", "b", "a"], AcquisitionTime=format_phase_clocks())
    )
    assert read_series(tmp_path).times_s == (0, 95, 280)
    with pytest.raises(InputError, match="different patients"):
        read_series(tmp_path, series="2,4,7,12")


@pytest.mark.parametrize("lost", [5, 7, 19])
@pytest.mark.parametrize("layout", [create_exam, create_single_series])
def test_missing_slice_is_refused(tmp_path, layout, lost):
    save_datasets(tmp_path, layout(AcquisitionTime=format_phase_clocks()))[lost].unlink()
    with pytest.raises(InputError, match="missing slice"):
        read_series(tmp_path)


def test_phases_keep_their_own_grids(tmp_path):
    coarse = create_noise_volume(
        grid=Grid.from_steps((4, 6, 8), AXIAL.steps_mm * [[1.3], [2], [2]], (30, 40, -10))
    )
    pre = create_slice_datasets(
        coarse, 2, SIEMENS[0], AcquisitionTime=format_phase_clocks()[0], **GRADIENT_ECHO
    )
    save_datasets(tmp_path, [*pre, *create_exam(AcquisitionTime=format_phase_clocks())[5:]])
    series = read_series(tmp_path)
    assert_same_volume(series.phases[0], coarse)
    assert_same_volume(series.phases[3], PHASES[3])


def test_stacked_phases_are_not_one_volume(tmp_path):
    (path,) = save_datasets(tmp_path, [create_enhanced_dataset(create_single_series())])
    with pytest.raises(InputError, match="holds 4 volumes"):
        read_volume(path)


@pytest.mark.parametrize(("after_s", "expected_s"), [(70, 70), (120, None), (-3600, None)])
def test_recorded_injection_is_used_only_between_first_two_phases(tmp_path, after_s, expected_s):
    start_s = 86400 - 30
    save_datasets(
        tmp_path,
        create_exam(
            AcquisitionTime=format_phase_clocks(start_s),
            ContrastBolusStartTime=["", *[format_clock(start_s + after_s)] * 3],
        ),
    )
    assert read_series(tmp_path).injection_s == expected_s
    assert read_series(tmp_path, injection_s=10).injection_s == 10
    assert read_series(tmp_path, times_s=[0, 1000, 2000, 3000]).injection_s is None


def test_philips_series_share_one_scale(tmp_path):
    """True signal is the stored value over the private scale slope, whatever the rescale slope."""
    scales = [2.0, 1.0, 0.5, 0.5]
    datasets = create_exam(
        AcquisitionTime=format_phase_clocks(), RescaleSlope=[1.5, 3, 1, 1], RescaleIntercept=[0] * 4
    )
    for n, dataset in enumerate(datasets):
        dataset.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(
            0x0E, "FL", scales[n // 5]
        )
    save_datasets(tmp_path, datasets)
    for phase, stored, scale in zip(read_series(tmp_path).phases, PHASES, scales, strict=True):
        np.testing.assert_allclose(phase.array, stored.array / scale * (2.0 * 1.5))


def test_real_exam_agrees_with_itk(real_data):
    series = read_series(real_data / "dicom" / "duke-Breast_MRI_153")
    assert series.times_s == pytest.approx([0, 1371, 1493, 1615, 1737], abs=0.5)
    assert "long wait" in series.get_enhancement_start()[1]
    assert series.grid.shape == (6, 448, 448)
    assert series.grid.spacing_mm == pytest.approx([1.1, 0.7589, 0.7589], abs=1e-3)
    for phase, number in zip(series.phases, (2, 4, 7, 12, 17), strict=True):
        (directory,) = (real_data / "dicom" / "duke-Breast_MRI_153").glob(f"{number}.*")
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))
        assert_same_volume(phase, from_sitk(sitk.ReadImage(files)))
