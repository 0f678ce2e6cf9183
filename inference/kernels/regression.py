"""Redrawing each column's loadings on some factors together, as a Bayesian linear regression."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import activation_in
from ibpzoo.inference.numerics.randomness import normal
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.numerics.triangular import cholesky, solved

if TYPE_CHECKING:
    from jaxtyping import Float


def regressed(
    key: Key,
    problem: Problem,
    state: State,
    scores: Float[Array, "factors rows"],
    loadings: Float[Array, "factors pixels"],
    prior: Float[Array, " #pixels"],
) -> Float[Array, "factors pixels"]:
    """Draw new ``loadings`` on factors with these ``scores``, given the rest of the state.

    The state's activation must include the factors. ``prior`` is the precision of the loadings'
    normal prior, whose mean is 0.
    """
    count = len(scores)
    noise = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)[0]

    def of_tile(tile: Tile) -> tuple[Array, Array]:
        design = tile.of(scores) * tile.row_mask
        residual = tile.x - activation_in(problem, state, tile)
        if tile.weights is None:
            return design @ residual, design @ design.T
        pairs = (design[:, None] * design).reshape(count**2, -1)
        return design @ (residual * tile.weights), (pairs @ tile.weights).reshape(count, count, -1)

    products, gram = problem.data.sum(of_tile)
    gradient = products * noise - loadings * prior
    shocks = normal(key, gradient.shape)
    if gram.ndim == 2:  # every column's precision is diagonal along the same axes
        sizes, axes = jnp.linalg.eigh(gram)
        precisions = sizes.clip(0)[:, None] * noise + prior
        return loadings + axes @ (axes.T @ gradient / precisions + shocks * lax.rsqrt(precisions))
    identity = jnp.eye(count, dtype=jnp.float32)[..., None]
    root = cholesky((gram * noise + identity * prior).transpose(2, 0, 1))
    return loadings + solved(root, solved(root, gradient.T) + shocks.T, transposed=True).T
