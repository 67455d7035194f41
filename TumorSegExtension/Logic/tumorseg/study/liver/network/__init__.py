"""Training of the liver networks. The only package that imports PyTorch."""
