"""Proposals for untransformed features of 0 and 1, which regroup the same covers of pixels.

A scan changes a feature given the others, and each of them then holds it where it is.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile, count
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.search.proposal import BOTH, Proposal, Target, log_rate


def _extract(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose making a new binary feature of a part that several features have in common.

    It picks a feature that overlaps others. Of the parts that it shares with another, the one that
    is copied most goes to ``target.vacant``, and is cut from the features that held it.
    """
    features = state.features * (state.counts > 0)[:, None]
    j = target.vacant
    overlaps = features @ features.T
    k = ((overlaps.sum(1) - jnp.diag(overlaps)) * uniform(key, (state.size,))).argmax()
    parts = (features * features[k]).at[k].set(0)
    sizes = parts.sum(1)
    holders = (parts @ features.T >= 0.9 * sizes[:, None]) & (sizes[:, None] > 0)
    best = (sizes * (holders.sum(1) - 1)).argmax()
    part = parts[best]
    holds_part = holders[best][:, None]
    new = (
        (features * (1 - holds_part * part)).at[j].set(part),
        state.z.at[j].set((state.z & holds_part).any(0)),
    )
    return _with(problem, state, *choose(state.counts[j] == 0, new, (features, state.z)))


def _merge(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose joining the two binary features whose rows are most nearly the same.

    The choice is partly random. The joined feature has the pixels and the rows of both.
    """

    def together(tile: Tile) -> Array:
        z = tile.of(state.z).astype(jnp.float32)
        return z @ z.T

    shared_rows = problem.data.sum(together)
    counts = state.counts
    alike = jnp.triu(shared_rows / (counts + counts[:, None] - shared_rows).clip(1), 1)
    k, j = jnp.divmod((alike * (3 + uniform(key, alike.shape))).argmax(), state.size)
    features = (
        state.features.at[j].set(0).at[k].set(jnp.maximum(*state.features[jnp.array([k, j])]))
    )
    return _with(problem, state, features, state.z.at[k].set(state.z[k] | state.z[j]))


def _with(problem: Problem, state: State, features: Array, z: Array) -> State:
    """The state with these binary features and this Z, and with sticks to match.

    No row keeps a feature that has no pixel left.
    """
    z &= features.any(1)[:, None]
    return state._replace(features=features, z=z, log_sticks=log_rate(count(z), problem.data.n))


EXTRACT = Proposal(_extract, (BOTH, BOTH), patience=2)
"""Makes a feature of a part that several features each have a copy of. With no offset, that is
what becomes of a part that every row has."""

MERGE = Proposal(_merge, (BOTH, BOTH), patience=2)
"""Joins two features that are in nearly the same rows.

Deleting one of two halves would hand its pixels to whichever features were refitted first.
"""
