"""Sets of transformations, and their tables for the kernels."""
