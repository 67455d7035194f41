"""Readers and writers of image and segmentation files."""
