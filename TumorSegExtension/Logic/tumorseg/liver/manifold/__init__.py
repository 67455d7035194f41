"""The liver paper: supervoxel subspaces, their discriminant embedding, and the higher-order CRF."""
