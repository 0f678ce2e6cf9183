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

BATCH_CELLS = 2**14
"""Rows that changed are done again in batches of about this many cells."""

LEAST_BATCH = 64
"""The fewest rows in a batch that is done again, however wide they are, if the tile has so many."""


def turns_of(plan: Plan) -> Int[Array, " features"]:
    """Each feature's place in the plan's order, or the number of features if it is not visited."""
    turns = jnp.argsort(plan.order).astype(jnp.int32)
    return jnp.where(turns < plan.length, turns, len(turns))


def speculate(
    on: Bool[Array, "features items"],
    cuts: Float[Array, "features items"],
    turns: Int[Array, " features"],
    worth_of: Callable[[Any, Array], Array],
    batch: int,
    keeps_worth: bool = False,
) -> tuple[Array, Any]:
    """Make a Gibbs scan of each item's binary features, redoing only the items that change.

    An item is a row or a column. Each of its features in turn is set to whether its log-likelihood
    ratio exceeds its threshold.

    Args:
        on: the current values.
        cuts: the thresholds, which allow for the prior odds.
        turns: each feature's place in the scan, or the number of features to skip it.
        worth_of: ``worth_of(items, on)`` gives the log-likelihood ratio of every feature in some
            items, whose values are ``on``.
        batch: how many of the items that changed are done again at a time.
        keeps_worth: whether to return the ratios, which are dear to keep.

    Returns:
        The new values, and each item's last log-likelihood ratios or None, (features, items) each.
    """
    size = len(on)
    turn = turns[:, None].astype(jnp.float32)  # a CPU finds the least of floats far faster
    order = jnp.full(size + 1, size).at[turns].set(jnp.arange(size)).at[size].set(size)

    def first_change(items: Any, on: Array, start: Any) -> tuple[Array, Array]:
        worth = worth_of(items, on)
        changes = ((worth > cuts[:, items]) != on) & (turn >= start)
        return jnp.where(changes, turn, size).min(0).astype(jnp.int32), worth

    def redo(items: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        on, worth, last = carry
        first, new_worth = first_change(items, on[:, items], last[items] + 1)
        flipped = order[first], items  # out of range if nothing changes
        return (
            on.at[flipped].set(~on[flipped], mode="drop"),
            worth.at[:, items].set(new_worth, mode="drop") if keeps_worth else None,
            last.at[items].set(first, mode="drop"),
        )

    final_turn = (turns < size).sum() - 1
    first, worth = first_change(slice(None), on, 0)
    on, last_worth, _ = lax.while_loop(
        lambda carry: max_over_chains((carry[2] < final_turn).any()),  # once a feature at most
        lambda carry: in_batches(carry[2] < final_turn, batch, redo, carry),
        (on ^ (order[first] == jnp.arange(size)[:, None]), worth if keeps_worth else None, first),
    )
    return on, last_worth


def draw_rows(
    key: Key, problem: Problem, state: State, plan: Plan, worth_of: Callable[[Tile, Array], Array]
) -> State:
    """Redraw Z for the planned features by a speculative Gibbs scan, and return the new state.

    ``worth_of(tile, z)`` gives the (features, rows) log-likelihood ratios of having each feature,
    for a tile's rows whose current features are ``z``.
    """
    turns = turns_of(plan)

    def visit(tile: Tile, z: Array) -> Array:
        def worth(rows: Any, has: Array) -> Array:
            return worth_of(Tile(tile.x[rows], tile.observed[rows], tile.row_mask[rows], None), has)

        has = tile.of(z)
        odds = problem.prior.log_odds(state, EVERY_FEATURE, tile)
        if plan.greedy:  # an empty feature would otherwise be taken as a copy of nothing
            odds = jnp.where(state.features.any(1, keepdims=True), odds, -jnp.inf)
        thresholds = logistic(None if plan.greedy else tile.key(key), has.shape) - odds
        thresholds = jnp.where(tile.row_mask, thresholds, jnp.inf)
        batch = min(max(BATCH_CELLS // problem.data.pixels, LEAST_BATCH), len(tile.x))
        return tile.into(z, speculate(has, thresholds, turns, worth, batch)[0])

    return state._replace(z=when(plan.assign, lambda: problem.data.fold(visit, state.z), state.z))
