"""What a feature is worth to some rows, given the rest of their activation."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from .parts import Pairs, Params
from .randomness import pick_among_many, uniform
from .rows import Tile
from .state import Problem, State

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def activation_of(problem: Problem, state: State, z: Array, r: Array) -> Array:
    """The activation of rows with these assignments."""
    return state.offset + problem.placement.paint(state.features, z, r)


def placed(problem: Problem, feature: Array, z: Array, r: Array) -> Array:
    """What one feature adds to the activation."""
    return jnp.where(z[:, None], problem.placement.place(feature, r), 0)


def gains_of(problem: Problem, params: Params, tile: Tile, activation: Array) -> Pairs:
    """The likelihood's gains, 0 in gaps. One that every row shares stays a single row."""
    gains = problem.likelihood.gains(params, tile.x, activation)
    if problem.data.seen is not None:
        return tuple(jnp.where(tile.seen, gain, 0) for gain in gains)
    return tuple(g if g.ndim == 2 else jnp.broadcast_to(g, (1, tile.x.shape[1])) for g in gains)


def scores_of(problem: Problem, gains: Pairs, feature: Array) -> Float[Array, "rows transforms"]:
    """The change in log-likelihood from placing a feature in each row in each way."""
    pairs = zip(gains, problem.likelihood.basis(feature), strict=True)
    first, *rest = (problem.placement.correlate(gain, values) for gain, values in pairs)
    return sum(rest, first)


def sums_of(problem: Problem, gains: Pairs, z: Array, r: Array) -> Pairs:
    """The gains summed back onto a feature's pixels."""
    return tuple(problem.placement.gather(gain, z, r) for gain in gains)


def assign(
    key: Array | None, prior_odds: Array, scores: Float[Array, "rows transforms"]
) -> tuple[Bool[Array, " rows"], Int[Array, " rows"]]:
    """Draw who has a feature, with the transformation summed out, and then draw that.

    These are the transformed IBP paper's Equations 3 and 4. With no key, take the likeliest
    pair instead.
    """
    rows, n_transforms = scores.shape
    best = scores.max(-1)
    odds = prior_odds + best - math.log(n_transforms)
    if key is None:
        return odds > 0, best_transform(scores)
    if n_transforms == 1:
        return uniform(key, (rows,)) < jax.nn.sigmoid(odds), jnp.zeros(rows, jnp.int32)
    u = uniform(key, (2, rows))
    r, weight = pick_among_many(u[0], jnp.exp(scores - best[:, None]))
    z = u[1] < jax.nn.sigmoid(odds + jnp.log(weight))
    from_prior = jnp.minimum((u[0] * n_transforms).astype(jnp.int32), n_transforms - 1)
    return z, jnp.where(z, r, from_prior)


def best_transform(scores: Float[Array, "rows transforms"]) -> Int[Array, " rows"]:
    """``argmax``, as two plain maxima, which a CPU vectorizes."""
    options = jnp.arange(scores.shape[-1], dtype=jnp.float32)
    return jnp.where(scores == scores.max(-1, keepdims=True), options, 0).max(-1).astype(jnp.int32)
