"""Replacing a feature by a logical function of itself and another. For untransformed models.

This undoes states such as "one feature is the sum of two, and a third cancels it".
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.assignments import usage_prior
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.search.proposal import (
    BOTH,
    REFIT,
    Proposal,
    Target,
    linear_values,
    sample_rows,
    sampled,
)


def _combinations(a: Array, b: Array) -> Array:
    """Seven logical functions of two boolean arrays, stacked on a new first axis.

    They are xor, or, and, a and not b, b and not a, a or not b, and equality.
    """
    return jnp.stack([a ^ b, a | b, a & b, a & ~b, b & ~a, a | ~b, a == b])


def _recombine(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose a new column of Z for ``target.column``: a logical function of it and another.

    It takes the function and the partner that would explain most in a linear regression on the
    features. The feature's values are cleared for the next scan to refit.
    """
    k = target.column
    size = state.size
    rows = sample_rows(key, problem, problem.data.row_mask)
    tile = problem.data.take(rows)
    z = problem.data.at(state.z, rows)
    z = z & tile.row_mask
    n_sampled = sampled(problem, len(rows))
    options = _combinations(z[k], z).reshape(-1, len(rows)) & tile.row_mask
    columns = jnp.concatenate([z[k][None], options]).astype(jnp.float32)
    constant = tile.row_mask[None] & problem.likelihood.has_offset
    others = jnp.concatenate([z.at[k].set(False), constant]).astype(jnp.float32)
    # Solving for every row would wake the threads of BLAS, which then spin for a while.
    solve = jnp.linalg.inv(others @ others.T + 0.01 * jnp.eye(size + 1)) @ others
    x = linear_values(problem.likelihood, tile)
    residuals = tile.observed * (x - others.T @ (solve @ x))
    novelty = columns.sum(1) - ((columns @ others.T) * (columns @ solve.T)).sum(1)
    explained = (columns @ residuals) ** 2 / (novelty[:, None].clip(0) + 0.5)
    noise = ((residuals**2).sum(0) - explained[0]).clip(0) / n_sampled + 0.01
    worth = (explained[1:] / noise).sum(1) / 2 + usage_prior(columns[1:].sum(1), n_sampled)
    partners = jnp.tile((state.counts > 0) & (jnp.arange(size) != k), len(options) // size)
    changes = (options != z[k]).any(1) & ((options == z[k]) & tile.row_mask).any(1) & options.any(1)
    which, partner = jnp.divmod(jnp.where(partners & changes, worth, -jnp.inf).argmax(), size)
    new = _combinations(state.z[k], state.z[partner])[which] & problem.data.row_mask
    return state._replace(z=state.z.at[k].set(new), features=state.features.at[k].set(0))


RECOMBINE = Proposal(_recombine, (REFIT, REFIT, BOTH), patience=1, on_column=True)
