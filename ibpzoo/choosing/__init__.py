"""Choosing a model from the data, for a call to ``fit`` that names none.

What the data is narrows the choice, and pilot fits that are judged on held-out cells settle it. The
pilots are point estimates in NumPy, so choosing compiles nothing. They do not use the fit's seed.
"""
