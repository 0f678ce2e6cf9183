"""The exact sweep of a model that lies inside a larger one, whose factor depends on Z.

That factor tells columns apart by their place among the sticks. So the state is kept sorted here,
and the factor is asked before any change to Z or to that order. The complement is left out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .chains import choose, longest
from .factor import Factor, Terms, log_ratio, tilt_of, vet
from .gains import activation_of, assign, gains_of, scores_of, uniforms_needed
from .preferences import log_factor
from .randomness import Key, fold_in, split, uniform
from .reposing import repose
from .rows import Tile
from .singletons import birth_or_death
from .state import Plan, Problem, State
from .sticks import Ratio, draw_alpha, draw_in_order, log_odds
from .supervised import draw_weights
from .sweep import Move, Scan, draw_params, draw_unused, plan_for

UNSEEN = draw_params, draw_unused, repose, draw_weights
"""The moves of a plain sweep that change neither Z nor a stick."""


class Embedded(NamedTuple):
    """What a model's sweep is made of, inside a larger model."""

    offer: Callable[[Key, Problem, State, Array, Array], tuple[Array, Array]]
    """Draws z and r for a column, with a tilt added to each row's log odds."""
    ratio: Callable[[Problem, State], Ratio]
    refit: Scan
    """Redraws what it can with Z held, and brings the statistics up to date."""
    moves: tuple[Move, ...]
    """They change neither Z nor a stick."""
    births: bool = False
    sparse: bool = True
    """Whether a column with a tiny stick is hardly ever in use, and so may be passed over."""


def offer_column(
    key: Key, problem: Problem, state: State, k: Array, tilt: Array
) -> tuple[Array, Array]:
    """Draw who has feature k and how, given the others and the likelihood."""
    chances = problem.placement.chances.given(state.types[k])
    others, odds = state.z.at[k].set(False), log_odds(state.log_sticks[k]) + tilt

    def visit(tile: Tile, column: tuple[Array, Array]) -> tuple[Array, Array]:
        activation = activation_of(problem, state, tile.of(others), tile.of(state.r))
        gains = gains_of(problem, state.params, tile, activation)
        u = uniform(tile.key(key), (uniforms_needed(chances), len(tile.x)))
        z, r, _ = assign(u, chances, tile.of(odds), scores_of(problem, gains, state.features[k]))
        return tile.into(column[0], z[0] & tile.real), tile.into(column[1], r[0])

    return problem.data.fold(visit, (state.z[k], state.r[k]))


def sweep_under(
    key: Key, parts: Embedded, factor: Factor, problem: Problem, state: State, values: Any
) -> tuple[State, Any]:
    """Make every move once. The larger model's values come back with their columns."""
    keys = iter(split(key, len(parts.moves) + 8))
    for move in parts.moves:
        state = move(next(keys), problem, state)
    state = draw_in_order(next(keys), state, parts.ratio(problem, state))
    state = draw_alpha(next(keys), problem, state, parts.ratio(problem, state))
    state, values = _swap(next(keys), parts.ratio(problem, state), factor, state, values)

    def terms(z: Array) -> Terms:
        by_row, rest = factor.terms(z, values)
        if problem.preferences is not None and state.weights is not None:
            rest = *rest, log_factor(problem.preferences, state.weights, z)
        return Terms(by_row, rest)

    if parts.births:  # that move is reversible, so it can serve as a proposal
        born = birth_or_death(next(keys), problem, state)
        level = jnp.log(uniform(next(keys)))
        state = choose(log_ratio(terms(state.z), terms(born.z)) > level, born, state)
    every = Plan(jnp.arange(state.size), jnp.int32(state.size))
    plan = plan_for(next(keys), problem, state) if parts.sparse else every
    coupled, scan_key = factor.coupled or problem.preferences is not None, next(keys)

    def visit(i: Array, state: State) -> State:
        offer_key, vet_key = split(fold_in(scan_key, i))
        k = plan.order[i]
        tilt = tilt_of(terms, state.z, k)
        offered, r = parts.offer(offer_key, problem, state, k, tilt)
        z = vet(vet_key, terms, coupled, state.z, k, offered, tilt)
        new = z, jnp.where(z == offered, r, state.r[k])
        z, r = choose(i < plan.length, new, (state.z[k], state.r[k]))
        return state._replace(
            z=state.z.at[k].set(z), r=state.r.at[k].set(r) if problem.keeps_r else state.r
        )

    state = lax.fori_loop(0, longest(plan.length), visit, state)
    held = plan._replace(assign=problem.placement.chances.n_types > 1, hold=True)
    return parts.refit(next(keys), problem, state, held)[0], values


def _swap(key: Key, ratio: Ratio, factor: Factor, state: State, values: Any) -> tuple[State, Any]:
    """Offer every other column its neighbour's stick, and so its place."""
    u, t, columns = uniform(key, (state.size + 1,)), state.log_sticks, jnp.arange(state.size)
    first = (u[-1] < 0.5).astype(jnp.int32)
    partners = (((columns + first) ^ 1) - first).clip(0, state.size - 1)
    own = ratio(t[partners] - t)

    def terms(order: Array) -> Terms:
        return factor.terms(state.z[order], factor.reordered(values, order))

    def offer(i: Array, carry: tuple[Array, Terms]) -> tuple[Array, Terms]:
        order, old = carry
        k = 2 * i + first
        trial = jnp.where((columns == k) | (columns == k + 1), partners, order)
        new = terms(trial)
        odds = own[k] + own[partners[k]] + log_ratio(old, new)
        return choose(odds > jnp.log(u[k]), (trial, new), carry)

    order = lax.fori_loop(0, state.size // 2, offer, (columns, terms(columns)))[0]
    return state.reordered(order)._replace(log_sticks=t), factor.reordered(values, order)
