"""Proposals that add a feature: from what is left unexplained, or by splitting one in two.

Both copy one row, find the few rows most like the copy, refit it to those, and repeat with
more rows. Starting small is what keeps a newcomer from becoming the average of two features.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.assignments import usage_prior
from ibpzoo.inference.kernels.gains import (
    activation_of,
    best_transform,
    gains_of,
    scores_of,
    sums_of,
)
from ibpzoo.inference.kernels.sticks import log_odds
from ibpzoo.inference.numerics.randomness import pick, pick_among_many, split, uniform
from ibpzoo.inference.numerics.selection import in_batches
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.rendering import added
from ibpzoo.inference.search.proposal import (
    BOTH,
    REFIT,
    Proposal,
    Target,
    gains_at,
    log_rate,
    sample_rows,
    sampled,
)

ROUNDS = 4
"""How many times a new feature is refitted to the rows that are most like it."""

GROWTH = 3
"""Each round may take this many times the rows of the last."""


def _birth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose a new feature in the column ``target.vacant``, from what is left unexplained.

    Several candidates each start as a copy of part of one badly explained row, and are refitted to
    more and more rows like it. The best gives the values and the stick. The next scan sets Z.
    """
    likelihood = problem.likelihood
    placement = problem.placement
    params = state.params
    rows_key, seed_key = split(key)
    rows = sample_rows(rows_key, problem, problem.data.row_mask)
    tile, gains = gains_at(problem, state, rows, target.vacant)
    size = len(rows)
    n_sampled = sampled(problem, len(rows))
    r_prior = placement.r_prior
    u = uniform(seed_key, (6, 4 if r_prior.n_positions > 1 else 8))
    surprise = _surprise(problem, params, gains, tile)
    anchors = _surprising_rows(u[0], surprise, tile)
    pixels = pick_among_many(u[1], surprise[anchors] + 1e-9)[0]

    def grow(anchor: Array, pixel: Array, u: Array) -> tuple[Array, ...]:
        is_anchor = jnp.arange(size) == anchor
        feature_type = pick(u[2], jnp.ones(r_prior.n_types))
        poses = jnp.exp(r_prior.given(feature_type).poses[0])
        poses = poses if r_prior.identity is None else poses * r_prior.identity
        start, distance = placement.around(pixel, pick(u[3], poses))
        radius = 1.5 * (distance.max().clip(1.5) / 1.5) ** u[0]
        # A copy of a few noisy rows fits no other row well, so for the first one to three
        # rounds the best rows are taken whether they want it or not.
        forced = 1 + (u[1] * (ROUNDS - 1)).astype(jnp.int32)

        def widen(i: Array, carry: tuple[Array, Array, Pairs]) -> tuple[Array, Array, Pairs]:
            z, r, sums = carry
            window = (distance <= radius * 1.4**i) | (placement.can_reframe & (i > 1))
            feature = _copy(problem, params, sums, z.sum()) * window
            scores = scores_of(problem, gains, feature) + r_prior.table(feature_type)
            odds = scores.max(1) + log_odds(log_rate(z.sum(), n_sampled))
            most = jnp.where(i == ROUNDS - 1, size, GROWTH ** (i + 1))
            z = is_anchor | (_top(odds, tile.row_mask, most) & ((odds > 0) | (i < forced)))
            r = best_transform(scores)
            if placement.can_reframe:
                move = placement.reframe(None, likelihood, params, gains, z, r)
                r = placement.reframed(r, move * (i > 0))
            return z, r, sums_of(problem, gains, z, r)

        r = jnp.full(size, start, jnp.int32)
        start_sums = sums_of(problem, gains, is_anchor, r)
        z, r, sums = lax.fori_loop(0, ROUNDS, widen, (is_anchor, r, start_sums))
        count = z.sum(dtype=jnp.float32)
        worth = likelihood.evidence(params, sums).sum()
        worth += usage_prior(count, n_sampled) + r_prior.log_poses(feature_type, z, r)
        return worth, likelihood.draw_feature(None, params, sums), z

    worth, features, z = jax.vmap(grow)(anchors, pixels, u[2:].T)
    best = worth.argmax()
    k = target.vacant
    return state._replace(
        features=state.features.at[k].set(features[best]),
        log_sticks=state.log_sticks.at[k].set(log_rate(z[best].sum(), n_sampled)),
    )


def _rebirth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose deleting feature ``target.column``, and growing a new feature in its place.

    Every other try also clears all the other features, as one feature may stand for several.
    """
    gone = ((jnp.arange(state.size) == target.column) | (target.tries % 2 == 1))[:, None]
    state = state._replace(z=state.z & ~gone, features=state.features * ~gone)
    return _birth(key, problem, state, target._replace(vacant=target.column))


def _split(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose splitting feature ``target.column`` in two, with the new one in ``target.vacant``.

    The new feature grows from a row that the old one fits badly. Each row that had the old feature
    then takes whichever of the two it prefers.
    """
    likelihood = problem.likelihood
    params = state.params
    k = target.column
    rows_key, seed_key = split(key)
    rows = sample_rows(rows_key, problem, state.z[k], most=128)
    tile, gains = gains_at(problem, state, rows, k)
    r = problem.data.at(state.r[k], rows)
    whole = state.features[k]
    all_sums = sums_of(problem, gains, tile.row_mask, r)
    inside = problem.placement.place(jnp.ones_like(whole), r)
    # How far each row's own best feature would be from the shared one.
    misfit = likelihood.evidence(params, gains) - _worth(problem, gains, whole, r)
    width = problem.data.width
    median = jnp.sort(width.only(misfit[0], jnp.inf))[width.of(misfit.shape[1]) // 2]
    misfit = width.only(jnp.maximum(misfit - median, 0)) ** 2 * inside * tile.row_mask[:, None]
    anchors = _surprising_rows(uniform(seed_key, (4,)), misfit, tile)

    def grow(anchor: Array) -> tuple[Array, Array, Array]:
        is_anchor = jnp.arange(len(rows)) == anchor

        def halves(z: Array) -> tuple[Pairs, Pairs]:
            sums = sums_of(problem, gains, z, r)
            return sums, tuple(a - b for a, b in zip(all_sums, sums, strict=True))

        def widen(i: Array, z: Array) -> Array:
            part_sums, others = halves(z)
            part = _copy(problem, params, part_sums, z.sum())
            lead = _lead(problem, gains, part, likelihood.draw_feature(None, params, others), r)
            return is_anchor | (
                _top(lead, tile.row_mask, GROWTH ** (i + 1)) & ((lead > 0) | (i < 1))
            )

        z = lax.fori_loop(0, ROUNDS, widen, is_anchor)
        half_sums = halves(z)
        worth = sum(likelihood.evidence(params, sums).sum() for sums in half_sums)
        worth += usage_prior(z.sum(dtype=jnp.float32), sampled(problem, len(rows)))
        part, rest = (likelihood.draw_feature(None, params, sums) for sums in half_sums)
        return jnp.asarray(worth), part, rest

    worth, parts, rests = jax.vmap(grow)(anchors)
    part = parts[worth.argmax()]
    rest = rests[worth.argmax()]

    def prefers(tile: Tile, z: Array, r: Array) -> Array:
        others = added(problem.placement, activation_of(problem, state, z, r), (-whole, z[k], r[k]))
        lead = _lead(problem, gains_of(problem, params, tile, others), part, rest, r[k])
        return z[k] & (lead > 0)

    def divide(tile: Tile, moves: Array) -> Array:
        return tile.into(moves, prefers(tile, tile.of(state.z), tile.of(state.r)))

    def divide_users(rows: Array, moves: Array) -> Array:
        preferences = prefers(data.own_rows(rows), state.z[:, rows], state.r[:, rows])
        return moves.at[rows].set(preferences, mode="drop")

    data = problem.data
    j = target.vacant
    if data.ones is None:
        moves = data.fold(divide, state.z[k])
    else:  # a pass over every cell would cost more than all the scans
        moves = in_batches(state.z[k], data.padded // data.tiles, divide_users, state.z[k])
    return state._replace(
        features=state.features.at[k].set(rest).at[j].set(part),
        z=state.z.at[k].set(state.z[k] & ~moves).at[j].set(moves),
        r=state.r.at[j].set(state.r[k]),
        types=state.types.at[j].set(state.types[k]),
    )


def _copy(problem: Problem, params: Params, sums: Pairs, n_rows: Array) -> Array:
    """A feature's modal values, fitted to a few rows as if there were at least four of them.

    Otherwise the prior would leave it blank. ``sums`` are the likelihood's gains over ``n_rows``
    rows, summed onto the feature's pixels.
    """
    weight = jnp.maximum(4 / n_rows, 1)
    return problem.likelihood.draw_feature(None, params, tuple(weight * s for s in sums))


def _surprise(problem: Problem, params: Params, gains: Pairs, tile: Tile) -> Array:
    """(rows, pixels): how badly each pixel of a tile is explained, from the likelihood's gains.

    It is the log evidence for a feature of the pixel's own, or 0 if that is negative. It is squared
    to give outliers more weight.
    """
    return jnp.maximum(problem.likelihood.evidence(params, gains), 0) ** 2 * tile.row_mask[:, None]


def _surprising_rows(u: Array, surprise: Array, tile: Tile) -> Array:
    """Draw a row of the tile for each uniform in ``u``, preferring the badly explained rows.

    ``surprise`` is (rows, pixels). A row is drawn by how far its total exceeds the mean, which
    noise alone would give.
    """
    by_row = surprise.sum(1)
    mean = by_row.sum() / tile.row_mask.sum().clip(1)
    weights = (jnp.maximum(by_row - mean, 0) + 0.02 * mean + 1e-9) * tile.row_mask
    return pick_among_many(u, jnp.broadcast_to(weights, (len(u), len(weights))))[0]


def _top(values: Array, eligible: Array, count: Array) -> Array:
    """A mask of the ``count`` largest of the ``eligible`` values, and of any that tie with them."""
    values = jnp.where(eligible, values, -jnp.inf)
    return eligible & (values >= jnp.sort(values)[jnp.maximum(len(values) - count, 0)])


def _worth(problem: Problem, gains: Pairs, feature: Array, r: Array) -> Array:
    """(rows, pixels): the log-likelihood that each pixel gains from a feature placed by ``r``.

    ``gains`` are the likelihood's without the feature, and ``r`` has a transformation for each row.
    """
    pairs = zip(gains, problem.likelihood.basis(feature), strict=True)
    return jnp.asarray(sum(gain * problem.placement.place(values, r) for gain, values in pairs))


def _lead(problem: Problem, gains: Pairs, a: Array, b: Array, r: Array) -> Array:
    """(rows,): the log-likelihood of each row with the feature values ``a``, less that with ``b``.

    Both are placed by the row's transformation in ``r``. ``gains`` are the likelihood's with
    neither.
    """
    return (_worth(problem, gains, a, r) - _worth(problem, gains, b, r)).sum(1)


BIRTH = Proposal(_birth, (BOTH, BOTH), patience=6, adds=True)
SPLIT = Proposal(_split, (REFIT, BOTH, BOTH), patience=1, on_column=True, adds=True)

REBIRTH = Proposal(_rebirth, (BOTH, BOTH), patience=6, on_column=True)
"""Deletes a feature, and grows a new one in its place.

A feature that is seen enlarged has few pixels to pay for, so it suits the noisy start of a search.
Each row would have to take a new pose at once to leave it for a finer one.
"""
