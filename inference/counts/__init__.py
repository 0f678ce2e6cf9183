"""The kernels of ``Counts``: sparse non-negative features that add up to the mean of counts."""
