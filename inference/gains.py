"""What a feature is worth to some rows, given the rest of their activation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .chances import Chances
from .parts import Pairs, Params
from .randomness import pick, pick_among_many
from .rows import Tile
from .state import Problem, State

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def activation_of(problem: Problem, state: State, z: Array, r: Array) -> Array:
    """The activation of rows with these assignments."""
    return state.offset + problem.placement.paint(state.features, z, r)


def gains_of(problem: Problem, params: Params, tile: Tile, activation: Array) -> Pairs:
    """The likelihood's gains, 0 in gaps and padded columns. One that all rows share is one row."""
    gains = problem.likelihood.gains(params, tile.x, activation)
    if problem.data.gaps:
        return tuple(jnp.where(tile.seen, gain, 0) for gain in gains)
    rows = (g if g.ndim == 2 else jnp.broadcast_to(g, (1, tile.x.shape[1])) for g in gains)
    return tuple(map(problem.data.width.only, rows))


def scores_of(problem: Problem, gains: Pairs, feature: Array) -> Float[Array, "rows transforms"]:
    """The change in log-likelihood from placing a feature in each row in each way."""
    pairs = zip(gains, problem.likelihood.basis(feature), strict=True)
    first, *rest = (problem.placement.correlate(gain, values) for gain, values in pairs)
    return sum(rest, first)


def sums_of(problem: Problem, gains: Pairs, z: Array, r: Array) -> Pairs:
    """The gains summed back onto a feature's pixels."""
    return tuple(problem.placement.gather(gain, z, r) for gain in gains)


class Choice(NamedTuple):
    """Who has a feature and how, under each type that it may have."""

    z: Bool[Array, "types rows"]
    r: Int[Array, "types rows"]
    odds: Float[Array, "types rows"]
    """The log odds from which ``z`` was drawn."""


def uniforms_needed(chances: Chances) -> int:
    """How many uniforms ``assign`` takes for each row."""
    return 1 + (chances.n_positions > 1) + (chances.n_poses > 1)


def assign(
    u: Float[Array, "uniforms rows"] | None,
    chances: Chances,
    prior_odds: Array,
    scores: Float[Array, "rows transforms"],
    held: Bool[Array, " rows"] | None = None,
) -> Choice:
    """Draw who has a feature, with the transformation summed out, and then draw that.

    These are the transformed IBP paper's Equations 3 and 4. With no uniforms, take the likeliest
    pair instead. Each pose's position is settled first, as the types share that work. With
    ``held``, who has it is given.
    """
    rows, poses, positions = len(scores), chances.n_poses, chances.n_positions
    grid = (scores.reshape(rows, poses, positions) + chances.positions).reshape(-1, positions)
    by_pose, where = grid.max(-1), jnp.zeros(len(grid), jnp.int32)
    if u is None:
        where = best_transform(grid)
    elif positions > 1:
        where, weight = pick_among_many(jnp.repeat(u[0], poses), jnp.exp(grid - by_pose[:, None]))
        by_pose += jnp.log(weight)
    joint = by_pose.reshape(rows, poses) + chances.poses[:, None]
    best, pose = joint.max(-1), best_transform(joint)
    if u is not None and poses > 1:
        weights = jnp.exp(joint - best[..., None])
        best, pose = best + jnp.log(weights.sum(-1)), pick(u[-1], weights)
    odds, r = prior_odds + best, pose * positions + where[jnp.arange(rows) * poses + pose]
    if u is None:
        return Choice(odds > 0, r, odds)
    z = u[int(positions > 1)] < jax.nn.sigmoid(odds)
    z = z if held is None else jnp.broadcast_to(held, z.shape)
    if poses * positions > 1:
        r = jnp.where(z, r, chances.draw(jnp.arange(chances.n_types)[:, None], u[-1], u[0]))
    return Choice(z, r, odds)


def best_transform(scores: Float[Array, "*rows transforms"]) -> Int[Array, "*rows"]:
    """``argmax``, as two plain maxima, which a CPU vectorizes."""
    options = jnp.arange(scores.shape[-1], dtype=jnp.float32)
    return jnp.where(scores == scores.max(-1, keepdims=True), options, 0).max(-1).astype(jnp.int32)
