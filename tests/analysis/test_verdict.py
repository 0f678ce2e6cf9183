"""Alignment and the verdict, on chains that the tests put where they want them."""

import jax
import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.sampler.run import Sweeping
from ibpzoo.sampler.sampling import sample


def carried_on(fit, change, draws):
    """New draws from chains whose states were changed in place by ``change(chain, state)``."""
    states = jax.tree.map(np.array, fit._run.states)
    for chain in range(4):
        change(chain, jax.tree.map(lambda a, c=chain: a[c], states))
    problem = fit._run.problem(fit._values)
    old = fit._run.replace(states=states).padded(problem)
    run = Sweeping(old.setup, old.states, old.steps, old.spare, old.sweeps, True, old.running_means)
    *_, run = sample(run, problem, draws)
    return ibp.Fit(run, fit._values, fit._digest)


def reorder(chain, state):
    order = np.random.default_rng(chain).permutation(state.size)
    for values in (state.log_sticks, state.features, state.z, state.r):
        values[:] = values[order]


def test_order_and_complements_do_not_blur_features(blocks_fit):
    def change(chain, state):
        for k in np.argsort(-state.log_sticks)[:chain]:
            state.offset[:] += state.features[k]
            state.features[k], state.z[k] = -state.features[k], ~state.z[k]
            state.log_sticks[k] = np.log1p(-np.exp(state.log_sticks[k]))
        reorder(chain, state)

    fit = carried_on(blocks_fit, change, 2000)
    assert fit.converged
    np.testing.assert_allclose(fit.features, blocks_fit.features, atol=0.03)
    np.testing.assert_allclose(fit.offset, blocks_fit.offset, atol=0.03)
    np.testing.assert_allclose(fit.codes, blocks_fit.codes, atol=0.1)
    assert_aligned_draws_average_to_the_features(fit)


@pytest.mark.slow
def test_order_and_shifts_do_not_blur_features(scenes_fit):
    def change(chain, state):
        down, across = 4 * chain, 7 * chain
        images = state.features.reshape(-1, 15, 15)
        images[:] = np.roll(images, (down, across), (1, 2))
        state.r[:] = (state.r // 15 - down) % 15 * 15 + (state.r - across) % 15
        reorder(chain, state)

    fit = carried_on(scenes_fit, change, 250)
    assert fit.converged
    assert fit.n_features == 6
    assert np.minimum(fit.features, 1 - fit.features).max() < 0.01
    np.testing.assert_allclose(fit.posterior["aligned_features"].std("chain").mean(), 0, atol=1e-3)
    assert_aligned_draws_average_to_the_features(fit)


def assert_aligned_draws_average_to_the_features(fit):
    mean = fit.posterior["aligned_features"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, fit.features, atol=1e-3)
    assert (fit.codes.sum("row").diff("feature") <= 0).all()


@pytest.mark.slow
def test_chains_that_skip_the_search_end_in_different_modes(scenes):
    fit = ibp.fit(ibp.TransformedIBP(), scenes.X, seed=0, warmup=0, draws=60)
    assert not fit.converged


def test_chains_stuck_at_3_and_at_5_features_have_not_converged():
    def fit_with(k):
        rng = np.random.default_rng(k)
        X = (rng.random((100, k)) < 0.4) @ rng.normal(size=(k, 36)) + rng.normal(size=(100, 36)) / 4
        return ibp.fit(ibp.IBP(), X.reshape(100, 6, 6), seed=0, draws=100)

    three, five = fit_with(3), fit_with(5)
    assert (three.n_features, five.n_features) == (3, 5)
    a, b = three._run, five._run

    def stitch(x, y):
        return jax.tree.map(lambda p, q: np.concatenate([p[:2], q[:2]]), x, y)

    draws = a.draws._replace(trace=stitch(a.draws.trace, b.draws.trace))
    fit = ibp.Fit(
        a.replace(running_means=stitch(a.running_means, b.running_means), draws=draws), None, ""
    )
    assert not fit.converged
    assert fit.n_features in (3, 5)
    assert "found different features: 2 of 4" in str(fit.summary())
    assert 1.3 < fit.summary().diagnostics.loc["n_active", "r_hat"] < 10


def test_different_features_fail_even_if_every_number_agrees(blocks_fit):
    running_means = jax.tree.map(np.array, blocks_fit._run.running_means)
    slot = running_means.draws[2].argmax()
    running_means.features[2, slot] = np.roll(running_means.features[2, slot], 15)
    fit = ibp.Fit(blocks_fit._run.replace(running_means=running_means), None, "")
    assert (fit.summary().diagnostics["r_hat"] < 1.05).all()
    assert not fit.converged


def test_a_constant_count_is_no_reason_for_doubt(blocks_fit):
    draws = blocks_fit._run.draws
    trace = {**draws.trace, "n_active": np.full_like(draws.trace["n_active"], 4)}
    fit = ibp.Fit(blocks_fit._run.replace(draws=draws._replace(trace=trace)), None, "")
    assert fit.converged
    assert np.isfinite(fit.summary().diagnostics).all(axis=None)


def test_a_default_fit_goes_on_while_its_chains_mix_slowly(blocks, monkeypatch):
    monkeypatch.setattr("ibpzoo.engines.base._STEPS", ((np.inf, (800, 30)),))
    assert ibp.fit(ibp.IBP(), blocks.X, seed=0).posterior.sizes["draw"] in range(60, 241, 30)
    assert ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=30).posterior.sizes["draw"] == 30


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_one_chain_proves_nothing_and_a_truncation_that_binds_is_named(blocks):
    model = ibp.IBP(ibp.LinearGaussian(noise=0.2), max_features=2)
    with pytest.warns(UserWarning, match="truncation binds.*max_features=2"):
        fit = ibp.fit(model, blocks.X, seed=0, chains=1, warmup=0, draws=200)
    assert not fit.converged
    assert "One chain cannot" in str(fit.summary())
    assert "truncation binds" in str(fit.summary())
