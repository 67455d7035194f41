"""Result and follow-up directories."""

from tumorseg.files.results.directory import read_result

__all__ = ["read_result"]
