"""Inference on graphs: numbers in, numbers out, no anatomy."""
