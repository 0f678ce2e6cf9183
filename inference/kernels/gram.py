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
    """Sums over rows. They are of the residual, which float32 holds far better than x."""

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
    """Redraw Z, then the features and the offset. Also returns each feature's Occam factor.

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
        now = when(plan.assign, reassign, has)
        if plan.greedy or data.tiles == 1:  # the search compares scores to their last digits
            here = residual_moments(state, tile, now)
        else:
            here = lax.cond(loud, residual_moments, _by_products, state, tile, now)
        return tile.into(z, now), add(moments, here)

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
    each = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)
    return tuple(jnp.broadcast_to(p, problem.data.pixels) for p in each)


def value_steps(
    key: Key, problem: Problem, state: State, plan: Plan, moments: Moments
) -> tuple[Array, Array]:
    """What to add to the features and to the offset, for a draw given Z and complete data."""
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
        # If some features add up to a constant, float32 loses what is left for the offset. It
        # then stays, which is still exact, as the test involves neither it nor the features.
        sound = own > 1e-4 * data.n * noise
        offset_step = jnp.where(sound, own_pull / own + shocks[-1] * lax.rsqrt(own), 0)
        pull = pull - link * offset_step
    step = basis @ (pull / precision + shocks[:-1] * lax.rsqrt(precision))
    return choose(plan.refit, (step, offset_step), (jnp.zeros_like(step), pixels))


def occam_factors(problem: Problem, state: State, counts: Array) -> Array:
    """What each feature's values cost, if ``counts`` of its rows have a value in each pixel."""
    noise, prior, _ = precisions_of(problem, state)
    costs = state.features**2 * prior + jnp.log1p(counts * noise / prior)
    return problem.data.width.only(costs).sum(1) / 2


def residual_moments(state: State, tile: Tile, z: Array) -> Moments:
    """One tile's sums of its residual under ``z``, which may also be scaled by amplitudes."""
    residual = jnp.where(tile.observed, tile.x - state.offset - z.T @ state.features, 0)
    return Moments(z @ z.T, z @ residual, residual.sum(0), (residual**2).sum(0))


def _by_products(state: State, tile: Tile, z: Array) -> Moments:
    """``residual_moments`` with one large product fewer, but as differences of large sums."""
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
    """Gibbs over the features. ``odds`` is each one's margin in a row that has no other."""

    def draw(k: Array, z: Array) -> Array:
        return z.at[k].set((odds[k] > coupling[k] @ z).astype(z.dtype))

    return lax.fori_loop(0, len(z), draw, z)
