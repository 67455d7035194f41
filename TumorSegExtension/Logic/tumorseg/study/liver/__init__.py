"""Training and evaluation of the liver method."""
