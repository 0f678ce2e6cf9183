"""The engines' ways to explain rows under one posterior draw, for ``analysis.prediction``."""
