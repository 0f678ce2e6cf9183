"""Our models inside NumPyro and scikit-learn."""
