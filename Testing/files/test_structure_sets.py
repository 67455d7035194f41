import numpy as np
import pydicom
import pytest
from skimage.measure import find_contours

from support.dicom_files import (
    AXIAL,
    FRAME_OF_REFERENCE,
    GRIDS,
    PATIENT_ID,
    create_noise_volume,
    create_slice_datasets,
    save_datasets,
)
from tumorseg.errors import InputError
from tumorseg.files.images.reading import read_labels, read_segments, read_volume
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.mask_checks import match_mask_to_image

FINE_GRID = Grid.from_steps((40, 96, 96), (2.5, 1, 1), (-48, -48, -10))


def create_item(**attributes):
    item = pydicom.Dataset()
    item.update(attributes)
    return item


def write_structure_set(path, structures, frame_uid=FRAME_OF_REFERENCE, patient_id=PATIENT_ID):
    """``structures`` maps names to lists of (n, 3) RAS vertices."""
    dataset = create_item(
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SOPInstanceUID=pydicom.uid.generate_uid(),
        Modality="RTSTRUCT",
        PatientID=patient_id,
        StructureSetROISequence=[
            create_item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(structures, 1)
        ],
        ROIContourSequence=[
            create_item(ReferencedROINumber=number, ContourSequence=list(map(create_contour, contours)))
            for number, contours in enumerate(structures.values(), 1)
        ],
    )
    dataset.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def create_contour(points_ras):
    return create_item(
        ContourGeometricType="CLOSED_PLANAR" if len(points_ras) > 1 else "POINT",
        NumberOfContourPoints=len(points_ras),
        ContourData=np.round(np.multiply(points_ras, (-1, -1, 1)), 3).ravel().tolist(),
    )


def create_circles(radius_mm, heights_mm):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    ring = radius_mm * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    return [ring + np.array([0.3, 0.2, height]) for height in heights_mm]


def trace_contours(mask, grid):
    return [
        grid.to_ras(np.insert(contour - 1, 0, k, axis=1))
        for k, plane in enumerate(mask)
        for contour in find_contours(np.pad(plane, 1).astype(float), 0.5)
    ]


def compute_volume_mm3(segment):
    return np.count_nonzero(segment.mask.array) * segment.mask.grid.voxel_volume_mm3


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_traced_random_mask_is_reproduced_in_any_axis_order(tmp_path, grid):
    mask = create_noise_volume(grid=grid).array > 400  # with islands and holes
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": trace_contours(mask, grid)})
    transposed = Grid.from_steps(grid.shape[::-1], grid.steps_mm[::-1], grid.to_ras((0, 0, 0)))
    for image_grid in (grid, transposed):
        np.testing.assert_array_equal(read_labels(path, grid=image_grid).resample_mask(grid), mask)


@pytest.mark.parametrize("grid", [FINE_GRID, None], ids=["image grid", "own grid"])
@pytest.mark.parametrize("spacing_mm", [1.25, 2.5, 5])
def test_cylinder_has_closed_form_volume(tmp_path, spacing_mm, grid):
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": create_circles(12, np.arange(0, 30, spacing_mm))})
    (segment,) = read_segments(path, grid=grid)
    assert compute_volume_mm3(segment) == pytest.approx(np.pi * 12**2 * 30, rel=0.01)


def test_gap_between_two_lesions_stays_empty(tmp_path):
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": create_circles(12, [0, 40])})
    mask = read_labels(path, grid=FINE_GRID).resample_mask(FINE_GRID)
    assert np.flatnonzero(mask.any(axis=(1, 2))).tolist() == [4, 20]


def test_points_are_skipped_and_names_kept(tmp_path):
    structures = {"Isocentre": [[(0, 0, 0)]], "Liver": create_circles(30, [0, 2.5]), "Empty": []}
    segments = read_segments(write_structure_set(tmp_path / "rt.dcm", structures))
    assert [(segment.number, segment.name) for segment in segments] == [(2, "Liver")]


def test_structure_set_without_closed_contour_is_refused(tmp_path):
    with pytest.raises(InputError, match="no closed planar contour"):
        read_segments(write_structure_set(tmp_path / "rt.dcm", {"Isocentre": [[(0, 0, 0)]]}))


def test_crossing_contour_planes_are_refused(tmp_path):
    axial = create_circles(12, [0, 2.5])
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": [*axial, axial[0][:, ::-1]]})
    with pytest.raises(InputError, match="not in parallel planes"):
        read_segments(path, grid=FINE_GRID)


@pytest.mark.filterwarnings("ignore")
def test_structure_set_cut_in_its_contours_is_refused(tmp_path):
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": create_circles(12, np.arange(5) * 2.5)})
    content = path.read_bytes()
    for length in range(600, len(content), 211):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_segments(path, grid=FINE_GRID)


@pytest.mark.parametrize(
    ("identity", "message"),
    [({"patient_id": "B"}, "RTSTRUCT is of another patient"), ({"frame_uid": "1.2.3"}, "frame of reference")],
)
def test_foreign_structure_set_is_refused(tmp_path, identity, message):
    save_datasets(tmp_path / "ct", create_slice_datasets(create_noise_volume(), modality="CT"))
    path = write_structure_set(tmp_path / "rt.dcm", {"GTV": create_circles(3, [0, 2.5])}, **identity)
    with pytest.raises(InputError, match=message):
        match_mask_to_image(read_labels(path, grid=AXIAL), read_volume(tmp_path / "ct"))
