"""The moves of ``Counts`` leave the posterior of its NumPyro program invariant.

Parameters and data are drawn together from the program, so the parameters are an exact posterior
draw. They must still be one after some sweeps: no statistic of theirs may have a different mean.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.sweep import sweep_once
from ibpzoo.inference.counts.scan import with_log_likelihood
from ibpzoo.inference.counts.shears import SHEAR
from ibpzoo.inference.counts.variables import FeatureScales, RowSizes
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import key_for

ROWS, COLUMNS, SIZE = 5, 4, 3
REPLICATES, SWEEPS = 6000, 8
PROFILE = np.array([4, 1, 1, 0.25])
OBSERVED = np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) % 7 != 3


def exact_draws(model, engine):
    """States and their data, drawn from the NumPyro program."""
    sites = Predictive(model, num_samples=REPLICATES)(jax.random.key(0), shape=(ROWS, COLUMNS))
    sites = jax.device_get(sites)
    site_map = engine.site_map((COLUMNS,), model.units(np.ones((1, COLUMNS))))

    def state(i):
        drawn = {name: values[i] for name, values in sites.items()}
        shared = site_map.from_sites(drawn, -np.cumsum(drawn["breaks"]), SIZE)
        start = drawn["alpha"], shared.log_sticks, shared.features, shared.offset, drawn["Z"].T > 0
        rest = np.zeros((SIZE, 1), np.int8), shared.params, np.float32(0), shared.types
        sizes = RowSizes(drawn["size_scores"] * drawn["size_spread"])
        return State(*start, *rest, shared.parts).having(RowAmplitudes(drawn["W"].T), sizes)

    states = jax.tree.map(lambda *arrays: np.stack(arrays), *map(state, range(REPLICATES)))
    return states, (sites["X"] * OBSERVED).astype(np.float32)


def statistics(state, n_known):
    scales = state.of(FeatureScales)
    sizes = state.of(RowSizes).log_sizes
    logs = jnp.log(state.of(RowAmplitudes).amplitudes)
    scores = (logs - scales.log_medians[:, None] - sizes) / scales.spreads[:, None]
    is_used = state.z.any(1)
    is_new = scales.entries >= n_known
    log_values = jnp.log(state.features.clip(1e-30))
    value_scores = (log_values + scales.log_totals[:, None] - np.log(PROFILE)) / scales.contrasts[
        :, None
    ]
    return {
        "log-likelihood": state.statistics,
        "ones": state.z.mean(),
        "in use": is_used.mean(),
        "rows' counts": (state.z.sum(0) ** 2).mean(),
        "alpha": jnp.log(state.alpha),
        "dispersion": jnp.log(state.params["dispersion"]),
        "size spread": jnp.log(state.params["size_spread"]),
        "sizes": sizes.mean(),
        "squared sizes": ((sizes / state.params["size_spread"]) ** 2).mean(),
        "medians": (is_used * scales.log_medians).mean(),
        "squared medians": (is_used * (scales.log_medians - 3) ** 2).mean(),
        "spreads": scales.spreads.mean(),
        "present": (state.z * scores).mean(),
        "squared present": (state.z * scores**2).mean(),
        "squared absent": (~state.z * scores**2).mean(),
        "contrasts": (is_new * jnp.log(scales.contrasts)).sum(),
        "values": (is_new * is_used * value_scores.mean(1)).sum(),
        "squared values": (is_new * (value_scores**2).mean(1)).sum(),
        "log values": (is_new * is_used * log_values.mean(1)).sum(),
        "overlap": (jnp.outer(is_used, is_used) * (state.features @ state.features.T)).mean(),
    }


def only_shears(sweep):
    """The other moves would hide a fault in these, which are seldom large in so small a problem."""

    def log_likelihood(key, problem, state, plan):
        return with_log_likelihood(problem, state), None

    return sweep._replace(moves=(SHEAR,), scan=log_likelihood, passes=4)


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize(
    ("known", "part", "moving"),
    [
        pytest.param([[0.6, 0.3, 0.1, 0.0]], lambda sweep: sweep, 20, id="known"),
        pytest.param(None, lambda sweep: sweep, 20, marks=pytest.mark.slow, id="new"),
        pytest.param(None, only_shears, 9, id="shears"),
    ],
)
def test_sweeps_keep_the_joint_distribution_of_the_program(known, part, moving):
    likelihood = ibp.Counts(dist.LogNormal(-2.0, 0.7), known, scale=20.0, profile=PROFILE)
    model = ibp.IBP(likelihood, alpha=dist.Gamma(8.0, 2.0), max_features=SIZE)
    model = model.resolved(None, (COLUMNS,))
    engine = engine_for(model)
    blank = np.where(OBSERVED, 0, np.nan)
    problem = engine.problem(blank, model.units(blank))
    sweep = part(engine.sweep(problem))
    n_known = likelihood.n_known

    def changes(seed, state, x):
        given = problem._replace(data=dataclasses.replace(problem.data, x=x))
        state = with_log_likelihood(given, state)

        def step(i, state):
            return sweep_once(key_for(seed, 0, i), sweep, given, state)[0]

        end = jax.lax.fori_loop(0, SWEEPS, step, state)
        return jax.tree.map(jnp.subtract, *(statistics(at, n_known) for at in (end, state)))

    states, x = exact_draws(model, engine)
    seeds = np.random.default_rng(0).integers(2**32, size=(REPLICATES, 2), dtype=np.uint32)
    by_statistic = jax.device_get(jax.jit(jax.vmap(changes))(seeds, states, x))
    by_statistic = {
        name: change for name, change in by_statistic.items() if not change.std() < 0.01
    }
    assert len(by_statistic) >= moving
    scores = {
        name: round(float(change.mean() / change.std() * REPLICATES**0.5), 1)
        for name, change in by_statistic.items()
    }
    assert {name: score for name, score in scores.items() if not abs(score) < 3.7} == {}
