"""Batch processing of a case table."""
