"""Student's t, as a normal whose precision is scaled by a gamma variable: its *weight*.

The degrees of freedom must be at least 2.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc

from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import fold_in, normal, uniform
from ibpzoo.inference.numerics.splitmix import Key

MOST_TRIES = 16
"""The most tries at drawing a gamma variable. Each fails less than one time in twenty."""


def log_constant(df: Array) -> Array:
    """The log density at 0 of a standard Student's t with ``df`` degrees of freedom.

    It uses a series, as log-gamma functions would differ by less than float32 holds.
    """
    steps = df[..., None] + jnp.array([0, 2, 4], jnp.float32)
    down = (jnp.log1p(2 / steps) / 2 - jnp.log1p(1 / steps)).sum(-1)
    far = df + 6
    return down - 1 / (4 * far) + 1 / (24 * far**3) - 1 / (20 * far**5) - math.log(math.tau) / 2


def squared(t: Array) -> Array:
    """The square of ``t``, capped so that neither it nor a sum of such squares overflows."""
    return jnp.minimum(t**2, 1e28)


def log_pdf(t: Array, df: Array) -> Array:
    """The log density at ``t`` of a standard Student's t with ``df`` degrees of freedom."""
    return log_constant(df) - (df + 1) / 2 * jnp.log1p(squared(t) / df)


def log_mass(start: Array, width: Array, df: Array) -> Array:
    """The log probability that a standard Student's t lies from ``start`` to ``start + width``.

    ``df`` is the degrees of freedom. The width may be infinite.
    """
    ends = jnp.stack([start, start + width])
    ends = jnp.where(ends.sum(0) > 0, -ends[::-1], ends)  # the lower tail keeps its digits
    tails = betainc(df / 2, 0.5, df / (df + squared(ends))) / 2
    low, high = jnp.where(ends < 0, tails, 1 - tails)
    narrow = log_pdf(start + width / 2, df) + jnp.log(width)
    return jnp.where(width < 0.05, narrow, jnp.log((high - low).clip(1e-37)))


def weights(key: Key | None, t: Array, df: Array, seen: Array | bool = True) -> Array:
    """Draw the gamma weight on the precision of each standard Student-t value ``t``.

    With no key, each takes its conditional mean. ``df`` is the degrees of freedom. Where a value is
    not ``seen``, its weight follows the prior.
    """
    shape = (df + seen) / 2
    rate = (df + jnp.where(seen, t**2, 0)) / 2
    return (shape if key is None else gamma(key, jnp.broadcast_to(shape, t.shape))) / rate


def gamma(key: Key, shape: Array) -> Array:
    """Draw a gamma variable of rate 1 for each entry of ``shape``, which must be 1 or more.

    ``shape`` is the distribution's shape parameter. The method is that of Marsaglia and Tsang
    (2000), whose symbols it uses.
    """
    d = shape - 1 / 3

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        i, drawn = carry
        x = normal(fold_in(key, 2 * i), d.shape)
        v = (1 + x * lax.rsqrt(9 * d)) ** 3
        level = jnp.log(uniform(fold_in(key, 2 * i + 1), d.shape))
        accepted = (v > 0) & (level < x**2 / 2 + d * (1 - v + jnp.log(v)))
        return i + 1, jnp.where((drawn == 0) & accepted, d * v, drawn)

    start = jnp.int32(0), jnp.zeros(d.shape, jnp.float32)
    drawn = lax.while_loop(
        lambda c: (c[0] < MOST_TRIES) & max_over_chains((c[1] == 0).any()), attempt, start
    )[1]
    return jnp.where(drawn == 0, d, drawn)
