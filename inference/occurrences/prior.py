"""The prior over lists of occurrences, and the states that a chain with lists starts from."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.kernels.sticks import log_density
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.occurrences import amplitudes
from ibpzoo.inference.occurrences.amplitudes import LEAST_SPREAD, USUAL_SPREAD
from ibpzoo.inference.occurrences.lists import (
    Occurrences,
    activation_of,
    by_feature,
    holding,
    places_of,
)
from ibpzoo.inference.occurrences.passes import log_amplitudes
from ibpzoo.inference.occurrences.rates import log_lists, type_weights
from ibpzoo.inference.occurrences.spreads import with_best_spreads
from ibpzoo.inference.occurrences.values import with_offset, with_statistics

STRAY_POSE = -12.0
"""In the search, the log probability of a pose that a feature's type lacks. So types can change."""

NEW_RATE = 0.05
"""The search takes a new feature to be in this share of the rows, or to cover as much."""


class OccurrencePrior(NamedTuple):
    """An ``interfaces.state.ListPrior``."""

    alpha: Hyper
    temperature: Any = np.float32(1)
    """The model's, at which a chain starts."""

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of α, the sticks, the rate, the occurrences and their amplitudes."""
        places = places_of(problem)
        density = log_density(problem, state.alpha, state.log_sticks)
        density += log_lists(problem, state).sum()
        if state.rate is not None:
            density += math.log(places.area) - places.area * state.rate
        if (spreads := state.spreads) is not None:
            squares = by_feature(state, (jnp.abs(cast(Array, state.amplitudes)) - 1) ** 2)
            usual = amplitudes.log_peak(places.signed, spreads)
            density += (cast(Array, state.totals).sum(1) * usual - squares / spreads**2 / 2).sum()
            density += ((LEAST_SPREAD - spreads) / USUAL_SPREAD - math.log(USUAL_SPREAD)).sum()
        return density

    def empty(self, problem: Problem, size: int) -> State:
        state, likelihood = blank(problem, size), problem.likelihood
        nothing, unused = activation_of(places_of(problem), state), jnp.zeros(size, bool)
        statistics = with_statistics(problem, state, nothing).statistics
        state = state._replace(params=likelihood.estimate(statistics, state.features, unused))
        state = with_offset(None, problem, state, nothing)
        return state._replace(params=likelihood.estimate(state.statistics, state.features, unused))

    def settled(self, problem: Problem, state: State, size: int) -> State:
        places, more, n = places_of(problem), size - state.size, jnp.float32(problem.data.n)
        slots = places.slots(size) - len(state.r)
        every = Occurrences.of(state).map(lambda a: jnp.pad(a, [(0, slots), (0, 0)]))
        state = state._replace(
            features=jnp.pad(state.features, [(0, more), (0, 0)]),
            types=jnp.pad(state.types, (0, more)),
            log_sticks=jnp.pad(state.log_sticks, (0, more)),
        )
        state = estimated(lenient(problem), holding(places, state, every))
        every, poses = Occurrences.of(state), jnp.asarray(places.r_prior.poses)[state.types]
        possible = poses[every.owners - 1, every.r // places.pixels] > -jnp.inf
        state = holding(places, state, every.only(possible))
        used, most = state.counts > 0, n
        if state.rate is not None:
            most = n * places.positions.max() * state.rate
        alpha = self.alpha.permitted((used.sum() + 1) / (jnp.log(most + 1) + 1))
        below = -jnp.log(most + 1) - jnp.cumsum(~used) / alpha
        state = state._replace(
            alpha=alpha,
            log_sticks=jnp.where(used, state.log_sticks, below),
            params=problem.likelihood.permitted(state.params),
        )
        return with_statistics(problem, state, activation_of(places, state))

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        every = Occurrences.of(state).map(tile.of)
        return activation_of(places_of(problem), state, every)

    def usage(self, problem: Problem, state: State) -> Array:
        problem = lenient(problem)
        state = estimated(problem, state)
        worth = log_lists(problem, state) - jnp.log(cast(Array, state.totals).sum(1).clip(1)) / 2
        return worth + by_feature(state, log_amplitudes(problem, state, Occurrences.of(state)))

    def as_sites(self, problem: Problem, state: State) -> State:
        places, every = places_of(problem), Occurrences.of(state)
        rows = jnp.arange(every.r.shape[1])
        at = (every.owners, every.r, rows) if places.repeats else (every.owners, rows)
        shape = state.size + 1, *[places.n_transforms] * places.repeats, len(rows)
        r = jnp.zeros(shape, jnp.int8 if places.repeats else jnp.int32)
        state = state._replace(r=r.at[at].set(1 if places.repeats else every.r)[1:])
        if every.depths is not None:
            return state._replace(depths=jnp.full(shape, 0.5, "f4").at[at].set(every.depths)[1:])
        if every.amplitudes is None:
            return state
        return state._replace(amplitudes=jnp.ones(shape, "f4").at[at].set(every.amplitudes)[1:])


def blank(problem: Problem, size: int) -> State:
    """A state with no occurrences, and as yet with no hyperparameters."""
    places, rows, graded = places_of(problem), problem.data.padded, bool(problem.amplitudes)
    slots = jnp.zeros((places.slots(size), rows), jnp.int32)
    return State(
        alpha=problem.prior.alpha.permitted(jnp.float32(1)),
        log_sticks=jnp.full(size, -1, jnp.float32),
        features=jnp.zeros((size, places.feature_size), jnp.float32),
        offset=jnp.zeros(
            places.channels * (1 if places.shares_offset else places.pixels), jnp.float32
        ),
        z=jnp.zeros((size, rows), bool),
        r=slots,
        params={},
        statistics=jnp.zeros(0, jnp.float32),
        types=jnp.zeros(size, jnp.int32),
        amplitudes=slots.astype(jnp.float32) if graded else None,
        cell_weights=jnp.ones(problem.data.x.shape, jnp.float32) if problem.tails else None,
        owners=slots,
        depths=slots.astype(jnp.float32) if places.opaque else None,
        temperature=jnp.float32(cast(OccurrencePrior, problem.prior).temperature),
        totals=jnp.zeros((size, len(places.reads)), jnp.float32),
        rate=jnp.float32(1 / places.area) if places.repeats else None,
        spreads=jnp.full(size, USUAL_SPREAD, jnp.float32) if graded else None,
    )


def lenient(problem: Problem) -> Problem:
    """The problem with every pose possible under every type."""
    places = places_of(problem)
    r_prior = places.r_prior._replace(poses=jnp.maximum(places.r_prior.poses, STRAY_POSE))
    return problem._replace(placement=dataclasses.replace(places, r_prior=r_prior))  # type: ignore[arg-type]


def estimated(problem: Problem, state: State) -> State:
    """The sticks, the rate, the types and the spreads that suit the occurrences."""
    places, count = places_of(problem), cast(Array, state.totals).sum(1)
    if state.rate is None:
        shares = jnp.where(count > 0, count / (problem.data.n + 1), NEW_RATE)
    else:
        tries = problem.data.n * places.positions.max()
        rates = jnp.where(count > 0, count / tries, NEW_RATE / places.area)
        rate = jnp.maximum(1.5 * rates.max(), 0.2 / places.area)
        state, shares = state._replace(rate=rate), rates / rate
    state = state._replace(log_sticks=jnp.log(shares).clip(max=-1e-7))
    if places.r_prior.n_types > 1:
        best = type_weights(problem, state).argmax(1).astype(jnp.int32)
        state = state._replace(types=jnp.where(count > 0, best, state.types))
    return state if state.amplitudes is None else with_best_spreads(problem, state)
