"""New opaque features for the search, each cut out of one image."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.scores import Pixels, Scene, cells_of
from ibpzoo.inference.occurrences.centring import offsets_of
from ibpzoo.inference.occurrences.compositing import BACK
from ibpzoo.inference.occurrences.lists import places_of
from ibpzoo.inference.runtime.devices import device, from_owner, own_key

AT_ONCE = 16
"""The most new features that are cut out of the images at once."""

SEEDS = 64
"""How many unexplained pixels are drawn, each as the seed of a patch that may become a feature."""


def born(
    key: Key, problem: Problem, state: State, scene: Scene, odd: Array, alone: Array
) -> tuple[State, Array]:
    """Fill some vacant features with patches cut out of the images, around unexplained pixels.

    Args:
        scene: all the rows, as the state explains them.
        odd: (rows, pixels), a mask of the unexplained pixels. Each patch is connected to one.
        alone: whether a patch must touch no edge and nothing that is explained, and so be likely to
            be a whole object. Otherwise half are cut down to a disc, which is likely to lie within
            one.

    Returns:
        The state with the new features' values and types, and a mask of which features those are.
        They have no occurrences yet.
    """
    places = places_of(problem)
    r_prior = problem.placement.r_prior
    seed_key, pose_key = split(key)
    u = uniform(own_key(seed_key), (2, SEEDS))
    running = jnp.cumsum(odd.ravel(), dtype=jnp.int32)
    flat_indices = jnp.searchsorted(running, (u[0] * running[-1]).astype(jnp.int32), side="right")
    rows, *seed = jnp.unravel_index(flat_indices.clip(max=odd.size - 1), (len(odd), *places.item))
    box = np.array(places.box)
    seeds = jnp.stack(seed, -1).astype(jnp.int32)
    steps = (np.indices(2 * box + 1).reshape(2, -1).T - box).astype(np.int32)
    around = places.pixel(seeds[:, :1] + steps[:, 0], seeds[:, 1:] + steps[:, 1])

    pixels = Pixels.at(problem, rows, around)
    noise = state.params["noise"]
    background = state.offset.at[cells_of(places, around)].get(mode="clip")
    depth, costs = (
        a.at[rows[:, None], around].get(mode="clip") for a in (scene.depth, scene.costs)
    )
    notable = places.channels / 2 + 1.2 + 1.1 * places.channels**0.5  # noise is so in 1 pixel of 50
    differs = pixels.costs(noise, background) > notable
    radius = jnp.where(u[1] < 0.5, max(places.frame) * (0.2 + u[1] / 2), np.inf)[:, None]
    near = (costs > notable) & (np.hypot(*steps.T) <= radius)
    patch, grown = _connected(differs & (alone | near), box)

    low, high = (
        extreme(jnp.where(patch[..., None], steps, 0), 1) for extreme in (jnp.min, jnp.max)
    )
    touches = (patch & (depth < BACK)) | (grown & (around == places.pixels))
    whole = ~touches.any(1) & (high - low < box).all(1)
    good = (running[-1] > 0) & (whole | ~alone)
    count = min(AT_ONCE, state.size)
    chosen = jnp.argsort(~good)[:count]
    pose_uniforms = uniform(pose_key, (2, count))

    kinds = pick(pose_uniforms[0], jnp.exp(r_prior.types))
    poses = pick(pose_uniforms[1], jnp.exp(jnp.asarray(r_prior.poses)[kinds]))
    limits = jnp.asarray(places.limits)[poses]
    centres = (seeds + (low + high + 1) // 2)[chosen].clip(limits[:, 0], limits[:, 1])
    points = (centres - seeds[chosen] + box)[:, None] + offsets_of(places, (0, 0))[poses]
    inside = ((points >= 0) & (points <= 2 * box)).all(-1)
    cut = chosen[:, None], inside * (points[..., 0] * (2 * box[1] + 1) + points[..., 1])
    masks = (inside & (patch & (pixels.seen > 0).all(1))[cut])[..., None]
    values = jnp.concatenate([pixels.x.swapaxes(1, 2)[cut] * masks, masks], -1).reshape(count, -1)

    on_this_device = jnp.arange(count) % len(problem.data.held) == device()
    values = from_owner((on_this_device & good[chosen])[:, None], values)
    vacant = jnp.argsort(state.counts > 0)[:count]
    filled = from_owner(on_this_device, good[chosen]) & (state.counts[vacant] == 0)
    into = jnp.where(filled, vacant, state.size)
    state = state._replace(
        features=state.features.at[into].set(values, mode="drop"),
        types=state.types.at[into].set(kinds, mode="drop"),
    )
    return state, jnp.zeros(state.size, bool).at[into].set(True, mode="drop")


def _connected(region: Array, reach: np.ndarray) -> tuple[Array, Array]:
    """Flood-fill each window's ``region`` from its middle pixel, with diagonal neighbours joined.

    ``region`` is (windows, pixels), and a window has the shape 2·reach + 1 before it is flattened.

    Returns:
        The part of the region that is joined to the middle, and that part with a border of one
        pixel. Both are flat masks.
    """
    region = region.reshape(-1, *(2 * reach + 1))

    def grown(patch: Array) -> Array:
        wide = jnp.pad(patch, [(0, 0), (1, 1), (1, 1)])
        wide = wide[:, 2:] | wide[:, 1:-1] | wide[:, :-2]
        return wide[..., 2:] | wide[..., 1:-1] | wide[..., :-2]

    seed = jnp.zeros_like(region).at[:, *reach].set(True)
    patch = lax.fori_loop(0, int(reach.sum()), lambda _, patch: grown(patch) & region, seed)
    return patch.reshape(len(patch), -1), grown(patch).reshape(len(patch), -1)
