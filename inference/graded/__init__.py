"""The kernels of features that each row has to a degree, as in sparse factor analysis."""
