"""What a feature that never moves is worth to a row, without a pass over all the row's cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import Params, QuadraticLikelihood, is_quadratic
from ibpzoo.inference.interfaces.problem import Problem

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Shortcut(NamedTuple):
    """A few sums over a row's features, which stand in for its activation during a sweep."""

    terms: Float[Array, "features #rows sums"]
    """What each feature adds to the sums of a row that has it."""
    rows: int
    """The number of rows, before they are copied for each particle."""
    gain: Callable[[Array, Float[Array, "particles rows sums"]], Float[Array, "particles rows"]]
    """Gives the log-likelihood gained by feature k, from k and the sums of the other features."""

    def sums(self, z: Bool[Array, "features copies"], in_use: Array) -> Array:
        """(particles, rows, sums): each particle's sums, over the features that ``z`` gives it.

        Only the first ``in_use`` features count.
        """
        blank = jnp.zeros_like(self.term(0, z[0]))
        return lax.fori_loop(0, in_use, lambda k, sums: sums + self.term(k, z[k]), blank)

    def term(self, k: Array | int, has: Array) -> Float[Array, "particles rows sums"]:
        """What feature k adds to each particle's sums, or 0 where the mask ``has`` is false."""
        return has.reshape(-1, self.rows, 1).astype(jnp.float32) * self.terms[k]


def shortcut_for(
    problem: Problem, features: Array, offset: Array, params: Params
) -> Shortcut | None:
    """A cheap way to score fixed features against the problem's rows, which must be one tile.

    Returns None if the model has no such shortcut, or if its rows are too short to gain by it.
    """
    if problem.data.row_ones is not None:
        return _by_ones(problem, features, params)
    quadratic = is_quadratic(problem.likelihood) and not (problem.keeps_r or problem.tails)
    if quadratic and features.shape[1] >= 2 * len(features):
        return _by_grams(problem, features, offset, params)
    return None


def _by_grams(problem: Problem, features: Array, offset: Array, params: Params) -> Shortcut:
    """The shortcut for Gaussian noise, which scores features from their Gram matrices.

    Its sums are the inner products of a row's other features with each feature, over the observed
    cells and weighted by the noise's precision.
    """
    tile = problem.data.tile(0)
    weighted = features * cast(QuadraticLikelihood, problem.likelihood).precisions(params)[0]
    pairs = weighted[:, None] * features
    known = tile.observed.astype(jnp.float32)
    if problem.data.missing:
        grams = jnp.einsum("kjd,nd->knj", pairs, known)
        sizes = weighted * features @ known.T
    else:
        grams = (weighted @ features.T)[:, None]
        sizes = (weighted * features).sum(1, keepdims=True)
    alone = weighted @ jnp.where(tile.observed, tile.x - offset, 0).T - sizes / 2
    terms = jnp.where(jnp.eye(len(features), dtype=bool)[:, None], 0, grams)
    return Shortcut(terms, len(tile.x), lambda k, sums: alone[k] - sums[..., k])


def _by_ones(problem: Problem, features: Array, params: Params) -> Shortcut:
    """The shortcut for sparse noisy-OR data, which scores features at a row's ones alone.

    Its sums count the features that cover each of those ones. What a feature loses at a zero does
    not depend on the other features, so that is worked out once.
    """
    tile = problem.data.tile(0)
    gains = problem.likelihood.gains
    nothing = jnp.float32(0)
    terms = features.at[:, problem.data.row_ones].get(mode="fill", fill_value=0)
    zeros = (tile.observed & (tile.x == 0)).astype(jnp.float32)
    in_zeros = gains(params, nothing, nothing)[0] * (features @ zeros.T)

    def gain(k: Array, covers: Array) -> Array:
        return in_zeros[k] + (gains(params, nothing + 1, covers)[0] * terms[k]).sum(-1)

    return Shortcut(terms, len(tile.x), gain)
