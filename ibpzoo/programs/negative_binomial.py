"""The negative binomial's log density, several times quicker than by way of the log beta function.

That function and its gradient would be most of the work of a fit to counts.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.special
from jax import Array
from jax.scipy.special import gammaln

FAMILY = (
    dist.GammaPoisson,
    dist.NegativeBinomial2,
    dist.NegativeBinomialLogits,
    dist.NegativeBinomialProbs,
)
"""NumPyro's forms of it, which all have a ``concentration`` and a ``rate``."""


def log_prob(distribution: Any, counts: np.ndarray) -> Array:
    """The log probability of each of some known counts, under a distribution of the ``FAMILY``."""
    size, rate = distribution.concentration, distribution.rate
    following = np.asarray(counts, np.float32) + 1
    is_small = following < size
    larger, smaller = jnp.where(is_small, size, following), jnp.where(is_small, following, size)
    of_smaller = jnp.where(is_small, scipy.special.gammaln(following), gammaln(size * 1.0))
    ways = _log_gamma_ratio(larger, smaller - 1) - of_smaller
    # The logs of rate / (1 + rate) and of 1 / (1 + rate), each with no cancellation.
    log_rate, is_low = jnp.log(rate), rate < 1
    shared = jnp.log1p(jnp.exp(jnp.where(is_low, log_rate, -log_rate)))
    failures = (following - 1) * (shared + jnp.where(is_low, 0, log_rate))
    return ways - size * (shared - jnp.where(is_low, log_rate, 0)) - failures


def _log_gamma_ratio(start: Array, step: Array) -> Array:
    """log Γ(start + step) - log Γ(start), by Stirling's series two places further on.

    ``start`` must be at least 1, and ``step`` above -1.
    """
    end = start + step
    low, high = start + 2, end + 2
    series = (low - 0.5) * jnp.log1p(step / low) + step * (jnp.log(high) - 1)
    return series + _tail(high) - _tail(low) - jnp.log(end / start * ((end + 1) / (start + 1)))


def _tail(x: Array) -> Array:
    """The terms of Stirling's series that fall with x. From 2 up, they err by under 1e-5."""
    inverse = 1 / x
    return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
