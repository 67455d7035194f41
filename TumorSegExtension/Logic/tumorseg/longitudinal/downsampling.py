"""A small copy of a visit's image, so that a follow-up never holds more than one whole scan."""

import zlib
from dataclasses import replace
from itertools import product

import numpy as np

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume
from tumorseg.longitudinal.visits import Visit

MAX_VOXEL_COUNT = 16_000_000
MAX_SPACING_MM = 2.5
"""Registration samples the images at 2.5 to 8 mm, and the visibility test smooths them by 1.5 mm."""
ORGAN_EXTENT_MM = 220.0
"""No part of the liver lies farther than this from its lesions."""


def reduce_visit(visit: Visit) -> Visit:
    """Crop a visit's image to the organ around its lesions, and downsample it.

    Returns:
        A visit with ``original_grid`` and ``checksum`` set; ``visit`` itself if it has them already.
    """
    if visit.original_grid and visit.checksum is not None:
        return visit
    image = visit.image
    checksum = zlib.crc32(np.ascontiguousarray(visit.lesion_image.array[:, ::5, ::5], np.float32).data)
    if image.array.size > MAX_VOXEL_COUNT:
        if corners_ras := [mask.grid.compute_corners_ras() for mask in visit.outlines.values()]:
            image = image.crop(image.grid.compute_window(np.concatenate(corners_ras), ORGAN_EXTENT_MM))
        image = downsample_image(image)
        if image.array.base is not None:  # a view would keep the whole scan in memory
            image = Volume(image.array.copy(), image.grid)
    source = visit.source or visit.image.source
    return replace(visit, image=image, original_grid=visit.grid, checksum=checksum, source=source)


def downsample_image(image: Volume) -> Volume:
    """Average blocks of voxels until ``MAX_VOXEL_COUNT`` or ``MAX_SPACING_MM`` is reached.

    Args:
        image: Any scalar image.

    Returns:
        ``image`` itself if it is small enough; otherwise a copy in the same type, without the voxels at the
        far edges that do not fill a block.
    """
    shape, spacing_mm = np.array(image.grid.shape), image.grid.spacing_mm
    factors = np.ones(3, int)
    while (shape // factors).prod() > MAX_VOXEL_COUNT:
        axis = np.argmin((factors + 1) * spacing_mm)
        if (factors[axis] + 1) * spacing_mm[axis] > MAX_SPACING_MM:
            break
        factors[axis] += 1
    if (factors == 1).all():
        return image
    output = np.empty(shape // factors, image.array.dtype)
    _, row_count, column_count = output.shape * factors
    for index in range(len(output)):
        slab = image.array[index * factors[0] : (index + 1) * factors[0], :row_count, :column_count]
        plane = slab.sum(axis=0, dtype=np.float32)
        offsets = product(range(factors[1]), range(factors[2]))
        mean = sum(plane[j :: factors[1], i :: factors[2]] for j, i in offsets) / np.float32(factors.prod())
        output[index] = mean if output.dtype.kind == "f" else np.rint(mean)
    steps_mm = image.grid.steps_mm * factors[:, None]
    return Volume(output, Grid.from_steps(output.shape, steps_mm, image.grid.to_ras((factors - 1) / 2)))
