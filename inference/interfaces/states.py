"""Making and resizing states, and working out their activations and statistics, for any model."""

from __future__ import annotations

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import each_chain
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled


def empty_state(problem: Problem, size: int) -> State:
    """A state with room for ``size`` features, of which no row has any."""
    return problem.rows.empty(problem, size)


@compiled("size")
def resized(problem: Problem, states: State, size: int) -> State:
    """Every chain's state with room for ``size`` features, fit to start exact sweeps from."""
    return each_chain(lambda state: problem.rows.settled(problem, state, size), states)


def activation_in(problem: Problem, state: State, tile: Tile) -> Array:
    """(rows, pixels): the offset plus the placed features of a tile's rows."""
    return problem.rows.activation(problem, state, tile)


def statistics_of(problem: Problem, state: State) -> Array:
    """The likelihood's sums over all rows, worked out afresh from the rest of the state."""
    return statistics_under(
        problem, state.z, state.features, lambda tile: activation_in(problem, state, tile)
    )


def statistics_under(
    problem: Problem, z: Array, features: Array, activation: Callable[[Tile], Array]
) -> Array:
    """The likelihood's sums over all rows, given Z, the features and each tile's activation."""
    data = problem.data
    if data.ones is not None:
        return data.ones.statistics(z, features, jnp.float32(data.n) * data.width.of(data.pixels))

    def of_tile(tile: Tile) -> Array:
        mean = tile.with_baseline(activation(tile))
        return problem.likelihood.statistics(tile.x, tile.observed, mean, len(z))

    return data.sum(of_tile)


def plan_for(key: Key, problem: Problem, state: State) -> Plan:
    """Draw the plan of a scan, which visits each feature with probability min(1, Nπ).

    N is the number of rows and π the feature's stick. That is valid as a scan changes no stick.
    Cost then follows the features in use, and not the truncation.
    """
    visited = state.log_sticks > jnp.log(uniform(key) / problem.data.n)
    return Plan(order=jnp.argsort(~visited), length=visited.sum())
