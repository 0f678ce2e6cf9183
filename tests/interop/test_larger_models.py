"""Our models inside larger ones, against enumeration and quadrature."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy.stats
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Gibbs
from numpyro.infer.util import log_density
from scipy.special import expit

import ibpzoo as ibp
from ibpzoo.interop.outer_model import NeedsGeneralEngine, OuterModel
from ibpzoo.programs.call import Call
from ibpzoo.programs.program import Program
from tests import enumeration as exact
from tests import tiny
from tests.inference import test_supervised_enumeration as supervised
from tests.inference.test_enumeration import BINARY, REAL
from tests.processes import run_python
from tests.programs import test_exactness as general

pytestmark = pytest.mark.filterwarnings("ignore:.*values are 1")

Y = np.array([2.4, -1.3, 0.9])
STILL = np.eye(3)[None]


def run(model, *args, warmup=0, draws=2600, **kwargs):
    settings = {"num_chains": 64, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(ibp.Kernel(model), num_warmup=warmup, num_samples=draws, **settings)
    mcmc.run(jax.random.key(0), *args, **kwargs)
    return {name: np.asarray(a)[:, 100:] for name, a in mcmc.get_samples(True).items()}


def assert_z(Z, truth, without):
    exact.assert_mean(Z, np.tensordot(truth, exact.every_z(*Z.shape[2:]), 1))
    seen = np.bincount(exact.number(Z).ravel(), minlength=len(truth)) / Z[..., 0, 0].size
    assert np.abs(seen - truth).sum() / 2 < 0.03
    assert np.abs(without - truth).sum() / 2 > 0.15, "the outcome must matter"


def integrated(Z, prior_mean, prior_scale, sigma):
    """p(Y | Z), and the mean of the coefficients given both, for a linear regression."""
    covariance = (Z * prior_scale**2) @ Z.swapaxes(1, 2) + sigma**2 * np.eye(3)
    left = Y - Z @ prior_mean
    solved = np.linalg.solve(covariance, left[..., None])
    evidence = np.exp(-(left * solved[..., 0]).sum(1) / 2) / np.sqrt(np.linalg.det(covariance))
    return evidence, prior_mean + prior_scale**2 * (Z * solved).sum(1)


@pytest.mark.slow
def test_the_manuals_regression_finds_the_effects_and_matches_quadrature(run_examples, tile_rows):
    names = run_examples("numpyro.md")
    true = np.linalg.lstsq(np.c_[names["fit"].codes, np.ones(100)], names["y"])[0][:-1]
    np.testing.assert_allclose(names["effects"].mean(0), true, atol=0.1)
    assert (names["again"] - names["X"]).std() == pytest.approx(0.5 * 2**0.5, rel=0.05)

    tile_rows(2)
    parts = ibp.IBP(tiny.GAUSSIAN, alpha=dist.Gamma(2.0, 1.5), max_features=3)
    draws = run(names["regression"], parts, REAL, Y, warmup=300, draws=4000)
    design = np.pad(exact.every_z(3, 3), [(0, 0), (0, 0), (0, 1)], constant_values=1)
    sigmas = np.exp(scipy.stats.norm.ppf((np.arange(400) + 0.5) / 400, -0.5, 0.5))
    results = (integrated(design, np.zeros(4), np.array([2, 2, 2, 1]), s) for s in sigmas)
    evidence, coefficients = map(np.stack, zip(*results, strict=True))
    alpha = scipy.stats.gamma(2, scale=1 / 1.5)
    given = functools.partial(exact.posterior, REAL, 3, STILL, alpha, tiny.EXACT_GAUSSIAN)
    truth = given(factor=lambda Z: evidence.mean(0)[exact.number(Z)])
    joint = truth.z * evidence / evidence.sum(0)

    assert_z(draws["Z"], truth.z, given().z)
    found = np.concatenate([draws["beta"], draws["intercept"][..., None]], -1)
    means = np.einsum("sz,szk->k", joint, coefficients)
    exact.assert_mean(found / 3, means / 3)  # their spread is several times a probability's
    exact.assert_mean(draws["mean"], np.einsum("sz,znk,szk->n", joint, design, coefficients))
    exact.assert_mean(draws["sigma"], joint.sum(1) @ sigmas)
    exact.assert_mean(draws["alpha"], truth.alpha)
    activation = draws["offset"][:, :, None] + draws["Z"] @ draws["features"]
    exact.assert_mean(activation, truth.activation)


def test_coefficients_whose_priors_differ_by_column_match_enumeration():
    centres, scales = np.array([2.0, -1.5, 0.0]), np.array([0.6, 0.8, 1.0])
    X = np.where(np.eye(3, k=1), np.nan, BINARY)

    def model():
        with handlers.scope(prefix="parts"):
            Z = ibp.IBP(tiny.NOISY_OR, alpha=1.3, max_features=3).sites(X)["Z"]
        beta = numpyro.sample("beta", dist.Normal(centres, scales))
        numpyro.sample("y", dist.Normal(Z @ beta, 1.2), obs=Y)

    draws = run(model, draws=4000)
    evidence, beta = integrated(exact.every_z(3, 3), centres, scales, 1.2)
    given = functools.partial(exact.posterior, X, 3, STILL, 1.3, tiny.EXACT_OR)
    truth = given(factor=lambda Z: evidence[exact.number(Z)])
    assert_z(draws["parts/Z"], truth.z, given().z)
    exact.assert_mean(draws["beta"], truth.z @ beta)


def coupling(Z):
    """Each term has an axis over the rows, and yet depends on them all."""
    return (Z - Z.mean(-2, keepdims=True)) @ np.array([3.0, -2.0])


@pytest.mark.slow
def test_a_factor_that_couples_the_rows_of_a_typed_model_matches_enumeration():
    case, y = tiny.ANCHORED["anchored types"], np.array([1, 0, 1])

    def model():
        Z = case.model.sites(case.X)["Z"]
        numpyro.sample("y", dist.Bernoulli(logits=coupling(Z)), obs=y)

    draws = run(model)
    truth = case.posterior(factor=lambda Z: expit((2 * y - 1) * coupling(Z)).prod(1))
    assert_z(draws["Z"], truth.z, case.posterior().z)
    exact.assert_mean(draws["types"][..., None] == np.arange(3), truth.types)


@pytest.mark.slow
def test_a_factor_is_exact_even_if_it_is_mistaken_for_one_by_rows(monkeypatch):
    monkeypatch.setattr(OuterModel, "_row_axes", lambda self: {"tied": 0})

    def model():
        Z = ibp.IBP(tiny.NOISY_OR, alpha=1.3, max_features=2).sites(BINARY)["Z"]
        numpyro.factor("tied", -((coupling(Z) - Y) ** 2) / 4)

    given = functools.partial(exact.posterior, BINARY, 2, STILL, 1.3, tiny.EXACT_OR)
    truth = given(factor=lambda Z: np.exp(-((coupling(Z) - Y) ** 2).sum(1) / 4))
    assert_z(run(model)["Z"], truth.z, given().z)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gaussian", "probit"])
def test_a_supervised_model_with_an_outcome_matches_enumeration(name):
    X, beta, y = supervised.X, np.array([1.5, -1.0]), np.array([1.2, -0.9, 0.1, 1.4, -0.4])
    if name == "probit":
        settings = {"kernel": "linear", "coefficient_scale": 1.5, "alpha": 1.3}
        parts = ibp.SupervisedProbitIBP(**settings, **supervised.COMMON)
        without = supervised.probit_prior(False).integral(1)
    else:
        likelihood = ibp.LinearGaussian(0.8, 1.2, False)
        parts = ibp.SupervisedGaussianIBP(likelihood, alpha=1.3, weights=None, **supervised.COMMON)
        without = exact.posterior(X, 2, np.eye(2)[None], 1.3, exact.gaussian(0.8, 1.2)).z
    base = supervised.BASE[:, : int(name == "gaussian")]
    weights = np.ones((1, 2)) if name == "probit" else -np.log(supervised.quantiles(3, 12).T)

    def model():
        Z = parts.sites(X, triplets=supervised.TRIPLETS, base_codes=base)["Z"]
        numpyro.sample("y", dist.Normal(Z @ beta, 1.0), obs=y)

    draws = run(model, draws=3100)
    without = without[:, None] * supervised.factor(base, weights)
    joint = without * np.exp(-((supervised.EVERY @ beta - y) ** 2).sum(1) / 2)[:, None]
    assert_z(draws["Z"], joint.sum(1) / joint.sum(), without.sum(1) / without.sum())
    if name == "gaussian":
        exact.assert_mean(draws["bit_weights"], joint.sum(0) @ weights / joint.sum())


@pytest.mark.slow
def test_an_outcome_overrules_the_data_however_sure_both_are():
    X = np.outer([1, 1, 1, 1, 0, 0, 0, 0], np.ones(36))
    y = np.array([1, 1, 1, 1, 1, 0, 0, 0])  # X is against row 4 by about 60 nats, and y for by 200

    def model():
        parts = ibp.IBP(ibp.LinearGaussian(0.5, 1.0, False), alpha=1.0, max_features=1)
        numpyro.sample("y", dist.Normal(parts.sites(X)["Z"][:, 0], 0.05), obs=y)

    settings = {"num_warmup": 20, "num_samples": 20, "progress_bar": False}
    mcmc = MCMC(ibp.Kernel(model), **settings)
    mcmc.run(jax.random.key(0))
    np.testing.assert_array_equal(mcmc.get_samples()["Z"].mean(0)[:, 0], y)


PARTS = ibp.IBP(ibp.LinearGaussian(), max_features=3)


def outcome(mean):
    numpyro.sample("y", dist.Normal(mean, 1.0), obs=Y)


def mine(name="mine"):
    return numpyro.sample(name, dist.LogNormal(0.0, 1.0))


@pytest.mark.slow
def test_initial_values_may_be_integers():
    def model():
        outcome(PARTS(REAL).sum(1) * mine())

    mcmc = MCMC(ibp.Kernel(model), num_warmup=0, num_samples=2, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params={"mine": 1})
    assert (mcmc.get_samples()["mine"] > 0).all()


def in_a_plate():
    with numpyro.plate("groups", 1, dim=-3):
        PARTS(REAL)


BINARY_PARTS = ibp.IBP(ibp.NoisyOr(), max_features=3)
REFUSED = {
    "'features' is discrete": lambda: outcome(BINARY_PARTS.sites(BINARY)["features"][0]),
    "'Z' is conditioned": lambda: handlers.condition(PARTS, {"Z": np.eye(3, dtype=int)})(REAL),
    "lies in a plate of yours": in_a_plate,
    "'on' is discrete": lambda: (PARTS(REAL), numpyro.sample("on", dist.Bernoulli(0.5))),
    "two buffets": lambda: (PARTS(REAL), handlers.scope(PARTS, "other")(REAL)),
    "no features to find": mine,
    "not finite": lambda: numpyro.factor("never", -jnp.inf * PARTS.sites(REAL)["Z"].size),
    "needs data": lambda: PARTS(shape=(3, 3)),
    "needs triplets": lambda: ibp.SupervisedGaussianIBP(max_features=3)(REAL),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_the_kernels_cannot_take_into_account_is_refused(message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(REFUSED[message])


GENERAL = {
    "features": lambda: outcome(PARTS.sites(REAL)["features"][0]),
    "data": lambda: PARTS(jnp.asarray(REAL) - mine()),
    "prior": lambda: ibp.IBP(ibp.LinearGaussian(noise=mine()), alpha=mine("other"))(REAL),
    "conditioned": lambda: handlers.condition(PARTS, {"alpha": 2.0})(REAL),
    "scaled": lambda: handlers.scale(PARTS, 0.5)(REAL),
    "substituted": lambda: handlers.substitute(PARTS, {"noise": np.ones(3)})(REAL),
}


@pytest.mark.parametrize("link", GENERAL)
def test_any_other_link_goes_to_the_general_engine_with_numpyros_density(link):
    model = GENERAL[link]
    with pytest.raises(NeedsGeneralEngine):
        OuterModel(model, (), {})
    program = Program(Call(model, (), {}))
    z, breaks = np.eye(program.size, 3, dtype=bool), np.full(program.size, 0.3, "f4")
    found = program.at(z, breaks, program.centres)
    expected = log_density(model, (), {}, found.values | {"Z": 1 * z.T})[0]
    np.testing.assert_allclose(found.log_joint, expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.libraries
def test_kernel_samples_a_buffet():
    samples = run(general.pitman_yor, None, warmup=50, draws=400)
    _, sites, weights = general.posterior(general.pitman_yor_prior)
    general.assert_moments(samples["offset"], sites["offset"], weights)
    assert samples["Z"].shape == (64, 300, 3, 2)


def test_a_kernel_is_not_a_block_of_gibbs():
    with pytest.raises(ValueError, match="Give it your whole model"):
        Gibbs([(ibp.Kernel(PARTS), ["Z"]), (NUTS(PARTS), None)])


def test_rows_are_taken_together_only_if_each_term_is_its_rows_own():
    def coupled(link):
        model = lambda: outcome(link(PARTS.sites(REAL)["Z"]))  # noqa: E731
        return OuterModel(model, (), {}).factor(3).coupled

    assert not coupled(lambda Z: jnp.tanh(Z @ Y))
    assert not coupled(lambda Z: Z.T)
    assert coupled(lambda Z: (Z @ Y)[::-1])
    assert coupled(lambda Z: Z.sum(0))


FAULTY_SUM = """
import jax, jax.numpy as jnp, numpy as np, numpyro
from numpyro.infer import MCMC
import ibpzoo as ibp

y = np.random.default_rng(0).normal(size=(300, 100)).astype("f4")

def model(X):
    alpha = ibp.IBP(ibp.NoisyOr(), max_features=2).sites(X)["alpha"]
    shifted = y + 1e-6 * alpha
    numpyro.deterministic("total", (jnp.expm1(shifted) + jnp.expm1(-shifted)).sum())

mcmc = MCMC(ibp.Kernel(model), num_warmup=0, num_samples=2, progress_bar=False)
mcmc.run(jax.random.key(0), np.eye(3))
np.testing.assert_allclose(mcmc.get_samples()["total"], (np.expm1(y) + np.expm1(-y)).sum(), 1e-3)
"""


@pytest.mark.slow
def test_a_users_sums_are_right_under_a_jaxlib_that_gets_them_wrong_by_default():
    """It needs a process in which no earlier ``Kernel`` has turned the faulty step off."""
    run_python(FAULTY_SUM)
