"""The chains of a user's program: searching, sweeping on several cores, and keeping their draws."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from ibpzoo.analysis.posterior_draws import Pick, spread
from ibpzoo.inference.general.density import Values
from ibpzoo.inference.general.sweep import CHUNK, Chain, Record, Tuning, sweeps
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.inference.runtime import cores
from ibpzoo.programs.program import Program
from ibpzoo.programs.search import Search
from ibpzoo.sampler.meter import Standing

MOST_BYTES = 2**28
"""The draws of all the chains are thinned to take at most this much memory."""

LEAST_STORED = 16
"""Thinning leaves at least this many draws in each chain, whatever they take."""

PIECES = 4
"""How many pieces of its search a chain makes between two looks at the progress."""


class Effort(NamedTuple):
    """The default lengths of a run: its warm-up, a batch of draws, and the settings of NUTS.

    Chains that agree but mix slowly make up to ``batches`` of draws.
    """

    warmup: int
    draws: int
    batches: int
    tuning: Tuning


def effort_for(program: Program) -> Effort:
    """The default effort, which falls as the observed sites grow."""
    structure = program.structure
    cells = sum(math.prod(structure.sites[name].shape) for name in structure.observed)
    if cells <= 2**13 and not program.target.coupled:
        return Effort(1200, 400, 8, Tuning())
    return Effort(480, 100, 2, Tuning(max_tree_depth=4))


def burn_in_of(warmup: int) -> int:
    """How many steps of a warm-up are exact sweeps. The search may have the rest."""
    return warmup // 8


@dataclasses.dataclass(frozen=True)
class Chains:
    """Where a program's chains stand once their searches have ended.

    Randomness derives from the seed, the chain and the sweep's number alone, so a run does not
    depend on being saved and loaded.

    Attributes:
        states: each chain's state, with the chains first.
        finished: whether every search ran out of changes to try before it ran out of steps.
        sweeps: how many each chain has made, burn-in included.
        draws: one draw in ``stride``, as (chain, draw, ...), or None before the first.
    """

    seed: int
    warmup: int
    states: Chain
    finished: bool
    sweeps: int = 0
    draws: Record | None = None
    stride: int = 1

    @property
    def count(self) -> int:
        """How many chains there are."""
        return len(self.states.z)

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return max(self.sweeps - burn_in_of(self.warmup), 0)

    @property
    def kept(self) -> Record:
        """The stored draws of chains that have some."""
        assert self.draws is not None
        return self.draws

    @property
    def standing(self) -> Standing:
        """How far the run has got, for the progress display."""
        done = self.warmup - burn_in_of(self.warmup) + self.sweeps
        return Standing(done, 0, self.warmup, self.states.z, self.draws is not None)

    def picks(self, count: int) -> list[Pick]:
        """About ``count`` of the stored draws, evenly spaced and as many from each chain."""
        return spread(self.kept.stats["log_joint"].shape[1], count, np.arange(self.count))

    def extended(self, states: Chain, new: Record, count: int) -> Chains:
        """The chains after ``count`` more sweeps, which ended in ``states`` and made ``new``."""
        numbers = self.sweeps + np.arange(count) - burn_in_of(self.warmup)
        places = np.flatnonzero((numbers >= 0) & (numbers % self.stride == 0))
        draws, stride = self.draws, self.stride
        if places.size:
            added = jax.tree.map(lambda array: array[:, places], new)
            if draws is not None:  # a file saved without its rows lacks some sites
                added = added._replace(sites={name: added.sites[name] for name in draws.sites})
                added = jax.tree.map(lambda *arrays: np.concatenate(arrays, 1), draws, added)
            draws = added
            leaves = jax.tree.leaves(draws)
            while (
                sum(a.nbytes for a in leaves) > MOST_BYTES
                and leaves[0].shape[1] >= 2 * LEAST_STORED
            ):
                draws, stride = jax.tree.map(lambda a: a[:, ::2].copy(), draws), 2 * stride
                leaves = jax.tree.leaves(draws)
        return dataclasses.replace(
            self, states=states, sweeps=self.sweeps + count, draws=draws, stride=stride
        )


class Searching(NamedTuple):
    """Chains that are still searching. They can show their progress, but cannot be saved."""

    standing: Standing


def searched(
    program: Program,
    seed: int,
    count: int,
    warmup: int,
    starts: Sequence[tuple[np.ndarray, Values]] | None = None,
) -> Generator[Searching, None, Chains]:
    """Run ``count`` searches, yield their progress, and return chains that start at their ends.

    ``starts`` has a Z and unconstrained values for each chain, if another search has found some.
    """
    budget = warmup - burn_in_of(warmup)
    searches = [Search(program, words, budget) for words in chain_seeds(seed, count)]
    pieces = [search.run(starts and starts[i]) for i, search in enumerate(searches)]  # type: ignore[arg-type]
    next(pieces[0])  # which compiles, once for all the threads
    while pieces:
        while any(_side_by_side(lambda piece: list(itertools.islice(piece, PIECES)), pieces)):
            done = min(max(search.rounds for search in searches), budget)
            z = [search.best.guess.z for search in searches]
            yield Searching(Standing(done, max(budget, 1), warmup, z))
        # A chain that lags starts afresh. It copies no feature, so the chains stay independent.
        leader = max(searches, key=lambda search: search.best.score)
        for search in searches:
            search.face(leader)
        pieces = [search.again() for search in searches if search.lags(leader) and not starts]
    states = stacked(_side_by_side(Search.chain, searches))
    return Chains(seed, warmup, states, all(search.finished for search in searches))


def swept(program: Program, chains: Chains, draws: int) -> Iterator[Chains]:
    """Sweep until each chain has made ``draws`` draws in all, and yield the chains as they go."""
    seeds = chain_seeds(chains.seed, chains.count)
    burn_in = burn_in_of(chains.warmup)
    fixed = program.target, effort_for(program).tuning, program.arrays()

    def advance(chains: Chains, count: int, i: int) -> tuple[Chain, Record]:
        state = jax.tree.map(lambda array: array[i], chains.states)
        return jax.device_get(sweeps(*fixed, state, seeds[i], chains.sweeps, count, burn_in))

    advance(chains, 0, 0)  # which compiles, once for all the threads
    while (count := min(burn_in + draws - chains.sweeps, CHUNK)) > 0:
        results = _side_by_side(functools.partial(advance, chains, count), range(chains.count))
        states, record = stacked(results)
        chains = chains.extended(states, record, count)
        yield chains


def _side_by_side(work: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """The result of some work on each chain's item, with a thread for each core."""
    # A thread starts with JAX's global settings, and not with those of its caller's context.
    is_wide, device = (getattr(jax.config, f"jax_{n}") for n in ("enable_x64", "default_device"))

    def in_context(item: Any) -> Any:
        with jax.enable_x64(is_wide), jax.default_device(device):
            return work(item)

    with ThreadPoolExecutor(cores.usable(), "ibpzoo-chains") as pool:
        return list(pool.map(in_context, items))


def stacked(trees: Iterable[Any]) -> Any:
    """One tree of arrays with the chains first, from a tree for each chain."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)
