"""Rows' probabilities and means under one draw of the features, summed over every z and r.

This is the inner sum of Equation 9 of Austerweil and Griffiths (2010), which they estimate. It runs
over all (1 + transformations) ** in_use explanations, ``BATCH`` at a time. A cell's log density is
linear in x, so two matrix products give it for every row and explanation from its values at x = 0
and x = 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.gains import best_transform
from ibpzoo.inference.runtime.programs import compiled

BATCH = 64
"""How many explanations are scored against all the rows at once."""


class _Explanations(NamedTuple):
    """Some explanations: their (features, explanations) of z, their cells, and their log prior."""

    z: Array
    cells: Any
    log_prior: Array


@compiled(repeated=True)
def log_probability(problem: Problem, given: PosteriorDraw) -> Array:
    """(rows,): each row's exact log probability under the posterior draw ``given``."""
    tile = problem.data.tile(0)

    def add(i: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, best, weight = so_far
        joint = _log_joints(
            problem, given, _numbered(problem, given, i * BATCH + jnp.arange(BATCH))
        )
        new = jnp.maximum(peak, joint.max(1))
        weight = weight * jnp.exp(peak - new) + jnp.exp(joint - new[:, None]).sum(1)
        return new, jnp.where(new > peak, i * BATCH + best_transform(joint), best), weight

    zeros = jnp.zeros(len(tile.x), jnp.float32)
    start = zeros - jnp.inf, zeros.astype(jnp.int32), zeros
    _, best, weight = lax.fori_loop(0, -(-_options(problem, given).prod() // BATCH), add, start)
    # With little noise those products are huge and cancel, so the largest term is redone.
    _, cells, prior = _numbered(problem, given, best)
    return jnp.where(tile.observed, cells.log_prob(tile.x), 0).sum(1) + prior + jnp.log(weight)


@compiled("of_cells", repeated=True)
def expectations(of_cells: bool, problem: Problem, draws: PosteriorDraw) -> Array:
    """The rows' exact posterior means under each of some ``draws``, which are stacked.

    They are (draws, rows, pixels) for the cells if ``of_cells``, and else (draws, features, rows)
    for z.
    """
    rows, pixels = problem.data.x.shape

    def under(given: PosteriorDraw) -> Array:
        def add(i: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            peak, total, sums = so_far
            some = _numbered(problem, given, i * BATCH + jnp.arange(BATCH))
            joint = _log_joints(problem, given, some)
            new = jnp.maximum(peak, joint.max(1, keepdims=True))
            kept, weights = jnp.exp(peak - new), jnp.exp(joint - new)
            values = (some.cells.mean if of_cells else some.z.T).astype(jnp.float32)
            return new, kept * total + weights.sum(1, keepdims=True), kept * sums + weights @ values

        zeros = jnp.zeros((rows, 1), jnp.float32)
        sums = jnp.zeros((rows, pixels if of_cells else len(given.features)), jnp.float32)
        batches = -(-_options(problem, given).prod() // BATCH)
        _, total, sums = lax.fori_loop(0, batches, add, (zeros - jnp.inf, zeros, sums))
        return sums / total if of_cells else (sums / total).T.clip(0, 1)

    return lax.map(under, draws)


def _options(problem: Problem, given: PosteriorDraw) -> Array:
    """(features,): in how many ways a row may have or lack each feature of a draw."""
    is_used = jnp.arange(len(given.features)) < given.in_use
    return jnp.where(is_used, problem.placement.n_transforms + 1, 1)


def _numbered(problem: Problem, given: PosteriorDraw, numbers: Array) -> _Explanations:
    """The explanations that have these ``numbers``. One past the last has no prior probability."""
    radix = _options(problem, given)
    digits = numbers // (jnp.cumprod(radix) // radix)[:, None] % radix[:, None]
    z, r = digits > 0, jnp.maximum(digits - 1, 0)
    prior = jnp.where(numbers < radix.prod(), given.log_prior(problem, z, r), -jnp.inf)
    cells = problem.likelihood.distribution(given.params, given.activation(problem, z, r))
    return _Explanations(z, cells, prior)


def _log_joints(problem: Problem, given: PosteriorDraw, some: _Explanations) -> Array:
    """(rows, explanations): each pair's log probability, less the row's with no feature."""
    tile = problem.data.tile(0)
    empty = problem.likelihood.distribution(given.params, given.offset)
    observed = jnp.broadcast_to(tile.observed, tile.x.shape).astype(jnp.float32)
    zero, one = (some.cells.log_prob(x) - empty.log_prob(x) for x in (0.0, 1.0))
    return observed @ zero.T + tile.x @ (one - zero).T + some.log_prior
