"""The sites of correlated amplitudes, and of the minor factors."""

from __future__ import annotations

import math

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.inference.interfaces.correlation import SPARE_DEGREES, WISHART_SCALE
from ibpzoo.models.common.hyperpriors import Floored

DENSE_ALPHA = 1e12
"""An α from which every row has every feature, in any data that a computer could hold."""

MOST_MINOR_FACTORS = 8
"""The most minor factors that a fit gives a table. Each costs about as much as a feature."""


def sample_correlated_amplitudes(rows: int, size: int) -> Array:
    """Sample the site ``W``, (rows, features), whose rows are normal with a Wishart precision.

    That precision is the site ``precision_root`` times its transpose.
    """
    start = {"start": np.eye(size, size + SPARE_DEGREES)}  # at its mean, 0, it has no inverse
    with numpyro.plate("columns", size):
        entries = dist.Normal(0.0, WISHART_SCALE**-0.5).expand([size + SPARE_DEGREES])
        root = jnp.asarray(numpyro.sample("precision_root", entries.to_event(1), infer=start))
    amplitudes = dist.MultivariateNormal(jnp.zeros(size), precision_matrix=root @ root.T)
    with numpyro.plate("items", rows):
        return jnp.asarray(numpyro.sample("W", amplitudes, infer={"feature_axes": (1,)}))


def minor_scale_prior(pixels: int) -> Floored:
    """The prior of the minor loadings' standard deviation over the noise's, with so many pixels.

    At its floor, a minor factor has about 0.7 times the variance of one column's noise. Without a
    floor it would vanish in a narrow table, and imputations would lose the weak dependence with it.
    """
    return Floored(0.85 / math.sqrt(pixels), 0.1)


def sample_minor_factors(count: int, rows: int, noise: Array) -> Array:
    """Sample ``count`` minor factors, and return what they add to the (rows, pixels) activation.

    The sites are ``minor_scale``, ``minor_loadings`` and ``minor_scores``. ``noise`` holds the
    scale of each column's noise, to which the loadings' prior is scaled.
    """
    scale = numpyro.sample("minor_scale", minor_scale_prior(len(noise)))
    prior = dist.Normal(0.0, scale * noise).expand([count, len(noise)])
    loadings = jnp.asarray(numpyro.sample("minor_loadings", prior.to_event(2)))
    with numpyro.plate("items", rows):
        scores = numpyro.sample("minor_scores", dist.Normal().expand([count]).to_event(1))
    return scores @ loadings
