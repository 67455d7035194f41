"""DICOM SEG in and out. dcmqi, which shares no code with highdicom or this package, is the other side."""

import json
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from support.dicom_files import (
    AXIAL,
    GRIDS,
    OBLIQUE,
    PATIENT_NAME,
    create_enhanced_dataset,
    create_noise_volume,
    create_slice_datasets,
    format_clock,
    save_datasets,
)
from support.itk import from_sitk
from tumorseg.analysis.measurement import measure_segmentation
from tumorseg.errors import InputError
from tumorseg.files.dicom.export import write_dicom
from tumorseg.files.dicom.sources import REQUIRED_IF_EMPTY
from tumorseg.files.images.reading import (
    read_labels,
    read_segments,
    read_series,
    read_volume,
    write_volume,
)
from tumorseg.imaging.segments import Segment
from tumorseg.imaging.volume import Volume

LABELS = np.zeros(AXIAL.shape, np.uint8)
LABELS[0:2, 2:7, 3:9] = 1
LABELS[1::3, 8:11, 10:15] = 2


def run_dcmqi(program, **options):
    arguments = [text for name, value in options.items() for text in (f"--{name}", value)]
    subprocess.run(
        [Path(sysconfig.get_path("scripts"), program), *arguments], check=True, capture_output=True
    )


def read_with_dcmqi(path, grid):
    run_dcmqi("segimage2itkimage", inputDICOM=path, outputDirectory=path.parent)
    return [
        from_sitk(sitk.ReadImage(file)).resample_mask(grid) for file in sorted(path.parent.glob("*.nrrd"))
    ]


def measure_masks(image, masks=(LABELS == 1, LABELS == 2)):
    names = ["", "肝臓 \\ métastase"]
    segments = [Segment(2 * n + 1, names[n], Volume(mask, image.grid)) for n, mask in enumerate(masks)]
    return replace(measure_segmentation(image, segments), organ="liver")  # The noise is not in HU.


def list_frame_references(path):
    """Each frame's position, with the instance and frame that it was derived from."""
    for groups in pydicom.dcmread(path).PerFrameFunctionalGroupsSequence:
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        yield (
            groups.PlanePositionSequence[0].ImagePositionPatient,
            source.ReferencedSOPInstanceUID,
            source.get("ReferencedFrameNumber"),
        )


def test_dcmqi_reads_the_masks_and_measures(tmp_path):
    datasets = create_slice_datasets(create_noise_volume(grid=OBLIQUE), modality="CT")
    save_datasets(tmp_path / "ct", datasets)
    result = measure_masks(read_volume(tmp_path / "ct"))
    segmentation, report = write_dicom(result, tmp_path / "ct", tmp_path / "out")
    np.testing.assert_array_equal(read_with_dcmqi(segmentation, OBLIQUE), [LABELS == 1, LABELS == 2])

    run_dcmqi("tid1500reader", inputDICOM=report, outputMetadata=tmp_path / "report.json")
    groups = json.loads((tmp_path / "report.json").read_bytes())["Measurements"]
    header = pydicom.dcmread(segmentation)
    assert [group["TrackingIdentifier"] for group in groups] == ["Lesion 1", "肝臓   métastase"]
    assert header.PatientName == pydicom.dcmread(report).PatientName == PATIENT_NAME
    assert header.FrameOfReferenceUID == datasets[0].FrameOfReferenceUID
    for number, (group, lesion) in enumerate(zip(groups, result.lesions, strict=True), 1):
        assert (group["ReferencedSegment"], group["segmentationSOPInstanceUID"]) == (
            number,
            header.SOPInstanceUID,
        )
        assert group["SourceSeriesForImageSegmentation"] == datasets[0].SeriesInstanceUID
        assert group["FindingSite"]["CodeValue"] == "10200004"
        found = {
            (item["quantity"]["CodeMeaning"], item["units"]["CodeValue"]): float(item["value"])
            for item in group["measurementItems"]
        }
        assert found == pytest.approx(
            {
                ("Volume", "mL"): np.count_nonzero(number == LABELS) * 2.5 * 0.8 * 0.7 / 1000,
                ("Long axis", "mm"): lesion["longest_diameter_mm"],
                ("Short axis", "mm"): lesion["perpendicular_diameter_mm"],
            }
        )
    positions = {item.SOPInstanceUID: item.ImagePositionPatient for item in datasets}
    assert all(position == positions[uid] for position, uid, _ in list_frame_references(segmentation))


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_overlapping_segments_round_trip_in_any_axis_order(tmp_path, grid):
    ct = create_noise_volume(grid=grid)
    save_datasets(tmp_path / "ct", create_slice_datasets(ct, modality="CT"))
    masks = [LABELS > 0, LABELS == 2]
    reoriented = ct.crop((slice(None, None, -1),) * 3).reorient_to_canonical()
    result = measure_masks(
        reoriented, [Volume(mask, grid).reorient_like(reoriented.grid).array for mask in masks]
    )
    write_dicom(result, tmp_path / "ct", tmp_path / "out")
    np.testing.assert_array_equal(
        [item.mask.resample_mask(grid) for item in read_segments(tmp_path / "out")], masks
    )
    np.testing.assert_array_equal(
        read_labels(tmp_path / "out").resample_to(grid, order=0, fill=0).array, LABELS
    )


def test_an_enhanced_exam_refers_to_the_frames_of_its_first_phase(tmp_path):
    phases = [
        create_slice_datasets(
            create_noise_volume(n), FrameAcquisitionDateTime=f"20200101{format_clock(36000 + 90 * n)}"
        )
        for n in range(3)
    ]
    source = create_enhanced_dataset(
        [frame for frames in zip(*phases[::-1], strict=True) for frame in frames]
    )
    save_datasets(tmp_path / "exam", [source])
    result = replace(measure_masks(create_noise_volume(0)), image=read_series(tmp_path / "exam"))
    segmentation, _ = write_dicom(result, tmp_path / "exam", tmp_path / "out")
    np.testing.assert_array_equal(read_with_dcmqi(segmentation, AXIAL), [LABELS == 1, LABELS == 2])
    for position, uid, frame in list_frame_references(segmentation):
        groups = source.PerFrameFunctionalGroupsSequence[frame - 1]
        assert (uid, position) == (
            source.SOPInstanceUID,
            groups.PlanePositionSequence[0].ImagePositionPatient,
        )
        assert groups.FrameContentSequence[0].FrameAcquisitionDateTime.startswith("20200101100000")


def test_source_series_is_found_by_pixel_values(tmp_path):
    expected_slices = create_slice_datasets(create_noise_volume(1), 3, modality="CT")
    save_datasets(
        tmp_path / "ct", [*create_slice_datasets(create_noise_volume(0), 2, modality="CT"), *expected_slices]
    )
    segmentation, _ = write_dicom(measure_masks(create_noise_volume(1)), tmp_path / "ct", tmp_path / "out")
    assert {uid for _, uid, _ in list_frame_references(segmentation)} == {
        expected_slices[k].SOPInstanceUID for k in (0, 1, 4)
    }
    write_volume(create_noise_volume(1), tmp_path / "ct.nrrd")
    for result, source, directory_name, message in [
        (measure_masks(create_noise_volume(1)), "ct", "out", "exists already"),
        (measure_masks(create_noise_volume(2)), "ct", "new", "geometry and values"),
        (measure_masks(create_noise_volume(1)), "ct.nrrd", "new", "is not DICOM"),
        (replace(measure_masks(create_noise_volume(1)), lesions=()), "ct", "new", "No lesion"),
    ]:
        with pytest.raises(InputError, match=message):
            write_dicom(result, tmp_path / source, tmp_path / directory_name)
    assert not (tmp_path / "new").exists()


def create_complete_slices(grid):
    return create_slice_datasets(
        create_noise_volume(grid=grid),
        modality="CT",
        **dict.fromkeys(REQUIRED_IF_EMPTY, "") | {"PatientID": "1"},
    )


def test_dcmqi_segmentation_is_read(tmp_path):
    save_datasets(tmp_path / "ct", create_complete_slices(OBLIQUE))
    write_volume(Volume(LABELS, OBLIQUE), tmp_path / "labels.nrrd")
    code = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
    common = {
        "SegmentAlgorithmType": "MANUAL",
        "SegmentedPropertyCategoryCodeSequence": code,
        "SegmentedPropertyTypeCodeSequence": code,
    }
    segments = [{"labelID": n, "SegmentLabel": name, **common} for n, name in ((1, "Liver"), (2, "Spleen"))]
    (tmp_path / "meta.json").write_text(json.dumps({"segmentAttributes": [segments]}))
    path = tmp_path / "seg.dcm"
    run_dcmqi(
        "itkimage2segimage",
        inputImageList=tmp_path / "labels.nrrd",
        inputDICOMDirectory=tmp_path / "ct",
        inputMetadata=tmp_path / "meta.json",
        outputDICOM=path,
    )
    np.testing.assert_array_equal(read_labels(path).resample_to(OBLIQUE, order=0, fill=0).array, LABELS)
    np.testing.assert_array_equal(read_labels(path, organ="liver").resample_mask(OBLIQUE), LABELS == 1)
    with pytest.raises(InputError, match="no readable DICOM segmentations"):
        read_labels(tmp_path / "ct")
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="truncated"):
        read_labels(path)


def write_with_highdicom(path, pixels, kind, count, grid=AXIAL):
    code = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    descriptions = [hd.seg.SegmentDescription(n + 1, "x", code, code, "MANUAL") for n in range(count)]
    sources = create_complete_slices(grid)
    segmentation = hd.seg.Segmentation(sources, pixels, kind, descriptions, hd.UID(), 1, hd.UID(), 1, *"abcd")
    segmentation.save_as(path)
    return segmentation


@pytest.mark.filterwarnings("ignore:.*person name")
@pytest.mark.parametrize("kind", ["LABELMAP", "BINARY"])
def test_highdicom_segmentation_is_read(tmp_path, kind):
    window = np.s_[:, :11, :15]  # frames that do not end on a byte
    write_with_highdicom(tmp_path / "seg.dcm", LABELS[window], kind, 2, AXIAL.crop(window))
    labels = read_labels(tmp_path / "seg.dcm")
    np.testing.assert_array_equal(labels.resample_to(AXIAL, order=0, fill=0).array, LABELS)


@pytest.mark.filterwarnings("ignore:.*person name")
def test_fractional_segmentation_is_thresholded_at_half(tmp_path):
    write_with_highdicom(tmp_path / "seg.dcm", np.choose(LABELS, [0.1, 0.6, 0.4]), "FRACTIONAL", 1)
    np.testing.assert_array_equal(read_labels(tmp_path / "seg.dcm").resample_mask(AXIAL), LABELS == 1)


@pytest.mark.filterwarnings("ignore:.*person name")
def test_bit_flag_segmentation_is_refused(tmp_path):
    path = tmp_path / "seg.dcm"
    segmentation = write_with_highdicom(path, np.choose(LABELS, [0.1, 0.6, 0.4]), "FRACTIONAL", 1)
    segmentation.PixelData = np.choose(LABELS, [0x31, 0, 1]).astype(np.uint8).tobytes()
    segmentation.save_as(path)
    with pytest.raises(InputError, match="coded values"):
        read_labels(path)


def test_real_exam_segmentation_refers_to_first_phase(real_data, tmp_path):
    series = read_series(real_data / "dicom" / "duke-Breast_MRI_153")
    masks = np.zeros((2, *series.grid.shape), bool)
    masks[0, 1:3, 100:120, 100:130] = masks[1, 5, 200:220, 300:330] = True
    result = replace(measure_masks(series.phases[0], masks), image=series)
    segmentation, _ = write_dicom(result, real_data / "dicom" / "duke-Breast_MRI_153", tmp_path)
    np.testing.assert_array_equal(read_with_dcmqi(segmentation, series.grid), masks)
    pre = {
        pydicom.dcmread(path).SOPInstanceUID
        for path in (real_data / "dicom" / "duke-Breast_MRI_153").glob("2.*/*")
    }
    assert {uid for _, uid, _ in list_frame_references(segmentation)} < pre


@pytest.mark.parametrize("grid", [AXIAL, OBLIQUE], ids=["axial", "oblique"])
def test_dcmqi_reads_cropped_frames_of_a_large_segmentation(tmp_path, monkeypatch, grid):
    monkeypatch.setattr("tumorseg.files.dicom.segment_frames.MAX_UNCROPPED_BYTES", 0)
    save_datasets(tmp_path / "ct", create_slice_datasets(create_noise_volume(grid=grid), modality="CT"))
    masks = [np.roll(LABELS == 1, 1, axis=0), np.pad(np.ones((5, 3, 4), bool), [(0, 0), (8, 1), (10, 2)])]
    masks[0][3:, 2, 3] = True
    segmentation, _ = write_dicom(
        measure_masks(read_volume(tmp_path / "ct"), masks), tmp_path / "ct", tmp_path
    )
    header = pydicom.dcmread(segmentation)
    assert (header.NumberOfFrames, header.Rows, header.Columns) == (9, 9, 11)
    np.testing.assert_array_equal(read_with_dcmqi(segmentation, grid), masks)


@pytest.mark.parametrize(("first_mask", "overlap"), [(LABELS == 1, "NO"), (LABELS > 0, "YES")])
def test_highdicom_reads_frames_by_source_instance(tmp_path, first_mask, overlap):
    datasets, masks = (
        create_slice_datasets(create_noise_volume(), modality="CT"),
        np.array([first_mask, LABELS == 2]),
    )
    save_datasets(tmp_path / "ct", datasets)
    path, _ = write_dicom(measure_masks(read_volume(tmp_path / "ct"), masks), tmp_path / "ct", tmp_path)
    segmentation = hd.seg.segread(path)
    pixels = segmentation.get_pixels_by_source_instance([datasets[k].SOPInstanceUID for k in (0, 1, 4)])
    np.testing.assert_array_equal(np.moveaxis(pixels, -1, 0), masks[:, [0, 1, 4]])
    assert segmentation.SegmentsOverlap == overlap


def test_dcmqi_reads_one_segment_on_one_slice(tmp_path):
    save_datasets(tmp_path / "ct", create_slice_datasets(create_noise_volume(), modality="CT"))
    mask = (LABELS == 1) & (np.indices(LABELS.shape)[0] == 1)
    segmentation, _ = write_dicom(
        measure_masks(read_volume(tmp_path / "ct"), [mask]), tmp_path / "ct", tmp_path
    )
    np.testing.assert_array_equal(read_with_dcmqi(segmentation, AXIAL), [mask])
