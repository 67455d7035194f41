"""Segments from the closed planar contours of an RT Structure Set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pydicom

from tumorseg.errors import InputError
from tumorseg.files.dicom.provenance import create_mask_source
from tumorseg.files.dicom.slices import DicomPath, translate_parse_errors
from tumorseg.files.images.limits import check_extent, create_corrupt_file_error
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.itk import LPS_TO_RAS
from tumorseg.imaging.segments import Segment, create_empty_mask
from tumorseg.imaging.volume import Volume

CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
DEFAULT_PIXEL_MM = 0.5
SAME_PLANE_MM = 0.1
MAX_CONTOUR_SPACING_MM = 10.0
"""Contours that are further apart belong to separate objects, and say nothing about the slice spacing."""
MAX_TILT_SLICES = 0.2
"""How far a contour may depart from a plane of the grid."""


class Structure(NamedTuple):
    number: int
    name: str
    frame_of_reference_uid: str
    contours: list[Array]
    """(n, 3) vertices in RAS millimetres."""


def read_structure_set(
    path: DicomPath, dataset: pydicom.Dataset, image_grid: Grid | None
) -> tuple[list[Segment], Grid]:
    """Rasterize each structure that has closed contours. Points and open curves are skipped.

    A voxel is inside if its centre is within an odd number of the contours of the nearest contour plane, so
    an inner contour is a hole. Each plane is as thick as the median distance between planes.

    Args:
        path: The file, for error messages.
        dataset: Its contents.
        image_grid: The lattice to rasterize on, if its slices are parallel to the contours.

    Returns:
        segments: Numbered by ``ROINumber``; or from 1 in the file's order, if one of those is below 1.
        grid: A grid that encloses all contours, which the masks are crops of.

    Raises:
        InputError: If the file is damaged, has no closed contour, or its contours are not parallel.
    """
    with translate_parse_errors(path):
        structures = _parse_structures(path, dataset)
    contours = [contour for structure in structures for contour in structure.contours]
    if not contours:
        raise InputError(f"{path} holds no closed planar contour; export the structures with their outlines.")
    normal = _compute_normal(path, contours)
    spacing_mm = _compute_plane_spacing(structures, normal)
    lattice = _orient_to_contours(image_grid, contours) if image_grid else None
    if lattice is None:
        lattice = _orient_to_contours(_create_lattice(path, contours, normal, spacing_mm), contours)
    if lattice is None:
        raise InputError(f"The contours of {path} are not in parallel planes; export them as a label map.")
    grid = _enclose_contours(lattice, contours, spacing_mm or 0)
    check_extent(path, grid)
    thickness_slices = (spacing_mm or 0) / abs(grid.steps_mm[0] @ normal)
    segments = []
    for structure in structures:
        mask = _rasterize_contours(structure.contours, grid, max(thickness_slices, 1.0)) or create_empty_mask(
            grid
        )
        source = create_mask_source(dataset, structure.frame_of_reference_uid)
        segments.append(Segment(structure.number, structure.name, replace(mask, source=source)))
    if min(segment.number for segment in segments) < 1:
        segments = [segment._replace(number=number) for number, segment in enumerate(segments, 1)]
    return segments, grid


def _parse_structures(path: DicomPath, dataset: pydicom.Dataset) -> list[Structure]:
    rois = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
    structures = []
    for item in dataset.ROIContourSequence:
        roi, contours = rois[int(item.ReferencedROINumber)], []
        for contour in item.get("ContourSequence", ()):
            points = np.array(contour.ContourData, float).reshape(-1, 3) * LPS_TO_RAS
            if not np.isfinite(points).all():
                raise create_corrupt_file_error(path, "a contour has coordinates that are not numbers")
            if contour.ContourGeometricType in CLOSED_TYPES and len(points) >= 3:
                contours.append(points)
        if contours:
            frame_uid = str(roi.get("ReferencedFrameOfReferenceUID") or "")
            structures.append(
                Structure(int(roi.ROINumber), str(roi.get("ROIName") or ""), frame_uid, contours)
            )
    return structures


def _compute_normal(path: DicomPath, contours: Sequence[Array]) -> Array:
    """Return the unit normal of the contour with the largest area."""
    area_vectors = (np.cross(points, np.roll(points, -1, axis=0)).sum(axis=0) for points in contours)
    largest = max(area_vectors, key=lambda vector: float(vector @ vector))
    if not largest.any():
        raise InputError(
            f"The contours of {path} enclose no area; export the structures with their outlines."
        )
    return largest / np.linalg.norm(largest)


def _compute_plane_spacing(structures: Sequence[Structure], normal: Array) -> float | None:
    gaps_mm = np.concatenate(
        [np.diff(sorted(points.mean(axis=0) @ normal for points in item.contours)) for item in structures]
    )
    gaps_mm = np.sort(
        gaps_mm[(gaps_mm > SAME_PLANE_MM) & (gaps_mm <= MAX_CONTOUR_SPACING_MM + SAME_PLANE_MM)]
    )
    return float(gaps_mm[(gaps_mm.size - 1) // 2]) if gaps_mm.size else None


def _orient_to_contours(grid: Grid, contours: Sequence[Array]) -> Grid | None:
    """``grid`` with the axis across the contour planes first; None if it has no such axis."""
    tilts = np.max([np.ptp(grid.to_index(points), axis=0) for points in contours], axis=0)
    if tilts.min() > MAX_TILT_SLICES:
        return None
    order = np.roll(range(3), -tilts.argmin())
    return Grid.from_steps(np.take(grid.shape, order), grid.steps_mm[order], grid.to_ras((0, 0, 0)))


def _create_lattice(
    path: DicomPath, contours: Sequence[Array], normal: Array, spacing_mm: float | None
) -> Grid:
    if spacing_mm is None:
        raise InputError(
            f"No structure of {path} spans two slices, so its slice spacing is unknown; "
            "read it with grid= of the image that it was drawn on."
        )
    row_axis = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    row_axis /= np.linalg.norm(row_axis)
    steps_mm = [
        spacing_mm * normal,
        DEFAULT_PIXEL_MM * row_axis,
        DEFAULT_PIXEL_MM * np.cross(normal, row_axis),
    ]
    # Off the vertices, so that voxel centres do not lie on the edges of a contour that follows pixels.
    return Grid.from_steps((1, 1, 1), steps_mm, contours[0][0] + (steps_mm[1] + steps_mm[2]) / 2)


def _enclose_contours(lattice: Grid, contours: Sequence[Array], thickness_mm: float) -> Grid:
    """Return the part of the lattice that holds the contours. It may extend beyond the image."""
    indices = lattice.to_index(np.concatenate(contours))
    margin = np.array([thickness_mm / lattice.spacing_mm[0], 0, 0]) + 1
    start, stop = np.floor(indices.min(axis=0) - margin), np.ceil(indices.max(axis=0) + margin) + 1
    return Grid.from_steps((stop - start).astype(int), lattice.steps_mm, lattice.to_ras(start))


def _rasterize_contours(contours: Sequence[Array], grid: Grid, thickness_slices: float) -> Volume | None:
    margin_mm = grid.spacing_mm * (thickness_slices, 1, 1)
    crop = grid.crop(grid.compute_window(np.concatenate(contours), margin_mm))
    polygons = [crop.to_index(points) for points in contours]
    heights = np.array([polygon[:, 0].mean() for polygon in polygons])
    mask = np.zeros(crop.shape, bool)
    for k, plane in enumerate(mask):
        # The bias settles ties between two planes, and at a plane's boundary, always to the same side.
        distances = np.abs(heights - k - 0.02)
        if distances.min() <= thickness_slices / 2:
            is_in_plane = np.abs(heights - heights[distances.argmin()]) * crop.spacing_mm[0] <= SAME_PLANE_MM
            for index in np.flatnonzero(is_in_plane):
                plane ^= _fill_polygon(polygons[index][:, 1:], crop.shape[1:])
    return Volume(mask, crop).crop_to_foreground()


def _fill_polygon(vertices: Array, shape: tuple[int, ...]) -> Array:
    """Even-odd scanline fill of (n, 2) row and column coordinates.

    A pixel centre on an edge counts on one side only. scikit-image counts both, which inflates the area.
    """
    start = np.round(vertices, 6)
    end = np.roll(start, -1, axis=0)
    row_numbers = np.arange(shape[0])[:, None]
    rows, edges = np.nonzero((start[:, 0] <= row_numbers) != (end[:, 0] <= row_numbers))
    start, end = start[edges], end[edges]
    columns = start[:, 1] + (rows - start[:, 0]) * (end[:, 1] - start[:, 1]) / (end[:, 0] - start[:, 0])
    crossings = np.zeros((shape[0], shape[1] + 1), int)
    np.add.at(crossings, (rows, np.clip(np.ceil(columns), 0, shape[1]).astype(int)), 1)
    return crossings.cumsum(axis=1)[:, :-1] % 2 == 1
