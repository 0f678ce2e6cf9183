"""The standard normal's distribution function and its inverse, in logs and far into the tails."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

FAR = 11.0
"""Past this many standard deviations, three terms of the asymptotic series are within 1e-5."""

_LOG_FAR = -63.8
"""About log Φ(-``FAR``). Below it, the quantile comes from the asymptotic series."""
_LOG_TAU = math.log(math.tau)

# For a numerator and a denominator: each power's coefficient in the centre, the tail and beyond.
_RATIONALS = (
    (
        (3.3871327179, 1.4234372777, 6.657905115),
        (50.434271938, 2.75681539, 3.081226386),
        (159.29113202, 1.3067284816, 0.42868294337),
        (59.10937472, 0.17023821103, 0.017337203997),
    ),
    (
        (1.0, 1.0, 1.0),
        (17.895169469, 0.7370016425, 0.24197894225),
        (78.757757664, 0.12021132975, 0.012258202635),
        (67.1875636, 0.0, 0.0),
    ),
)


def log_cdf(x: Array) -> Array:
    """log Φ(x), the standard normal's log distribution function.

    It keeps its relative precision where it is near 0, and is much faster than JAX's own.
    """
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
    """The standard normal's quantile Φ⁻¹(p), from log p < 0. It holds far into the tails."""
    upper = log_p > -math.log(2)
    log_tail = jnp.where(upper, jnp.log(-jnp.expm1(log_p)), log_p)
    twice = -2 * jnp.minimum(log_tail, _LOG_FAR) - _LOG_TAU
    square = twice - jnp.log(twice)
    for _ in range(2):
        square = twice - jnp.log(square) - (2 - 5 / square) / square
    near = ndtri(jnp.exp(jnp.maximum(log_tail, _LOG_FAR))).astype(log_p.dtype)
    lower = jnp.where(log_tail > _LOG_FAR, near, -jnp.sqrt(square))
    return jnp.where(upper, -lower, lower)


def log_pdf(x: Array) -> Array:
    """The standard normal's log density at ``x``."""
    return -(x**2 + _LOG_TAU) / 2


def log_mass(low: Array, width: Array) -> Array:
    """The log probability that a standard normal lies between ``low`` and ``low + width``.

    ``low`` must be finite. The result stays accurate if the interval is narrow.
    """
    near = jnp.minimum(low + width, -low)  # by symmetry, the interval lies mostly below 0
    top = log_cdf(near)
    middle = low + width / 2
    is_narrow = width * (1 + jnp.abs(middle)) < 0.3
    if_wide = 1 - jnp.exp(jnp.where(is_narrow, -1, log_cdf(near - width) - top))
    if_narrow = width * (1 + (middle**2 - 1) * width**2 / 24)
    log_factor = jnp.log(jnp.where(is_narrow, if_narrow, if_wide))
    return jnp.where(is_narrow, log_pdf(middle), top) + log_factor


def truncated_normal(u: Array, low: Array, high: Array) -> Array:
    """A standard normal between two bounds, which may be infinite, by inversion at ``u``."""
    mirrored = low > -high
    low, high = jnp.where(mirrored, -high, low), jnp.where(mirrored, -low, high)
    # Beyond FAR only the ratio of the two ends' densities matters.
    ratio = jnp.where(high > -FAR, _cdf(low) / _cdf(high), jnp.exp(high * (high - low)))
    value = normal_below(u + (1 - u) * ratio, high).clip(low)
    return jnp.where(mirrored, -value, value)


def normal_below(u: Array, high: Array) -> Array:
    """A standard normal truncated to lie below ``high``, by inversion at the uniform ``u``.

    Far in the tail it is exponential, to a part in 200.
    """
    p = jnp.where(high > -FAR, u * _cdf(high), u / 2).clip(1e-37, 1 - 2.0**-24)
    q = p - 0.5
    log_tail = jnp.log(jnp.minimum(p, 1 - p))
    # Wichura's (1988) inverse in single precision, which is three times as fast as JAX's own.
    r = jnp.sqrt(-log_tail)
    central = jnp.abs(q) <= 0.425
    x = jnp.where(central, 0.180625 - q**2, r - jnp.where(r <= 5, 1.6, 5))
    numerator, denominator = (
        sum(
            jnp.where(central, a, jnp.where(r <= 5, b, c)) * x**i
            for i, (a, b, c) in enumerate(coefficients)
        )
        for coefficients in _RATIONALS
    )
    near = jnp.where(central, q, jnp.sign(q)) * numerator / denominator
    return jnp.where(high > -FAR, near, high - (log_tail + math.log(2)) / high).clip(max=high)


def _cdf(x: Array) -> Array:
    """Φ(x), the standard normal's distribution function."""
    return lax.erfc(-math.sqrt(0.5) * x) / 2
