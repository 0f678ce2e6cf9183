"""Greedy passes that bring rows to their likeliest opaque occurrences, with the features fixed."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, each_chain
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, key_for
from ibpzoo.inference.occlusion import greedy
from ibpzoo.inference.occlusion.scores import Pixels, Scene
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.new_rows import STREAM
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.inference.runtime.devices import device
from ibpzoo.inference.runtime.programs import compiled

ROUNDS = 6
"""How many times a chain's first state has its doubtful rows explained afresh."""


def mended(
    problem: Problem,
    state: State,
    plan: Plan,
    seed: Seeds,
    row_seeds: Seeds,
    rounds: Array | int,
    is_blank: bool = False,
) -> Occurrences:
    """Improve a state's occurrences in the rows that are badly explained, or have some hidden.

    Args:
        plan: the features that may be placed.
        seed, row_seeds: the seed that all rows share, and one for each row.
        rounds: how many times those rows are explained afresh, between two revisions of them.
        is_blank: whether the rows have no occurrences yet, so that a first pass must fill them.
            Otherwise the revisions take every row, as another search has put those there.
    """
    places = places_of(problem)

    def one_pass(i: Array, lists: Occurrences) -> Occurrences:
        current = state.having(lists)
        keys = fold_in(key_for(seed, STREAM, i), row_seeds)
        scene = Scene.of(problem, current, Pixels.of(problem), lists)
        revise = (i == 1) | (i == rounds + 2)
        doubtful = greedy.unexplained(places, current, scene).any(1)
        doubtful |= greedy.partly_hidden(places, current, scene)
        afresh = (i > 0) & ~revise
        limit = jnp.full(len(row_seeds), plan.length, jnp.int32)
        dropped = afresh & greedy.around_one(keys, places, lists)
        rows = ((i == 0) | doubtful | (revise & (not is_blank))) & problem.data.row_mask
        job = greedy.Job(rows, dropped, plan, limit, revise, 0.5 * afresh)
        improved, gains = greedy.improved(keys, problem, current, job, np.inf)
        return choose(~afresh | (gains > 0), improved, lists)

    return lax.fori_loop(int(not is_blank), rounds + 3, one_pass, Occurrences.of(state))


@compiled(repeated=True, by_chain=("seeds", "states"))
def with_mended_rows(problem: Problem, seeds: Seeds, states: State) -> State:
    """Every chain's state with its rows mended. Z and the totals are left to be updated."""
    rows = jnp.arange(problem.data.padded) + problem.data.padded * device()

    def of_chain(seed: Array, state: State) -> State:
        return state.having(mended(problem, state, plan_of(state.counts > 0), seed, rows, ROUNDS))

    return each_chain(of_chain, seeds, states)
