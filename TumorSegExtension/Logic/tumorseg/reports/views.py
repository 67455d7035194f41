"""Image slices with contours and diameters, as data for the report's SVG templates.

Views are radiological: the patient's right is on the left, and in a sagittal view anterior is on the left.
"""

import io
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from PIL import Image
from skimage.measure import find_contours

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Line
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion
from tumorseg.measure.result import Result
from tumorseg.measure.terminology import get_segment_hex_colour

PLANES = {
    # The RAS axis across the plane, the axes against the view's right and down, and the sides' letters.
    "Axial": (2, 0, 1, "RLAP"),
    "Coronal": (1, 0, 2, "RLSI"),
    "Sagittal": (0, 1, 2, "APSI"),
}
LIVER_WINDOW_HU = (-80.0, 220.0)
CLOSE_UP_PIXELS = 160
OVERVIEW_PIXELS = 448
MIN_FIELD_MM = 50.0
SCALE_BARS_MM = (100, 50, 20, 10, 5, 2, 1)
VIEW_SIZE = 100
"""A view's width and height in the units of its shapes."""


@dataclass(frozen=True)
class Contour:
    number: int
    colour: str
    path: str
    top: tuple[float, float]


@dataclass(frozen=True)
class SliceView:
    plane: str
    sides: str
    """The letters at the left, right, top and bottom."""
    image_url: str
    """The slice as a PNG data URL."""
    contours: list[Contour]
    diameters: list[list[float]]
    """x1, y1, x2 and y2 of each."""
    scale_mm: int
    scale_length: float
    organ_path: str = ""
    """The liver's contour, in an overview."""


class SliceRenderer:
    """Draws the views of one result."""

    def __init__(self, result: Result) -> None:
        self._grid = result.grid
        self._axes, self._acquired_plane = compute_anatomical_axes(result.grid)
        self._masks = {
            number: outline.mask.crop_to_foreground() or outline.mask
            for number, outline in result.outlines.items()
        }
        self._organ_mask = result.organ_mask
        self._corners = np.reshape(
            [mask.grid.compute_corners_ras() for mask in self._masks.values()], (-1, 8, 3)
        )
        self._window = LIVER_WINDOW_HU if result.organ == "liver" else None
        self.phase = None if isinstance(result.image, Volume) else _select_early_phase(result)
        """The number of the phase shown, if the image has phases."""
        self._image = (
            result.image if isinstance(result.image, Volume) else result.image.phases[self.phase or 0]
        )

    def render_overview(self, lesion: Lesion | None) -> SliceView:
        """Render the whole acquired slice through ``lesion``; for None, through the organ or image centre."""
        corners = self._grid.compute_corners_ras()
        normal_axis, horizontal_axis, vertical_axis, _ = PLANES[self._acquired_plane]
        centre, normal = corners.mean(axis=0), self._axes[normal_axis]
        if lesion:
            centre += normal * ((self._find_centre_ras(lesion) - centre) @ normal)
        elif self._organ_mask:
            centre += normal * ((self._organ_mask.grid.compute_corners_ras().mean(axis=0) - centre) @ normal)
        field_mm = (
            np.ptp(corners @ self._axes[[horizontal_axis, vertical_axis]].T, axis=0).max()
            + self._grid.spacing_mm.min()
        )
        return self._render_view(
            self._acquired_plane, centre, field_mm, OVERVIEW_PIXELS, self._window, (), self._organ_mask
        )

    def render_close_ups(self, lesion: Lesion, *, planes: int = 3) -> list[SliceView]:
        """Render orthogonal slices through a lesion.

        Args:
            lesion: A lesion of the result that has a segmentation.
            planes: How many planes to render, 1 to 3. A single-slice image has only one.

        Returns:
            The acquired plane, with the diameters, then the others.
        """
        centre = self._find_centre_ras(lesion)
        plane_count = 1 if 1 in self._grid.shape else planes
        names = sorted(PLANES, key=lambda name: name != self._acquired_plane)[:plane_count]
        in_plane_axes = self._axes[[axis for name in names for axis in PLANES[name][1:3]]]
        radius_mm = np.abs(
            (self._masks[lesion.number].grid.compute_corners_ras() - centre) @ in_plane_axes.T
        ).max()
        field_mm = max(MIN_FIELD_MM, 2.4 * radius_mm + 16)
        neighbourhood = self._image.crop(self._image.grid.compute_window(centre, field_mm / 2))
        window = self._window or _estimate_window(neighbourhood.array)
        return [
            self._render_view(
                name, centre, field_mm, CLOSE_UP_PIXELS, window, () if index else lesion.diameters
            )
            for index, name in enumerate(names)
        ]

    def _find_centre_ras(self, lesion: Lesion) -> Array:
        """Return the lesion voxel nearest to the midpoint of its longest diameter, on that slice."""
        mask, axis = self._masks[lesion.number], self._grid.slice_axis
        voxels = np.argwhere(mask.array)
        target_index = (
            mask.grid.to_index(lesion.diameters[0].centre_ras) if lesion.diameters else voxels.mean(axis=0)
        )
        slice_distances = np.abs(voxels[:, axis] - target_index[axis])
        voxels = voxels[slice_distances == slice_distances.min()]
        return mask.grid.to_ras(
            voxels[np.linalg.norm((voxels - target_index) * mask.grid.spacing_mm, axis=1).argmin()]
        )

    def _render_view(
        self,
        plane: str,
        centre: Array,
        field_mm: float,
        pixels: int,
        window: tuple[float, float] | None,
        diameters: tuple[Line, ...],
        organ_mask: Volume | None = None,
    ) -> SliceView:
        grid, sides = create_view_grid(self._axes, plane, centre, field_mm, pixels), PLANES[plane][3]

        def to_view_coordinates(rows_columns: Array) -> Array:
            return np.round((rows_columns[:, ::-1] + 0.5) * VIEW_SIZE / pixels, 2)

        contours = []
        # Trace only the lesions whose bounding box intersects the view.
        corners = grid.to_index(self._corners) - (0, (pixels - 1) / 2, (pixels - 1) / 2)
        half_extent = np.array([0, pixels / 2, pixels / 2]) + self._grid.spacing_mm.max() / grid.spacing_mm
        visibility = ((corners.min(axis=1) < half_extent) & (corners.max(axis=1) > -half_extent)).all(axis=1)
        for (number, mask), is_visible in zip(self._masks.items(), visibility, strict=True):
            if is_visible and (rings := [to_view_coordinates(ring) for ring in _trace_contours(mask, grid)]):
                points = np.concatenate(rings)
                top = (round(points[:, 0].mean(), 2), points[:, 1].min())
                contours.append(Contour(number, get_segment_hex_colour(number), _format_path(rings), top))
        lines = [
            to_view_coordinates(grid.to_index(line.get_extreme_points_ras())[:, 1:]).ravel().tolist()
            for line in diameters
        ]
        scale_mm = next((length for length in SCALE_BARS_MM if length <= field_mm / 4), 1)
        data_url = _encode_slice_png(self._image, grid, window)
        organ_path = (
            _format_path(map(to_view_coordinates, _trace_contours(organ_mask, grid))) if organ_mask else ""
        )
        scale_length = round(scale_mm / field_mm * VIEW_SIZE, 2)
        return SliceView(plane, sides, data_url, contours, lines, scale_mm, scale_length, organ_path)


def _format_path(rings: Iterable[Array]) -> str:
    """Return the SVG path through (point_count, 2) rings."""
    return "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in ring.tolist()) for ring in rings)


def create_view_grid(axes: Array, plane: str, centre_ras: Array, field_mm: float, pixel_count: int) -> Grid:
    """Create the grid of a square radiological view.

    Args:
        axes: From ``compute_anatomical_axes``.
        plane: A key of ``PLANES``.
        centre_ras: The view's centre, in millimetres.
        field_mm: Its width and height.
        pixel_count: The number of its rows and of its columns.
    """
    normal_axis, horizontal_axis, vertical_axis, _ = PLANES[plane]
    steps = -axes[[normal_axis, vertical_axis, horizontal_axis]] * field_mm / pixel_count
    origin = centre_ras - (pixel_count - 1) / 2 * steps[1:].sum(axis=0)
    return Grid.from_steps((1, pixel_count, pixel_count), steps, origin)


def compute_anatomical_axes(grid: Grid) -> tuple[Array, str]:
    """Compute an orthonormal basis of the acquired plane and its normal.

    Returns:
        (3, 3) unit vectors, ordered and signed to be nearest R, A and S, and the plane's key in ``PLANES``.
    """
    first, second = np.delete(grid.steps_mm, grid.slice_axis, axis=0)
    normal = np.cross(first, second)
    axes = np.array([normal, first, np.cross(normal, first)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    order = max(permutations(range(3)), key=lambda axis_order: np.abs(axes[axis_order, range(3)]).sum())
    plane = next(name for name, (normal_axis, *_) in PLANES.items() if normal_axis == order.index(0))
    return axes[list(order)] * np.sign(axes[order, range(3)])[:, None], plane


def _select_early_phase(result: Result) -> int:
    """Return the first post-contrast phase in which the first lesion has 70% of its peak enhancement."""
    for lesion in result.lesions:
        if curves := lesion.measurement.curves:
            curve = next(iter(curves.enhancement_percent.values()))[1:]
            return 1 + int(np.argmax(curve >= 0.7 * curve.max()))
    return 1


def _trace_contours(mask: Volume, view: Grid) -> list[Array]:
    """Return the contours of ``mask`` in ``view``, as (point_count, 2) rows and columns."""
    window = view.compute_window(mask.grid.compute_corners_ras(), mask.grid.spacing_mm.max())
    mask = mask.crop(mask.grid.compute_window(view.compute_corners_ras(), 2 * mask.grid.spacing_mm.max()))
    coverage = (
        Volume(mask.array.astype(np.float32), mask.grid).resample_to(view.crop(window), fill=0).array[0]
    )
    corner = np.array([window[1].start, window[2].start]) - 1
    return [ring + corner for ring in find_contours(np.pad(coverage, 1, mode="edge"), 0.5)]


def _estimate_window(values: Array) -> tuple[float, float]:
    sample = np.nan_to_num(values.ravel()[:: 1 + values.size // 200_000].astype(float), posinf=0, neginf=0)
    low, high = np.percentile(sample, (0.5, 99.9))
    return low, high if high > low else low + 1


def _encode_slice_png(image: Volume, view: Grid, window: tuple[float, float] | None) -> str:
    values = np.nan_to_num(image.resample_to(view).array[0], posinf=0, neginf=0)
    low, high = window or _estimate_window(values)
    grey = np.clip((values - low) / (high - low), 0, 1)
    if not image.grid.contains(view.compute_corners_ras()).all():
        grey *= image.grid.contains(view.compute_centres_ras()[0])
    stream = io.BytesIO()
    Image.fromarray(np.rint(255 * grey).astype(np.uint8)).save(stream, "PNG", compress_level=3)
    return f"data:image/png;base64,{b64encode(stream.getvalue()).decode()}"
