"""Slicer's DICOM database and the nodes that its DICOM module creates. Slicer's real reader loads voxels."""

import numpy as np
import pydicom
import slicer
import vtk


class DicomDatabase:
    """``slicer.dicomDatabase`` and the loaders. An unknown UID gives an empty path."""

    def __init__(self, application):
        self.application, self.scene = application, application.GetMRMLScene()
        self.paths_by_uid = {}

    def fileForInstance(self, uid):
        return self.paths_by_uid.get(uid, "")

    def filesForSeries(self, uid):
        paths = self.paths_by_uid.values()
        return tuple(path for path in paths if pydicom.dcmread(path).SeriesInstanceUID == uid)

    def add_series_item(self, node, path):
        """Index the file ``path``, and put ``node`` below its patient and study in the subject hierarchy.

        [Slicer: DICOMLib/DICOMPlugin.py, ``addSeriesInSubjectHierarchy``]
        """
        header, tree = pydicom.dcmread(path, stop_before_pixels=True), self.scene.GetSubjectHierarchyNode()
        self.paths_by_uid[header.SOPInstanceUID] = str(path)
        header.PatientID = header.PatientID or f"Patient-{header.StudyInstanceUID}"
        item = tree.GetSceneItemID()
        for create_item, content, uid, keywords in (
            (tree.CreateSubjectItem, "Patient", header.PatientID, ("PatientID",)),
            (tree.CreateStudyItem, "Study", header.StudyInstanceUID, ("StudyDate", "StudyTime")),
            (tree.CreateItem, node, header.SeriesInstanceUID, ("Modality", "SeriesNumber")),
        ):
            existing_item = 0 if content is node else tree.GetItemByUID("DICOM", uid)
            item = existing_item or create_item(item, content)
            tree.SetItemUID(item, "DICOM", uid)
            for keyword in keywords:
                tree.SetItemAttribute(item, f"DICOM.{keyword}", str(header.get(keyword, "")))

    def load_volume(self, paths, name):
        """Load the files of one 3D image with ``vtkSlicerVolumesLogic`` and record their UIDs on the node."""
        headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
        if len(headers) > 1:
            normal = np.cross(*np.reshape(headers[0].ImageOrientationPatient, (2, 3)))
            headers.sort(key=lambda header: normal @ header.ImagePositionPatient)
        file_names = vtk.vtkStringArray()
        for header in headers:
            self.paths_by_uid[header.SOPInstanceUID] = str(header.filename)
            file_names.InsertNextValue(str(header.filename))
        logic = self.application.GetModuleLogic("Volumes")
        node = logic.AddArchetypeScalarVolume(file_names.GetValue(0), name, 0, file_names)
        node.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
        return node

    def load_sequence(self, frame_paths, name, *, labels, tag="AcquisitionTime", unit="ms"):
        """Load a volume sequence and show frame 0. ``frame_paths`` has the files of every frame.

        [MultiVolumeImporter: MultiVolumeImporterPlugin.py, ``initMultiVolumes`` and ``load``]
        """
        sequence = self.scene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
        sequence.SetIndexName("")
        sequence.SetIndexUnit("")
        for attribute, value in {
            "FrameLabels": ",".join(map(str, labels)),
            "FrameIdentifyingDICOMTagName": tag,
            "FrameIdentifyingDICOMTagUnits": unit,
            "NumberOfFrames": str(len(frame_paths)),
            "FrameFileList": ",".join(str(path) for paths in frame_paths for path in paths),
        }.items():
            sequence.SetAttribute(f"MultiVolume.{attribute}", value)
        for index, paths in enumerate(frame_paths):
            frame = self.load_volume(paths, name)
            sequence.SetDataNodeAtValue(slicer.vtkMRMLScalarVolumeNode(), str(index))
            sequence.UpdateDataNodeAtValue(frame, str(index), True)
            for node in (frame.GetDisplayNode(), frame.GetStorageNode(), frame):
                self.scene.RemoveNode(node)
        browser = self.scene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode", f"{name} browser")
        browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
        browser.SetSaveChanges(sequence, True)
        browser.SetOverwriteProxyName(sequence, True)
        slicer.util.setSliceViewerLayers(background=browser.GetProxyNode(sequence), fit=True)
        return sequence
