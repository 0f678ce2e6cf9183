"""The NumPyro models and their parts. Each model says which kernels make its sweep."""
