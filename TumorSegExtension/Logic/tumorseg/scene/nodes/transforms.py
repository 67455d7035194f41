"""Parent transforms.

A frame is the transform node that a node lies under, or None for the world. All work is done in the
image's frame: its voxels are never resampled, and measures are those of the scan as acquired.
"""

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike

from tumorseg.imaging.grid import Array
from tumorseg.scene.host import Node

RIGID_TOLERANCE = 1e-3


def get_parent_transform(node: Node) -> Node:
    """Return the frame of ``node``; None for the world, and for no node."""
    return None if node is None else node.GetParentTransformNode()


def set_parent_transform(frame: Node, node: Node) -> None:
    """Put ``node`` under the transform node ``frame``, or in the world for None."""
    node.SetAndObserveTransformNodeID(None if frame is None else frame.GetID())


def get_transform_between(source: Node, target: Node) -> vtk.vtkGeneralTransform:
    """Return the transform from the frame ``source`` to the frame ``target``."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def get_matrix_between(source: Node, target: Node) -> Array | None:
    """Return the (4, 4) matrix from ``source`` to ``target``, or None if the transform is not linear."""
    if source is target:
        return np.eye(4)
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(
        get_transform_between(source, target), linear
    ):
        return None
    return from_vtk_matrix(linear.GetMatrix())


def transform_points(points: ArrayLike, source: Node, target: Node) -> Array:
    """Map (n, 3) points in millimetres from the frame ``source`` to the frame ``target``."""
    rows = np.reshape(np.asarray(points, float), (-1, 3))
    if source is target:
        return rows
    transform = get_transform_between(source, target)
    return np.reshape([transform.TransformPoint(point) for point in rows.tolist()], (-1, 3))


def describe_transform(frame: Node) -> tuple[str, ...]:
    """Return the notes that explain positions and sizes measured under ``frame``; none for the identity."""
    matrix = get_matrix_between(frame, None)
    if matrix is not None and np.allclose(matrix, np.eye(4)):
        return ()
    note = "The image lies under a transform. Positions are in the image's own coordinates"
    if matrix is not None and np.allclose(matrix[:3, :3].T @ matrix[:3, :3], np.eye(3), atol=RIGID_TOLERANCE):
        return (f"{note}.",)
    return (f"{note}, and sizes are as scanned; harden the transform to measure the image as it is shown.",)


def from_vtk_matrix(matrix: vtk.vtkMatrix4x4) -> Array:
    """Convert to a (4, 4) array."""
    return np.reshape(matrix.GetData(), (4, 4))


def to_vtk_matrix(array: Array) -> vtk.vtkMatrix4x4:
    """Convert from a (4, 4) array."""
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix
