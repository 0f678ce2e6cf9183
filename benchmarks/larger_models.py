"""Six natural models that a NumPyro user would write around ours."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import ibpzoo as ibp


def regress(scores, y):
    with numpyro.plate("feature", scores.shape[1]):
        beta = numpyro.sample("beta", dist.Normal(0.0, 1.0))
    intercept = numpyro.sample("intercept", dist.Normal(0.0, 20.0))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2.0))
    with numpyro.plate("row", len(scores)):
        numpyro.sample("y", dist.Normal(intercept + scores @ beta, sigma), obs=y)


def outcome_on_traits(X, y=None):
    sites = ibp.IBP(amplitudes="signed").sites(X)
    regress(sites["Z"] * sites["W"], y)


def outcome_on_features(X, y=None):
    regress(ibp.IBP().sites(X)["Z"], y)


def adjusted(X, covariate):
    slopes = numpyro.sample("slopes", dist.Normal(0.0, 2.0).expand([X.shape[1]]).to_event())
    ibp.IBP(ibp.LinearGaussian())(X - covariate[:, None] * slopes)


def hierarchical(X):
    rate = numpyro.sample("rate", dist.LogNormal(0.0, 1.0))
    level = numpyro.sample("level", dist.LogNormal(0.0, 1.0))
    likelihood = ibp.LinearGaussian(noise=dist.LogNormal(jnp.log(level), 0.5))
    ibp.IBP(likelihood, alpha=dist.Exponential(rate))(X)


def own_likelihood(X, amplitudes=None):
    prior = ibp.IBP(
        ibp.LinearGaussian(noise=1.0, feature_scale=1.0, offset=False), amplitudes=amplitudes
    )
    sites = prior.sites(shape=X.shape)
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    mean = (sites["Z"] * sites.get("W", 1.0)) @ sites["features"]
    with numpyro.plate("row", len(X)):
        numpyro.sample("data", dist.StudentT(4.0, mean, scale).to_event(1), obs=X)


def six(rng, rows=200, columns=20):
    """Each model by name, with data that has three features, and its other arguments."""
    Z = rng.random((rows, 3)) < 0.35
    loads = Z * rng.normal(size=Z.shape)
    features = rng.normal(size=(3, columns))
    noise, covariate = 0.3 * rng.normal(size=(rows, columns)), rng.normal(size=rows)
    X, graded = Z @ features + noise, loads @ features + noise
    y, graded_y = (part @ [2.0, -1.0, 0.5] + 0.3 * rng.normal(size=rows) for part in (Z, loads))
    shifted = X + np.outer(covariate, rng.normal(size=columns))
    return {
        "an outcome on trait scores": (outcome_on_traits, graded, {"y": graded_y}),
        "adjusting for a covariate": (adjusted, shifted, {"covariate": covariate}),
        "a hierarchical prior": (hierarchical, X, {}),
        "one's own likelihood": (own_likelihood, X, {}),
        "that with amplitudes": (own_likelihood, graded, {"amplitudes": "signed"}),
        "an outcome on features": (outcome_on_features, X, {"y": y}),
    }
