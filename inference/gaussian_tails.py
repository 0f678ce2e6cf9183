"""The standard normal's distribution function and its inverse, in logs and far into the tails."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

FAR = 11.0
"""Past this many standard deviations, three terms of the asymptotic series are within 1e-5."""

_LOG_FAR = -63.8
_LOG_TAU = math.log(math.tau)


def log_cdf(x: Array) -> Array:
    """log Φ(x), with its relative precision kept near 0. It is much faster than JAX's own."""
    size = jnp.where(x > 0, x, -x)  # abs would give the gradient the wrong sign at 0
    tail = lax.erfc(jnp.minimum(size, FAR) * math.sqrt(0.5)) / 2
    far = jnp.maximum(size, FAR)
    series = (1 - (1 - 3 / far**2) / far**2) / far
    rest = 1 - tail
    log = jnp.log(jnp.where(x > 0, rest, jnp.where(size < FAR, tail, series)))
    # Where 1 - tail rounds off, a short series stands in for log1p and its second logarithm.
    upper = jnp.where(tail < 1e-3, -tail * (1 + tail * (0.5 + tail / 3)), log)
    return jnp.where(x > 0, upper, jnp.where(size < FAR, log, log - (far**2 + _LOG_TAU) / 2))


def quantile(log_p: Array) -> Array:
    """Φ⁻¹(p), from log p < 0."""
    upper = log_p > -math.log(2)
    log_tail = jnp.where(upper, jnp.log(-jnp.expm1(log_p)), log_p)
    twice = -2 * jnp.minimum(log_tail, _LOG_FAR) - _LOG_TAU
    square = twice - jnp.log(twice)
    for _ in range(2):
        square = twice - jnp.log(square) - (2 - 5 / square) / square
    near = ndtri(jnp.exp(jnp.maximum(log_tail, _LOG_FAR))).astype(log_p.dtype)
    lower = jnp.where(log_tail > _LOG_FAR, near, -jnp.sqrt(square))
    return jnp.where(upper, -lower, lower)
