"""The scan of events in a whitened signal."""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.cells import Cells
from ibpzoo.inference.occurrences.lists import activation_of
from ibpzoo.inference.occurrences.passes import redrawn
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.inference.occurrences.values import with_statistics
from ibpzoo.inference.recordings.places import WhitenedPlaces
from ibpzoo.inference.recordings.values import redrawn_values
from ibpzoo.inference.runtime.devices import sum_over_devices


def scan_events(key: Key, problem: Problem, state: State, _: Plan) -> tuple[State, Array]:
    """Redraw the events, the values of the features in use, and the offset.

    The plan that is passed is ignored. The signal is cut into blocks once, which reaches about half
    of its events. That takes half a sweep's time, and the features need the rest more.

    Returns:
        The new state, and zeros in place of the features' Occam factors, which only a search needs.
    """
    places = cast(WhitenedPlaces, problem.placement)
    plan_key, rows_key, values_key, offset_key = split(key, 4)
    visited = problem.data.n * expected(problem, state) > uniform(plan_key)
    state = redrawn(rows_key, problem, state, plan_of(visited), cuts=1)
    used = plan_of(state.counts > 0)

    def refit(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, activation = carry
        k = used.order[i]
        values, activation = redrawn_values(fold_in(values_key, k), problem, state, k, activation)
        values = choose(i < used.length, values, state.features[k])
        return state._replace(features=state.features.at[k].set(values)), activation

    start = state, activation_of(places, state)
    state, activation = lax.fori_loop(0, max_over_chains(used.length), refit, start)
    if problem.likelihood.has_offset:
        activation -= places.levels(state.offset)
        gains = Cells.whole(problem).gains(problem, state.params, activation)
        linear, quadratic = (gain.reshape(-1, places.channels).sum(0) for gain in gains)
        passed = places.filters.sum(1)  # how much of a constant the filter lets through
        sums = sum_over_devices((linear * passed, quadratic * passed**2))
        likelihood = cast(OffsetLikelihood, problem.likelihood)
        state = state._replace(offset=likelihood.draw_offset(offset_key, state.params, sums))
        activation += places.levels(state.offset)
    return with_statistics(problem, state, activation), jnp.zeros(state.size, jnp.float32)
