"""The general engine against sums over every Z, with the other sites drawn from their priors."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.special import expit

import ibpzoo as ibp
from ibpzoo.inference.general.density import Density
from ibpzoo.inference.general.gauge import draw_gauge
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.programs.call import Call
from ibpzoo.programs.chains import searched, swept
from ibpzoo.programs.program import Program
from tests import enumeration as exact
from tests.marks import cases

X = np.array([[1.9, -0.8], [0.1, np.nan], [2.2, 1.1]])
LINKS = np.array([[0, 1, 0], [1, 0, 0], [1, np.nan, 0]])
COVARIATE = np.array([1.0, -1.5, 0.5])
COUNT = 150_000


def observe(mean, noise=0.7):
    with numpyro.plate("row", 3):
        numpyro.sample("X", dist.Normal(mean, noise).to_event(1), obs=X)


def likelihood(mean, noise=0.7):
    return np.exp(np.nansum(-(((X - mean) / noise) ** 2) / 2 - np.log(noise), (-2, -1)))


def feature_values(scale=1.5):
    with numpyro.plate("feature", 2):
        return numpyro.sample("features", dist.Normal(0.0, scale).expand([2]).to_event())


def pitman_yor(_):
    Z = ibp.buffet("Z", 3, max_features=2, discount=0.4)
    scale = numpyro.sample("scale", dist.LogNormal(0.0, 0.4))
    offset = numpyro.sample("offset", dist.Normal().expand([2]).to_event())
    observe(offset + Z @ feature_values(scale), numpyro.sample("noise", dist.LogNormal(-0.3, 0.3)))


def pitman_yor_prior(rng):
    alpha, noise = rng.exponential(size=COUNT), rng.lognormal(-0.3, 0.3, COUNT)
    offset, scale = rng.normal(size=(COUNT, 2)), rng.lognormal(0, 0.4, COUNT)
    features = scale[:, None, None] * rng.normal(size=(COUNT, 2, 2))
    sticks = rng.beta(alpha[:, None] + [0.4, 0.8], 0.6).cumprod(1)
    sites = {
        "Z_alpha": alpha,
        "noise": noise,
        "scale": scale,
        "offset": offset,
        "features": features,
    }
    return (
        sites,
        sticks,
        0,
        lambda Z: likelihood(offset[:, None] + Z @ features, noise[:, None, None]),
    )


def dependent(_):
    with numpyro.plate("feature", 2):
        weights = numpyro.sample("weights", dist.Normal(np.array([1.0, 0.0]), 1.0))
    Z = ibp.buffet("Z", 3, max_features=2, alpha=2.0, log_odds=jnp.outer(COVARIATE, weights))
    with numpyro.plate("feature", 2), numpyro.plate("row", 3):
        W = numpyro.sample("W", dist.Normal(0.5, 1.0))
    observe((Z * W) @ feature_values())


def dependent_prior(rng):
    weights, W = rng.normal([1, 0], 1, (COUNT, 2)), rng.normal(0.5, 1, (COUNT, 3, 2))
    features = rng.normal(0, 1.5, (COUNT, 2, 2))
    sticks = rng.beta(2, 1, (COUNT, 2)).cumprod(1)
    sites = {"weights": weights, "W": W, "features": features}
    return (
        sites,
        sticks,
        COVARIATE[:, None] * weights[:, None],
        lambda Z: likelihood((Z * W) @ features),
    )


def network(_):
    ibp.relational_ibp(LINKS, max_features=2)


def network_prior(rng):
    alpha, bias = rng.exponential(size=COUNT), rng.normal(0, 3, COUNT)
    weights = rng.normal(0, [[3, 1], [1, 3]], (COUNT, 2, 2))
    sticks = (rng.random((COUNT, 2)) ** (1 / alpha[:, None])).cumprod(1)
    known = ~np.isnan(LINKS) & ~np.eye(3, dtype=bool)

    def of(Z):
        logits = Z @ weights @ Z.T + bias[:, None, None]
        return expit(logits * (2 * LINKS - 1))[:, known].prod(1)

    return {"bias": bias, "weights": weights}, sticks, 0, of


def hidden_tie(_):
    """Each row leans on the one before, but only where ``tie`` is large, which no probe sees."""
    Z = ibp.buffet("Z", 3, max_features=2, alpha=2.0)
    tie = numpyro.sample("tie", dist.Normal())
    with numpyro.plate("feature", 2), numpyro.plate("row", 3):
        W = numpyro.sample("W", dist.LogNormal(0.0, 0.5))
    loads = Z * W * (1 - 2 * jnp.tanh(jnp.maximum(jnp.abs(tie) - 0.6, 0)) * jnp.roll(Z, 1, 0))
    observe(loads @ feature_values())


def hidden_tie_prior(rng):
    tie, W = rng.normal(size=COUNT), rng.lognormal(0, 0.5, (COUNT, 3, 2))
    features = rng.normal(0, 1.5, (COUNT, 2, 2))
    sticks = rng.beta(2, 1, (COUNT, 2)).cumprod(1)
    lean = np.tanh(np.maximum(np.abs(tie) - 0.6, 0))[:, None, None]
    sites = {"tie": tie, "W": W, "features": features}
    return (
        sites,
        sticks,
        0,
        lambda Z: likelihood(Z * W * (1 - 2 * lean * np.roll(Z, 1, 0)) @ features),
    )


CASES = {
    "discount": (
        pitman_yor,
        pitman_yor_prior,
        lambda target: target.offsets and not target.coupled,
    ),
    "log_odds": (
        dependent,
        dependent_prior,
        lambda target: target.gauge and not target.gauge.positive,
    ),
    "coupled": (network, network_prior, lambda target: target.coupled),
    "looks independent": (
        hidden_tie,
        hidden_tie_prior,
        lambda target: target.gauge and not target.coupled,
    ),
}


def posterior(prior):
    """The probability of every Z, and the prior's draws with their weights."""
    sites, sticks, shift, likelihood_of = prior(np.random.default_rng(0))
    odds = sticks[:, None] * np.exp(shift)
    chances = np.broadcast_to(odds / (odds + 1 - sticks[:, None]), (COUNT, 3, 2))
    joint = [
        np.where(Z, chances, 1 - chances).prod((1, 2)) * likelihood_of(Z)
        for Z in exact.every_z(3, 2)
    ]
    joint = np.array(joint) / np.sum(joint)
    return joint.sum(1), sites | {"Z_sticks": sticks}, joint.sum(0)


def assert_moments(draws, prior_draws, weights):
    """The first two moments agree within five standard errors of the two estimates."""
    for power in 1, 2:
        by_chain = (draws.astype(float) ** power).mean(1)
        expected = np.tensordot(weights, prior_draws**power, 1)
        variance = np.tensordot(weights**2, (prior_draws**power - expected) ** 2, 1)
        error = np.sqrt(variance + by_chain.var(0, ddof=1) / len(by_chain))
        np.testing.assert_array_less(np.abs(by_chain.mean(0) - expected), 5 * error)
        np.testing.assert_array_less(error, 0.1 * np.maximum(np.abs(expected), 1))


@pytest.mark.parametrize("name", cases(CASES, "log_odds", "coupled", "looks independent"))
def test_the_sweeps_have_the_posterior(name, monkeypatch, own_programs):
    monkeypatch.setattr("ibpzoo.inference.general.gauge.COMMON", 1)
    model, prior, takes_its_path = CASES[name]
    program = Program(Call.of(model, X, None))
    assert takes_its_path(program.target)

    def course():
        start = yield from searched(program, seed=0, count=16, warmup=400)
        # That case mixes slowly, so it needs more draws for the same error.
        yield from swept(program, start, 24_000 if name == "looks independent" else 2400)

    (chains,) = collections.deque(course(), 1)
    assert chains.states.tied.any() == (name == "looks independent")
    draws = jax.device_get(chains.kept.sites)

    truth, sites, weights = posterior(prior)
    seen = np.bincount(exact.number(draws["Z"]).ravel(), minlength=64) / draws["Z"][..., 0, 0].size
    assert np.abs(seen - truth).sum() / 2 < 0.035
    for site, prior_draws in sites.items():
        assert_moments(draws[site], prior_draws, weights)


@pytest.mark.parametrize("family", [dist.Normal, dist.LogNormal])
def test_rescaling_and_rotating_features_keeps_a_sample_of_the_prior(family):
    def model(X):
        Z = ibp.buffet("Z", 8, max_features=2, alpha=1.0)
        with numpyro.plate("feature", 2), numpyro.plate("row", 8):
            W = numpyro.sample("W", family(0.5, 1.0))
        numpyro.sample("X", dist.Normal((Z * W) @ feature_values()), obs=X)

    program = Program(Call.of(model, np.full((8, 2), np.nan), None))
    density = Density(program.target, program.arrays())
    rng = np.random.default_rng(0)
    before = {"W": rng.normal(0.5, 1, (4000, 8, 2)), "features": rng.normal(0, 1.5, (4000, 2, 2))}
    z, breaks = jnp.arange(8) >= jnp.array([[0], [2]]), jnp.ones(2)

    def moved(number, values):
        return draw_gauge(key_for(np.uint32([1, 2]), 0, number), density, z, breaks, values)

    after = jax.jit(jax.vmap(moved))(np.arange(4000), before)
    for name, mean, scale in ("W", 0.5, 1.0), ("features", 0.0, 1.5):
        assert np.std(after[name] - before[name]) > 0.15
        assert np.std(after[name]) == pytest.approx(scale, rel=0.02)
        assert np.mean(after[name]) == pytest.approx(mean, abs=0.03)
