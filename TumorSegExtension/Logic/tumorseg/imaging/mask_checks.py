"""Checks that a mask from a file belongs to the image, and that an organ mask holds one organ."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.segments import Segment, format_segment_list
from tumorseg.imaging.series import DynamicSeries
from tumorseg.imaging.source import ImageSource
from tumorseg.imaging.volume import Volume

OVERRIDE = "give --trust-mask (trust_mask=True in Python)"
MAX_CORNER_OFFSET_VOXELS = 0.5
"""Two headers whose corner voxels are closer than this map every voxel to the same nearest neighbour."""
MIN_PART_CONTACT, MIN_LESION_CONTACT = 0.02, 0.3
"""The fraction of the surface of a lobe, and of a lesion, that borders the rest of its organ at least."""
MIN_ORGAN_VOLUME_MM3 = 20_000.0


def match_mask_to_image(mask: Volume, image: Volume | DynamicSeries, *, override: str = OVERRIDE) -> Volume:
    """Check a mask against the image that it is used with.

    Only what a reader recorded is checked (``source`` and ``header_grids``), so a computed mask passes.

    Args:
        mask: A label map, or the mask of one segment.
        image: The image; a mask may match any phase of a dynamic series.
        override: What the error tells a user whose mask has the right header.

    Returns:
        ``mask``; or, if the two files agree only in a NIfTI transform (qform or sform) that one of them was
        not read with, a copy that is positioned on the image.

    Raises:
        InputError: If DICOM headers name different patients or frames of reference, or if the files have
            the same matrix size but a different spacing, origin or orientation.
    """
    require_same_subject(mask.source, image.source, override=override)
    if not mask.header_grids:
        return mask
    mask_grid = mask.header_grids[0]
    phases = image.phases if isinstance(image, DynamicSeries) else (image,)
    grid_sets = [phase.header_grids or (phase.grid,) for phase in phases]
    same_size = [grids for grids in grid_sets if sorted(grids[0].shape) == sorted(mask_grid.shape)]
    if not same_size or any(_cover_same_voxels(mask_grid, grids[0]) for grids in same_size):
        return mask
    for grids in same_size:
        for mask_form, image_form in product(mask.header_grids, grids):
            if _cover_same_voxels(mask_form, image_form):
                transform = _compute_transform(image_form, grids[0]) @ _compute_transform(
                    mask_grid, mask_form
                )
                return Volume(mask.array, Grid(mask.grid.shape, transform @ mask.grid.ijk_to_ras))
    raise InputError(
        f"The mask and the image have the same matrix size ({' x '.join(map(str, mask_grid.shape[::-1]))}) "
        f"but different headers. Mask: {_describe_geometry(mask_grid)}. Image: "
        f"{_describe_geometry(same_size[0][0])}. If the mask was made on this image, copy the image's header "
        f"to it. If the mask's own header is right, as after a registration, {override}."
    )


def select_organ_segments(
    segments: Sequence[Segment], grid: Grid, organ: str, *, trust_mask: bool = False
) -> list[Segment]:
    """Select the segments of one organ from a segmentation.

    Where no name identifies the organ, the segments must be two parts that touch, or the largest and lesions
    that are embedded in it. Shape cannot tell any other set of adjacent labels from adjacent organs.

    Args:
        segments: Segments whose masks are crops of ``grid``.
        grid: The grid of the segmentation.
        organ: The organ's name, such as "liver".
        trust_mask: Take unnamed segments as one organ without that check.

    Returns:
        The segments with ``organ`` in their name, in any letter case; all segments if there is none.

    Raises:
        InputError: If no name matches, and a segment of 20 mL or more borders the largest on less than
            ``MIN_PART_CONTACT`` (of two segments) or ``MIN_LESION_CONTACT`` (of more) of its surface.
    """
    named_segments = [segment for segment in segments if organ.casefold() in segment.name.casefold()]
    if named_segments or trust_mask or len(segments) < 2:
        return named_segments or list(segments)
    largest, *others = sorted(segments, key=lambda segment: -np.count_nonzero(segment.mask.array))
    min_contact = MIN_PART_CONTACT if len(others) == 1 else MIN_LESION_CONTACT
    for segment in others:
        if np.count_nonzero(segment.mask.array) * grid.voxel_volume_mm3 < MIN_ORGAN_VOLUME_MM3:
            break
        inside = np.pad(segment.mask.array, 1)
        border = ndimage.binary_dilation(inside) & ~inside
        if largest.mask.resample_mask(segment.mask.grid.pad(1))[border].mean() < min_contact:
            raise InputError(
                f"The {organ} mask may hold several organs: label {segment.number} is outside the largest, "
                f"and no label ({format_segment_list(segments)}) is named {organ!r}. Save the {organ} as one "
                f"label or name its segments {organ!r}; or, if all labels are {organ}, {OVERRIDE}."
            )
    return list(segments)


def require_same_subject(
    mask_source: ImageSource | None, image_source: ImageSource | None, *, override: str = OVERRIDE
) -> None:
    """Check that a mask and an image have one patient and one frame of reference, where both are known.

    Args:
        mask_source: The source of a DICOM SEG or RT Structure Set.
        image_source: The source of the image, or of a reference mask.
        override: What the error tells a user whose mask does belong to the image.

    Raises:
        InputError: If the patient digests or the frame of reference UIDs differ.
    """
    if mask_source is None or image_source is None:
        return
    frame_uids = mask_source.frame_of_reference_uid, image_source.frame_of_reference_uid
    if mask_source.is_same_patient(image_source) is False:
        difference = "is of another patient than the image (PatientID differs)"
    elif all(frame_uids) and frame_uids[0] != frame_uids[1]:
        difference = "has another frame of reference than the image (FrameOfReferenceUID differs)"
    else:
        return
    raise InputError(
        f"The DICOM {mask_source.modality} {difference}. Give the one that was made on this image; "
        f"if it was, and one of the two has been re-identified since, {override}."
    )


def _cover_same_voxels(grid: Grid, other: Grid) -> bool:
    """Whether grids of one matrix size coincide, in any axis order and direction."""
    offsets = other.to_index(grid.compute_corners_ras())[:, None] - other.to_index(
        other.compute_corners_ras()
    )
    return bool(np.abs(offsets).max(axis=2).min(axis=1).max() < MAX_CORNER_OFFSET_VOXELS)


def _compute_transform(source: Grid, target: Grid) -> Array:
    """The 4 x 4 RAS transform that moves each voxel of ``source`` to the same index in ``target``."""
    return target.ijk_to_ras @ np.linalg.inv(source.ijk_to_ras)


def _describe_geometry(grid: Grid) -> str:
    spacing = " x ".join(f"{value:.4g}" for value in grid.spacing_mm[::-1])
    first, last = (
        ", ".join(f"{value:z.1f}" for value in corner) for corner in grid.compute_corners_ras()[[0, -1]]
    )
    return f"spacing {spacing} mm, from ({first}) to ({last}) in RAS"
