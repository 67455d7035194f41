"""DICOM in and out. Importing these modules loads pydicom, so import them late."""
