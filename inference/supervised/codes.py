"""The moves that the supervised models share, and the linear-Gaussian one's scan.

The complement and the birth of one-row features do not see the triplets, so neither model has them.
``births.py`` has a birth that does.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move, Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import activation_of
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import linear_odds, scan_gram
from ibpzoo.inference.numerics.randomness import fold_in, normal, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import all_rows, device, own_key
from ibpzoo.inference.supervised import preferences
from ibpzoo.inference.supervised.preferences import BitWeights

MANY = 4096
"""With this many rows few bits ever change, so a sweep redraws only some of the bits."""

TURNS = 8
"""With ``MANY`` rows, a sweep redraws one in this many of the bits."""


def draw_weights(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the weight of each bit in the triplets' likelihood, if the weights are learned."""
    weights = preferences.draw_weights(key, *_triplets(problem, state))
    return state.having(BitWeights(weights)), Info()


def draw_codes(
    key: Key, problem: Problem, state: State, odds: Array, coupling: Array | None = None
) -> State:
    """Redraw Z under the triplets' likelihood, by Gibbs steps.

    Triplets tie together rows of different devices, so each device redraws all of Z.

    Args:
        odds: (features, rows), each bit's log odds without the triplets.
        coupling: (features, features). A row's log odds of bit k are lowered by
            ``coupling[k] @ z``. With None, its bits are independent but for the triplets.
    """
    (factor, weights, z) = _triplets(problem, state)
    visited = None
    if problem.data.span >= MANY:
        visited = (fold_in(key, 0).high % state.size).astype(jnp.int32), -(-state.size // TURNS)
    z = preferences.draw_rows(key, factor, weights, z, all_rows(odds), coupling, visited)
    return state._replace(z=lax.dynamic_slice_in_dim(z, device() * odds.shape[1], odds.shape[1], 1))


def scan_gaussian(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z under the triplets, and then the features and the offset as the plain IBP does.

    Every feature is refitted, whatever the ``plan``. It returns the new state, and the features'
    Occam factors.
    """
    fill_key, codes_key, refit_key = split(key, 3)
    data = problem.data
    precision = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)[0]
    x = data.x
    if data.observed is not None:
        # A draw for each missing value, used once, gives every row the same coupling.
        noise = normal(own_key(fill_key), x.shape) * lax.rsqrt(precision)
        x = jnp.where(data.observed, x, activation_of(problem, state, state.z, state.r) + noise)
    weighted, bias, coupling = linear_odds(problem, state, precision, data)
    state = draw_codes(codes_key, problem, state, weighted @ x.T + bias, coupling)
    refit_all = Plan(jnp.arange(state.size), jnp.int32(state.size), assign=False)
    return (scan_gram if data.observed is None else scan_features)(
        refit_key, problem, state, refit_all
    )


def _triplets(problem: Problem, state: State) -> tuple[preferences.Preferences, Array, Array]:
    """The triplets' factor, the bits' weights, and Z with the rows of every device."""
    return (
        problem.parts_of(preferences.Preferences)[0],
        state.of(BitWeights).weights,
        all_rows(state.z),
    )


BIT_WEIGHTS = Move("bit_weights", draw_weights, keeps_z=True)
