"""Many small regressions at once, by the sweep operator (Goodnight, 1979).

Each is a symmetric (features, features) matrix, and the regressions lie along the last axis. Once a
set A of features has been pivoted in, the matrix G holds:

- within A, minus the inverse of G's block;
- between A and another feature k, the coefficients of k's regression on A;
- on k's diagonal, what that regression leaves unexplained.

The work follows the largest set, and calls no LAPACK routine, whose batches are slow at this size.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.numerics.chains import max_over_chains

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

RIDGE = 1e-4
"""Added to a unit diagonal, so that float32 can pivot on features that are all but equal."""


def pairs_of(values: Float[Array, "features cells"]) -> Float[Array, "pairs cells"]:
    """The product of each pair of features' values, without the repeats of the lower triangle."""
    first, second = np.triu_indices(len(values))
    return values[first] * values[second]


def upper_triangle(matrices: Float[Array, "features features n"]) -> Float[Array, "pairs n"]:
    """Symmetric matrices, in the order of ``pairs_of``."""
    return matrices[np.triu_indices(len(matrices))]


def as_matrices(pairs: Float[Array, "pairs n"], size: int) -> Float[Array, "features features n"]:
    """Symmetric matrices of ``size`` features, from entries in the order of ``pairs_of``."""
    places = np.zeros((size, size), np.int32)
    places[np.triu_indices(size)] = np.arange(len(pairs))
    return pairs[np.maximum(places, places.T)]


def diagonal_of(matrices: Float[Array, "features features n"]) -> Float[Array, "features n"]:
    """Each matrix's diagonal."""
    size = len(matrices)
    return matrices.reshape(size * size, -1)[:: size + 1]


def times(matrices: Array, vectors: Float[Array, "features n"]) -> Float[Array, "features n"]:
    """Each symmetric matrix times its own vector."""
    return (matrices * vectors[:, None]).sum(0)


def with_unit_diagonal(matrices: Array, ridge: Float[Array, "features n"]) -> tuple[Array, Array]:
    """Add ``ridge`` to the diagonals, and rescale the features so that those are 1 + ``RIDGE``.

    Returns the new matrices, and the (features, n) units by which their rows and columns were
    multiplied.
    """
    units = lax.rsqrt(diagonal_of(matrices) + ridge + 1e-30)
    on_diagonal = np.eye(len(matrices), dtype=bool)[..., None]
    return jnp.where(on_diagonal, 1 + RIDGE, matrices * units * units[:, None]), units


def entries_at(values: Float[Array, "features ... n"], feature: Int[Array, " n"]) -> Array:
    """Each regression's own ``feature`` of ``values``: a number from vectors, or a matrix's column.

    Where ``feature`` is -1 it takes the first.
    """
    places = feature.clip(0).reshape(*[1] * (values.ndim - 1), -1)
    return jnp.take_along_axis(values, places, 0, mode="clip")[0]


def pivoted(matrices: Array, feature: Int[Array, " n"], column: Array) -> Array:
    """Pivot each matrix's ``feature`` in, or out if it was in. With -1 a matrix is unchanged.

    ``column`` is that feature's column, from ``entries_at``.
    """
    chosen = jnp.arange(len(matrices))[:, None] == feature
    inverse = jnp.where(feature >= 0, 1 / entries_at(column, feature), 0)
    border = jnp.where(chosen, -inverse, column * jnp.abs(inverse))
    inner = matrices - column * (column * inverse)[:, None]
    return jnp.where(chosen, border[:, None], jnp.where(chosen[:, None], border, inner))


def pivoted_in(matrices: Array, active: Bool[Array, "features n"]) -> tuple[Array, Array]:
    """Pivot in each matrix's ``active`` features.

    Returns the matrices, and the (n,) log determinants of the active blocks.
    """
    places = jnp.arange(len(active), dtype=jnp.int32)[:, None]

    def pivot_next(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrices, log_determinant, last = carry
        feature = jnp.where(active & (places < last), places, -1).max(0)
        column = entries_at(matrices, feature)
        column = jnp.where(places == feature, column.clip(RIDGE), column)
        log_determinant += jnp.where(feature >= 0, jnp.log(entries_at(column, feature)), 0)
        return pivoted(matrices, feature, column), log_determinant, feature

    count = active.shape[1]
    start = matrices, jnp.zeros(count, jnp.float32), jnp.full(count, len(active), jnp.int32)
    return lax.fori_loop(0, max_over_chains(active.sum(0).max()), pivot_next, start)[:2]
