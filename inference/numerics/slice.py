"""Slice sampling by shrinkage (Neal, 2003), for many independent variables at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key

MOST_TRIES = 64
"""A variable that finds no point in this many tries stays put, which is still reversible."""


def slice_step(
    key: Key, log_ratio: Callable[[Array], Array], lower: Array, upper: Array, slide: bool = False
) -> Array:
    """Slice-sample a step for each independent variable, between ``lower`` < 0 and ``upper`` > 0.

    ``log_ratio(step)`` is the change in log density. It is a difference so that callers can
    form it analytically: in float32 a density over many cells is off by whole nats. NaN
    counts as outside the slice.

    The interval's ends must be fixed points of the variable's own axis, or else ``slide``
    must be set, which places an interval of that width at random around the variable.
    """
    u = uniform(key, (2, *lower.shape))
    level = jnp.log(u[0])
    if slide:
        lower, upper = (lower - upper) * u[1], (upper - lower) * (1 - u[1])

    def shrink(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        i, low, high, step, done = carry
        trial = low + uniform(key, lower.shape, i + 2) * (high - low)
        inside = ~done & (log_ratio(trial) > level)
        low, high = jnp.where(trial < 0, trial, low), jnp.where(trial < 0, high, trial)
        return i + 1, low, high, jnp.where(inside, trial, step), done | inside

    start: Any = (jnp.int32(0), lower, upper, jnp.zeros_like(lower), jnp.zeros(lower.shape, bool))
    return lax.while_loop(
        lambda loop_state: (loop_state[0] < MOST_TRIES) & max_over_chains(~loop_state[4].all()),
        shrink,
        start,
    )[3]
