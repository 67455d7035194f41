"""Voxels with their geometry, dynamic series, prompts and regions."""
