"""Planted data for users' own NumPyro programs, and those programs."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

import ibpzoo as ibp

ROOM = 12


def predictor(X, covariates):
    Z = ibp.buffet("Z", len(X), max_features=ROOM)
    with numpyro.plate("feature", ROOM):
        effects = numpyro.sample("effects", dist.Normal(0, 2).expand([X.shape[1]]).to_event())
    shape = covariates.shape[1], X.shape[1]
    slopes = numpyro.sample("slopes", dist.Normal().expand(shape).to_event())
    intercepts = numpyro.sample("intercepts", dist.Normal(0, 2).expand(shape[1:]).to_event())
    return intercepts + Z @ effects + covariates @ slopes


def observe(cells, X):
    with numpyro.plate("row", len(X)):
        numpyro.sample("X", cells.to_event(1), obs=X)


def logistic(X, covariates):
    observe(dist.Bernoulli(logits=predictor(X, covariates)), X)


def negative_binomial(X, covariates):
    size = numpyro.sample("size", dist.LogNormal(1, 1))
    observe(dist.NegativeBinomial2(jnp.exp(predictor(X, covariates)), size), X)


def student(X, covariates):
    scale = numpyro.sample("scale", dist.HalfNormal(2))
    degrees = numpyro.sample("degrees", dist.Gamma(2, 0.1))
    observe(dist.StudentT(degrees, predictor(X, covariates), scale), X)


def _counts(rng, eta):
    return rng.poisson(rng.gamma(5, np.exp(1 + eta / 3) / 5))


LIKELIHOODS = {
    "logistic": (logistic, lambda rng, eta: 1.0 * (rng.random(eta.shape) < expit(eta))),
    "negative-binomial": (negative_binomial, _counts),
    "student": (student, lambda rng, eta: eta + 2 * rng.standard_t(3, eta.shape)),
}


def planted(rng, likelihood, rows=600, columns=60, features=5):
    """The data, two covariates, and the true Z."""
    Z = rng.random((rows, features)) < rng.uniform(0.15, 0.45, features)
    covariates = rng.normal(size=(rows, 2))
    eta = Z @ rng.normal(0, 2, (features, columns)) + covariates @ rng.normal(0, 0.7, (2, columns))
    return LIKELIHOODS[likelihood][1](rng, eta + rng.normal(0, 0.5, columns)), covariates, Z


def is_found(codes, Z):
    """Whether the codes have just the true features, each right in 95% of the rows."""
    if np.shape(codes) != Z.shape:
        return False
    agreement = ((np.asarray(codes) > 0.5)[:, :, None] == Z[:, None]).mean(0)
    return bool(agreement[linear_sum_assignment(-agreement)].min() >= 0.95)
