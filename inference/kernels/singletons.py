"""The birth or death of a feature that only one row has, with its values integrated out.

This takes the place of Equations 5 to 7 of Austerweil and Griffiths (2010). A scan cannot do it:
values drawn from the prior suit no row, and values fitted to a row suit it too well to be dropped.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.kernels.gains import activation_of, gains_of, sums_of
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import pick, pick_among_many, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import device, from_owner


def birth_or_death(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw which row, if any, is alone in having one feature, and then that feature's values.

    The feature is chosen by its stick from those with one row at most, a set that the move
    does not change. Only one tile is considered: the row's own, or for an empty feature a
    random one. That makes each row's weight as many times larger as there are tiles.
    """
    data = problem.data
    likelihood = problem.likelihood
    r_prior = problem.placement.r_prior
    choice_key, tile_key, feature_key = split(key, 3)
    u = uniform(choice_key, (7,))
    counts = state.counts
    eligible = jnp.where(counts <= 1, state.log_sticks, -1e30)
    k = pick(u[0], jnp.exp(eligible - eligible.max()))
    tiles = data.tiles * len(data.held)
    earlier_tiles = data.tiles * device()
    row_tile = earlier_tiles + state.z[k].argmax() // (data.padded // data.tiles)
    any_tile = (tile_key.high % tiles).astype(jnp.int32)
    chosen = jnp.where(counts[k] == 1, from_owner(state.z[k].any(), row_tile), any_tile)
    # Every device goes through the move, but only the tile's own makes it.
    tile = data.tile(chosen % data.tiles)
    is_here = chosen // data.tiles == device()
    z = tile.of(state.z)
    r = tile.of(state.r)
    others = activation_of(problem, state, z & (jnp.arange(state.size) != k)[:, None], r)
    gains = gains_of(problem, state.params, tile, others)

    guess = _guess(problem, state.params, gains)
    kind = state.types[k]
    prior = r_prior.table(kind)
    if r_prior.identity is not None:
        all_transforms = jnp.arange(len(prior))[:, None]
        prior += log_condition(r_prior, kind, all_transforms >= 0, all_transforms, sample=True)
    prior_odds = problem.prior.log_odds(state, k, tile)
    joint = guess + prior + (prior_odds - prior_odds.max())[:, None]
    joint = jnp.where(tile.row_mask[:, None], joint, -jnp.inf)
    best = joint.max()
    weights = jnp.exp(joint - best)
    by_row = weights.sum(1)
    row, weight = (a[0] for a in pick_among_many(u[2:3], by_row[None]))
    transform = pick_among_many(u[3:4], weights[row][None])[0][0]
    odds = prior_odds.max() + math.log(tiles)
    born = u[4] < jax.nn.sigmoid(odds + best + jnp.log(weight))

    def weigh(alive: Array, row: Array, transform: Array) -> tuple[Pairs, Array]:
        row_gains = tuple(gain if len(gain) == 1 else gain[row][None] for gain in gains)
        sums = sums_of(problem, row_gains, alive[None], transform[None])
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
    from_prior = r_prior.draw(kind, u[1], u[5])
    new_r = jnp.where(new_z, transform, jnp.where(z[k], from_prior, r[k]))
    accept = is_here & (counts[k] <= 1) & (jnp.log(u[6]) < errors[1] - errors[0])
    old = state.features[k], state.z[k], state.r[k]
    new = feature, tile.into(old[1], new_z), tile.into(old[2], new_r)
    feature, has, transforms = choose(accept, new, old)
    state = state._replace(
        features=state.features.at[k].set(from_owner(is_here, feature)),
        z=state.z.at[k].set(has),
        r=state.r.at[k].set(transforms),
    )
    return state, Info(from_owner(is_here, accept))


def _guess(problem: Problem, params: Params, gains: Pairs) -> Array:
    """(rows, transforms): roughly the log evidence for a feature that one row alone has.

    ``gains`` are the likelihood's gains at the rows' activation without the feature.

    Taking pixels one by one is exact unless several read one feature pixel, as when it has
    grown. The acceptance corrects that. Poses that never move are few enough to weigh exactly.
    """
    likelihood = problem.likelihood
    placement = problem.placement
    if placement.r_prior.n_positions > 1 or placement.n_transforms == 1:
        ones = jnp.ones(placement.feature_size, jnp.float32)
        return placement.correlate(likelihood.evidence(params, gains), ones)

    def weigh(row_gains: Pairs, r: Array) -> Array:
        sums = sums_of(problem, tuple(gain[None] for gain in row_gains), jnp.ones(1, bool), r[None])
        return likelihood.evidence(params, sums).sum()

    by_row = jax.vmap(weigh, (0, None))
    full_gains = tuple(jnp.broadcast_arrays(*gains))
    return jax.lax.map(lambda r: by_row(full_gains, r), jnp.arange(placement.n_transforms)).T


BIRTH_OR_DEATH = Move("birth_or_death", birth_or_death)
