"""Rows' probabilities under one draw of the features, summed over every z and r.

This is the inner sum of Equation 9 of Austerweil and Griffiths (2010), which they estimate.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.gains import best_transform
from ibpzoo.inference.runtime.programs import compiled

BATCH = 64
"""How many explanations are scored against all the rows at once."""


@compiled(repeated=True)
def log_probability(problem: Problem, given: PosteriorDraw) -> Array:
    """(rows,): each row's exact log probability under the posterior draw ``given``.

    It sums over all (1 + transformations) ** in_use explanations, ``BATCH`` at a time. A cell's log
    density is linear in x, so two matrix products give it for every row and explanation from its
    values at x = 0 and x = 1.
    """
    tile = problem.data.tile(0)
    options = problem.placement.n_transforms + 1
    used = jnp.arange(len(given.features)) < given.in_use
    radix = jnp.where(used, options, 1)
    place_values = (jnp.cumprod(radix) // radix)[:, None]
    explanations = radix.prod()
    empty = problem.likelihood.distribution(given.params, given.offset)
    observed = jnp.broadcast_to(tile.observed, tile.x.shape).astype(jnp.float32)

    def explained(numbers: Array) -> tuple[Any, Array]:
        digits = numbers // place_values % radix[:, None]
        z = digits > 0
        r = jnp.maximum(digits - 1, 0)
        prior = jnp.where(numbers < explanations, given.log_prior(problem, z, r), -jnp.inf)
        return problem.likelihood.distribution(given.params, given.activation(problem, z, r)), prior

    def add(i: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, best, weight = so_far
        cells, prior = explained(i * BATCH + jnp.arange(BATCH))
        zero, one = (cells.log_prob(x) - empty.log_prob(x) for x in (0.0, 1.0))
        joint = observed @ zero.T + tile.x @ (one - zero).T + prior
        new = jnp.maximum(peak, joint.max(1))
        weight = weight * jnp.exp(peak - new) + jnp.exp(joint - new[:, None]).sum(1)
        return new, jnp.where(new > peak, i * BATCH + best_transform(joint), best), weight

    zeros = jnp.zeros(len(observed), jnp.float32)
    start = zeros - jnp.inf, zeros.astype(jnp.int32), zeros
    _, best, weight = lax.fori_loop(0, -(-explanations // BATCH), add, start)
    # With little noise those products are huge and cancel, so the largest term is redone.
    cells, prior = explained(best)
    return jnp.where(tile.observed, cells.log_prob(tile.x), 0).sum(1) + prior + jnp.log(weight)
