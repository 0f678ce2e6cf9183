"""The kernels of signed amplitudes that correlate, and of the minor factors beside them."""
