"""Gibbs sampling one column at a time, all rows at once, for any likelihood and placement."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from .chains import choose, longest, when
from .devices import total
from .gains import activation_of, assign, gains_of, scores_of, sums_of, uniforms_needed
from .painting import added
from .parts import OffsetLikelihood, Pairs
from .randomness import Key, fold_in, pick, uniform
from .rows import Tile, add
from .state import Plan, Problem, State
from .sticks import log_odds


class Column(NamedTuple):
    """One feature and where it is."""

    feature: Array
    z: Array
    r: Array


def _with(problem: Problem, tile: Tile, activation: Array, *columns: Column) -> Array:
    """The activation of all rows, with these columns added to a tile's."""
    own = ((feature, tile.of(z), tile.of(r)) for feature, z, r in columns)
    return added(problem.placement, activation, *own, start=tile.start)


class _Scan(NamedTuple):
    state: State
    costs: Array
    activation: Any
    """Of all rows. For sparse data it is None, and each tile's is painted afresh."""
    absent: Column
    """The last column visited. The next visit puts it back into ``activation``, which saves
    a pass over the data."""


class _Outcomes(NamedTuple):
    """A column's rows, drawn under each type, so that one pass serves whichever is chosen."""

    z: Array
    r: Array
    sums: Pairs
    evidence: Array
    """Of each type, with z and r summed out, up to a constant: the paper's Equation 10."""


def scan_columns(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each planned column's type, its rows and then its feature, and last the offset.

    Also returns the Occam factor of each column visited, and NaN for the others.
    """
    data, likelihood = problem.data, problem.likelihood

    def painted(tile: Tile) -> Array:
        return activation_of(problem, state, tile.of(state.z), tile.of(state.r))

    activation = None
    if not data.sparse:
        activation = data.fold(
            lambda tile, rows: tile.into(rows, painted(tile), 0), jnp.zeros_like(data.x)
        )
    nothing = Column(state.features[0], jnp.zeros_like(state.z[0]), state.r[0])
    start = _Scan(state, jnp.full(state.size, jnp.nan), activation, nothing)
    state, costs, activation, absent = lax.fori_loop(
        0,
        longest(plan.length),
        lambda i, scan: _visit(fold_in(key, i), problem, plan, i, scan),
        start,
    )

    if not data.sparse:
        activation = data.fold(lambda tile, rows: _with(problem, tile, rows, absent), activation)

    def without_offset(tile: Tile) -> Array:
        return (painted(tile) if activation is None else tile.of(activation, 0)) - state.offset

    def offset_sums(tile: Tile) -> Pairs:
        gains = gains_of(problem, state.params, tile, without_offset(tile))
        return tuple(jnp.where(tile.seen, gain, 0).sum(0) for gain in gains)

    offset = state.offset
    if likelihood.has_offset:
        offset_key = None if plan.greedy else fold_in(key, state.size)
        sums = data.sum(offset_sums)
        drawn = cast(OffsetLikelihood, likelihood).draw_offset(offset_key, state.params, sums)
        offset = choose(plan.refit, drawn, offset)
    statistics = data.sum(
        lambda tile: likelihood.statistics(
            tile.x, tile.seen, without_offset(tile) + offset, state.size
        )
    )
    return state._replace(offset=offset, statistics=statistics), costs


def _visit(key: Key, problem: Problem, plan: Plan, i: Array, scan: _Scan) -> _Scan:
    state, likelihood, chances = scan.state, problem.likelihood, problem.placement.chances
    k, live = plan.order[i], i < plan.length
    old = Column(state.features[k], state.z[k], state.r[k])
    prior_odds = log_odds(state.log_sticks[k])

    def for_each_type(a: Array) -> Array:
        return jnp.broadcast_to(a, (chances.n_types, *a.shape))

    def visit_tile(tile: Tile, carry: tuple[Array, _Outcomes]) -> tuple[Array, _Outcomes]:
        activation, (z, r, sums, evidence) = carry
        if problem.data.sparse:
            rest = tile.of(state.z) & (jnp.arange(state.size) != k)[:, None]
            others = activation_of(problem, state, rest, tile.of(state.r))
        else:
            taken_out = old._replace(feature=-old.feature)
            activation = _with(problem, tile, activation, scan.absent, taken_out)
            others = tile.of(activation, 0)
        gains = gains_of(problem, state.params, tile, others)
        before = tile.of(z), tile.of(r), evidence

        def reassign() -> tuple[Array, Array, Array]:
            shape = uniforms_needed(chances), len(tile.x)
            u = None if plan.greedy else uniform(tile.key(key), shape)
            scores, held = scores_of(problem, gains, old.feature), tile.of(old.z)
            has, how, odds = assign(u, chances, prior_odds, scores, held if plan.hold else None)
            worth = odds.clip(0) if plan.greedy else jax.nn.softplus(odds)
            worth = jnp.where(held, odds, 0) if plan.hold else worth
            # Only differences between types matter, and float32 would lose them in the sum.
            worth = jnp.where(tile.real, worth - worth.max(0), 0).sum(1)
            return choose(live, (has & tile.real, how.astype(r.dtype), evidence + worth), before)

        has, how, evidence = when(plan.assign, reassign, before)
        sums = add(sums, jax.vmap(lambda z, r: sums_of(problem, gains, z, r))(has, how))
        return activation, _Outcomes(tile.into(z, has), tile.into(r, how), sums, evidence)

    zero = tuple(jnp.zeros_like(values) for values in likelihood.basis(old.feature))
    start = jax.tree.map(for_each_type, _Outcomes(old.z, old.r, zero, jnp.float32(0)))
    activation, outcomes = problem.data.fold(visit_tile, (scan.activation, start))
    kind: Array | int = 0
    if chances.n_types > 1:
        weights = jax.nn.softmax(chances.types + total(outcomes.evidence))
        u = uniform(fold_in(key, problem.data.span + 1))
        kind = weights.argmax().astype(jnp.int32) if plan.greedy else pick(u, weights)
        kind = jnp.where(live & plan.assign, kind, state.types[k])
    z, r, sums, _ = jax.tree.map(lambda a: a[kind], outcomes)
    sums = total(sums)
    # Each pixel reads one feature pixel at most, so given z and r these are independent.
    feature_key = None if plan.greedy else fold_in(key, 0)
    drawn = likelihood.draw_feature(feature_key, state.params, sums)
    feature = jnp.where(live & plan.refit, drawn, old.feature)
    cost = jnp.where(live, likelihood.feature_cost(state.params, sums).sum(), jnp.nan)
    state = state._replace(
        features=state.features.at[k].set(feature),
        z=state.z.at[k].set(z),
        r=state.r.at[k].set(r),
        types=state.types.at[k].set(kind),
    )
    return _Scan(state, scan.costs.at[k].set(cost), activation, Column(feature, z, r))
