"""Geweke's test, with every hyperparameter learned.

Variables and data are drawn from the NumPyro model. Sweeps then alternate with new data from
that model, which must leave their joint distribution as it was.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.sweep import sweep_once
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import jax_key, key_for, split, uniform
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.likelihoods.likelihood import Units
from tests.marks import cases

CHAINS, SWEEPS, SHAPE = 8000, 20, (4, 3)
COMMON = {"alpha": dist.LogNormal(0.3, 0.5), "max_features": 4}
NOISY_OR = ibp.NoisyOr(dist.Uniform(0.3, 0.98), dist.Uniform(0.02, 0.4), dist.Kumaraswamy(2.0, 2.0))
GAUSSIAN = ibp.LinearGaussian(
    dist.LogNormal(-0.5, 0.4), dist.LogNormal(0.2, 0.4), offset=dist.Normal(0.0, 1.5)
)
HEAVY = dataclasses.replace(GAUSSIAN, heavy_tails=True)
MODELS = {
    "heavy tails": ibp.IBP(HEAVY, **COMMON),
    "framed heavy tails": ibp.TransformedIBP(HEAVY, feature_shape=2, **COMMON),
    "noisy-or": ibp.IBP(NOISY_OR, **COMMON),
    "gaussian": ibp.IBP(GAUSSIAN, **COMMON),
    "poisson": ibp.IBP(ibp.Poisson(dist.Uniform(0.3, 0.9), dist.Gamma(2.0, 1.2)), **COMMON),
}


@pytest.mark.parametrize("name", cases(MODELS, "framed heavy tails"))
def test_sweeps_and_new_data_leave_the_joint_distribution_alone(name, monkeypatch):
    model = MODELS[name]
    for module in "linear_gaussian", "gaussian_terms":  # or most draws would be all but Gaussian
        monkeypatch.setattr(
            f"ibpzoo.models.likelihoods.{module}.degrees_prior", lambda: Floored(2.0, 1.0)
        )
    blank = engine_for(model).problem(
        np.zeros(SHAPE), Units(np.zeros(3), np.ones(model.units(np.eye(3)).scale.shape))
    )
    likelihood, placement = blank.likelihood, blank.placement
    learned = [name for name, own in likelihood._asdict().items() if isinstance(own, Hyper)]

    def run_model(key, given):
        trace = handlers.trace(handlers.seed(handlers.substitute(model, given), jax_key(key)))
        sites = trace.get_trace(shape=SHAPE).items()
        return {name: s["value"] * 1.0 for name, s in sites if s["type"] == "sample"}

    def one_sweep(key, sites):
        z, features = sites["Z"].T > 0, sites["features"]
        r, offset = sites.get("R", 0 * sites["Z"]).T.astype(int), sites.get("offset", jnp.zeros(3))
        activation = offset + placement.render(features, z, r)
        state = State(
            *(sites["alpha"], -jnp.cumsum(sites["breaks"]), features, offset, z, r),
            params={name: sites[name] for name in learned},
            statistics=likelihood.statistics(sites["X"], jnp.ones(SHAPE, bool), activation, 4),
            types=jnp.zeros(4, int),
            parts=by_class(*blank.initial_parts(4)),
        )
        # The kernels' target has the columns in no order. Sorted, they are not a draw from it.
        key, shuffle_key = split(key)
        mixed = jnp.argsort(uniform(shuffle_key, (4,)))
        state = state.reordered(mixed)
        problem = blank._replace(data=Data.whole(sites["X"]))
        state = sweep_once(key, engine_for(model).sweep(problem), problem, state)[0]
        order = jnp.argsort(-state.log_sticks)
        return {
            **state.params,
            "alpha": state.alpha,
            "breaks": -jnp.diff(state.log_sticks[order], prepend=0),
            "features": state.features[order],
            "offset": state.offset,
            "Z": state.z[order].T * 1,
            "R": state.r[order].T,
        }

    @jax.jit
    @jax.vmap
    def step(seed, sites):
        new = one_sweep(key_for(seed, 0, 0), sites)
        # Before new data is drawn, the old must still fit as well as it should.
        return run_model(key_for(seed, 1, 0), new), {**sites, **new, "X": sites["X"]}

    prior = jax.jit(jax.vmap(lambda seed: run_model(key_for(seed, 0, 0), {})))
    rng = np.random.default_rng(0)
    seeds = rng.integers(2**32, size=(SWEEPS + 2, CHAINS, 2), dtype=np.uint32)
    start = sites = prior(seeds[-1])
    for seed in seeds[:SWEEPS]:
        sites, before_new_data = step(seed, sites)

    def quantities(sites):
        sites = {name: np.asarray(sites[name], float) for name in start}
        z, r = (sites.get(n, 0 * sites["Z"]).swapaxes(1, 2).astype(int) for n in "ZR")
        rendered = jax.vmap(placement.render)(sites["features"], z > 0, r)
        misfit = np.abs(sites["X"] - rendered - sites.get("offset", np.zeros((1, 3)))[:, None])
        values = {**sites, "misfit": misfit.mean((1, 2)), "n_active": z.any(2).sum(1)}
        values |= {
            f"{n} x misfit": sites[n].T[None].mean(tuple(range(sites[n].ndim))) * values["misfit"]
            for n in learned
        }
        return values | {f"{name} squared": a**2.0 for name, a in values.items()}

    expected, found = quantities(prior(seeds[-2])), quantities(before_new_data)
    for quantity, values in found.items():
        error = np.sqrt((values.var(0) + expected[quantity].var(0)) / CHAINS)
        difference = np.abs(values.mean(0) - expected[quantity].mean(0))
        np.testing.assert_array_less(difference, 4.2 * error, err_msg=quantity)
    for site in ["alpha", *learned]:  # a sampler that stood still would pass the above
        assert np.corrcoef(start[site].ravel(), sites[site].ravel())[0, 1] < 0.3, site
