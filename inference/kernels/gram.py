"""The fast scan for a linear-Gaussian model with no transformations and no missing values.

It does what ``gibbs`` does, from two or three matrix products with each tile of rows. The features
and the offset are drawn jointly from their Gaussian conditional (Griffiths and Ghahramani, 2005).
"""

from __future__ import annotations

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Data, Tile, add
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import EVERY_FEATURE, Factor, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, logistic, normal
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

ROUNDING = 4e-6
"""More than float32's error in an eigenvalue, as a share of the largest."""

LOUD = 300
"""Up to this ratio of signal to noise in variance, float32 can do without the residual itself."""


class Moments(NamedTuple):
    """Sums over rows, from which a linear-Gaussian model's features and offset are drawn.

    They are of the residual, which float32 holds far better than x.

    Attributes:
        zz: (features, features), how many rows have both of two features.
        z_residual: (features, pixels), the residual summed over each feature's rows.
        residual, squares: (pixels,), the residual's sum and its sum of squares.
    """

    zz: Array
    z_residual: Array
    residual: Array
    squares: Array


def linear_odds(
    problem: Problem, state: State, precision: Array, rows: Tile | Data
) -> tuple[Array, Array, Array]:
    """W, b and C, such that a row's log odds of each feature are W x + b - C z.

    ``precision`` is the noise's, for each pixel. b is (features, #rows), and has the prior odds.
    """
    weighted = state.features * precision
    gram = weighted @ state.features.T
    bias = problem.prior.log_odds(state, EVERY_FEATURE, rows) - jnp.diag(gram)[:, None] / 2
    return weighted, bias - (weighted @ state.offset)[:, None], gram - jnp.diag(jnp.diag(gram))


def scan_gram(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z, then the features and the offset, of a linear-Gaussian model, from Gram matrices.

    Returns the new state, and each feature's Occam factor.

    The likelihood's statistics must be the count and the residual sum of squares by pixel.
    """
    data = problem.data
    features = state.features
    noise = precisions_of(problem, state)[0]
    weighted, bias, coupling = linear_odds(problem, state, noise, data)
    if plan.greedy:  # an empty feature would otherwise be taken as a copy of nothing
        bias = jnp.where(features.any(1, keepdims=True), bias, -jnp.inf)

    signal = 1 + state.offset**2 + state.counts / data.n @ features**2
    loud = max_over_chains(data.width.only(signal * noise).max() > LOUD)

    def visit(tile: Tile, carry: tuple[Array, Moments]) -> tuple[Array, Moments]:
        z, moments = carry

        def reassign() -> Array:
            tile_key = None if plan.greedy else tile.key(key)
            odds = weighted @ tile.x.T + tile.of(bias) - logistic(tile_key, has.shape)
            return _draw_rows(jnp.where(tile.row_mask, odds, -jnp.inf), coupling, has)

        has = tile.of(z).astype(jnp.float32)
        new_has = when(plan.assign, reassign, has)
        if plan.greedy or data.tiles == 1:  # the search compares scores to their last digits
            tile_moments = residual_moments(state, tile, new_has)
        else:
            tile_moments = lax.cond(loud, residual_moments, _by_products, state, tile, new_has)
        return tile.into(z, new_has), add(moments, tile_moments)

    pixels = jnp.zeros(data.pixels, jnp.float32)
    zero = Moments(jnp.zeros_like(coupling), jnp.zeros_like(features), pixels, pixels)
    z, moments = data.fold(visit, (state.z, zero))
    zz, z_residual, residual, squares = moments = sum_over_devices(moments)
    counts = jnp.diag(zz)
    step, offset_step = value_steps(key, problem, state, plan, moments)
    squares += (step * (zz @ step - 2 * z_residual)).sum(0)
    squares += offset_step * (data.n * offset_step + 2 * (counts @ step - residual))
    features = features + step
    if plan.greedy:
        features = jnp.where(counts[:, None] > 0, features, 0)
    statistics = jnp.stack([data.width.only(pixels + data.n), jnp.maximum(squares, 0)])
    offset = state.offset + offset_step
    state = state._replace(z=z, features=features, offset=offset, statistics=statistics)
    return state, occam_factors(problem, state, counts[:, None])


def precisions_of(problem: Problem, state: State) -> tuple[Array, ...]:
    """Each pixel's inverse variances: of the noise, the features and the offset."""
    precisions = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)
    return tuple(jnp.broadcast_to(precision, problem.data.pixels) for precision in precisions)


def value_steps(
    key: Key, problem: Problem, state: State, plan: Plan, moments: Moments
) -> tuple[Array, Array]:
    """Draw the features and the offset jointly, given Z and complete data, as steps to add to them.

    ``moments`` are the sums over all rows of Z and the state's residual. A greedy plan steps to the
    mode, and one that does not refit gives zeros. Returns the (features, pixels) step of the
    features, and the (pixels,) step of the offset.
    """
    data = problem.data
    likelihood = problem.likelihood
    size = state.size
    features = state.features
    (noise, prior, offset_prior) = precisions_of(problem, state)
    (zz, z_residual, residual, _) = moments
    counts = jnp.diag(zz)
    pixels = jnp.zeros(data.pixels, jnp.float32)

    # One eigendecomposition of ZᵀZ diagonalises every pixel's precision, whatever its noise.
    # Empty features are set apart, at a negative eigenvalue, where rounding cannot reach them.
    eigenvalues, basis = jnp.linalg.eigh(zz - jnp.diag(counts == 0) * data.n)
    precision = jnp.maximum(eigenvalues, 0)[:, None] * noise + prior
    pull = basis.T @ (z_residual * noise - features * prior)
    shocks = normal(None if plan.greedy else fold_in(key, 0), (size + 1, data.pixels))
    shocks = data.width.only(shocks)
    if problem.parts_of(Factor):
        # A factor can make Z rank-deficient, as a hash code is. Eigenvalues are then lost in
        # rounding, and a step along one can overshoot without end. Conditioning on an auxiliary
        # draw around the features adds more precision than is lost, and is still exact.
        auxiliary_precision = ROUNDING * jnp.maximum(eigenvalues[-1], 0) * noise
        precision += auxiliary_precision
        pull += jnp.sqrt(auxiliary_precision) * data.width.only(
            normal(fold_in(key, data.span + 1), pull.shape)
        )
    offset_step = pixels
    if likelihood.has_offset:  # drawn first, with the features integrated out
        coupling = (basis.T @ counts)[:, None] * noise
        offset_precision = (
            data.n * noise - (coupling * (coupling / precision)).sum(0) + offset_prior
        )
        offset_pull = (
            residual * noise - state.offset * offset_prior - (coupling * (pull / precision)).sum(0)
        )
        # If some features add up to a constant, float32 loses what is left for the offset. It
        # then stays, which is still exact, as the test involves neither it nor the features.
        sound = offset_precision > 1e-4 * data.n * noise
        offset_step = jnp.where(
            sound, offset_pull / offset_precision + shocks[-1] * lax.rsqrt(offset_precision), 0
        )
        pull = pull - coupling * offset_step
    step = basis @ (pull / precision + shocks[:-1] * lax.rsqrt(precision))
    return choose(plan.refit, (step, offset_step), (jnp.zeros_like(step), pixels))


def occam_factors(problem: Problem, state: State, counts: Array) -> Array:
    """(features,): each feature's Occam factor, or what its values cost in the search's score.

    ``counts`` is how many of a feature's rows have a value in each pixel: (features, pixels), or
    (features, 1) if all pixels are alike.
    """
    noise, prior, _ = precisions_of(problem, state)
    costs = state.features**2 * prior + jnp.log1p(counts * noise / prior)
    return problem.data.width.only(costs).sum(1) / 2


def residual_moments(state: State, tile: Tile, z: Array) -> Moments:
    """Sum ZᵀZ, Zᵀ times the residual, the residual and its square over one tile's rows.

    ``z`` is (features, rows) of floats, and may be scaled by amplitudes.
    """
    residual = jnp.where(tile.observed, tile.x - state.offset - z.T @ state.features, 0)
    return Moments(z @ z.T, z @ residual, residual.sum(0), (residual**2).sum(0))


def _by_products(state: State, tile: Tile, z: Array) -> Moments:
    """One tile's sums of ZᵀZ and of its residual under ``z``, without forming the residual.

    That takes one large product fewer than ``residual_moments``, but the results are differences of
    large sums, and so less precise.
    """
    features = state.features
    offset = state.offset
    zz = z @ z.T
    zx = z @ tile.x
    sums, squares = (tile.x.sum(0), (tile.x**2).sum(0)) if tile.sums is None else tile.sums
    z_residual = zx - zz @ features - jnp.diag(zz)[:, None] * offset
    residual = sums - jnp.diag(zz) @ features - tile.row_mask.sum(dtype=jnp.float32) * offset
    explained = (features * (zx + z_residual)).sum(0) + offset * (sums + residual)
    return Moments(zz, z_residual, residual, squares - explained)


def _draw_rows(odds: Array, coupling: Array, z: Array) -> Array:
    """Redraw a tile's Z by one Gibbs pass over the features, for all its rows at once.

    Args:
        odds: (features, rows), each feature's log odds in a row that has no other, less its random
            threshold.
        coupling: (features, features), how much having one feature lowers the log odds of another.
        z: (features, rows), the current Z as floats.
    """

    def draw(k: Array, z: Array) -> Array:
        return z.at[k].set((odds[k] > coupling[k] @ z).astype(z.dtype))

    return lax.fori_loop(0, len(z), draw, z)
