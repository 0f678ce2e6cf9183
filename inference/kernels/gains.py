"""What a feature is worth to some rows, given the rest of their activation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.kernels.anchoring import Anchor
from ibpzoo.inference.numerics.randomness import pick, pick_among_many

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def activation_of(problem: Problem, state: State, z: Array, r: Array) -> Array:
    """(rows, pixels): the offset plus the placed features, for rows with these ``z`` and ``r``.

    Both are (features, rows): which features each row has, and under which transformations.
    """
    return state.offset + problem.placement.render(state.features, z, r)


def gains_of(problem: Problem, params: Params, tile: Tile, activation: Array) -> Pairs:
    """The likelihood's gains g at a tile's ``activation``, one (rows, pixels) array for each pair.

    Adding y to a cell's activation changes its log-likelihood by Σ g φ(y). The gains are 0 in
    missing values and padding. A gain that all the rows share has shape (1, pixels).
    """
    gains = problem.likelihood.gains(params, tile.x, tile.with_baseline(activation))
    if tile.weights is not None:
        return tuple(jnp.where(tile.observed, gain * tile.weights, 0) for gain in gains)
    if problem.data.missing:
        return tuple(jnp.where(tile.observed, gain, 0) for gain in gains)
    rows = (g if g.ndim == 2 else jnp.broadcast_to(g, (1, tile.x.shape[1])) for g in gains)
    return tuple(map(problem.data.width.only, rows))


def scores_of(problem: Problem, gains: Pairs, feature: Array) -> Float[Array, "rows transforms"]:
    """The change in log-likelihood from placing a feature in each row in each way.

    ``gains`` are the likelihood's gains at the rows' activation without the feature.
    """
    pairs = zip(gains, problem.likelihood.basis(feature), strict=True)
    first, *rest = (problem.placement.correlate(gain, values) for gain, values in pairs)
    return sum(rest, first)


def sums_of(problem: Problem, gains: Pairs, z: Array, r: Array) -> Pairs:
    """Each of the likelihood's gains, summed over rows onto the feature pixels that they read.

    ``z`` marks the rows that have the feature, and ``r`` gives each one's transformation.
    """
    return tuple(problem.placement.gather(gain, z, r) for gain in gains)


class Choice(NamedTuple):
    """Who has a feature and how, under each type that it may have."""

    z: Bool[Array, "types rows"]
    r: Int[Array, "types rows"]
    odds: Float[Array, "types rows"]
    """The log odds from which ``z`` was drawn."""


def uniforms_needed(r_prior: TransformPrior) -> int:
    """How many uniforms a row needs to draw whether it has a feature, its position and its pose."""
    return 1 + (r_prior.n_positions > 1) + (r_prior.n_poses > 1)


def assign(
    u: Float[Array, "uniforms rows"] | None,
    r_prior: TransformPrior,
    prior_odds: Array,
    scores: Float[Array, "rows transforms"],
    held: Bool[Array, " rows"] | None = None,
    anchor: Anchor | None = None,
) -> Choice:
    """Draw which rows have a feature, with the transformation summed out, and then draw that.

    These are Equations 3 and 4 of Austerweil and Griffiths (2010). The position is drawn first
    for each pose, as the types share that work.

    Args:
        u: uniforms, or None to take the likeliest choice in place of a draw.
        r_prior: the prior over the transformations.
        prior_odds: the log odds of having the feature, for all rows or for each.
        scores: the change in each row's log-likelihood under each transformation.
        held: which rows have the feature, if only the transformations are to be drawn.
        anchor: the auxiliary variables of an anchored model.

    Returns:
        Each row's z, r and log odds, under each type that the feature may have.
    """
    rows = len(scores)
    poses = r_prior.n_poses
    positions = r_prior.n_positions
    grid = (scores.reshape(rows, poses, positions) + r_prior.positions).reshape(-1, positions)
    by_pose = grid.max(-1)
    position = jnp.zeros(len(grid), jnp.int32)
    if u is None:
        position = best_transform(grid)
    elif positions > 1:
        position, weight = pick_among_many(
            jnp.repeat(u[0], poses), jnp.exp(grid - by_pose[:, None])
        )
        by_pose += jnp.log(weight)
    joint = by_pose.reshape(rows, poses) + r_prior.poses[:, None]
    if anchor is not None:
        joint += anchor.tilt[:, None]
        joint = jnp.where(anchor.row[:, None] & ~jnp.asarray(r_prior.identity), -jnp.inf, joint)
    best = joint.max(-1)
    pose = best_transform(joint)
    if u is not None and poses > 1:
        weights = jnp.exp(joint - best[..., None])
        best = best + jnp.log(weights.sum(-1))
        pose = pick(u[-1], weights)
    odds = prior_odds + best
    r = pose * positions + position[jnp.arange(rows) * poses + pose]
    z = odds > 0 if u is None else u[int(positions > 1)] < jax.nn.sigmoid(odds)
    z = z if anchor is None else z | anchor.row
    if u is None:
        return Choice(z, r, odds)
    z = z if held is None else jnp.broadcast_to(held, z.shape)
    if poses * positions > 1:
        r = jnp.where(z, r, r_prior.draw(jnp.arange(r_prior.n_types)[:, None], u[-1], u[0]))
    return Choice(z, r, odds)


def best_transform(scores: Float[Array, "*rows transforms"]) -> Int[Array, "*rows"]:
    """The index of the highest score along the last axis, and the last such index in a tie.

    It stands in for ``argmax`` as two plain maxima, which a CPU vectorizes.
    """
    options = jnp.arange(scores.shape[-1], dtype=jnp.float32)
    return jnp.where(scores == scores.max(-1, keepdims=True), options, 0).max(-1).astype(jnp.int32)
