"""What is read from a user's function, and what is refused, before any sampling."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy.stats

import ibpzoo as ibp
from ibpzoo.models.buffet import MinusLogBeta
from ibpzoo.programs import negative_binomial
from ibpzoo.programs.aligning import align, aligned
from ibpzoo.programs.call import Call
from ibpzoo.programs.outline import Outline
from ibpzoo.programs.program import Program
from ibpzoo.programs.terms import from_free

X = np.random.default_rng(0).normal(size=(30, 5))


def observed(X, family=dist.Normal, plate=3):
    Z = ibp.buffet("Z", len(X), max_features=3)
    with numpyro.plate("feature", plate):
        values = numpyro.sample("values", dist.Normal())
    numpyro.sample("X", family(Z.sum(1, keepdims=True) * values.sum()), obs=X)


REFUSED = {
    "no features to find": lambda X: numpyro.sample("X", dist.Normal(), obs=X),
    "needs data": lambda X: ibp.buffet("Z", 3),
    "two buffets": lambda X: (observed(X), ibp.buffet("other", 3)),
    "'on' is discrete": lambda X: observed(X * numpyro.sample("on", dist.Bernoulli(0.5))),
    "'features' is discrete": lambda X: ibp.IBP(ibp.NoisyOr())(X > 0),
    "'shift' is a param": lambda X: observed(X + numpyro.param("shift", 0.0)),
    "'values' has shape": lambda X: observed(X, plate=4),
    r"'X' holds .* at \(0, 0\)": lambda X: observed(X, dist.Poisson),
    "'X' needs numbers of shape": lambda X: observed(X, lambda m: dist.Normal(m[:7])),
    "'X' is not finite": lambda X: observed(X, lambda m: dist.Normal(m * np.nan)),
    "discount must be": lambda X: ibp.buffet("Z", 3, discount=0.5),
    "log_odds has shape": lambda X: ibp.buffet("Z", 3, log_odds=np.zeros(3)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_sampled_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        ibp.fit(REFUSED[message], X)


def test_arguments_that_do_not_suit_a_function_are_refused():
    table = pd.DataFrame(X)
    for message, options in {
        "model_kwargs={'covariates'": {"covariates": X},
        "one device": {"shard": True},
        "another order": {"model_kwargs": {"y": table[0][::-1]}},
    }.items():
        with pytest.raises(ValueError, match=message):
            ibp.fit(observed, table, **options)
    with pytest.raises(ValueError, match="model_kwargs is for a NumPyro function"):
        ibp.fit(ibp.IBP(), X, model_kwargs={"y": X})


def test_signs_and_axes_that_were_not_declared_are_found_and_aligned():
    def model(X):
        sites = ibp.IBP(amplitudes="signed", max_features=3).sites(X)
        beta = numpyro.sample("beta", dist.Normal().expand([3]))
        numpyro.deterministic("doubled", 2 * beta)
        numpyro.sample("y", dist.Normal((sites["Z"] * sites["W"]) @ beta), obs=X[:, 0])

    outline = Outline.of(Program(Call.of(model, X, None)))
    assert outline.exchangeable
    assert set(outline.signed) == {"W", "features", "beta", "doubled"}

    rng = np.random.default_rng(0)
    truth = {"Z": np.ones((30, 3)), "W": rng.normal(size=(30, 3)), "features": rng.random((3, 5))}
    draws = []
    for order, signs in ((rng.permutation(3), rng.choice([-1, 1], 3)) for _ in range(24)):
        draws.append(
            [truth["Z"], truth["W"][:, order] * signs, truth["features"][order] * signs[:, None]]
        )
    sites = {
        name: np.reshape([draw[i] for draw in draws], (2, 12, *truth[name].shape))
        for i, name in enumerate(truth)
    }
    features = aligned(outline, sites, align(outline, sites, np.zeros((2, 12))), "features")
    assert np.ptp(features, (0, 1)).max() == 0
    np.testing.assert_allclose(np.sort(features[0, 0], 0), np.sort(truth["features"], 0))


def test_a_scaled_prior_gets_no_ellipse_and_a_square_site_finds_its_one_feature_axis():
    def model(X):
        Z = ibp.buffet("Z", len(X), max_features=5)
        with numpyro.plate("feature", 5):
            raw = numpyro.sample("raw", dist.Normal().expand([5]).to_event())
        with numpyro.handlers.scale(scale=0.1):
            wide = numpyro.sample("wide", dist.Normal())
        numpyro.deterministic("first", raw[0, 0])
        numpyro.sample("X", dist.Normal(wide + Z @ numpyro.deterministic("scaled", 2 * raw)), obs=X)

    program = Program(Call.of(model, X, None))
    assert program.target.elliptical == ("raw",)
    assert program.symmetries.sites["scaled"].feature_axes == (0,)
    assert program.symmetries.adrift == ("first",)


def test_the_fingerprint_sees_every_kind_of_data():
    values = [1, 2], [1, 3], np.array(["a"]), np.array(["b"]), np.float32(2), {"a": 2}, None
    calls = [Call.of(observed, X, {"given": value}) for value in values]
    assert len({call.digest() for call in calls}) == len(values)
    assert not Call.of(observed, X, {"given": np.exp}).has_objects_of({"given": np.log})


def test_the_quick_negative_binomial_is_scipys():
    counts = np.array([0, 1, 2, 7, 100, 3000])[:, None, None]
    size, mean = np.array([0.01, 0.3, 1, 5, 300])[:, None], np.array([0.001, 1, 50, 1e4])
    expected = scipy.stats.nbinom.logpmf(counts, size, size / (size + mean))
    for form in (
        dist.NegativeBinomial2(mean, size),
        dist.NegativeBinomialLogits(size, np.log(mean / size)),
    ):
        np.testing.assert_allclose(negative_binomial.log_prob(form, counts), expected, 1e-4, 1e-4)


def test_a_break_under_a_discount_is_minus_the_log_of_a_beta():
    breaks = jnp.array([0.01, 0.5, 4.0])
    expected = scipy.stats.beta.logpdf(np.exp(-np.float64(breaks)), 1.7, 0.6) - breaks
    np.testing.assert_allclose(MinusLogBeta(1.7, 0.6).log_prob(breaks), expected, rtol=1e-4)
    with numpyro.handlers.seed(rng_seed=0):
        drawn = numpyro.sample("breaks", MinusLogBeta(1.7, 0.6).expand([2000]))
    assert scipy.stats.kstest(np.exp(-np.float64(drawn)), "beta", (1.7, 0.6)).pvalue > 0.01


def test_a_mixed_tables_fixed_values_stay_and_its_cuts_keep_their_order():
    table = pd.DataFrame({"real": X[:, 0], "grade": np.arange(30) % 7, "flag": X[:, 1] > 0})
    table.loc[3, "real"] = np.nan
    model = ibp.IBP(ibp.Mixed({"grade": "ordinal"}), max_features=2)
    call = Call.of(lambda X: model(table), X, None)
    trace = call.trace(lambda site: None, jax.random.key(0))
    program = Program(call)
    at = functools.partial(
        program.target.evaluate, program.arrays(), np.eye(2, 30) > 0, np.ones(2, "f4")
    )
    gradients = jax.jit(jax.grad(lambda values: at(values).log_joint))(program.centres)
    assert all(np.isfinite(gradient).all() for gradient in gradients.values())
    for name in "cuts", "noise":
        prior, transform = trace[name]["fn"], from_free(trace[name]["fn"])
        free = jax.random.normal(jax.random.key(1), prior.shape())
        value = transform(free)
        slopes = np.abs(np.diag(jax.jacobian(transform)(free).reshape(free.size, -1)))
        is_learned = slopes.reshape(free.shape) > 0
        assert is_learned.any()
        assert not is_learned.all()
        assert np.isfinite(prior.log_prob(value))
        np.testing.assert_array_equal(value[~is_learned], trace[name]["value"][~is_learned])
        np.testing.assert_allclose(transform.inv(value)[is_learned], free[is_learned], atol=1e-3)
        terms = transform.log_abs_det_jacobian(free, value)
        np.testing.assert_allclose(terms[is_learned], np.log(slopes[slopes > 0]), atol=1e-4)
