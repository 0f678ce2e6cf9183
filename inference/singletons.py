"""Births and deaths: a column that is empty or has one row, with its feature integrated out.

A scan cannot do this. A feature drawn from its prior suits no row, and one fitted to a single
row suits that row too well to be dropped.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from .chains import choose
from .devices import device, from_owner
from .gains import activation_of, gains_of, sums_of
from .parts import Pairs, Params
from .randomness import Key, pick, pick_among_many, split, uniform
from .state import Problem, State
from .sticks import log_odds


def birth_or_death(key: Key, problem: Problem, state: State) -> State:
    """Redraw which row, if any, is alone in having one column, and then its feature.

    The column is chosen by its stick from those with one row at most, a set that the move
    does not change. Only one tile is considered: the row's own, or for an empty column a
    random one. That makes each row's weight as many times larger as there are tiles.
    """
    data, likelihood, chances = problem.data, problem.likelihood, problem.placement.chances
    choice_key, tile_key, feature_key = split(key, 3)
    u = uniform(choice_key, (7,))
    counts = state.counts
    eligible = jnp.where(counts <= 1, state.log_sticks, -1e30)
    k = pick(u[0], jnp.exp(eligible - eligible.max()))
    tiles, before = data.tiles * len(data.held), data.tiles * device()
    own_tile = before + state.z[k].argmax() // (data.padded // data.tiles)
    any_tile = (tile_key.high % tiles).astype(jnp.int32)
    chosen = jnp.where(counts[k] == 1, from_owner(state.z[k].any(), own_tile), any_tile)
    # Every device goes through the move, but only the tile's own makes it.
    tile, mine = data.tile(chosen % data.tiles), chosen // data.tiles == device()
    z, r = tile.of(state.z), tile.of(state.r)
    others = activation_of(problem, state, z & (jnp.arange(state.size) != k)[:, None], r)
    gains = gains_of(problem, state.params, tile, others)

    guess, kind = _guess(problem, state.params, gains), state.types[k]
    joint = jnp.where(tile.real[:, None], guess + chances.table(kind), -jnp.inf)
    best = joint.max()
    weights = jnp.exp(joint - best)
    by_row = weights.sum(1)
    row, weight = (a[0] for a in pick_among_many(u[2:3], by_row[None]))
    transform = pick_among_many(u[3:4], weights[row][None])[0][0]
    odds = log_odds(state.log_sticks[k]) + math.log(tiles)
    born = u[4] < jax.nn.sigmoid(odds + best + jnp.log(weight))

    def weigh(alive: Array, row: Array, transform: Array) -> tuple[Pairs, Array]:
        own = tuple(gain if len(gain) == 1 else gain[row][None] for gain in gains)
        sums = sums_of(problem, own, alive[None], transform[None])
        error = likelihood.evidence(state.params, sums).sum() - guess[row, transform]
        return sums, jnp.where(alive, error, 0)

    old_row = z[k].argmax()
    sums, errors = jax.vmap(weigh)(
        jnp.stack([counts[k] > 0, born]),
        jnp.stack([old_row, row]),
        jnp.stack([r[k, old_row], transform]),
    )
    feature = likelihood.draw_feature(feature_key, state.params, tuple(s[1] for s in sums))
    new_z = born & (jnp.arange(len(tile.x)) == row)
    # A row that loses the feature takes its transformation from the prior again.
    from_prior = chances.draw(kind, u[1], u[5])
    new_r = jnp.where(new_z, transform, jnp.where(z[k], from_prior, r[k]))
    accept = mine & (counts[k] <= 1) & (jnp.log(u[6]) < errors[1] - errors[0])
    old = state.features[k], state.z[k], state.r[k]
    new = feature, tile.into(old[1], new_z), tile.into(old[2], new_r)
    feature, has, how = choose(accept, new, old)
    return state._replace(
        features=state.features.at[k].set(from_owner(mine, feature)),
        z=state.z.at[k].set(has),
        r=state.r.at[k].set(how),
    )


def _guess(problem: Problem, params: Params, gains: Pairs) -> Array:
    """(rows, transforms): the evidence for a feature that one row alone has.

    Taking pixels one by one is exact unless several read one feature pixel, as when it has
    grown. The acceptance corrects that. Poses that never move are few enough to weigh exactly.
    """
    likelihood, placement = problem.likelihood, problem.placement
    if placement.chances.n_positions > 1 or placement.n_transforms == 1:
        ones = jnp.ones(placement.feature_size, jnp.float32)
        return placement.correlate(likelihood.evidence(params, gains), ones)

    def weigh(own: Pairs, r: Array) -> Array:
        sums = sums_of(problem, tuple(gain[None] for gain in own), jnp.ones(1, bool), r[None])
        return likelihood.evidence(params, sums).sum()

    by_row = jax.vmap(weigh, (0, None))
    every = tuple(jnp.broadcast_arrays(*gains))
    return jax.lax.map(lambda r: by_row(every, r), jnp.arange(placement.n_transforms)).T
