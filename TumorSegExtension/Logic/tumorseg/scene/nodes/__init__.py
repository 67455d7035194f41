"""Conversion between MRML nodes and plain objects."""
