"""A Gibbs scan of binary variables that guesses that none of them will change.

Every threshold is drawn first. Matrix products then give all the conditionals of all the rows at
once. A row's are right up to its first change, so that is made, and only the rows that changed are
done again. The draws are those of the plain scan. The idea is Brockwell's (2006) pre-fetching.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import EVERY_FEATURE, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import max_over_chains, when
from ibpzoo.inference.numerics.randomness import logistic
from ibpzoo.inference.numerics.selection import in_batches
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

BATCH_CELLS, LEAST_BATCH = 2**14, 64
"""Rows that changed are done again in batches of about this many cells, or at least rows."""


def turns_of(plan: Plan) -> Int[Array, " features"]:
    """Each feature's place in the plan, or their number if it is not visited."""
    turns = jnp.argsort(plan.order).astype(jnp.int32)
    return jnp.where(turns < plan.length, turns, len(turns))


def speculate(
    on: Bool[Array, "features items"],
    cuts: Float[Array, "features items"],
    turns: Int[Array, " features"],
    worth_of: Callable[[Any, Array], Array],
    batch: int,
) -> tuple[Array, Array]:
    """In each item, give each feature in turn the value ``worth > cut``.

    ``worth_of(items, on)`` gives the log-likelihood ratio of every feature in some items, whose
    values are ``on``. Those that changed are done again ``batch`` at a time. Returns the new
    values, and each item's last such ratios.
    """
    size = len(on)
    turn = turns[:, None]

    def advance(own: Any, on: Array, start: Any) -> tuple[Array, ...]:
        worth = worth_of(own, on)
        first = jnp.where(((worth > cuts[:, own]) != on) & (turn >= start), turn, size).min(0)
        return on ^ ((turn == first) & (turn < size)), worth, first + 1

    def redo(own: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        new = advance(own, carry[0][:, own], carry[2][own])
        return tuple(a.at[..., own].set(b, mode="drop") for a, b in zip(carry, new, strict=True))

    length = (turns < size).sum()
    on, worth, _ = lax.while_loop(
        lambda carry: max_over_chains((carry[2] < length).any()),  # at most once for each feature
        lambda carry: in_batches(carry[2] < length, batch, redo, carry),
        advance(slice(None), on, 0),
    )
    return on, worth


def draw_rows(
    key: Key, problem: Problem, state: State, plan: Plan, worth_of: Callable[[Tile, Array], Array]
) -> State:
    """Redraw Z. ``worth_of(tile, z)`` is what each feature is worth to each row of a tile."""
    turns = turns_of(plan)

    def visit(tile: Tile, z: Array) -> Array:
        def worth(rows: Any, has: Array) -> Array:
            return worth_of(Tile(tile.x[rows], tile.observed[rows], tile.row_mask[rows], None), has)

        has = tile.of(z)
        odds = problem.prior.log_odds(state, EVERY_FEATURE, tile)
        if plan.greedy:  # an empty feature would otherwise be taken as a copy of nothing
            odds = jnp.where(state.features.any(1, keepdims=True), odds, -jnp.inf)
        cuts = logistic(None if plan.greedy else tile.key(key), has.shape) - odds
        cuts = jnp.where(tile.row_mask, cuts, jnp.inf)
        batch = min(max(BATCH_CELLS // problem.data.pixels, LEAST_BATCH), len(tile.x))
        return tile.into(z, speculate(has, cuts, turns, worth, batch)[0])

    return state._replace(z=when(plan.assign, lambda: problem.data.fold(visit, state.z), state.z))
