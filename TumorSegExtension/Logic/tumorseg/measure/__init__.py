"""Lesions and results, their size and shape, and their agreement with a reference."""
