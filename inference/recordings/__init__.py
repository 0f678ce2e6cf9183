"""The kernels of events in a signal whose noise is an autoregression.

Filtering the data and the features by its coefficients makes the noise white. The steps that place
occurrences then need no change. Only the features' values, now coupled, need kernels of their own.
"""
