"""The scan of a noisy-OR model with no transformations, from a few matrix products.

Given the features the rows are independent, and given Z so are the columns. Both are speculated.
"""

from __future__ import annotations

from typing import Any, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import BinaryLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import statistics_of
from ibpzoo.inference.kernels.speculative import draw_rows, speculate, turns_of
from ibpzoo.inference.numerics.randomness import logistic, split
from ibpzoo.inference.numerics.splitmix import Key


def scan_covers(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z and then the features of a noisy-OR model, from a few matrix products.

    Returns the new state, and each feature's Occam factor, which is NaN if it was not visited.
    """
    data = problem.data
    likelihood = cast(BinaryLikelihood, problem.likelihood)
    params = state.params
    features = state.features
    (rows_key, values_key) = split(key)

    def gains(x: Array, observed: Array, covers: Array) -> list[Array]:
        """Each cell's gain from a feature that ``covers`` counts, and from one that it does not."""
        return [
            jnp.where(observed, gain, 0) for gain in likelihood.last_and_next(params, x, covers)
        ]

    def to_rows(tile: Tile, z: Array) -> Array:
        last, another = gains(tile.x, tile.observed, z.T.astype(jnp.float32) @ features)
        return jnp.where(z, features @ last.T, features @ another.T)

    state = draw_rows(rows_key, problem, state, plan, to_rows)

    def to_columns(columns: Any, on: Array) -> Array:
        def sums(tile: Tile) -> Array:
            z = tile.of(state.z).astype(jnp.float32)
            observed = tile.observed if tile.observed.shape[1] == 1 else tile.observed[:, columns]
            last, another = gains(tile.x[:, columns], observed, z.T @ on.astype(jnp.float32))
            return jnp.where(on, z @ last, z @ another)

        return data.sum(sums)

    turns = turns_of(plan)
    used = (state.counts > 0)[:, None]
    visited = turns < state.size
    thresholds = logistic(None if plan.greedy else values_key, features.shape)
    thresholds = data.width.only(thresholds - likelihood.value_odds(params), jnp.inf)
    # No row has an unused feature, so a change to it need not be waited for.
    on = jnp.where(used | ~(visited[:, None] & plan.refit), features > 0, thresholds < 0)
    turns = jnp.where(plan.refit, turns, state.size)
    on, sums = speculate(on, thresholds, turns, to_columns, -(-data.pixels // 8), keeps_worth=True)
    costs = jnp.where(visited, likelihood.feature_cost(params, (sums,)).sum(1), jnp.nan)
    state = state._replace(features=on.astype(jnp.float32))
    return state._replace(statistics=statistics_of(problem, state)), costs
