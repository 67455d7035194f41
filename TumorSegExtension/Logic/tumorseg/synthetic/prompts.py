"""Simulated prompts on a known lesion, for training and validating both methods.

Every mask is boolean, not empty, and cropped to its lesion.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Point, Prompt, to_vector
from tumorseg.imaging.volume import Volume

LINE_ERROR_FRACTION = 0.04
"""Standard deviation of the error at a line's end, relative to the line's length."""
MIN_LINE_ERROR_MM = 0.7
MAX_EDGE_POINTS = 300
BOX_MARGIN_FRACTIONS = (0.1, 0.4)
"""Range of the margin at each face of a box, relative to the lesion's extent."""
MIN_BOX_MARGIN_MM = 2.0
LOOSE_BOX_FACTOR = 3.0
POINT_DEPTH_FRACTION = 0.6


def sample_line(mask: Volume, rng: np.random.Generator) -> Line:
    """Sample the longest in-plane diameter, with a normal in-plane error at each end.

    Args:
        mask: The lesion, with the slice axis first.
        rng: Random generator.
    """
    chords = _find_longest_chords(mask)
    lengths_mm = np.linalg.norm(chords[:, 0] - chords[:, 1], axis=1)
    index = rng.choice(np.flatnonzero(lengths_mm == lengths_mm.max()))
    in_plane_axes = (mask.grid.steps_mm / mask.grid.spacing_mm[:, None])[1:]
    error_mm = max(LINE_ERROR_FRACTION * lengths_mm[index], MIN_LINE_ERROR_MM)
    start, end = chords[index] + rng.normal(0, error_mm, (2, 2)) @ in_plane_axes
    return Line(to_vector(start), to_vector(end))


def perturb_line_length(line: Line, rng: np.random.Generator) -> Line:
    """Return ``line`` with a normal error at each end, along its own direction."""
    start, end = line.get_extreme_points_ras()
    errors_mm = rng.normal(0, LINE_ERROR_FRACTION, (2, 1)) * (end - start)
    return Line(to_vector(start + errors_mm[0]), to_vector(end + errors_mm[1]))


def sample_box(mask: Volume, rng: np.random.Generator) -> Box:
    """Sample the lesion's bounding box, with each face moved out by ``BOX_MARGIN_FRACTIONS``."""
    tight_box = Box.from_grid(mask.grid)
    return _expand_box(tight_box, _sample_margins_mm(tight_box, rng))


def sample_flat_box(mask: Volume, rng: np.random.Generator, *, axis: int = 0) -> Box:
    """Sample a box without thickness on the lesion's largest section across the array axis ``axis``."""
    tight_box = Box.from_grid(crop_largest_section(mask, axis).grid)
    margins_mm = _sample_margins_mm(tight_box, rng)
    margins_mm[:, axis] = -tight_box.size_mm[axis] / 2
    return _expand_box(tight_box, margins_mm)


def sample_loose_box(mask: Volume, image_grid: Grid, rng: np.random.Generator) -> Box:
    """Sample an off-centre box of ``LOOSE_BOX_FACTOR`` times the lesion's extent, within ``image_grid``."""
    tight_box, window = Box.from_grid(mask.grid), image_grid.locate_crop(mask.grid)
    low_fractions = rng.uniform(0.125, 0.875, 3)
    margins_mm = np.array([low_fractions, 1 - low_fractions]) * (LOOSE_BOX_FACTOR - 1) * tight_box.size_mm
    voxels_to_edge = [(span.start, n - span.stop) for span, n in zip(window, image_grid.shape, strict=True)]
    max_margins_mm = np.transpose(voxels_to_edge) * image_grid.spacing_mm
    return _expand_box(tight_box, np.minimum(margins_mm, max_margins_mm))


def sample_voxel_box(
    mask: Volume, image_grid: Grid, rng: np.random.Generator, margin_range_mm: tuple[float, float]
) -> Box:
    """Sample a box of whole voxels, with margins that do not depend on the lesion's size.

    Args:
        mask: The lesion, on a crop of ``image_grid``. One on a single slice gives a box on that slice.
        image_grid: The box is clipped to it.
        rng: Random generator.
        margin_range_mm: The range of each face's margin.
    """
    margins = np.rint(rng.uniform(*margin_range_mm, (2, 3)) / image_grid.spacing_mm).astype(int)
    if mask.grid.shape[image_grid.slice_axis] == 1:
        margins[:, image_grid.slice_axis] = 0
    window = tuple(
        slice(max(span.start - low, 0), span.stop + high)
        for span, low, high in zip(image_grid.locate_crop(mask.grid), *margins, strict=True)
    )
    return Box.from_grid(image_grid.crop(window))


def sample_point(mask: Volume, rng: np.random.Generator, *, ignore_flat_axes: bool = False) -> Point:
    """Sample a voxel centre at least ``POINT_DEPTH_FRACTION`` as deep in the lesion as the deepest.

    Args:
        mask: The lesion.
        rng: Random generator.
        ignore_flat_axes: For a lesion labelled on one slice only, measure depth within that slice.
    """
    padding = np.array([size > 1 or not ignore_flat_axes for size in mask.grid.shape], int)
    depth_mm = ndimage.distance_transform_edt(np.pad(mask.array, padding[:, None]), mask.grid.spacing_mm)
    voxels = np.argwhere(depth_mm >= POINT_DEPTH_FRACTION * depth_mm.max()) - padding
    return Point(to_vector(mask.grid.to_ras(rng.choice(voxels))))


PROMPT_SAMPLERS: dict[str, Callable[[Volume, np.random.Generator], Prompt]] = {
    "line": sample_line,
    "box": sample_box,
    "point": sample_point,
}
"""The three standard prompts of a liver lesion."""


def crop_largest_section(mask: Volume, axis: int = 0) -> Volume:
    """Return the lesion's largest section across the array axis ``axis``, cropped to its extent."""
    index = int(np.moveaxis(mask.array, axis, 0).sum(axis=(1, 2)).argmax())
    section = mask.crop(tuple(slice(index, index + 1) if n == axis else slice(None) for n in range(3)))
    return section.crop_to_foreground() or section


def _find_longest_chords(mask: Volume) -> Array:
    """Return (slice, 2, 3) RAS positions: the two voxel centres farthest apart in each occupied slice."""
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    edge_voxels = np.argwhere(mask.array & ~ndimage.binary_erosion(mask.array, in_plane))
    chords = []
    for slice_index in np.unique(edge_voxels[:, 0]):
        points = mask.grid.to_ras(edge_voxels[edge_voxels[:, 0] == slice_index])
        points = points[:: len(points) // MAX_EDGE_POINTS + 1]
        chords.append(points[list(divmod(cdist(points, points).argmax(), len(points)))])
    return np.array(chords)


def _sample_margins_mm(box: Box, rng: np.random.Generator) -> Array:
    return np.maximum(rng.uniform(*BOX_MARGIN_FRACTIONS, (2, 3)) * box.size_mm, MIN_BOX_MARGIN_MM)


def _expand_box(box: Box, margins_mm: Array) -> Box:
    """Move the low and high faces outwards by the (2, 3) ``margins_mm``."""
    centre = box.centre_ras + (margins_mm[1] - margins_mm[0]) / 2 @ np.array(box.axes_ras)
    return Box(
        to_vector(centre), to_vector(np.maximum(box.size_mm + margins_mm.sum(axis=0), 0)), box.axes_ras
    )
