"""Proposals that mend the features already found."""

from __future__ import annotations

import jax.numpy as jnp

from ibpzoo.inference.data.rows import count
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.search.proposal import BOTH, REFIT, Proposal, Target, gains_at, sample_rows


def _keep(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose the state unchanged, so that only the scans that follow a proposal act on it."""
    return state


def _delete(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose the state without feature ``target.column``: no row has it, and its values are 0."""
    k = target.column
    return state._replace(z=state.z.at[k].set(False), features=state.features.at[k].set(0))


def _reframe(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose sliding the frame of feature ``target.column`` over what it cuts off.

    The feature's positions move to match, and its values are cleared for the next scan to refit.
    Features that often occur with it are taken out of its rows, as they may be patches.
    """
    placement = problem.placement
    k = target.column
    rows_key, move_key = split(key)
    # What the frame cuts off is often patched by other features, which keep it company.
    users = state.z[k]
    counts = state.counts
    excess = count(state.z & users) / counts[k].clip(1) - counts / problem.data.n
    companions = (excess > 0.25) & (jnp.arange(state.size) != k)
    state = state._replace(z=state.z & ~(companions[:, None] & users))
    rows = sample_rows(rows_key, problem, state.z[k])
    tile, gains = gains_at(problem, state, rows, k)
    r = problem.data.at(state.r[k], rows)
    move = placement.reframe(move_key, problem.likelihood, state.params, gains, tile.row_mask, r)
    return state._replace(
        r=state.r.at[k].set(placement.reframed(state.r[k], move)),
        features=state.features.at[k].set(0),
    )


RESCAN = Proposal(_keep, (BOTH,), patience=1, always_kept=True)
"""Lets every feature and the hyperparameters catch up with proposals that scanned only a few."""

DELETE = Proposal(_delete, (REFIT, BOTH, BOTH), patience=1, on_column=True)
"""Deletes a feature, and also serves as the merge.

The features are refitted first, so one that always lay beside the deleted feature takes over its
pixels.
"""

REFRAME = Proposal(_reframe, (REFIT, BOTH, BOTH), patience=2, on_column=True)
"""Slides a small frame over the part of a shape that it cuts off."""
