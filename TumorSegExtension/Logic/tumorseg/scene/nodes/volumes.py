"""Volume nodes and VTK images to and from ``Volume``."""

from itertools import product

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.volume import Volume
from tumorseg.scene.host import Node, Scene, add_node
from tumorseg.scene.nodes.transforms import (
    from_vtk_matrix,
    get_matrix_between,
    get_transform_between,
    to_vtk_matrix,
    transform_points,
)

WARP_MARGIN_MM = 10.0
"""Room for what a warp does between the points at which it is probed."""
WARP_PROBES = 5


def get_channels(node: Node) -> list[Volume]:
    """Return each component of a volume node, in the node's own frame.

    Returns:
        Read-only views that keep the voxels alive, even if the node is deleted or given others.

    Raises:
        InputError: If the node has no voxels.
    """
    image = node.GetImageData()
    if image is None or not has_voxels(image):
        raise InputError(f"The volume '{node.GetName()}' is empty; load an image into it.")
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return _view_channels(image, matrix)


def has_voxels(image: vtk.vtkImageData) -> bool:
    """Return whether ``image`` has a non-empty extent and scalars."""
    return image.GetNumberOfPoints() > 0 and image.GetPointData().GetScalars() is not None


def from_oriented_image(image: slicer.vtkOrientedImageData) -> Volume:
    """Return a read-only view of the first component of ``image``."""
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    return _view_channels(image, matrix)[0]


def view_voxels(image: vtk.vtkImageData) -> Array:
    """Return a read-only (k, j, i, component) view of an image that has voxels."""
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*image.GetDimensions()[::-1], -1)
    voxels.flags.writeable = False
    return voxels


def _view_channels(image: vtk.vtkImageData, ijk_to_ras: vtk.vtkMatrix4x4) -> list[Volume]:
    voxels = view_voxels(image)
    matrix = from_vtk_matrix(ijk_to_ras)
    matrix[:, 3] = matrix @ (*image.GetExtent()[::2], 1)
    grid = Grid(voxels.shape[:3], matrix)
    return [Volume(voxels[..., n], grid) for n in range(voxels.shape[-1])]


def create_oriented_geometry(crop: Grid, image_grid: Grid) -> slicer.vtkOrientedImageData:
    """Create an image without voxels that has the geometry of ``image_grid`` and the extent of ``crop``."""
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(to_vtk_matrix(image_grid.ijk_to_ras))
    image.SetExtent(
        [end for part in image_grid.locate_crop(crop)[::-1] for end in (part.start, part.stop - 1)]
    )
    return image


def to_oriented_image(volume: Volume, image_grid: Grid | None = None) -> slicer.vtkOrientedImageData:
    """Copy ``volume``. A crop of ``image_grid`` keeps its voxel indices, which avoids resampling."""
    image = create_oriented_geometry(volume.grid, image_grid or volume.grid)
    image.GetPointData().SetScalars(to_vtk_array(volume.array))
    return image


def to_vtk_array(array: Array, *, copy: bool = True) -> vtk.vtkDataArray:
    """Flatten ``array`` into a VTK array. Without ``copy``, the two share memory if its layout allows."""
    dtype = np.uint8 if array.dtype == bool else array.dtype.newbyteorder("=")
    values = np.ascontiguousarray(array, dtype).ravel()
    vtk_array = numpy_to_vtk(values, deep=copy)
    # The observer holds the memory for as long as the C++ object lives. VTK's own reference is an attribute
    # of the Python wrapper, which it frees only some time after that.
    if (shared := vars(vtk_array).pop("_numpy_reference", None)) is not None:
        vtk_array.AddObserver(vtk.vtkCommand.DeleteEvent, lambda *_: shared)
    return vtk_array


def transform_volume(
    volume: Volume, source: Node, target: Node, grid: Grid | None, *, smooth: bool = False
) -> Volume:
    """Express a volume in another frame. Only a non-linear transform resamples it.

    Args:
        volume: The volume, in ``source``.
        source: A transform node, or None for the world. Likewise ``target``.
        target: The frame of the result.
        grid: A warp resamples onto the part of it that the volume reaches; None for the volume's lattice.
        smooth: Whether to interpolate linearly rather than take the nearest voxel.
    """
    if source is target:
        return volume
    if (matrix := get_matrix_between(source, target)) is not None:
        return Volume.from_array(volume.array, matrix @ volume.grid.ijk_to_ras)
    probes = list(product(*(np.linspace(0, n - 1, WARP_PROBES) for n in volume.grid.shape)))
    transformed_probes = transform_points(volume.grid.to_ras(probes), source, target)
    if grid is None:
        beyond = (
            np.abs(volume.grid.to_index(transformed_probes) - probes).max()
            + WARP_MARGIN_MM / volume.grid.spacing_mm.min()
        )
        grid = volume.grid.pad(int(beyond) + 1)
    crop = grid.crop(grid.compute_window(transformed_probes, WARP_MARGIN_MM))
    warp = vtk.vtkGeneralTransform()
    warp.Concatenate(to_vtk_matrix(np.linalg.inv(volume.grid.ijk_to_ras)))
    warp.Concatenate(get_transform_between(target, source))
    warp.Concatenate(to_vtk_matrix(crop.ijk_to_ras))
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(_to_vtk_image(volume))
    reslice.SetResliceTransform(warp)
    reslice.SetInterpolationMode(vtk.VTK_RESLICE_LINEAR if smooth else vtk.VTK_RESLICE_NEAREST)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent([end for n in crop.shape[::-1] for end in (0, n - 1)])
    reslice.Update()
    return _view_channels(reslice.GetOutput(), to_vtk_matrix(crop.ijk_to_ras))[0]


def _to_vtk_image(volume: Volume, *, copy: bool = True) -> vtk.vtkImageData:
    image = vtk.vtkImageData()
    image.SetDimensions(volume.grid.shape[::-1])
    image.GetPointData().SetScalars(to_vtk_array(volume.array, copy=copy))
    return image


def set_volume(node: Node, volume: Volume, *, copy: bool = True) -> None:
    """Give a volume node the voxels and geometry of ``volume``. Without ``copy``, it takes over the array."""
    node.SetIJKToRASMatrix(to_vtk_matrix(volume.grid.ijk_to_ras))
    node.SetAndObserveImageData(_to_vtk_image(volume, copy=copy))


def add_volume(scene: Scene, volume: Volume, name: str, *, copy: bool = True) -> Node:
    """Add a scalar volume node that holds ``volume``, and return it. ``copy`` is as for ``set_volume``."""
    node = add_node(scene, "vtkMRMLScalarVolumeNode", name)
    set_volume(node, volume, copy=copy)
    node.CreateDefaultDisplayNodes()
    return node
