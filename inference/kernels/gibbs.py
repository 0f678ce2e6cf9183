"""Gibbs sampling one feature at a time, all rows at once, for any likelihood and placement.

This is the sampler of Austerweil and Griffiths (2010), Equations 3, 4, 8 and 10. They visit one row
at a time. Here the sticks are kept, as in Teh, Görür and Ghahramani (2007), which makes the rows
independent given the features.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile, add, count
from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood, Pairs
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.anchoring import draw_anchor, in_own_pose
from ibpzoo.inference.kernels.gains import (
    activation_of,
    assign,
    gains_of,
    scores_of,
    sums_of,
    uniforms_needed,
)
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, pick, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.rendering import added
from ibpzoo.inference.runtime.devices import sum_over_devices


class Feature(NamedTuple):
    """One feature's values, which rows have it (``z``), and their transformations (``r``)."""

    feature: Array
    z: Array
    r: Array


def _with(problem: Problem, tile: Tile, activation: Array, *columns: Feature) -> Array:
    """The activation of all rows, with the features in ``columns`` added to this tile's rows."""
    in_tile = ((feature, tile.of(z), tile.of(r)) for feature, z, r in columns)
    return added(problem.placement, activation, *in_tile, start=tile.start)


class _Scan(NamedTuple):
    """What a Gibbs scan carries from one feature's visit to the next."""

    state: State
    costs: Array
    """Each feature's Occam factor, or NaN if it has not been visited."""
    activation: Any
    """The activation of all rows, or None for sparse data, whose tiles are rendered afresh."""
    absent: Feature
    """The last feature visited. The next visit puts it back into ``activation``, which saves
    a pass over the data."""


class _Outcomes(NamedTuple):
    """A feature's rows, drawn under each type, so that one pass serves whichever is chosen.

    Attributes:
        z, r: (types, rows), which rows have the feature, and under which transformation.
        sums: the likelihood's gains, summed over those rows onto the feature's pixels.
    """

    z: Array
    r: Array
    sums: Pairs
    evidence: Array
    """Each type's log evidence with z and r summed out, up to a constant: Equation 10."""


def scan_features(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z, R, the types and the features' values, one feature at a time, and last the offset.

    For each feature in ``plan``, it draws the type, then which rows have it and under which
    transformation, and then its values.

    Returns:
        The new state, with its statistics up to date, and a (features,) array with the Occam factor
        of each feature that was visited, and NaN for the others.
    """
    data = problem.data
    likelihood = problem.likelihood

    def rendered(tile: Tile) -> Array:
        return activation_of(problem, state, tile.of(state.z), tile.of(state.r))

    activation = None
    if not data.sparse:
        activation = data.fold(
            lambda tile, rows: tile.into(rows, rendered(tile), 0), jnp.zeros_like(data.x)
        )
    nothing = Feature(state.features[0], jnp.zeros_like(state.z[0]), state.r[0])
    start = _Scan(state, jnp.full(state.size, jnp.nan), activation, nothing)
    state, costs, activation, absent = lax.fori_loop(
        0,
        max_over_chains(plan.length),
        lambda i, scan: _visit(fold_in(key, i), problem, plan, i, scan),
        start,
    )

    if not data.sparse:
        activation = data.fold(lambda tile, rows: _with(problem, tile, rows, absent), activation)

    def without_offset(tile: Tile) -> Array:
        return (rendered(tile) if activation is None else tile.of(activation, 0)) - state.offset

    def offset_sums(tile: Tile) -> Pairs:
        gains = gains_of(problem, state.params, tile, without_offset(tile))
        return tuple(jnp.where(tile.observed, gain, 0).sum(0) for gain in gains)

    offset = state.offset
    if likelihood.has_offset:
        offset_key = None if plan.greedy else fold_in(key, state.size)
        sums = data.sum(offset_sums)
        drawn = cast(OffsetLikelihood, likelihood).draw_offset(offset_key, state.params, sums)
        offset = choose(plan.refit, drawn, offset)

    def tile_statistics(tile: Tile) -> Array:
        mean = tile.with_baseline(without_offset(tile) + offset)
        return likelihood.statistics(tile.x, tile.observed, mean, state.size)

    statistics = data.sum(tile_statistics)
    return state._replace(offset=offset, statistics=statistics), costs


def _only_anchored(problem: Problem, outcomes: _Outcomes) -> _Outcomes:
    """For the search: a feature's outcomes, emptied under any type that leaves it no anchor.

    An anchor is a row that has the feature in the identity pose. Such a type's evidence is set so
    low that it loses to any other.
    """
    z, r, sums, evidence = outcomes
    kept = count(in_own_pose(problem.placement.r_prior, z, r)) > 0
    sums = tuple(a * kept[:, None] for a in sums)
    return _Outcomes(z & kept[:, None], r, sums, jnp.where(kept, evidence, -1e30))


def _visit(key: Key, problem: Problem, plan: Plan, i: Array, scan: _Scan) -> _Scan:
    """Redraw the i-th feature of the plan: its type, rows, transformations and values.

    Returns what the scan carries on to the next visit. A visit past the plan's length leaves the
    state as it is, as one chain's plan may be shorter than another's.
    """
    state = scan.state
    likelihood = problem.likelihood
    r_prior = problem.placement.r_prior
    k = plan.order[i]
    live = i < plan.length
    old = Feature(state.features[k], state.z[k], state.r[k])
    anchor_key = fold_in(key, problem.data.span + 2)
    anchor = draw_anchor(anchor_key, problem.data, r_prior, state.types[k], *old[1:], plan.greedy)

    def for_each_type(a: Array) -> Array:
        return jnp.broadcast_to(a, (r_prior.n_types, *a.shape))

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
            shape = uniforms_needed(r_prior), len(tile.x)
            u = None if plan.greedy else uniform(tile.key(key), shape)
            scores = scores_of(problem, gains, old.feature)
            held = tile.of(old.z)
            tile_anchor = anchor and anchor.of(tile)
            fixed_z = held if plan.hold else None
            prior_odds = problem.prior.log_odds(state, k, tile)
            has, transforms, odds = assign(u, r_prior, prior_odds, scores, fixed_z, tile_anchor)
            worth = odds.clip(0) if plan.greedy else jax.nn.softplus(odds)
            worth = jnp.where(held, odds, 0) if plan.hold else worth
            worth = worth if tile_anchor is None else jnp.where(tile_anchor.row, odds, worth)
            # Only differences between types matter, and float32 would lose them in the sum.
            worth = jnp.where(tile.row_mask, worth - worth.max(0), 0).sum(1)
            return choose(
                live, (has & tile.row_mask, transforms.astype(r.dtype), evidence + worth), before
            )

        has, transforms, evidence = when(plan.assign, reassign, before)
        sums = add(sums, jax.vmap(lambda z, r: sums_of(problem, gains, z, r))(has, transforms))
        return activation, _Outcomes(tile.into(z, has), tile.into(r, transforms), sums, evidence)

    zero = tuple(jnp.zeros_like(values) for values in likelihood.basis(old.feature))
    start = jax.tree.map(for_each_type, _Outcomes(old.z, old.r, zero, jnp.float32(0)))
    activation, outcomes = problem.data.fold(visit_tile, (scan.activation, start))
    if anchor and plan.greedy:
        outcomes = choose(live & plan.assign, _only_anchored(problem, outcomes), outcomes)
    kind: Array | int = 0
    if r_prior.n_types > 1:
        weights = jax.nn.softmax(r_prior.types + sum_over_devices(outcomes.evidence))
        u = uniform(fold_in(key, problem.data.span + 1))
        kind = weights.argmax().astype(jnp.int32) if plan.greedy else pick(u, weights)
        kind = jnp.where(live & plan.assign, kind, state.types[k])
    z, r, sums, _ = jax.tree.map(lambda a: a[kind], outcomes)
    sums = sum_over_devices(sums)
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
    return _Scan(state, scan.costs.at[k].set(cost), activation, Feature(feature, z, r))
