"""What Slicer's DICOM module records in the subject hierarchy. It is saved with the scene, unlike the files.

The module puts each node that it loads into a series item, below a study item and a patient item.
"""

import datetime
from contextlib import suppress

import slicer

from tumorseg.imaging.source import ImageSource, compute_patient_digest
from tumorseg.scene.host import Node

Constants = slicer.vtkMRMLSubjectHierarchyConstants


def get_series_uid(node: Node) -> str:
    """Return the ``SeriesInstanceUID`` of the node's item; "" if the node is None or not from DICOM."""
    scene = node and node.GetScene()
    if scene is None:
        return ""
    tree = scene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(node)
    return tree.GetItemUID(item, Constants.GetDICOMUIDName()) if item else ""


def read_hierarchy_source(node: Node) -> ImageSource | None:
    """Read the series, study and patient digest of a node from its item and the item's ancestors.

    Returns:
        A source without frame of reference and contrast; None if the node is None or not from DICOM.
    """
    if not (series_uid := get_series_uid(node)):
        return None
    tree = node.GetScene().GetSubjectHierarchyNode()
    series_item = tree.GetItemByDataNode(node)
    study_item = tree.GetItemAncestorAtLevel(series_item, Constants.GetDICOMLevelStudy())
    patient_item = tree.GetItemAncestorAtLevel(series_item, Constants.GetDICOMLevelPatient())

    def get_value(item: int, keyword: str) -> str:
        return tree.GetItemAttribute(item, Constants.GetDICOMAttributePrefix() + keyword) if item else ""

    study_uid = tree.GetItemUID(study_item, Constants.GetDICOMUIDName()) if study_item else ""
    patient_id = get_value(patient_item, "PatientID")
    if patient_id == f"Patient-{study_uid}":  # Slicer's substitute for an empty ID
        patient_id = ""
    study_date = study_time = ""
    with suppress(ValueError):
        study_date = datetime.date.fromisoformat(get_value(study_item, "StudyDate")).isoformat()
        study_time = datetime.time.fromisoformat(get_value(study_item, "StudyTime")).isoformat("seconds")
    return ImageSource(
        modality=get_value(series_item, "Modality"),
        study_date=study_date,
        study_time=study_time,
        study_uid=study_uid,
        series_numbers=(get_value(series_item, "SeriesNumber"),),
        series_uids=(series_uid,),
        patient_digest=compute_patient_digest(patient_id),
    )
