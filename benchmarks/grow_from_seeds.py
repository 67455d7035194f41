"""Slicer's Grow from seeds, the real filter of its Segment Editor, driven by a prompt. Needs slicer-core."""

import numpy as np
import slicer
import vtk
from scipy import ndimage
from vtkmodules.util import numpy_support

from tumorseg.imaging.prompts import Line, Prompt
from tumorseg.imaging.volume import Volume
from tumorseg.study.liver.baselines import PromptEllipsoid

SMOOTHING_MM = 1.0
LINE_SEED_FRACTION = 0.7
LINE_BACKGROUND_RADIUS = 1.2
BOX_SEED_RADIUS = 0.3
MARGIN_MM = 3.0
LESION, BACKGROUND = 1, 2


def grow_from_seeds(ct: Volume, prompt: Prompt) -> Volume:
    """Return a boolean mask on a crop of the CT's grid.

    A line seeds the lesion with its middle 70%, widened by one voxel, and the background beyond 1.2
    half-lengths from its centre. A box seeds the lesion with the inner 30% of its inscribed ellipsoid, and
    the background with everything outside that ellipsoid.
    """
    ellipsoid = PromptEllipsoid.from_prompt_extent(prompt, ct.grid)
    background = LINE_BACKGROUND_RADIUS if isinstance(prompt, Line) else 1.0
    crop = ellipsoid.crop_ct(ct, background, MARGIN_MM)
    radii = ellipsoid.compute_relative_radii(crop.grid)
    seeds = np.where(radii > background, BACKGROUND, 0).astype(np.int16)
    if isinstance(prompt, Line):
        ends = ellipsoid.centre_ras + LINE_SEED_FRACTION * (
            prompt.get_extreme_points_ras() - ellipsoid.centre_ras
        )
        stroke = np.zeros(seeds.shape, bool)
        stroke[*crop.grid.find_nearest_voxel(np.linspace(*ends, 2 * max(seeds.shape))).T] = True
        seeds[ndimage.binary_dilation(stroke)] = LESION
    else:
        seeds[radii <= max(BOX_SEED_RADIUS, radii.min())] = LESION
    smooth = ndimage.gaussian_filter(crop.array.astype(np.float32), SMOOTHING_MM / crop.grid.spacing_mm)

    # The filter leaves the outermost voxels unlabelled, so they are padding.
    grow_cut = slicer.vtkImageGrowCutSegment()
    grow_cut.SetIntensityVolume(_create_vtk_image(np.pad(smooth, 1, mode="edge"), crop.grid.spacing_mm))
    grow_cut.SetSeedLabelVolume(_create_vtk_image(np.pad(seeds, 1), crop.grid.spacing_mm))
    grow_cut.Update()
    labels = numpy_support.vtk_to_numpy(grow_cut.GetOutput().GetPointData().GetScalars())
    return Volume(labels.reshape(np.add(seeds.shape, 2))[1:-1, 1:-1, 1:-1] == LESION, crop.grid)


def _create_vtk_image(array, spacing_mm):
    image = vtk.vtkImageData()
    image.SetDimensions(*array.shape[::-1])
    image.SetSpacing(*spacing_mm[::-1])
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(array.ravel(), deep=True))
    return image
