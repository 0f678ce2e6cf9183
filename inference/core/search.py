"""The compiled driver that takes any engine's search through its steps, in every chain."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import empty_state, resized
from ibpzoo.inference.numerics.chains import each_chain
from ibpzoo.inference.runtime.programs import compiled


class Chains(NamedTuple):
    """Every chain's best state so far, and its search's own counters. The chains come first."""

    states: State
    progress: Any


@compiled("search", "size", "chains")
def begin(search: Search[Any], problem: Problem, size: int, chains: int) -> Chains:
    """Start a search in this many ``chains``, each with room for ``size`` features, all unused."""
    one_chain = Chains(empty_state(problem, size), search.fresh(size))
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (chains, *a.shape)), one_chain)


@compiled("search", by_chain=("seeds", "chains"))
def advance(
    search: Search[Any], problem: Problem, seeds: Array | np.ndarray, chains: Chains, steps: Steps
) -> tuple[Chains, Array]:
    """Take some steps of the search in every chain. ``seeds`` has each chain's raw key.

    Returns the new chains, and for each whether it has nothing left to try.
    """

    def one_chain(seed: Array, chain: Chains) -> tuple[Chains, Array]:
        state, progress, is_done = search.advance(problem, seed, *chain, steps)
        return Chains(state, progress), is_done

    return each_chain(one_chain, seeds, chains)


@compiled("search", "size")
def reopen(search: Search[Any], progress: Any, size: int) -> Any:
    """Every chain's search progress, reset to try everything again with ``size`` features."""
    return jax.vmap(lambda counters: search.reopened(counters, size))(progress)


def widen(search: Search[Any], problem: Problem, chains: Chains, size: int) -> Chains:
    """The chains with room for ``size`` features, and with everything worth trying again."""
    progress = reopen(search, jax.device_get(chains.progress), size)
    return Chains(resized(problem, chains.states, size), progress)
