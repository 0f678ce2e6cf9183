"""Control flow that stays cheap when chains are vectorized."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

MANY_ROWS = 2**15
"""From this many rows, a CPU gains nothing by vectorizing chains or columns, and pays in memory."""

MANY_CELLS = 2**15
"""Past this many cells, vectorizing chains gains a CPU less than giving them a core each does."""


def is_many(rows: int) -> bool:
    """Whether there are so many rows that a CPU should take chains, or columns, in turn.

    It is always False on an accelerator.
    """
    return rows >= MANY_ROWS and jax.default_backend() == "cpu"


def each_chain(function: Callable[..., T], *arguments: Any) -> T:
    """Apply a function of one chain to ``arguments`` that have the chains on their first axis.

    A CPU takes them in turn. That traces in half the time, and no chain waits for another's work.
    """
    if jax.default_backend() == "cpu":
        return lax.map(lambda one_chain: function(*one_chain), arguments)
    return jax.vmap(function)(*arguments)


def take_turns(rows: int, pixels: int, is_heavy: bool) -> bool:
    """Whether chains sweep one after another, on data of this shape.

    A CPU gains nothing by vectorizing many cells, or a sweep that ``is_heavy``: one with FFTs or
    several passes.
    """
    is_heavy = is_heavy or rows * pixels > MANY_CELLS
    return is_many(rows) or (is_heavy and jax.default_backend() == "cpu")


def each_step(
    in_turn: bool, step: Callable[[Array, Array, T], T], count: Array | int, seeds: Any, values: T
) -> T:
    """Pass each chain's value through ``step(i, seed, value)``, for each i below ``count``.

    ``seeds`` and ``values`` have the chains on their first axis. The chains run one after another
    if ``in_turn`` and on a CPU, and are otherwise vectorized. Returns their last values.
    """

    def loop(step: Callable[[Array, Array, T], T], seeds: Array, values: T) -> T:
        return lax.fori_loop(0, count, lambda i, values: step(i, seeds, values), values)

    if in_turn:
        return each_chain(functools.partial(loop, step), seeds, values)
    # Vectorizing the loop, and not its body, would trace that body several times over.
    return loop(jax.vmap(step, (None, 0, 0)), seeds, values)


@jax.custom_batching.custom_vmap
def max_over_chains(length: Array) -> Array:
    """The largest of the chains' values, to set a loop's length or choose a branch.

    A loop whose length differs by chain would copy its whole carry at every step. With this
    as its length it need not, and each chain masks the steps beyond its own.
    """
    return length


@max_over_chains.def_vmap
def _max_of_all(_size: int, _batched: list[bool], length: Array) -> tuple[Array, bool]:
    """The ``vmap`` rule of ``max_over_chains``: the maximum over the batch, marked as unbatched."""
    return max_over_chains(length.max(0)), False


def choose(condition: Array | bool, a: T, b: T) -> T:
    """``a`` if the condition holds, otherwise ``b``, for pytrees."""
    if isinstance(condition, bool):
        return a if condition else b
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def when(condition: Array | bool, compute: Callable[[], T], otherwise: T) -> T:
    """``compute()`` if the condition holds, and else ``otherwise``, without computing it.

    The condition must be the same in every chain.
    """
    if isinstance(condition, bool):
        return compute() if condition else otherwise
    return lax.cond(condition, compute, lambda: otherwise)
