"""Padding changes no density and no gain. The enumerations, padded too, check the draws."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.data.observations import Axes
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.sweep import log_joint
from ibpzoo.inference.data.padding import padded_shape
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.states import empty_state, resized
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.search.local_search import score
from ibpzoo.sampler.run import Run, Setup

RNG = np.random.default_rng(0)
Z = RNG.random((4, 21)) < [[0.5], [0.3], [0.4], [0]]
SUMS = Z.T @ (1.0 * (RNG.random((4, 11)) < 0.5))
REAL = 3 + np.arange(1, 12) * (SUMS + 0.3 * RNG.normal(size=SUMS.shape))
CASES = {
    "gaussian": (ibp.LinearGaussian(), REAL),
    "gaussian, gaps": (ibp.LinearGaussian(), np.where(RNG.random(REAL.shape) < 0.2, np.nan, REAL)),
    "noisy-or": (ibp.NoisyOr(), 1.0 * (RNG.random(SUMS.shape) > 0.9 * 0.1**SUMS)),
    "poisson": (ibp.Poisson(), 1.0 * RNG.poisson(2 * 3**SUMS)),
    "custom": (ibp.CustomLikelihood(lambda total: dist.Laplace(total, 0.3), [1, 2], 0.8), SUMS),
}


@compiled("scan")
def settled(scan, problem, z):
    """What the search would make of these rows, which draws nothing."""
    state = empty_state(problem, 4)._replace(z=z)
    state = resized(problem, jax.tree.map(lambda a: a[None], state), 4)
    plan = Plan(jax.numpy.arange(4), 3, assign=False, greedy=True)
    key = key_for(np.zeros(2, np.uint32), 0, 0)
    state, costs = scan(key, problem, jax.tree.map(lambda a: a[0], state), plan)
    params = problem.likelihood.estimate(state.statistics, state.features, z.any(1))
    state = state._replace(params=params)
    numbers = log_joint(problem, state), score(problem, False, state, costs)
    return jax.tree.map(lambda a: a[None], state), numbers


@pytest.mark.parametrize("case", CASES)
def test_a_padded_problem_has_the_conditionals_and_the_density_of_the_plain_one(case):
    likelihood, X = CASES[case]
    model = ibp.IBP(likelihood).resolved(X, (11,))
    units, results = model.units(X), []
    for pad, shape in (False, (21, 11)), (True, (32, 16)):
        problem = engine_for(model).problem(X, units, pad=pad)
        assert problem.data.x.shape == shape
        scan = scan_gram if case == "gaussian" else scan_features
        states, numbers = settled(scan, problem, problem.data.pad(Z))
        assert not np.asarray(states.features)[..., 11:].any()
        run = Run(
            Setup(model, type(engine_for(model)), Axes.plain(X.shape), units, 0),
            states,
            0,
            shape[1] - 11,
        )
        results.append((run.widened(0).states._replace(z=None), numbers))
    assert np.asarray(results[0][0].features).any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), *results)


def test_the_scales_of_padded_columns_stay_where_they_are():
    model = ibp.IBP().resolved(REAL, (11,))
    terms, ones = (
        engine_for(model).problem(REAL, model.units(REAL), pad=True).likelihood,
        np.ones(16, "f4"),
    )
    given = {"noise": ones, "feature_scale": ones}, np.stack([ones, ones]), ones[None], ones[:1] > 0
    key = key_for(np.zeros(2, np.uint32), 0, 0)
    for scale in compiled()(type(terms).draw_params)(terms, key, *given).values():
        np.testing.assert_array_equal(np.asarray(scale) == 1, np.arange(16) >= 11)


def test_a_prior_for_each_column_that_cannot_be_widened_keeps_the_columns():
    model = ibp.IBP(ibp.LinearGaussian(dist.HalfNormal(np.arange(1.0, 12)))).resolved(REAL, (11,))
    assert engine_for(model).problem(REAL, model.units(REAL), pad=True).data.x.shape == (32, 11)


@given(st.integers(1, 10**8), st.integers(1, 10**4), st.sampled_from([1, 5, 20]))
def test_padding_adds_at_most_a_sixteenth_to_a_large_problem(rows, columns, cost):
    padded_rows, padded_columns = padded_shape(rows, columns, cost)
    assert padded_rows >= rows
    assert (padded_columns or columns) >= columns
    if rows * columns * cost > 2**18 and rows >= 8:
        assert padded_rows * (padded_columns or columns) <= rows * columns * 17 / 16
