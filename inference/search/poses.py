"""The proposal that redraws a feature in another pose, from which it can reach more of the data."""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.kernels.gains import assign, scores_of, sums_of
from ibpzoo.inference.numerics.randomness import pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.search.proposal import BOTH, Proposal, Target, gains_at, sample_rows

CANDIDATES = 4
"""How many of a feature's redrawn poses are scored against a sample of all the rows."""

TWIN = 0.6
"""Another feature whose cosine with a candidate is above this may be the same shape."""


def _repose(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose redrawing feature ``target.column`` in another pose, to reach more of the data.

    The feature is refitted to its own rows in each pose, and the best of a few candidates is kept.
    Another feature that looks like a copy of it may be deleted. The next scan assigns the rows.
    """
    placement = cast(Posed, problem.placement)
    likelihood = problem.likelihood
    r_prior = placement.r_prior
    params = state.params
    k = target.column
    users_key, rows_key, choice_key = split(key, 3)
    u = uniform(choice_key, (r_prior.n_poses + 1,))
    poses = jnp.arange(r_prior.n_poses)

    rows = sample_rows(users_key, problem, state.z[k], most=32)
    tile, gains = gains_at(problem, state, rows, k)
    r = problem.data.at(state.r[k], rows)
    old = placement.split(r[pick(u[-1], tile.row_mask.astype(jnp.float32))])[0]

    def redraw(new: Array) -> tuple[Array, Array]:
        moved, close = placement.reposed(r, old, new)
        sums = sums_of(problem, gains, tile.row_mask & close, moved)
        prior = log_condition(r_prior, state.types[k], tile.row_mask, moved, sample=True)
        evidence = likelihood.evidence(params, sums).sum() + prior
        return evidence, likelihood.draw_feature(None, params, sums)

    evidence, features = lax.map(redraw, poses)
    # The first try takes the poses that best keep the feature's own rows, and later ones any.
    promise = jnp.where(target.tries > 0, u[:-1], evidence + u[:-1])
    useless = placement.redundant[old] | (evidence == -jnp.inf)
    picked = jnp.argsort(jnp.where(useless, jnp.inf, -promise))[:CANDIDATES]
    features = features[picked]

    # The poses that the feature could not reach may have been given to a copy of it.
    norms = (features**2).sum(1)[:, None] * (state.features**2).sum(1)
    cosine = (placement.overlap(features, state.features)[0] * lax.rsqrt(norms + 1e-20)).max(0)
    columns = jnp.arange(state.size)
    cosine = jnp.where((state.counts > 0) & (columns != k), cosine, 0)
    twin = (columns == cosine.argmax()) & (cosine > TWIN) & (target.tries != 1)
    gone = (twin | (columns == k))[:, None]
    state = state._replace(z=state.z & ~gone, features=state.features * ~gone)
    tile, gains = gains_at(problem, state, sample_rows(rows_key, problem, problem.data.row_mask), k)

    def worth(feature: Array) -> Array:
        scores = scores_of(problem, gains, feature)
        choice = assign(None, r_prior, problem.prior.log_odds(state, k, tile), scores)
        feature_type = (choice.odds.clip(0) * tile.row_mask).sum(1).argmax()
        z = choice.z[feature_type] & tile.row_mask
        r = choice.r[feature_type]
        evidence = likelihood.evidence(params, sums_of(problem, gains, z, r)).sum()
        return evidence + r_prior.log_poses(feature_type, z, r)

    best = features[lax.map(worth, features).argmax()]
    return state._replace(features=state.features.at[k].set(best))


REPOSE = Proposal(_repose, (BOTH, BOTH), patience=3, on_column=True)
