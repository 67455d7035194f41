"""The boxes in which functional tumour volume (FTV) is counted, and the regions left out of it."""

from dataclasses import dataclass, replace

import numpy as np

from tumorseg.breast.search import rasterize_box
from tumorseg.errors import InputError
from tumorseg.imaging.grid import Grid
from tumorseg.imaging.prompts import Box, Vector, require_inside, to_vector
from tumorseg.imaging.volume import Volume
from tumorseg.measure.lesion import Lesion


@dataclass(frozen=True)
class FtvRegions:
    """The user's regions for functional tumour volume."""

    boxes: tuple[Box, ...] = ()
    omit: tuple[Box, ...] = ()

    def validate(self, grid: Grid) -> None:
        """Raise ``InputError`` if a region is no 3D ``Box`` or its centre lies outside the image ``grid``."""
        for name, boxes in (("FTV box", self.boxes), ("FTV omit region", self.omit)):
            for number, box in enumerate(boxes, 1):
                if not isinstance(box, Box):
                    raise InputError(f"{name} {number} is a {type(box).__name__}; expected a Box (an ROI).")
                if 1 not in grid.shape and box.find_flat_side(grid) is not None:
                    raise InputError(
                        f"{name} {number} has size {box.size_mm} mm, which is one slice thick; expected a 3D "
                        "box. Extend it across the slices."
                    )
                require_inside(grid, box.centre_ras, f"{name} {number}")

    def find_box(self, position_ras: Vector) -> Box | None:
        """Return the box that contains a position; of several, the one with the nearest centre."""
        voxel = Grid.from_steps((1, 1, 1), (0.01,) * 3, position_ras)
        return min(
            (box for box in self.boxes if rasterize_box(box, voxel).all()),
            key=lambda box: float(np.linalg.norm(np.subtract(box.centre_ras, position_ras))),
            default=None,
        )

    def assign_to(self, lesion: Lesion, mask: Volume | None, replaced: "FtvRegions | None" = None) -> Lesion:
        """Give an existing lesion these regions, before it is measured again.

        Args:
            lesion: Its own box and omit regions stay unless these regions supply others.
            mask: Its mask, which locates a lesion that has no prompt.
            replaced: Regions that the user has withdrawn.

        Returns:
            ``lesion`` itself if nothing changes; otherwise a copy without its stale FTV values.
        """
        old, replaced = lesion.measurement, replaced or FtvRegions()
        box = old.ftv_box
        if box in replaced.boxes:
            box = lesion.prompt if isinstance(lesion.prompt, Box) else None
        if self.boxes and lesion.prompt:
            box = self.find_box(lesion.prompt.centre_ras) or box
        elif self.boxes and mask and mask.array.any():
            box = self.find_box(to_vector(mask.grid.to_ras(np.argwhere(mask.array).mean(axis=0)))) or box
        omit = self.omit or (() if replaced.omit else old.ftv_omit)
        if (box, omit) == (old.ftv_box, old.ftv_omit):
            return lesion
        values = {column: value for column, value in old.values.items() if not column.name.startswith("ftv_")}
        return replace(lesion, measurement=replace(old, values=values, ftv_box=box, ftv_omit=omit))


def extend_flat_box(box: Box, flat_side: int, lesion: Volume | None) -> Box:
    """Turn a box drawn on one slice into the 3D box that its user would have drawn.

    Args:
        box: The rectangle.
        flat_side: The index of its side across the slice.
        lesion: The mask segmented from it, if any.

    Returns:
        The rectangle, widened where the lesion is wider on other slices. Its depth is the lesion's, plus the
        mean margin that the rectangle leaves, and at least the rectangle's shorter side.
    """
    axes, high = np.array(box.axes_ras), np.array(box.size_mm) / 2
    if lesion is None or not lesion.array.any():
        high[flat_side] = np.delete(high, flat_side).min()
        return Box(box.centre_ras, to_vector(2 * high), box.axes_ras)
    to_box = np.linalg.inv(axes)
    offsets_mm = (lesion.grid.to_ras(np.argwhere(lesion.array)) - box.centre_ras) @ to_box
    half_voxel_mm = np.abs(lesion.grid.steps_mm @ to_box).sum(axis=0) / 2
    lesion_low, lesion_high = offsets_mm.min(axis=0) - half_voxel_mm, offsets_mm.max(axis=0) + half_voxel_mm
    margin_mm = np.delete(np.maximum([high + lesion_low, high - lesion_high], 0), flat_side, axis=1).mean()
    margin_mm = max(margin_mm, np.delete(high, flat_side).min() - (lesion_high - lesion_low)[flat_side] / 2)
    lesion_low[flat_side] -= margin_mm
    lesion_high[flat_side] += margin_mm
    low, high = np.minimum(-high, lesion_low), np.maximum(high, lesion_high)
    return Box(to_vector(box.centre_ras + (low + high) / 2 @ axes), to_vector(high - low), box.axes_ras)
