"""Rows that each hold a short list of occurrences, so that no array is over every position."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.kernels.assignments import with_more_features
from ibpzoo.inference.occurrences.amplitudes import USUAL_SPREAD
from ibpzoo.inference.occurrences.compositing import on_screen
from ibpzoo.inference.occurrences.estimates import estimated, lenient
from ibpzoo.inference.occurrences.lists import (
    Occurrences,
    Totals,
    activation_of,
    by_feature,
    holding,
    places_of,
    totals_of,
)
from ibpzoo.inference.occurrences.passes import log_amplitudes
from ibpzoo.inference.occurrences.rates import Rate, log_lists
from ibpzoo.inference.occurrences.spreads import Spreads
from ibpzoo.inference.occurrences.values import with_offset, with_statistics


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class OccurrenceLists:
    """The ``RowModel`` in which each row holds a list of ``Occurrences`` of the features.

    ``RowModel`` describes the methods.

    Attributes:
        amplitudes: the prior of an occurrence's strength, or None if that is always 1.
    """

    amplitudes: Amplitudes | None

    def empty(self, problem: Problem, size: int) -> State:
        state = blank(problem, size)
        estimate = problem.likelihood.estimate
        activation = activation_of(places_of(problem), state)
        used = jnp.zeros(size, bool)
        statistics = with_statistics(problem, state, activation).statistics
        state = state._replace(params=estimate(statistics, state.features, used))
        state = with_offset(None, problem, state, activation)
        return state._replace(params=estimate(state.statistics, state.features, used))

    def settled(self, problem: Problem, state: State, size: int) -> State:
        places = places_of(problem)
        lists = Occurrences.of(state)
        more_slots = places.slots(size) - len(lists.r)
        lists = lists.map(lambda array: jnp.pad(array, [(0, more_slots), (0, 0)]))
        state = holding(places, with_more_features(state, size - state.size), lists)
        state = estimated(lenient(problem), state)

        lists = Occurrences.of(state)
        log_poses = jnp.asarray(places.r_prior.poses)[state.types]
        is_possible = log_poses[lists.owners - 1, lists.r // places.per_pose] > -jnp.inf
        state = holding(places, state, lists.only(is_possible))

        used = state.counts > 0
        most = jnp.float32(problem.data.n)  # how many occurrences a stick of 1 would give
        if places.repeats:
            most = most * places.positions.max() * state.of(Rate).rate
        alpha = problem.prior.alpha.permitted((used.sum() + 1) / (jnp.log(most + 1) + 1))
        unused_sticks = -jnp.log(most + 1) - jnp.cumsum(~used) / alpha
        state = state._replace(
            alpha=alpha,
            log_sticks=jnp.where(used, state.log_sticks, unused_sticks),
            params=problem.likelihood.permitted(state.params),
        )
        return with_statistics(problem, state, activation_of(places, state))

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        return activation_of(places_of(problem), state, Occurrences.of(state).map(tile.of))

    def loads(self, state: State) -> Array:
        lists = Occurrences.of(state)
        if lists.amplitudes is None:
            return state.z.astype(jnp.float32)
        rows = state.z.shape[1]
        sums = jnp.zeros((state.size + 1, rows), jnp.float32).at[lists.owners, jnp.arange(rows)]
        return (sums.add(lists.amplitudes) / sums.add(1).clip(1))[1:]

    def log_prob(self, problem: Problem, state: State) -> float:
        return 0.0

    def worth(self, problem: Problem, state: State, costs: Array | float) -> Array:
        problem = lenient(problem)
        state = estimated(problem, state)
        worth = log_lists(problem, state) - jnp.log(totals_of(state).sum(1).clip(1)) / 2
        worth += by_feature(state, log_amplitudes(problem, state, Occurrences.of(state)))
        return worth - costs

    def standardised(self, problem: Problem, state: State) -> State:
        places = places_of(problem)
        if not any(places.overhang):
            return state
        return holding(places, state, on_screen(places, state.features, Occurrences.of(state)))

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        """The rows' lists as dense arrays to record in a draw, with features first and rows last.

        The keys are ``r``, and ``depths`` and ``amplitudes`` if the model has them. Without
        repeats, ``r`` is each feature's transformation in each row. With repeats, each array also
        has an axis over every place, and ``r`` is 1 at the places where the feature occurs.
        """
        places = places_of(problem)
        lists = Occurrences.of(state)
        rows = jnp.arange(lists.r.shape[1])
        index: tuple[Array, ...]
        shape: tuple[int, ...]
        if places.repeats:
            index = lists.owners, lists.r, rows
            shape = state.size + 1, places.n_transforms, len(rows)
            arrays = {"r": jnp.zeros(shape, jnp.int8).at[index].set(1)}
        else:
            index = lists.owners, rows
            shape = state.size + 1, len(rows)
            arrays = {"r": jnp.zeros(shape, jnp.int32).at[index].set(lists.r)}
        if lists.depths is not None:
            arrays["depths"] = jnp.full(shape, 0.5, jnp.float32).at[index].set(lists.depths)
        if lists.amplitudes is not None:
            arrays["amplitudes"] = jnp.ones(shape, jnp.float32).at[index].set(lists.amplitudes)
        return {name: array[1:] for name, array in arrays.items()}  # 0 is the empty slots'


def blank(problem: Problem, size: int) -> State:
    """A state with room for ``size`` features, no occurrences, and as yet no hyperparameters."""
    places = places_of(problem)
    rows = problem.data.padded
    slots = jnp.zeros((places.slots(size), rows), jnp.int32)
    amplitudes = slots.astype(jnp.float32) if problem.rows.amplitudes else None
    depths = slots.astype(jnp.float32) if places.opaque else None
    variables = [
        Occurrences(slots, slots, amplitudes, depths),
        Totals(jnp.zeros((size, len(places.reads)), jnp.float32)),
        *problem.initial_parts(size),
    ]
    if places.repeats:
        variables.append(Rate(jnp.float32(1 / places.area)))
    if problem.rows.amplitudes:
        variables.append(Spreads(jnp.full(size, USUAL_SPREAD, jnp.float32)))
    offset_size = places.channels * (1 if places.shares_offset else places.pixels)
    return State(
        alpha=problem.prior.alpha.permitted(jnp.float32(1)),
        log_sticks=jnp.full(size, -1, jnp.float32),
        features=jnp.zeros((size, places.feature_size), jnp.float32),
        offset=jnp.zeros(offset_size, jnp.float32),
        z=jnp.zeros((size, rows), bool),
        r=jnp.zeros((size, 1), jnp.int8),
        params={},
        statistics=jnp.zeros(0, jnp.float32),
        types=jnp.zeros(size, jnp.int32),
        parts=by_class(*variables),
    )
