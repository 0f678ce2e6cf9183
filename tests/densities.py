"""Checks that the density that the kernels work with is that of the NumPyro model."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density

from ibpzoo.inference.core.sweep import Draw, Keep, log_joint


def assert_density(fit, X, tolerance=1e-3, **given):
    """Compare the ``log_joint`` that was recorded with a few draws. ``given`` is for the model."""
    density = _density_of(fit.model, X, given)
    for chain, draw in [(0, 0), (1, 7), (-1, -1)]:
        sites = {name: a.values[chain, draw] for name, a in fit.posterior.items()}
        assert density(sites) == pytest.approx(sites["log_joint"], abs=tolerance)


def assert_density_at_last_state(fit, X, tolerance):
    """Compare what the kernels make of a chain's last state now, for a fit from a file."""
    problem = fit._run.problem(fit._values)
    state = jax.tree.map(lambda a: np.asarray(a)[0], fit._run.padded(problem).states)
    unpadded = jax.tree.map(lambda a: np.asarray(a)[0], fit._run.states)
    draw = Draw.of(problem, unpadded, Keep(z=True, others=True))
    sites = fit._run.site_map.to_sites(jax.tree.map(lambda a: np.asarray(a)[None, None], draw))
    sites = {name: a[0, 0] for name, a in sites.items()} | {"alpha": state.alpha}
    expected = float(_density_of(fit.model, X, {})(sites))
    assert jax.jit(log_joint)(problem, state) == pytest.approx(expected, abs=tolerance)


def _density_of(model, X, given):
    return jax.jit(lambda sites: log_density(model, (X,), given, sites)[0])
