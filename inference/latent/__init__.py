"""Data behind which lie latent Gaussian values: the links, and their moves."""
