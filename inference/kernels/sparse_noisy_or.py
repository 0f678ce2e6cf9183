"""The scan of a noisy-OR model with no transformations, for data that is mostly 0.

It is the scan of ``gibbs``. A zero costs the same for each feature that covers it, so the zeros
need only be counted (Wood, Griffiths and Ghahramani, 2006). A feature then visits only the other
cells of its own columns, to draw its rows, and of its own rows, to draw its columns.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.ones import NO_CELL, Ones, Segments, packed, with_bit
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import statistics_of
from ibpzoo.inference.numerics.chains import max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, logistic, split
from ibpzoo.inference.numerics.selection import in_batches
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices

BATCH_CELLS = 2**12
"""A feature's listed cells are visited in batches of at most this many."""


def scan_ones(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each planned feature's rows and then its values, for noisy-OR data that is mostly 0.

    Only cells that are 1 or missing are visited. Returns the new state, and each feature's Occam
    factor, which is NaN if it was not visited.
    """
    data = problem.data
    likelihood = problem.likelihood
    params = state.params
    ones = cast(Ones, data.ones)
    covers = jnp.arange(state.size, dtype=jnp.float32)
    x = jnp.arange(2, dtype=jnp.float32)[:, None]
    zero, one = likelihood.gains(params, x, covers)[0]

    def visit(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        z, features, row_bits, column_bits, costs = carry
        k = plan.order[i]
        live = i < plan.length
        rows_key, values_key = (None, None) if plan.greedy else split(fold_in(key, i))
        row_bits = with_bit(row_bits, k, False)

        def reassign() -> Array:
            worth = _worth(ones.by_column, features[k] > 0, column_bits, row_bits, zero[0], one)
            threshold = logistic(rows_key and own_key(rows_key), worth.shape)
            has = (worth + problem.prior.log_odds(state, k, data) > threshold) & data.row_mask
            return jnp.where(live, has, z[k])

        has = when(plan.assign, reassign, z[k])
        sums = sum_over_devices((_worth(ones.by_row, has, row_bits, column_bits, zero[0], one),))
        drawn = likelihood.draw_feature(values_key, params, sums)
        feature = jnp.where(live & plan.refit, drawn, features[k])
        cost = jnp.where(live, likelihood.feature_cost(params, sums).sum(), jnp.nan)
        bits = with_bit(row_bits, k, has), with_bit(column_bits, k, feature > 0)
        return z.at[k].set(has), features.at[k].set(feature), *bits, costs.at[k].set(cost)

    bits = packed(state.z), packed(state.features > 0)
    start = state.z, state.features, *bits, jnp.full(state.size, jnp.nan, jnp.float32)
    z, features, *_, costs = lax.fori_loop(0, max_over_chains(plan.length), visit, start)
    state = state._replace(z=z, features=features)
    return state._replace(statistics=statistics_of(problem, state)), costs


def _worth(
    segments: Segments, has: Array, owners: Array, places: Array, zero: Array, one: Array
) -> Array:
    """The gain in log-likelihood from giving a noisy-OR feature to each row, or to each column.

    If ``segments`` lists each column's cells, the owners are the columns and the places are the
    rows, and otherwise the reverse. The result has an entry for each place.

    Args:
        segments: each owner's cells that are 1 or missing.
        has: which owners have the feature.
        owners, places: the features of each, as packed bits. The rows' bits leave this feature out.
        zero: the feature's gain in a cell that is 0.
        one: its gain in a cell that is 1, by the number of other features that cover the cell.
    """

    def add(chosen: Array, sums: Array) -> Array:
        cells = segments.cells.at[chosen].get(mode="fill", fill_value=NO_CELL)
        covers = Segments(segments.owner[chosen], cells).covers(owners, places)
        gains = jnp.where(cells & 1, 0, one[covers]) - zero
        return sums.at[(cells >> 1).ravel()].add(gains.ravel(), mode="drop")

    selected = has.at[segments.owner].get(mode="fill", fill_value=False)
    size = min(BATCH_CELLS // segments.cells.shape[1], len(selected))
    sums = in_batches(selected, size, add, jnp.zeros(places.shape[1], jnp.float32))
    return sums + zero * has.sum(dtype=jnp.float32)
