"""The geometry of a stack of parallel slices."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tumorseg.errors import InputError
from tumorseg.files.dicom.slices import Slice
from tumorseg.imaging.grid import Array, Grid

SAME_POSITION_MM = 0.05
"""Slices this close along their normal are at one position."""
SAME_STEP_MM = 0.002
"""Pixel steps that differ less than this in each coordinate share an orientation and a spacing."""
SAME_GAP_MM = 0.11
"""Gaps between slices differ by up to this where positions are rounded to 0.1 mm."""
MAX_LATTICE_OFFSET_STEPS = 0.2
"""Rounding may move a slice this far from its position in an even stack; a missing slice moves it further."""
MIN_SECTION_GAPS = 3
"""This many equal gaps in a row are a section with its own slice spacing. Fewer are missing slices."""


class Stack(NamedTuple):
    """The slices of one volume, in the order of its grid."""

    slices: Sequence[Slice]
    grid: Grid

    @property
    def slice_indices(self) -> Array:
        """The continuous k index of each slice."""
        return self.grid.to_index([image.position_ras for image in self.slices])[:, 0]

    @property
    def is_uniform(self) -> bool:
        """Whether the slices are the planes of the grid, so that no interpolation is needed."""
        offsets = self.slice_indices - np.arange(len(self.slices))
        return (
            len(self.slices) == self.grid.shape[0] and np.abs(offsets).max() <= 2 * MAX_LATTICE_OFFSET_STEPS
        )


def create_stack(name: str, slices: Sequence[Slice]) -> Stack:
    """Compute the grid of one volume. The slice step follows the positions, so a tilted gantry shears it.

    Args:
        name: The series, for error messages.
        slices: One for each position, ordered along their normal.

    Returns:
        The stack. Where sections differ in slice spacing, its grid continues that of the finest section.

    Raises:
        InputError: If a slice is missing, or the positions are not on a line.
    """
    first, points = slices[0], np.array([image.position_ras for image in slices])
    if len(points) == 1:
        return Stack(slices, create_stack_grid(first, 1, first.thickness_mm * first.normal, points[0]))
    step = (points[-1] - points[0]) / (len(points) - 1)
    if is_on_lattice(points, np.arange(len(points)), step):
        return Stack(slices, create_stack_grid(first, len(points), step, points[0]))
    gaps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    if (section := _find_finest_section(gaps)) is not None:
        origin = points[section[0]]
        step = (points[section[-1] + 1] - origin) / len(section)
        indices = (points - origin) @ first.normal / (step @ first.normal)
        if is_on_lattice(points, indices - indices[0], step):
            start, stop = round(indices[0]), round(indices[-1]) + 1
            return Stack(slices, create_stack_grid(first, stop - start, step, origin + start * step))
    median_gap = np.sort(gaps)[(len(gaps) - 1) // 2]
    worst = int(np.abs(gaps - median_gap).argmax())
    raise InputError(
        f"{name} has a missing slice or uneven spacing: its slices are {median_gap:.3g} mm apart, "
        f"but {gaps[worst]:.3g} mm after slice {worst + 1} ({slices[worst].path.name}). "
        "Copy or export the whole series again; if the spacing really changes, resample it first."
    )


def create_stack_grid(reference: Slice, slice_count: int, step_mm: Array, origin_ras: Array) -> Grid:
    """Create the grid of evenly spaced slices.

    Args:
        reference: Supplies the matrix size and the in-plane axes.
        slice_count: The number of slices.
        step_mm: (3,) RAS displacement from one slice to the next.
        origin_ras: (3,) position of the first voxel.
    """
    steps_mm = np.vstack([step_mm, reference.steps_mm])
    return Grid.from_steps((slice_count, *reference.shape), steps_mm, origin_ras)


def group_by_position(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Return the slices at each position, ordered along their normal."""
    heights = np.array([image.position_ras for image in slices]) @ slices[0].normal
    order = np.argsort(heights, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(heights[order]) > SAME_POSITION_MM) + 1)
    return [[slices[index] for index in run] for run in runs]


def is_on_lattice(points_ras: Array, indices: Array, step_mm: Array) -> bool:
    """Return whether each of the (n, 3) points is its index times the (3,) ``step_mm`` from the first."""
    offsets_mm = np.linalg.norm(points_ras - points_ras[0] - np.outer(indices, step_mm), axis=1)
    return bool(offsets_mm.max() <= MAX_LATTICE_OFFSET_STEPS * np.linalg.norm(step_mm))


def group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the lists of items with equal keys, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _find_finest_section(gaps_mm: Array) -> Array | None:
    """The indices of the gaps of the most finely spaced section; None if the gaps are not whole sections.

    One odd gap may join two sections of different spacing, if it is no wider than the coarser one's.
    """
    runs = np.split(np.arange(len(gaps_mm)), np.flatnonzero(np.abs(np.diff(gaps_mm)) > SAME_GAP_MM) + 1)
    spacings_mm = [gaps_mm[run].mean() for run in runs]
    is_section = [len(run) >= MIN_SECTION_GAPS for run in runs]
    for index, run in enumerate(runs):
        if is_section[index]:
            continue
        if len(run) > 1 or not (
            0 < index < len(runs) - 1 and is_section[index - 1] and is_section[index + 1]
        ):
            return None
        finer_mm, coarser_mm = sorted((spacings_mm[index - 1], spacings_mm[index + 1]))
        if coarser_mm - finer_mm <= SAME_GAP_MM or spacings_mm[index] > coarser_mm:
            return None
    return runs[int(np.where(is_section, spacings_mm, np.inf).argmin())]
