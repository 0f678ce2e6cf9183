"""The scan of a linear-Gaussian model with no transformations and some missing values.

Z is drawn with those values summed out: drawn first, they would hold each row to the features that
it has. They are then drawn, which completes the data for the joint draw of the features in
``gram`` (Tanner and Wong, 1987), and are forgotten again.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gram import Moments, occam_factors, precisions_of, value_steps
from ibpzoo.inference.kernels.speculative import draw_rows
from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.splitmix import Key


def scan_gaps(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z, then the features and the offset, of a linear-Gaussian model with missing values.

    Z is drawn with those values summed out. They are then drawn, to complete the data for the
    features. Returns the new state, and each feature's Occam factor.
    """
    data = problem.data
    noise = precisions_of(problem, state)[0]
    rows_key, cells_key, values_key = split(key, 3)
    weighted = state.features * noise
    squares = weighted * state.features

    def worth(tile: Tile, z: Array) -> Array:
        sizes = squares @ tile.observed.T.astype(jnp.float32)
        return weighted @ _residual(state, tile, z).T + jnp.where(z, sizes, -sizes) / 2

    state = draw_rows(rows_key, problem, state, plan, worth)
    counts = state.counts[:, None]
    if plan.greedy:
        state = state._replace(features=jnp.where(counts > 0, state.features, 0))

    def moments(tile: Tile) -> Moments:
        z = tile.of(state.z).astype(jnp.float32)
        shocks = normal(None if plan.greedy else tile.key(cells_key), tile.x.shape)
        shocks = data.width.only(shocks * lax.rsqrt(noise)) * tile.row_mask[:, None]
        residual = _residual(state, tile, z, shocks)
        return Moments(z @ z.T, z @ residual, residual.sum(0), jnp.zeros_like(noise))

    step, offset_step = value_steps(values_key, problem, state, plan, data.sum(moments))
    if plan.greedy:
        state = _furthest(problem, state, jnp.where(counts > 0, step, 0), offset_step)
    else:
        state = state._replace(features=state.features + step, offset=state.offset + offset_step)
        residual_squares = data.sum(
            lambda tile: (_residual(state, tile, tile.of(state.z)) ** 2).sum(0)
        )
        state = state._replace(statistics=state.statistics.at[1].set(residual_squares))
    return state, occam_factors(problem, state, counts * state.statistics[0] / data.n)


def _residual(state: State, tile: Tile, z: Array, missing: Array | int = 0) -> Array:
    """(rows, pixels): a tile's data less its activation under the (features, rows) of ``z``.

    Cells that are not observed hold ``missing``.
    """
    mean = state.offset + z.T.astype(jnp.float32) @ state.features
    return jnp.where(tile.observed, tile.x - mean, missing)


def _furthest(problem: Problem, state: State, step: Array, offset_step: Array) -> State:
    """The state after a line search, in each pixel, along a step of the features and the offset.

    In the search, the step is one of EM and falls short. So each pixel takes the multiple of
    ``step`` and ``offset_step`` at which its posterior peaks. The statistics are updated to match.
    """
    noise, prior, offset_prior = precisions_of(problem, state)

    def sums(tile: Tile) -> Array:
        z = tile.of(state.z).astype(jnp.float32)
        residual = _residual(state, tile, z)
        change = tile.observed * (offset_step + z.T @ step)
        products = residual**2, residual * change, change**2
        return jnp.stack([a.sum(0) for a in products])

    squares, along, length = problem.data.sum(sums)
    slope = noise * along - prior * (state.features * step).sum(0)
    slope -= offset_prior * state.offset * offset_step
    curve = noise * length + prior * (step**2).sum(0) + offset_prior * offset_step**2
    factor = jnp.where(curve > 0, slope / curve, 0)
    squares = (squares + factor * (factor * length - 2 * along)).clip(0)
    return state._replace(
        features=state.features + factor * step,
        offset=state.offset + factor * offset_step,
        statistics=state.statistics.at[1].set(squares),
    )
