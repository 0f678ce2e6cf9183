"""The general engine: kernels that know nothing of a model but the terms of its log density."""
