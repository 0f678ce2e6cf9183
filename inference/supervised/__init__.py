"""The kernels of the supervised models."""
