"""The data as kernels see it: padded, and cut into tiles of rows."""
