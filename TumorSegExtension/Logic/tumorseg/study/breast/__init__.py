"""Training and evaluation of the breast method."""
