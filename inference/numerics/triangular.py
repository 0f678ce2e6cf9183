"""Cholesky factors of many small matrices at once, and solves with them, without LAPACK.

jaxlib 0.10's batched LAPACK calls wait on the thread pool that they run in, so chains that run in
threads could deadlock in them. These loop over the short axis, and are vectorized over the batch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Float


def cholesky(matrices: Float[Array, "batch size size"]) -> Float[Array, "batch size size"]:
    """The lower triangle L with L Lᵀ equal to each matrix. It has NaN if that is not positive."""
    size = matrices.shape[-1]

    def add_column(j: Array, root: Array) -> Array:
        column = matrices[:, :, j] - (root * root[:, j, None]).sum(-1)
        column = jnp.where(jnp.arange(size) >= j, column * lax.rsqrt(column[:, j, None]), 0)
        return root.at[:, :, j].set(column)

    return lax.fori_loop(0, size, add_column, jnp.zeros_like(matrices))


def solved(
    root: Float[Array, "#batch size size"],
    values: Float[Array, "batch size"],
    transposed: bool = False,
) -> Float[Array, "batch size"]:
    """The x with L x = ``values``, or with Lᵀ x = ``values``, for each lower triangle L."""
    size = values.shape[-1]

    def substitute(step: Array, solution: Array) -> Array:
        j = size - 1 - step if transposed else step
        row = root[:, :, j] if transposed else root[:, j]
        return solution.at[:, j].set((values[:, j] - (row * solution).sum(-1)) / root[:, j, j])

    return lax.fori_loop(0, size, substitute, jnp.zeros_like(values))
