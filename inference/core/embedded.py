"""The exact sweep of a model that lies inside a larger one, whose factor depends on Z.

That factor tells features apart by their place among the sticks. So the state is kept sorted here,
and the factor is asked before any change to Z or to that order. The complement is left out.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.core.outer_factor import OuterFactor, Terms, log_ratio, tilt_of, vet
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Move, Plan, Scan
from ibpzoo.inference.interfaces.problem import Factor, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import plan_for
from ibpzoo.inference.kernels.anchoring import draw_anchor
from ibpzoo.inference.kernels.gains import (
    activation_of,
    assign,
    gains_of,
    scores_of,
    uniforms_needed,
)
from ibpzoo.inference.kernels.singletons import birth_or_death
from ibpzoo.inference.kernels.sticks import Ratio, draw_alpha, draw_in_order
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.splitmix import Key


class Embedded(NamedTuple):
    """What a model's sweep is made of, inside a larger model."""

    offer: Callable[[Key, Problem, State, Array, Array], tuple[Array, Array]]
    """Draws z and r for a feature, with a tilt added to each row's log odds."""
    ratio: Callable[[Problem, State], Ratio]
    """Gives the function from a step in each log stick to its feature's change in log prior."""
    refit: Scan
    """Redraws what it can with Z held, and brings the statistics up to date."""
    moves: tuple[Move, ...]
    """The model's moves that change neither Z nor a stick."""
    births: bool = False
    """Whether the sweep proposes the birth or death of a feature that one row alone has."""
    sparse: bool = True
    """Whether a feature with a tiny stick is hardly ever in use, and so may be passed over."""


def offer_feature(
    key: Key, problem: Problem, state: State, k: Array, tilt: Array
) -> tuple[Array, Array]:
    """Draw which rows have feature k, and their transformations, given the other features.

    ``tilt`` adds to each row's log odds. Returns the feature's new z and r.
    """
    r_prior = problem.placement.r_prior.given(state.types[k])
    others = state.z.at[k].set(False)
    odds = problem.prior.log_odds(state, k, problem.data) + tilt
    anchor = draw_anchor(fold_in(key, 0), problem.data, r_prior, 0, state.z[k], state.r[k])

    def visit(tile: Tile, column: tuple[Array, Array]) -> tuple[Array, Array]:
        activation = activation_of(problem, state, tile.of(others), tile.of(state.r))
        gains = gains_of(problem, state.params, tile, activation)
        u = uniform(tile.key(key), (uniforms_needed(r_prior), len(tile.x)))
        scores = scores_of(problem, gains, state.features[k])
        z, r, _ = assign(u, r_prior, tile.of(odds), scores, anchor=anchor and anchor.of(tile))
        return tile.into(column[0], z[0] & tile.row_mask), tile.into(column[1], r[0])

    return problem.data.fold(visit, (state.z[k], state.r[k]))


def sweep_under(
    key: Key, parts: Embedded, factor: OuterFactor, problem: Problem, state: State, values: Any
) -> tuple[State, Any]:
    """Make one exact sweep of a model whose Z also bears on a larger model.

    Args:
        parts: the inner model's moves and scan.
        factor: the larger model's factor on Z.
        values: the larger model's own variables.

    Returns:
        The new state, and ``values`` with any that belong to a feature in the features' new order.
    """
    keys = iter(split(key, len(parts.moves) + 8))
    for move in parts.moves:
        state = move.step(next(keys), problem.completed(state), state)[0]
    problem = problem.completed(state)
    state = draw_in_order(next(keys), state, parts.ratio(problem, state))
    state = draw_alpha(next(keys), problem, state, parts.ratio(problem, state))[0]
    state, values = _swap(next(keys), parts.ratio(problem, state), factor, state, values)

    factors = problem.parts_of(Factor)

    def terms(z: Array) -> Terms:
        by_row, rest = factor.terms(z, values)
        inner_terms = (jnp.asarray(part.log_prob(problem, state._replace(z=z))) for part in factors)
        return Terms(by_row, (*rest, *inner_terms))

    if parts.births:  # that move is reversible, so it can serve as a proposal
        born = birth_or_death(next(keys), problem, state)[0]
        level = jnp.log(uniform(next(keys)))
        state = choose(log_ratio(terms(state.z), terms(born.z)) > level, born, state)
    full_plan = Plan(jnp.arange(state.size), jnp.int32(state.size))
    plan = plan_for(next(keys), problem, state) if parts.sparse else full_plan
    coupled = factor.coupled or bool(factors)
    scan_key = next(keys)

    def visit(i: Array, state: State) -> State:
        offer_key, vet_key = split(fold_in(scan_key, i))
        k = plan.order[i]
        tilt = tilt_of(terms, state.z, k)
        offered, r = parts.offer(offer_key, problem, state, k, tilt)
        z = vet(vet_key, terms, coupled, state.z, terms(state.z), k, offered, tilt)[0]
        new = z, jnp.where(z == offered, r, state.r[k])
        z, r = choose(i < plan.length, new, (state.z[k], state.r[k]))
        return state._replace(
            z=state.z.at[k].set(z), r=state.r.at[k].set(r) if problem.keeps_r else state.r
        )

    state = lax.fori_loop(0, max_over_chains(plan.length), visit, state)
    held = plan._replace(assign=problem.placement.r_prior.n_types > 1, hold=True)
    return parts.refit(next(keys), problem, state, held)[0], values


def _swap(
    key: Key, ratio: Ratio, factor: OuterFactor, state: State, values: Any
) -> tuple[State, Any]:
    """Propose that neighbouring features swap sticks, and so places, in disjoint pairs.

    Each pair has its own Metropolis test. ``ratio`` gives the change in a feature's log probability
    from a step in its log stick, and ``factor`` is the larger model's factor on Z. Returns the
    state and the larger model's ``values``, both in the new order.
    """
    u = uniform(key, (state.size + 1,))
    log_sticks = state.log_sticks
    columns = jnp.arange(state.size)
    first = (u[-1] < 0.5).astype(jnp.int32)
    partners = (((columns + first) ^ 1) - first).clip(0, state.size - 1)
    stick_ratios = ratio(log_sticks[partners] - log_sticks)

    def terms(order: Array) -> Terms:
        return factor.terms(state.z[order], factor.reordered(values, order))

    def offer(i: Array, carry: tuple[Array, Terms]) -> tuple[Array, Terms]:
        order, old = carry
        k = 2 * i + first
        trial = jnp.where((columns == k) | (columns == k + 1), partners, order)
        new = terms(trial)
        odds = stick_ratios[k] + stick_ratios[partners[k]] + log_ratio(old, new)
        return choose(odds > jnp.log(u[k]), (trial, new), carry)

    order = lax.fori_loop(0, state.size // 2, offer, (columns, terms(columns)))[0]
    return state.reordered(order)._replace(log_sticks=log_sticks), factor.reordered(values, order)
