"""Gibbs sampling one column at a time, all rows at once, for any likelihood and placement."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .chains import choose, longest, when
from .gains import activation_of, assign, gains_of, placed, scores_of, sums_of
from .parts import Pairs
from .rows import Tile, add, total
from .state import Plan, Problem, State
from .sticks import log_odds


class Column(NamedTuple):
    """One feature and where it is."""

    feature: Array
    z: Array
    r: Array

    def within(self, problem: Problem, tile: Tile) -> Array:
        """What it adds to a tile's activation."""
        return placed(problem, self.feature, tile.of(self.z), tile.of(self.r))


class _Scan(NamedTuple):
    state: State
    costs: Array
    activation: Array
    absent: Column
    """The last column visited. The next visit puts it back into ``activation``, which saves
    a pass over the data."""


def scan_columns(key: Array, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each planned column's rows and then its feature, and last the offset.

    Also returns the Occam factor of each column visited, and NaN for the others.
    """
    data, likelihood = problem.data, problem.likelihood

    def paint(tile: Tile, activation: Array) -> Array:
        rows = activation_of(problem, state, tile.of(state.z), tile.of(state.r))
        return tile.into(activation, rows, 0)

    nothing = Column(state.features[0], jnp.zeros_like(state.z[0]), state.r[0])
    start = _Scan(
        state, jnp.full(state.size, jnp.nan), data.fold(paint, jnp.zeros_like(data.x)), nothing
    )
    state, costs, activation, absent = lax.fori_loop(
        0,
        longest(plan.length),
        lambda i, scan: _visit(jax.random.fold_in(key, i), problem, plan, i, scan),
        start,
    )

    def without_offset(tile: Tile) -> Array:
        return tile.of(activation, 0) + absent.within(problem, tile) - state.offset

    def offset_sums(tile: Tile) -> Pairs:
        gains = gains_of(problem, state.params, tile, without_offset(tile))
        return tuple(jnp.where(tile.seen, gain, 0).sum(0) for gain in gains)

    offset = state.offset
    if likelihood.has_offset:
        offset_key = None if plan.greedy else jax.random.fold_in(key, state.size)
        drawn = likelihood.draw_offset(offset_key, state.params, data.sum(offset_sums))
        offset = choose(plan.refit, drawn, offset)
    statistics = data.sum(
        lambda tile: likelihood.statistics(
            tile.x, tile.seen, without_offset(tile) + offset, state.size
        )
    )
    return state._replace(offset=offset, statistics=statistics), costs


def _visit(key: Array, problem: Problem, plan: Plan, i: Array, scan: _Scan) -> _Scan:
    state, likelihood = scan.state, problem.likelihood
    k, live = plan.order[i], i < plan.length
    old = Column(state.features[k], state.z[k], state.r[k])
    prior_odds = log_odds(state.log_sticks[k])

    def visit_tile(
        tile: Tile, carry: tuple[Array, Array, Array, Pairs]
    ) -> tuple[Array, Array, Array, Pairs]:
        activation, z, r, sums = carry
        others = tile.of(activation, 0) + scan.absent.within(problem, tile)
        activation = tile.into(activation, others - old.within(problem, tile), 0)
        gains = gains_of(problem, state.params, tile, tile.of(activation, 0))
        before = tile.of(z), tile.of(r)

        def reassign() -> tuple[Array, Array]:
            tile_key = None if plan.greedy else jax.random.fold_in(key, tile.start + 1)
            has, how = assign(tile_key, prior_odds, scores_of(problem, gains, old.feature))
            return choose(live, (has & tile.real, how.astype(r.dtype)), before)

        has, how = when(plan.assign, reassign, before)
        sums = add(sums, sums_of(problem, gains, has, how))
        return activation, tile.into(z, has), tile.into(r, how), sums

    zero = tuple(jnp.zeros_like(values) for values in likelihood.basis(old.feature))
    activation, z, r, sums = problem.data.fold(visit_tile, (scan.activation, old.z, old.r, zero))
    sums = total(sums)
    # Each pixel reads one feature pixel at most, so given z and r these are independent.
    feature_key = None if plan.greedy else jax.random.fold_in(key, 0)
    drawn = likelihood.draw_feature(feature_key, state.params, sums)
    feature = jnp.where(live & plan.refit, drawn, old.feature)
    cost = jnp.where(live, likelihood.feature_cost(state.params, sums).sum(), jnp.nan)
    state = state._replace(
        features=state.features.at[k].set(feature),
        z=state.z.at[k].set(z),
        r=state.r.at[k].set(r),
    )
    return _Scan(state, scan.costs.at[k].set(cost), activation, Column(feature, z, r))
