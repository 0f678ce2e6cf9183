"""The columns of a mixed table: their kinds, and how each follows from latent values."""
