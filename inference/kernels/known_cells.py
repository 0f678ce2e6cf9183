"""The scan of a linear-Gaussian model with no transformations, for data that is nearly all missing.

It is the scan of ``gibbs``, on a list of the known cells.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.known import KnownCells
from ibpzoo.inference.interfaces.likelihood import Pairs, QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gram import precisions_of
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, logistic, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices


def scan_known(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each planned feature's rows and values, and last the offset, from the known cells.

    It serves a linear-Gaussian model whose data is nearly all missing. Returns the new state, and
    each feature's Occam factor, which is NaN if it was not visited.
    """
    data = problem.data
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    (rows, pixels, x) = cast(KnownCells, data.known)
    noise = precisions_of(problem, state)[0]
    params = state.params
    precision = noise[pixels]

    def by_pixel(values: Array) -> Array:
        sums = jnp.zeros(data.pixels, jnp.float32).at[pixels].add(values, mode="drop")
        return sum_over_devices(sums)

    def sums_of(residual: Array, has: Array) -> Pairs:
        return noise * by_pixel(has * residual), -noise * by_pixel(has) / 2

    def take_out(k: Array, residual: Array) -> Array:
        return residual - state.z[k][rows] * state.features[k][pixels]

    def visit(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        z, features, residual, costs = carry
        k = plan.order[i]
        live = i < plan.length
        rows_key, values_key = (None, None) if plan.greedy else split(fold_in(key, i))
        values = features[k][pixels]
        residual += z[k][rows] * values

        def reassign() -> Array:
            gains = precision * values * (residual - values / 2)
            odds = jnp.broadcast_to(problem.prior.log_odds(state, k, data), data.padded)
            odds = odds.at[rows].add(gains)
            has = odds > logistic(rows_key and own_key(rows_key), odds.shape)
            return jnp.where(live, has & data.row_mask, z[k])

        has = when(plan.assign, reassign, z[k])
        cell_has = has.astype(jnp.float32)[rows]
        sums = sums_of(residual, cell_has)
        drawn = likelihood.draw_feature(values_key, params, sums)
        feature = jnp.where(live & plan.refit, drawn, features[k])
        cost = jnp.where(live, likelihood.feature_cost(params, sums).sum(), jnp.nan)
        residual -= cell_has * feature[pixels]
        return z.at[k].set(has), features.at[k].set(feature), residual, costs.at[k].set(cost)

    used = jnp.argsort(state.counts == 0)
    length = max_over_chains((state.counts > 0).sum())
    residual = lax.fori_loop(
        0, length, lambda i, so_far: take_out(used[i], so_far), x - state.offset[pixels]
    )
    start = state.z, state.features, residual, jnp.full(state.size, jnp.nan, jnp.float32)
    z, features, residual, costs = lax.fori_loop(0, max_over_chains(plan.length), visit, start)

    offset = state.offset
    residual = residual + state.offset[pixels]
    if likelihood.has_offset:
        offset_key = None if plan.greedy else fold_in(key, state.size)
        drawn = likelihood.draw_offset(offset_key, params, sums_of(residual, jnp.ones_like(x)))
        offset = choose(plan.refit, drawn, offset)
    statistics = state.statistics.at[1].set(by_pixel((residual - offset[pixels]) ** 2))
    return state._replace(z=z, features=features, offset=offset, statistics=statistics), costs
