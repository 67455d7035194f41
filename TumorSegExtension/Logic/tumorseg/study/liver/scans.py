"""CT scans with reference segmentations, prepared once for training and evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage
from skimage.measure import label

from tumorseg.errors import InputError
from tumorseg.files.case_table import Case
from tumorseg.files.images.reading import read_labels, read_volume
from tumorseg.imaging.grid import Array
from tumorseg.imaging.mask_checks import match_mask_to_image
from tumorseg.imaging.volume import Volume
from tumorseg.liver.preprocessing import require_hounsfield

MIN_LESION_MM = 6.0
"""Smaller lesions are not used for training."""
MARGIN_MM = 70.0
"""The CT is kept this far around the liver and its lesions."""


@dataclass(frozen=True, eq=False)
class LabelledScan:
    """A CT with its references, all on one grid with the slice axis first."""

    name: str
    patient: str
    ct: Volume
    lesions: Volume
    """Lesion n has label n."""
    classes: Volume | None
    """Tumour classes from 1, where there are several."""
    masks: dict[int, Volume]
    """Each lesion on its own extent."""
    liver_mask: Volume | None
    """With the tumours."""
    healthy_ras: Array
    """(N, 3) positions in the liver, away from lesions; none without a liver mask."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """The case table's other columns, by which results are grouped."""

    def list_trainable_lesions(self) -> list[int]:
        """Return the numbers of the lesions of ``MIN_LESION_MM`` or more."""
        extents = {n: (mask.grid.spacing_mm * mask.grid.shape)[1:].max() for n, mask in self.masks.items()}
        return [n for n, extent_mm in extents.items() if extent_mm >= MIN_LESION_MM]


def read_scan(case: Case, classes: int = 1) -> LabelledScan:
    """Read a case's CT, reference and liver mask. ``classes`` is as in ``create_labelled_scan``.

    Raises:
        InputError: Naming the case, if a file is missing, unreadable or does not match the CT.
    """
    try:
        if case.reference is None or len(case.images) != 1:
            raise InputError(
                f"one CT and a reference outline are needed; found {len(case.images)} image(s) "
                f"and {'a' if case.reference else 'no'} reference."
            )
        ct = read_volume(case.images[0], series=case.series, modality="CT")
        reference, liver = read_case_masks(case, ct)
        assert reference
        scan = create_labelled_scan(case.case, case.patient, ct, reference, liver, classes)
        return replace(scan, metadata=dict(case.metadata))
    except InputError as error:
        raise InputError(f"Case {case.case}: {error}") from error


def read_case_masks(case: Case, ct: Volume) -> tuple[Volume | None, Volume | None]:
    """Return a case's reference and liver mask, each checked against ``ct``, or None where it has none."""
    reference, liver = (
        match_mask_to_image(read_labels(path, organ=organ, grid=ct.grid), ct) if path else None
        for path, organ in ((case.reference, None), (case.liver_mask, "liver"))
    )
    return reference, liver


def create_labelled_scan(
    name: str, patient: str, ct: Volume, reference: Volume, liver: Volume | None = None, classes: int = 1
) -> LabelledScan:
    """Crop a CT around its liver and lesions, and number the lesions.

    Args:
        name: The case's ID.
        patient: Its patient's ID, for the folds.
        ct: In HU.
        reference: A label map on any grid.
        liver: A mask on any grid, with or without the tumours.
        classes: With 1, each connected component of each label is a lesion; with more, labels are classes.

    Raises:
        InputError: If ``ct`` is not in HU, or ``reference`` lies outside it or has a label above ``classes``.
    """
    require_hounsfield(ct)
    ct = ct.reorient_to_canonical()
    extents = [
        crop.grid.compute_corners_ras()
        for mask in (reference, liver)
        if mask and (crop := mask.crop_to_foreground())
    ]
    ct = ct.crop(
        ct.grid.compute_window(np.vstack(extents or [ct.grid.compute_corners_ras()]), MARGIN_MM)
    ).require_finite_values("The CT")
    grid = ct.grid
    labels = reference.resample_to(grid, order=0, fill=0).array.astype(np.uint16)
    if reference.array.any() and not labels.any():
        raise InputError("The reference outline lies outside the CT; check that it was made for this scan.")
    if 1 < classes < labels.max():
        raise InputError(f"The reference has label {labels.max()}, but there are {classes} tumour classes.")
    lesions = Volume(number_lesions(labels if classes == 1 else labels > 0), grid)
    liver = liver and Volume(liver.resample_mask(grid) | (labels > 0), grid)
    return LabelledScan(
        name,
        patient,
        Volume(ct.array.copy(), grid),
        lesions,
        Volume(labels, grid) if classes > 1 else None,
        crop_lesions(lesions),
        liver,
        _list_healthy_positions(liver, lesions) if liver else np.empty((0, 3)),
    )


def crop_lesions(lesions: Volume) -> dict[int, Volume]:
    """Return each lesion's mask on its own extent, by the label that ``number_lesions`` gave it."""
    crops = {n: lesions.crop(window) for n, window in enumerate(ndimage.find_objects(lesions.array), 1)}
    return {n: Volume(crop.array == n, crop.grid) for n, crop in crops.items()}


def number_lesions(labels: Array) -> Array:
    """Return a label map with a number for each connected part of each label."""
    components = np.zeros(labels.shape, np.uint16)
    for window in ndimage.find_objects((labels > 0).view(np.uint8)):
        components[window] = label(labels[window])
    return components.astype(np.min_scalar_type(components.max()))


def _list_healthy_positions(liver: Volume, lesions: Volume) -> Array:
    strides = tuple(slice(None, None, max(1, round(4 / mm))) for mm in liver.grid.spacing_mm)
    coarse = liver.crop(strides)
    is_near_lesion = ndimage.binary_dilation(lesions.array[strides] > 0, iterations=3)
    return coarse.grid.to_ras(np.argwhere(coarse.array & ~is_near_lesion))
