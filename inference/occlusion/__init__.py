"""The kernels of opaque features, whose occurrences hide what lies behind them."""
