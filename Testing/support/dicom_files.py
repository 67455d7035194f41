"""Small DICOM series as scanners write them."""

from copy import deepcopy
from uuid import uuid4

import numpy as np
import pydicom
from pydicom import uid

from tumorseg.imaging.grid import Grid
from tumorseg.imaging.volume import Volume

STUDY, FRAME_OF_REFERENCE = "1.2.826.0.1.3680043.8.498.1", "1.2.826.0.1.3680043.8.498.2"
PATIENT_NAME, PATIENT_ID = "Muñoz^Inés", "SECRET-4711"
SHAPE = (5, 12, 16)
AXIAL = Grid.from_steps(SHAPE, [[0, 0, 2.5], [0, -0.8, 0], [-0.7, 0, 0]], (30, 40, -10))
SAGITTAL = Grid.from_steps(SHAPE, [[2, 0, 0], [0, 0, -0.8], [0, -0.7, 0]], (30, 40, -10))
OBLIQUE = Grid.from_steps(SHAPE, [[0, 1.5, 2], [0, -0.64, 0.48], [-0.7, 0, 0]], (30, 40, -10))
TILTED = Grid.from_steps(SHAPE, [[0, 0, 2.5], [0, -0.768, 0.224], [-0.7, 0, 0]], (30, 40, -10))
GRIDS = {"axial": AXIAL, "sagittal": SAGITTAL, "oblique": OBLIQUE, "tilted": TILTED}

_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}
_ENHANCED_CLASSES = {"CT": uid.EnhancedCTImageStorage, "MR": uid.EnhancedMRImageStorage}
_GROUPS = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "FrameContentSequence": ["FrameAcquisitionDateTime", "TemporalPositionIndex"],
}


def create_noise_volume(seed=0, grid=AXIAL, low=0):
    return Volume(np.random.default_rng(seed).integers(low, 1000, grid.shape).astype(np.int16), grid)


def format_clock(seconds):
    minutes, second = divmod(seconds % 86400, 60)
    return f"{int(minutes // 60):02}{int(minutes % 60):02}{second:09.6f}"


def create_slice_datasets(volume, number=1, description="", modality="MR", **attributes):
    """A dataset for each slice. An attribute may be a function of the slice's index."""
    grid, to_lps = volume.grid, np.array([-1, -1, 1])
    directions = grid.steps_mm / grid.spacing_mm[:, None] * to_lps
    intercept = -1024 if modality == "CT" else 0
    datasets = []
    for k, plane in enumerate(volume.array):
        dataset = pydicom.Dataset()
        values = {
            "SpecificCharacterSet": "ISO_IR 100",
            "SOPClassUID": _CLASSES[modality],
            "Modality": modality,
            "PatientName": PATIENT_NAME,
            "PatientID": PATIENT_ID,
            "StudyInstanceUID": STUDY,
            "FrameOfReferenceUID": FRAME_OF_REFERENCE,
            "SeriesInstanceUID": f"{attributes.get('StudyInstanceUID', STUDY)}.{number}",
            "SeriesNumber": number,
            "SeriesDescription": description,
            "InstanceNumber": k + 1,
            "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
            "ImagePositionPatient": np.round(grid.to_ras((k, 0, 0)) * to_lps, 6).tolist(),
            "ImageOrientationPatient": np.round([*directions[2], *directions[1]], 8).tolist(),
            "PixelSpacing": np.round(grid.spacing_mm[1:], 8).tolist(),
            "SliceThickness": 3,
            **({"RescaleSlope": 1, "RescaleIntercept": intercept} if intercept else {}),
            **attributes,
        }
        dataset.update({name: value(k) if callable(value) else value for name, value in values.items()})
        dataset.set_pixel_data((plane - intercept).astype(np.uint16), "MONOCHROME2", 16)
        datasets.append(dataset)
    return datasets


def create_enhanced_dataset(frames):
    """The slices as one multi-frame dataset, with the geometry repeated for each frame."""
    dataset = deepcopy(frames[0])
    dataset.SOPClassUID = _ENHANCED_CLASSES[dataset.Modality]
    dataset.SharedFunctionalGroupsSequence, dataset.PerFrameFunctionalGroupsSequence = [pydicom.Dataset()], []
    for frame in frames:
        groups = pydicom.Dataset()
        for group, keywords in _GROUPS.items():
            item = pydicom.Dataset()
            item.update({keyword: frame[keyword].value for keyword in keywords if keyword in frame})
            setattr(groups, group, [item])
            for keyword in keywords:
                dataset.pop(keyword, None)
        dataset.PerFrameFunctionalGroupsSequence.append(groups)
    dataset.set_pixel_data(np.stack([frame.pixel_array for frame in frames]), "MONOCHROME2", 16)
    return dataset


def save_datasets(directory, datasets):
    """Save the datasets under random file names, and return the paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / uuid4().hex for _ in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def assert_same_volume(volume, expected):
    """Assert equal values at equal positions, in any axis order."""
    aligned = volume.reorient_like(expected.grid)
    np.testing.assert_allclose(
        aligned.grid.compute_corners_ras(), expected.grid.compute_corners_ras(), atol=1e-3
    )
    np.testing.assert_array_equal(aligned.array, expected.array)
