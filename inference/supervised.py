"""The moves that the supervised models share, and the linear-Gaussian one's scan.

The complement and the birth of one-row features do not see the triplets, so neither model has them.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from . import preferences
from .columns import scan_columns
from .gains import activation_of
from .gram import row_odds, scan_gram
from .parts import QuadraticLikelihood
from .randomness import Key, normal, split
from .state import Plan, Problem, State


def draw_weights(key: Key, problem: Problem, state: State) -> State:
    """Redraw the bits' weights."""
    assert problem.preferences is not None
    assert state.weights is not None
    weights = preferences.draw_weights(key, problem.preferences, state.weights, state.z)
    return state._replace(weights=weights)


def draw_codes(
    key: Key, problem: Problem, state: State, odds: Array, coupling: Array | None = None
) -> State:
    """Redraw Z, given its log odds but for the triplets."""
    assert problem.preferences is not None
    assert state.weights is not None
    z = preferences.draw_rows(key, problem.preferences, state.weights, state.z, odds, coupling)
    return state._replace(z=z)


def scan_gaussian(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z under the triplets, and then the features and the offset as the plain IBP does."""
    fill_key, codes_key, refit_key = split(key, 3)
    data = problem.data
    precision = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)[0]
    x = data.x
    if data.seen is not None:  # a draw for each gap, used once, gives every row the same coupling
        noise = normal(fill_key, x.shape) * lax.rsqrt(precision)
        x = jnp.where(data.seen, x, activation_of(problem, state, state.z, state.r) + noise)
    weighted, bias, coupling = row_odds(state, precision)
    state = draw_codes(codes_key, problem, state, weighted @ x.T + bias[:, None], coupling)
    every = Plan(jnp.arange(state.size), jnp.int32(state.size), assign=False)
    return (scan_gram if data.seen is None else scan_columns)(refit_key, problem, state, every)
