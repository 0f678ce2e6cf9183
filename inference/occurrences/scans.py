"""The scan of a model whose rows hold lists of occurrences, and the one that its search uses."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.centring import recentred
from ibpzoo.inference.occurrences.estimates import estimated, lenient
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of, holding, places_of
from ibpzoo.inference.occurrences.passes import improved, redrawn
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.values import refitted, with_offset


def scan_occurrences(key: Key, problem: Problem, state: State, _: Plan) -> tuple[State, Array]:
    """Redraw the occurrences, the values of the features in use, and the offset.

    The plan that is passed is ignored. A feature's occurrences are redrawn with a probability equal
    to their expected number in all the rows, or 1 if that is more.

    Returns:
        The new state, and zeros in place of the features' Occam factors, which only a search needs.
    """
    plan_key, rows_key, values_key, offset_key = split(key, 4)
    visited = problem.data.n * expected(problem, state) > uniform(plan_key)
    state = redrawn(rows_key, problem, state, plan_of(visited))
    used = plan_of(state.counts > 0)

    def refit(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        (state, activation) = carry
        k = used.order[i]
        values, activation, _ = refitted(fold_in(values_key, k), problem, state, k, activation)
        values = choose(i < used.length, values, state.features[k])
        return state._replace(features=state.features.at[k].set(values)), activation

    start = state, activation_of(places_of(problem), state)
    state, activation = lax.fori_loop(0, max_over_chains(used.length), refit, start)
    return with_offset(offset_key, problem, state, activation), jnp.zeros(state.size, jnp.float32)


def scan_for_mode(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """The search's greedy scan, which improves the occurrences and the features' values.

    With ``plan.assign``, the planned features' occurrences move to their best places. With
    ``plan.refit``, each feature in use is centred in its frame and refitted, and the least useful
    is dropped if it does not pay for itself. Without a refit, blocks are also explained afresh.

    Returns:
        The new state, and each feature's Occam factor, or NaN if it was not refitted.
    """
    places = places_of(problem)
    state = problem.refitted(state)
    problem = lenient(problem.completed(state))
    state = estimated(problem, state)
    afresh = ~jnp.asarray(plan.refit)
    likelihood = problem.likelihood
    state = when(plan.assign, lambda: improved(key, problem, state, plan, afresh), state)
    used = plan_of((state.counts > 0) & ~afresh)

    def centre(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        return recentred(problem, carry[0], used.order[i], carry[1]), carry[1]

    if any(places.moves) and not places.wraps:
        state = lax.fori_loop(0, used.length, centre, (state, activation_of(places, state)))[0]
        state = holding(places, state, Occurrences.of(state))

    def refit(i: Array, carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        (state, activation, costs_and_evidence) = carry
        k = used.order[i]
        values, activation, sums = refitted(None, problem, state, k, activation)
        totals = (
            term(state.params, sums).sum()
            for term in (likelihood.feature_cost, likelihood.evidence)
        )
        state = state._replace(features=state.features.at[k].set(values))
        return state, activation, costs_and_evidence.at[:, k].set(jnp.stack([*totals]))

    start = state, activation_of(places, state), jnp.full((2, state.size), jnp.nan, jnp.float32)
    state, _, (costs, evidence) = lax.fori_loop(0, used.length, refit, start)
    # Two features may each be worthless only given the other, so just one goes at a time.
    worth = jnp.nan_to_num(evidence + problem.rows.worth(problem, state, 0.0))
    lists = Occurrences.of(state)
    worst = jnp.where(worth.min() < 0, worth.argmin() + 1, 0)
    state = holding(places, state, lists.only(lists.owners != worst))
    state = with_offset(None, problem, state, activation_of(places, state))
    return state._replace(features=state.features * (state.counts > 0)[:, None]), costs


def plan_of(chosen: Array) -> Plan:
    """A plan that visits the features in the mask ``chosen``, in the order of their indices."""
    return Plan(jnp.argsort(~chosen).astype(jnp.int32), chosen.sum())
