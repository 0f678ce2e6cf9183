"""The kernels of the models whose rows hold a list of occurrences, and not one entry per feature."""
