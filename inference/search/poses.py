"""The edit that redraws a feature in another pose, from which it can reach more of the data."""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ..gains import assign, scores_of, sums_of
from ..posed import Posed
from ..randomness import Key, pick, split, uniform
from ..state import Problem, State
from ..sticks import log_odds
from .edit import BOTH, Edit, Target, gains_at, sample_rows

CANDIDATES = 4
TWIN = 0.6
"""Another feature whose cosine with a candidate is above this may be the same shape."""


def _repose(key: Key, problem: Problem, state: State, target: Target) -> State:
    placement, likelihood = cast(Posed, problem.placement), problem.likelihood
    chances, params, k = placement.chances, state.params, target.column
    own_key, rows_key, choice_key = split(key, 3)
    u, poses = uniform(choice_key, (chances.n_poses + 1,)), jnp.arange(chances.n_poses)

    rows = sample_rows(own_key, problem, state.z[k], most=32)
    tile, gains = gains_at(problem, state, rows, k)
    r = problem.data.at(state.r[k], rows)
    old = placement.split(r[pick(u[-1], tile.real.astype(jnp.float32))])[0]

    def redraw(new: Array) -> tuple[Array, Array]:
        moved, close = placement.reposed(r, old, new)
        sums = sums_of(problem, gains, tile.real & close, moved)
        return likelihood.evidence(params, sums).sum(), likelihood.draw_feature(None, params, sums)

    evidence, features = lax.map(redraw, poses)
    # The first try takes the poses that best keep the feature's own rows, and later ones any.
    promise = jnp.where(target.tries > 0, u[:-1], evidence + u[:-1])
    picked = jnp.argsort(jnp.where(placement.redundant[old], jnp.inf, -promise))[:CANDIDATES]
    features = features[picked]

    # The poses that the feature could not reach may have been given to a copy of it.
    norms = (features**2).sum(1)[:, None] * (state.features**2).sum(1)
    cosine = (placement.overlap(features, state.features)[0] * lax.rsqrt(norms + 1e-20)).max(0)
    columns = jnp.arange(state.size)
    cosine = jnp.where((state.counts > 0) & (columns != k), cosine, 0)
    twin = (columns == cosine.argmax()) & (cosine > TWIN) & (target.tries != 1)
    gone = (twin | (columns == k))[:, None]
    state = state._replace(z=state.z & ~gone, features=state.features * ~gone)
    tile, gains = gains_at(problem, state, sample_rows(rows_key, problem, problem.data.real), k)

    def worth(feature: Array) -> Array:
        scores = scores_of(problem, gains, feature)
        choice = assign(None, chances, log_odds(state.log_sticks[k]), scores)
        kind = (choice.odds.clip(0) * tile.real).sum(1).argmax()
        z, r = choice.z[kind] & tile.real, choice.r[kind]
        evidence = likelihood.evidence(params, sums_of(problem, gains, z, r)).sum()
        return evidence + chances.log_column(kind, z, r)

    best = features[lax.map(worth, features).argmax()]
    return state._replace(features=state.features.at[k].set(best))


REPOSE = Edit(_repose, (BOTH, BOTH), patience=3, on_column=True)
