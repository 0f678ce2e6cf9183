"""Checks that the density that the kernels work with is that of the NumPyro model."""

import jax
import pytest
from numpyro.infer.util import log_density


def assert_density(fit, X, tolerance=1e-3, **given):
    """Compare the ``log_joint`` that was recorded with a few draws. ``given`` is for the model."""
    density = _density_of(fit.model, X, given)
    for chain, draw in [(0, 0), (1, 7), (-1, -1)]:
        sites = {name: a.values[chain, draw] for name, a in fit.posterior.items()}
        assert density(sites) == pytest.approx(sites["log_joint"], abs=tolerance)


def _density_of(model, X, given):
    return jax.jit(lambda sites: log_density(model, (X,), given, sites)[0])
