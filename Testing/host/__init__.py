"""A stand-in for desktop Slicer: real MRML and real Qt widgets behind PythonQt's rules.

Each imitated behaviour cites its source file as ``[Project: path]``. The projects are Slicer, CTK,
PythonQt and MultiVolumeImporter. "Stricter" marks a deliberate error where the real class fails silently.
"""
