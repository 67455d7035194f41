"""Inference for liver model files of format 1."""
