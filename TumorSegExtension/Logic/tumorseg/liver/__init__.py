"""The discriminant Grassmannian manifold and higher-order CRF for liver CT."""
