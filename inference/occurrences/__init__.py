"""The kernels of the models whose rows hold a list of occurrences."""
