"""Traits as factor analysts state them: their number, loadings, correlations and scores."""
