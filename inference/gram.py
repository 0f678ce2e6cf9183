"""The fast scan for a quadratic likelihood with no transformations and no gaps.

It does what ``columns`` does from two or three products with each tile, and it draws all the
features and the offset jointly.
"""

from __future__ import annotations

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array, lax

from .chains import choose, longest, when
from .devices import total
from .parts import QuadraticLikelihood
from .randomness import Key, fold_in, logistic, normal
from .rows import Tile, add
from .state import Plan, Problem, State
from .sticks import log_odds

ROUNDING = 4e-6
"""More than float32's error in an eigenvalue, as a share of the largest."""

LOUD = 300
"""Up to this ratio of signal to noise in variance, float32 can do without the residual itself."""


class _Moments(NamedTuple):
    """Sums over rows. They are of the residual, which float32 holds far better than x."""

    zz: Array
    z_residual: Array
    residual: Array
    squares: Array


def row_odds(state: State, precision: Array) -> tuple[Array, Array, Array]:
    """W, b and C, such that a row's log odds of each feature are W x + b - C z."""
    weighted = state.features * precision
    gram = weighted @ state.features.T
    bias = log_odds(state.log_sticks) - jnp.diag(gram) / 2 - weighted @ state.offset
    return weighted, bias, gram - jnp.diag(jnp.diag(gram))


def scan_gram(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z, then the features and the offset. Also returns each column's Occam factor.

    The likelihood's statistics must be the count and the residual sum of squares by pixel.
    """
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    data, size, features = problem.data, state.size, state.features
    noise, prior, offset_prior = (
        jnp.broadcast_to(p, data.pixels) for p in likelihood.precisions(state.params)
    )
    weighted, bias, coupling = row_odds(state, noise)
    if plan.greedy:  # an empty column would otherwise be taken as a copy of nothing
        bias = jnp.where(features.any(1), bias, -jnp.inf)

    signal = 1 + state.offset**2 + state.counts / data.n @ features**2
    loud = longest(data.width.only(signal * noise).max() > LOUD)

    def visit(tile: Tile, carry: tuple[Array, _Moments]) -> tuple[Array, _Moments]:
        z, moments = carry

        def reassign() -> Array:
            tile_key = None if plan.greedy else tile.key(key)
            odds = weighted @ tile.x.T + bias[:, None] - logistic(tile_key, has.shape)
            return _draw_rows(jnp.where(tile.real, odds, -jnp.inf), coupling, has)

        has = tile.of(z).astype(jnp.float32)
        now = when(plan.assign, reassign, has)
        if plan.greedy or data.tiles == 1:  # the search compares scores to their last digits
            here = _by_residual(state, tile, now)
        else:
            here = lax.cond(loud, _by_residual, _by_products, state, tile, now)
        return tile.into(z, now), add(moments, here)

    pixels = jnp.zeros(data.pixels, jnp.float32)
    zero = _Moments(jnp.zeros_like(coupling), jnp.zeros_like(features), pixels, pixels)
    z, moments = data.fold(visit, (state.z, zero))
    zz, z_residual, residual, squares = total(moments)
    counts = jnp.diag(zz)

    # One eigendecomposition of ZᵀZ diagonalises every pixel's precision, whatever its noise.
    # Empty columns are set apart, at a negative eigenvalue, where rounding cannot reach them.
    eigenvalues, basis = jnp.linalg.eigh(zz - jnp.diag(counts == 0) * data.n)
    precision = jnp.maximum(eigenvalues, 0)[:, None] * noise + prior
    pull = basis.T @ (z_residual * noise - features * prior)
    shocks = normal(None if plan.greedy else fold_in(key, 0), (size + 1, data.pixels))
    shocks = data.width.only(shocks)
    if problem.preferences is not None:
        # A hash code's columns depend on each other, so many eigenvalues are lost in rounding, and
        # a step along one can overshoot without end. An auxiliary draw around the features, which
        # they are then conditioned on, adds more precision than is lost and is still exact.
        tether = ROUNDING * jnp.maximum(eigenvalues[-1], 0) * noise
        precision += tether
        pull += jnp.sqrt(tether) * data.width.only(normal(fold_in(key, data.span + 1), pull.shape))
    offset_step = pixels
    if likelihood.has_offset:  # drawn first, with the features integrated out
        link = (basis.T @ counts)[:, None] * noise
        own = data.n * noise - (link * (link / precision)).sum(0) + offset_prior
        own_pull = (
            residual * noise - state.offset * offset_prior - (link * (pull / precision)).sum(0)
        )
        # If some columns add up to a constant, float32 loses what is left for the offset. It
        # then stays, which is still exact, as the test involves neither it nor the features.
        sound = own > 1e-4 * data.n * noise
        offset_step = jnp.where(sound, own_pull / own + shocks[-1] * lax.rsqrt(own), 0)
        pull = pull - link * offset_step
    step = basis @ (pull / precision + shocks[:-1] * lax.rsqrt(precision))
    step, offset_step = choose(plan.refit, (step, offset_step), (zero.z_residual, pixels))

    squares += (step * (zz @ step - 2 * z_residual)).sum(0)
    squares += offset_step * (data.n * offset_step + 2 * (counts @ step - residual))
    features = features + step
    if plan.greedy:
        features = jnp.where(counts[:, None] > 0, features, 0)
    costs = features**2 * prior + jnp.log1p(counts[:, None] * noise / prior)
    costs = data.width.only(costs).sum(1) / 2
    statistics = jnp.stack([data.width.only(pixels + data.n), jnp.maximum(squares, 0)])
    offset = state.offset + offset_step
    return state._replace(z=z, features=features, offset=offset, statistics=statistics), costs


def _by_residual(state: State, tile: Tile, z: Array) -> _Moments:
    residual = jnp.where(tile.seen, tile.x - state.offset - z.T @ state.features, 0)
    return _Moments(z @ z.T, z @ residual, residual.sum(0), (residual**2).sum(0))


def _by_products(state: State, tile: Tile, z: Array) -> _Moments:
    """The same with one large product fewer, but as differences of large sums."""
    features, offset, zz, zx = state.features, state.offset, z @ z.T, z @ tile.x
    sums, squares = (tile.x.sum(0), (tile.x**2).sum(0)) if tile.sums is None else tile.sums
    z_residual = zx - zz @ features - jnp.diag(zz)[:, None] * offset
    residual = sums - jnp.diag(zz) @ features - tile.real.sum(dtype=jnp.float32) * offset
    explained = (features * (zx + z_residual)).sum(0) + offset * (sums + residual)
    return _Moments(zz, z_residual, residual, squares - explained)


def _draw_rows(odds: Array, coupling: Array, z: Array) -> Array:
    """Gibbs over the columns. ``odds`` is each one's margin in a row that has no other."""

    def draw(k: Array, z: Array) -> Array:
        return z.at[k].set((odds[k] > coupling[k] @ z).astype(z.dtype))

    return lax.fori_loop(0, len(z), draw, z)
