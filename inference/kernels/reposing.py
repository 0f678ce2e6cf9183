"""Changing which pose of a shape is the feature itself.

Shapes seen at 0°, 15° and 30° are also a feature at -15°, turned by 15°, 30° and 45°. No path
of single changes joins the two descriptions, and they predict different new poses.
"""

from __future__ import annotations

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import Pairs
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.kernels.gains import activation_of, gains_of, sums_of
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices


def repose(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Propose new poses for all the rows of one feature, with its values and type integrated out.

    One of its rows is given a pose at random, and the others follow. Giving that row its old
    pose must bring them all back, or the move is refused. So the proposal is symmetric.
    """
    placement = cast(Posed, problem.placement)
    likelihood = problem.likelihood
    r_prior = placement.r_prior
    counts = state.counts
    choice_key, feature_key, prior_key = split(key, 3)
    u = uniform(choice_key, (5,))
    k = pick(u[0], (counts > 0).astype(jnp.float32))
    z = state.z[k]
    r = state.r[k]
    row = problem.data.ranked(z, (u[1] * counts[k]).astype(jnp.int32))
    old_pose = placement.split(problem.data.at(r, row))[0]
    new_pose = pick(u[2], jnp.ones(r_prior.n_poses))
    moved = placement.reposed(r, old_pose, new_pose)[0]
    lost = sum_over_devices((z & (placement.reposed(moved, new_pose, old_pose)[0] != r)).sum())
    both = jnp.stack([r, moved])
    kinds = jnp.arange(r_prior.n_types)
    by_type = r_prior.types + sum_over_devices(r_prior.log_poses(kinds, z, both[:, None]))
    by_type += log_condition(r_prior, kinds, z, both[:, None])
    prior = jax.nn.logsumexp(by_type, 1)
    possible = (
        (counts[k] > 0)
        & (lost == 0)
        & ~placement.redundant[old_pose, new_pose]
        & (prior[1] > -jnp.inf)
    )

    def tile_sums(tile: Tile) -> Pairs:
        others = tile.of(state.z) & (jnp.arange(state.size) != k)[:, None]
        activation = activation_of(problem, state, others, tile.of(state.r))
        gains = gains_of(problem, state.params, tile, activation)
        return jax.vmap(lambda transforms: sums_of(problem, gains, tile.of(z), transforms))(
            tile.of(both)
        )

    def offer() -> tuple[Array, Array, Array, Array]:
        sums = problem.data.sum(tile_sums)
        evidence = likelihood.evidence(state.params, sums)
        change = (evidence[1] - evidence[0]).sum() + prior[1] - prior[0]
        kind = pick(u[3], jnp.exp(by_type[1] - prior[1]))
        feature = likelihood.draw_feature(feature_key, state.params, tuple(s[1] for s in sums))
        from_prior = r_prior.draw(kind, *uniform(own_key(prior_key), (2, len(r))))
        proposal = feature, jnp.where(z, moved, from_prior).astype(r.dtype), kind, jnp.bool_(True)
        return choose(possible & (jnp.log(u[4]) < change), proposal, stay)

    stay = state.features[k], r, state.types[k], jnp.bool_(False)
    feature, transforms, kind, accepted = when(max_over_chains(possible), offer, stay)
    state = state._replace(
        features=state.features.at[k].set(feature),
        r=state.r.at[k].set(transforms),
        types=state.types.at[k].set(kind),
    )
    return state, Info(accepted)


CHANGE_OF_POSE = Move("change_of_pose", repose, keeps_z=True)
