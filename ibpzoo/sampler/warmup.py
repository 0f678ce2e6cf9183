"""Warm-up: search for the main mode, grow the truncation, and burn in.

Each chain searches by itself. The truncation's size is all that they share.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.core.search import Chains, advance, begin, reopen, widen
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import resized
from ibpzoo.inference.numerics.chains import MANY_ROWS, is_many
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.sampler.engine import Engine
from ibpzoo.sampler.run import LADDER, Run, Searching, Setup, Sweeping
from ibpzoo.sampler.sampling import check_finite, sweeps
from ibpzoo.system import memory

STRIDE = 10
"""How many steps or sweeps are made between two checks of whether the truncation must grow."""

FULL_STEPS = 40
"""A search that has filled the largest truncation may end after this many steps."""


def directions_for(engine: Engine, problem: Problem) -> Directions | None:
    """The data's principal directions, if the engine's search starts from them."""
    return engine.search(problem).directions(problem, engine.model.max_features or LADDER[-1])


def start(setup: Setup, problem: Problem, expected: int, chains: int) -> Searching:
    """A run whose ``chains`` are ready to begin their search for the main mode.

    Its truncation has room for ``expected`` features, unless the model fixes the truncation.
    """
    ceiling = setup.ceiling or 0
    # With many rows, a spare feature costs more than compiling for another size does.
    sizes = range(LADDER[0], ceiling, 8) if problem.data.n >= MANY_ROWS else LADDER
    return start_at(setup, problem, size_for(setup, expected, sizes), chains)


def start_at(setup: Setup, problem: Problem, size: int, chains: int) -> Searching:
    """A run whose ``chains`` are ready to search, with room for ``size`` features."""
    states, progress = begin(setup.engine.search(problem), problem, size, chains)
    return Searching(setup, states, 0, problem.data.spare, progress)


def from_found(setup: Setup, problem: Problem, states: State) -> Sweeping:
    """A run that skips the compiled search, as its chains' ``states`` have been found already."""
    states = resized(problem, states, states.size)
    return Sweeping(setup, states, 0, problem.data.spare, 0, True, empty_means(problem, states))


def size_for(setup: Setup, used: int, sizes: Sequence[int]) -> int:
    """The first of ``sizes`` with room for so many features, unless the truncation is fixed."""
    roomy = [size for size in sizes if not _is_crowded(used, size)]
    return setup.model.max_features or min([setup.ceiling or 0, *roomy])


def search(run: Run, problem: Problem, directions: Directions | None) -> Iterator[Run]:
    """Carry a run to the end of its search, and yield it after each stride.

    ``directions`` are the data's principal directions, or None if the search uses none.
    """
    while isinstance(run, Searching):
        yield (run := _search_stride(run, problem, directions))


def burn_in(run: Run, problem: Problem) -> Iterator[Run]:
    """Carry a run whose search has ended through its burn-in, and yield it after each stride."""
    while isinstance(run, Sweeping) and run.sweeps < run.setup.burn_in:
        yield (run := _burn_in_stride(run, problem))


def search_at_once(
    setup: Setup, problem: Problem, directions: Directions | None, seeds: Array, size: int
) -> State:
    """Each chain's state after a whole search at the truncation ``size``, for ``Kernel``.

    It never waits for a result, so it can be traced.

    Args:
        setup: the resolved model, and the length of the warm-up.
        directions: the data's principal directions, or None if the search uses none.
        seeds: each chain's raw random key.
        size: how many features there is room for.
    """
    search = setup.engine.search(problem)
    chains = begin(search, problem, size, len(seeds))
    repeated = search.is_long(problem, size, setup.warmup // 4)
    done = 0
    for stage, end in enumerate(_stage_ends(setup)):
        if end > done:
            if done:
                chains = chains._replace(progress=reopen(search, chains.progress, size))
            steps = Steps(done, end - done, stage > 0, directions)
            chains = advance.tuned(repeated=repeated)(search, problem, seeds, chains, steps)[0]
            done = end
    return resized(problem, chains.states, size)


def _search_stride(run: Searching, problem: Problem, directions: Directions | None) -> Run:
    """Take up to ``STRIDE`` steps of every chain's search, and grow the truncation if it is full.

    The run that comes back is still ``Searching``, or is ``Sweeping`` if the search has ended.
    ``directions`` are the data's principal directions, or None if the search uses none.
    """
    search = run.engine.search(problem)
    size = run.states.size
    ends = _stage_ends(run.setup)
    has_next_stage = not run.strict and len(ends) > 1
    end = ends[0 if has_next_stage else -1]

    chains = Chains(run.states, search.resumed(run.progress))
    count = min(STRIDE, end - run.steps)
    is_finished = False
    if count > 0:
        take_steps = advance.tuned(repeated=search.is_long(problem, size, run.steps))
        steps = Steps(run.steps, count, run.strict, directions)
        chains, is_done = take_steps(search, problem, run.seeds, chains, steps)
        if is_many(problem.data.padded):
            memory.release()
        is_finished = bool(np.asarray(is_done).all())
        _check_finite(chains.states, run.steps + count - 1)

    taken = run.steps + count
    is_over = is_finished or taken >= end
    used = gathered(problem.data.mesh, np.asarray(chains.states.z).any(-1)).any(0).sum(-1)
    used = run.engine.features_found(used, chains.progress)
    is_over |= run.steps >= FULL_STEPS and _fills_the_ceiling(run, used)
    # A search passes through surplus features, so until it is over every chain must be full.
    needs_room = _is_crowded(used.max(), size) if is_over else used.min() == size
    if needs_room and _larger_size(run) > size:
        chains = widen(search, problem, chains, _larger_size(run))
        is_over = False

    run = run.replace(steps=taken, states=chains.states, progress=chains.progress)
    if not is_over:
        return run
    if has_next_stage:
        return run.replace(strict=True, progress=reopen(search, jax.device_get(run.progress), size))
    states = resized(problem, run.states, size)
    return Sweeping(
        run.setup, states, taken, run.spare, 0, is_finished, empty_means(problem, states)
    )


def _check_finite(states: State, step: int) -> None:
    """Raise an error if any chain's state has a NaN or an infinity after search step ``step``."""
    variables = {**states.params, "features": states.features, "the likelihood": states.statistics}
    by_step = {name: np.asarray(values)[:, None] for name, values in variables.items()}
    check_finite(by_step, "or before search step", step)


def _stage_ends(setup: Setup) -> tuple[int, ...]:
    """The step at which each stage of the search must end.

    A model that fixes hyperparameters has two stages: it is searched without fixing them first, and
    then with them fixed. Any other has one.
    """
    budget = setup.warmup - setup.burn_in
    return (budget * 3 // 4, budget) if setup.model.resolved_likelihood.constrained else (budget,)


def _burn_in_stride(run: Sweeping, problem: Problem) -> Sweeping:
    """Make up to ``STRIDE`` sweeps of the burn-in, and grow the truncation if it is crowded."""
    left = run.setup.burn_in - run.sweeps
    size = run.states.size
    goal = run.sweeps + min(STRIDE, left)
    most_used = 0.0
    while run.sweeps < goal:
        run, records = sweeps(run, problem, goal - run.sweeps)
        most_used = max(most_used, float(records.n_active.mean(1).max()))
    may_grow = run.engine.grows_in_burn_in and left > STRIDE and _larger_size(run) > size
    if may_grow and _is_crowded(most_used, size):
        states = resized(problem, jax.device_get(run.states), _larger_size(run))
        return run.replace(states=states, running_means=empty_means(problem, states))
    return run


def _is_crowded(used: float, size: int) -> bool:
    """Whether the truncation leaves too little room for the small features that come and go.

    ``used`` is how many features are in use, and ``size`` is the truncation.
    """
    return used > size - max(4, size // 8)


def _fills_the_ceiling(run: Searching, used: np.ndarray) -> bool:
    """Whether every chain uses all the room that a default fit can have, and did a stride ago.

    The data then has no small set of features to find, and more steps would only exchange some
    faint ones for others. ``used`` is how many features each chain has now.
    """
    is_largest = run.states.size == run.setup.ceiling and run.states.size >= LADDER[-1]
    before = np.asarray(run.states.z).any(-1).sum(-1)
    is_alone = run.setup.share is None  # a process sees only its own rows' features
    return bool(is_largest and is_alone and min(used.min(), before.min()) == run.states.size)


def _larger_size(run: Run) -> int:
    """The truncation that a run would grow to: twice its present one, but at most its ceiling.

    It is 0 if the truncation is fixed.
    """
    return min(2 * run.states.size, run.setup.ceiling or 0)
