"""One file for each likelihood, with its NumPyro side and its side for the kernels."""
