"""For the search: the sticks, rate, types and spreads that best suit some occurrences."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences.lists import places_of, totals_of
from ibpzoo.inference.occurrences.rates import Rate, type_weights
from ibpzoo.inference.occurrences.spreads import with_best_spreads

STRAY_POSE = -12.0
"""In the search, the log probability of a pose that a feature's type lacks.

It is finite so that a feature's type can change.
"""


NEW_RATE = 0.05
"""The search takes a new feature to be in this share of the rows, or to cover as much."""


def lenient(problem: Problem) -> Problem:
    """The problem with every pose possible under every type, so that a search can change types."""
    places = places_of(problem)
    r_prior = places.r_prior._replace(poses=jnp.maximum(places.r_prior.poses, STRAY_POSE))
    return problem._replace(placement=dataclasses.replace(places, r_prior=r_prior))  # type: ignore[arg-type]


def estimated(problem: Problem, state: State) -> State:
    """The state with point estimates of its sticks, rate, types and spreads, for the search.

    All are estimated from the state's occurrences.
    """
    places = places_of(problem)
    count = totals_of(state).sum(1)
    if places.repeats:
        tries = problem.data.n * places.positions.max()
        rates = jnp.where(count > 0, count / tries, NEW_RATE / places.area)
        rate = jnp.maximum(1.5 * rates.max(), 0.2 / places.area)
        state = state.having(Rate(rate))
        sticks = rates / rate
    else:
        sticks = jnp.where(count > 0, count / (problem.data.n + 1), NEW_RATE)
    state = state._replace(log_sticks=jnp.log(sticks).clip(max=-1e-7))
    if places.r_prior.n_types > 1:
        best = type_weights(problem, state).argmax(1).astype(jnp.int32)
        state = state._replace(types=jnp.where(count > 0, best, state.types))
    return with_best_spreads(problem, state) if problem.rows.amplitudes else state
