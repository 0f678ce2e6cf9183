"""Rows' probabilities under one draw of the features, summed over every z and r."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from .new_rows import Given
from .state import Problem


@functools.partial(jax.jit, static_argnames="batch")
def log_probability(problem: Problem, given: Given, batch: int) -> Array:
    """Go through the (1 + transformations) ** count explanations, ``batch`` at a time.

    A cell's log density is linear in x, so two matrix products give it for every row and
    explanation from its values at x = 0 and x = 1.
    """
    tile, options = problem.data.tile(0), problem.placement.n_transforms + 1
    used = jnp.arange(len(given.features)) < given.count
    radix = jnp.where(used, options, 1)
    worth, explanations = (jnp.cumprod(radix) // radix)[:, None], radix.prod()
    empty = problem.likelihood.observed(given.params, given.offset)
    seen = jnp.broadcast_to(tile.seen, tile.x.shape).astype(jnp.float32)

    def add(i: Array, so_far: Array) -> Array:
        numbers = i * batch + jnp.arange(batch)
        digits = numbers // worth % radix[:, None]
        z, r = digits > 0, jnp.maximum(digits - 1, 0)
        full = problem.likelihood.observed(given.params, given.activation(problem, z, r))
        zero, one = (full.log_prob(x) - empty.log_prob(x) for x in (0.0, 1.0))
        prior = jnp.where(numbers < explanations, given.log_prior(problem, z, r), -jnp.inf)
        joint = seen @ zero.T + tile.x @ (one - zero).T + prior
        return jnp.logaddexp(so_far, jax.nn.logsumexp(joint, 1))

    with jax.default_matmul_precision("highest"):
        start = jnp.full(len(seen), -jnp.inf, jnp.float32)
        change = lax.fori_loop(0, -(-explanations // batch), add, start)
    return change + (seen * empty.log_prob(tile.x)).sum(1)
