"""Prompts (line, box, point) and correction points. Positions are RAS millimetres."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any

import numpy as np

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid

Vector = tuple[float, float, float]

_DEFAULT_MARKUP_NAME = re.compile(
    r"([FLPR]|(Markups|Sample )?(Line|Box|Point|ROI|Fiducial|Point ?List|Prompt|Mark))(_\d+)*(-\d+)?",
    re.IGNORECASE,
)
"""The names that Slicer and the panel give to new markups and their control points."""


def to_vector(values: Any, name: str = "A position") -> Vector:
    """Convert three numbers to a tuple of floats.

    Args:
        values: Any iterable.
        name: What the error message calls it.

    Raises:
        InputError: If ``values`` is not three finite numbers.
    """
    try:
        x, y, z = map(float, values)
    except (TypeError, ValueError):
        raise InputError(f"{name} is {values!r}; three numbers are needed.") from None
    if not np.isfinite([x, y, z]).all():
        raise InputError(f"{name} is {(x, y, z)}; three finite numbers are needed.")
    return x, y, z


@dataclass(frozen=True)
class _NamedPrompt:
    name: str = field(default="", compare=False, repr=False, kw_only=True)
    """The markup's name, which becomes the lesion's. It does not enter comparisons."""


@dataclass(frozen=True)
class Point(_NamedPrompt):
    """A click inside the lesion."""

    centre_ras: Vector

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre_ras", to_vector(self.centre_ras, "The point"))

    def get_extreme_points_ras(self) -> Array:
        """Return the point as a (1, 3) array."""
        return np.array([self.centre_ras])


@dataclass(frozen=True)
class Line(_NamedPrompt):
    """A line across the lesion, from edge to edge where it is widest."""

    start_ras: Vector
    end_ras: Vector

    def __post_init__(self) -> None:
        object.__setattr__(self, "start_ras", to_vector(self.start_ras, "The line's start"))
        object.__setattr__(self, "end_ras", to_vector(self.end_ras, "The line's end"))
        if self.start_ras == self.end_ras:
            raise InputError(
                f"The line starts where it ends, at {self.start_ras} (RAS, mm); "
                "draw it across the lesion, or use a point."
            )

    @property
    def centre_ras(self) -> Vector:
        return to_vector(self.get_extreme_points_ras().mean(axis=0))

    @property
    def length_mm(self) -> float:
        return float(np.linalg.norm(np.subtract(self.end_ras, self.start_ras)))

    def get_extreme_points_ras(self) -> Array:
        """Return the (2, 3) end points."""
        return np.array([self.start_ras, self.end_ras])


@dataclass(frozen=True)
class Box(_NamedPrompt):
    """A coarse box around the lesion. One side may be zero, for a box drawn on one slice."""

    centre_ras: Vector
    size_mm: Vector
    axes_ras: tuple[Vector, ...] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    """The unit direction of each side."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "centre_ras", to_vector(self.centre_ras, "The box's centre"))
        object.__setattr__(self, "size_mm", to_vector(self.size_mm, "The box's size"))
        object.__setattr__(self, "axes_ras", tuple(to_vector(axis, "A box axis") for axis in self.axes_ras))
        if min(self.size_mm) < 0 or sorted(self.size_mm)[1] == 0:
            raise InputError(f"The box has size {self.size_mm} mm; at least two sides must be positive.")
        axes = np.array(self.axes_ras)
        lengths = np.linalg.norm(axes, axis=1)
        if len(axes) != 3 or not np.allclose(lengths, 1, atol=0.01) or abs(np.linalg.det(axes)) < 0.1:
            raise InputError(
                f"The box's orientation is not three distinct unit directions: axes_ras is {self.axes_ras}. "
                "Draw it again."
            )

    @classmethod
    def from_grid(cls, crop: Grid) -> "Box":
        """Create the box that exactly encloses the voxels of ``crop``."""
        axes = tuple(map(to_vector, crop.steps_mm / crop.spacing_mm[:, None]))
        return cls(
            to_vector(crop.compute_corners_ras().mean(axis=0)), to_vector(crop.spacing_mm * crop.shape), axes
        )

    def get_extreme_points_ras(self) -> Array:
        """Return the (8, 3) corners."""
        offsets = np.array(list(product((-0.5, 0.5), repeat=3))) * self.size_mm
        return offsets @ np.array(self.axes_ras) + self.centre_ras

    def find_flat_side(self, grid: Grid) -> int | None:
        """Return the index of the side that is no thicker than one slice of ``grid``, or None."""
        voxels = np.abs(np.array(self.axes_ras) @ grid.inverse_steps).max(axis=1) * self.size_mm
        return int(voxels.argmin()) if voxels.min() <= 1.05 else None


Prompt = Line | Box | Point
_PROMPT_CLASSES: dict[str, type[Prompt]] = {"line": Line, "box": Box, "point": Point}


def serialize_prompt(prompt: Prompt) -> dict[str, Any]:
    """Return ``kind`` ('line', 'box' or 'point'), ``name`` and the geometry as JSON values."""
    return {
        "kind": type(prompt).__name__.lower(),
        **{item.name: getattr(prompt, item.name) for item in fields(prompt)},
    }


def deserialize_prompt(content: Mapping[str, Any]) -> Prompt:
    """Invert ``serialize_prompt``. Scenes of format 1 capitalise ``kind`` and have no ``name``."""
    values = dict(content)
    return _PROMPT_CLASSES[values.pop("kind").lower()](**values)


def get_prompt_name(markup_name: str) -> str:
    """Return a markup's name on one line, or "" if it is a default such as 'L_1' or 'F-2'."""
    name = " ".join(markup_name.split())
    return "" if _DEFAULT_MARKUP_NAME.fullmatch(name) else name


@dataclass(frozen=True)
class Corrections:
    """Points that a segmentation must include, and points that it must exclude."""

    include_ras: tuple[Vector, ...] = ()
    exclude_ras: tuple[Vector, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "include_ras", tuple(to_vector(point, "An include point") for point in self.include_ras)
        )
        object.__setattr__(
            self, "exclude_ras", tuple(to_vector(point, "An exclude point") for point in self.exclude_ras)
        )

    def __bool__(self) -> bool:
        return bool(self.include_ras or self.exclude_ras)


NO_CORRECTIONS = Corrections()


def require_inside(grid: Grid, point_ras: Vector, name: str) -> None:
    """Check that a position lies in an image.

    Args:
        grid: The image's grid.
        point_ras: The position.
        name: What the error message calls it.

    Raises:
        InputError: If the position is outside ``grid``.
    """
    if grid.contains(point_ras):
        return
    corners = grid.compute_corners_ras()
    spans = ", ".join(
        f"{axis} {values.min():.0f} to {values.max():.0f}"
        for axis, values in zip("RAS", corners.T, strict=True)
    )
    raise InputError(
        f"{name} at RAS ({', '.join(f'{x:.1f}' for x in point_ras)}) mm is outside the image, which spans "
        f"{spans} mm. Check that it was placed on this image, and that it is in RAS rather than LPS."
    )
