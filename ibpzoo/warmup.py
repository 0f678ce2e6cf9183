"""Warm-up: search for the main mode, grow the truncation, and settle into the posterior.

Each chain searches by itself. The truncation's size is all that they share.
"""

from __future__ import annotations

from collections.abc import Iterator

import jax
import numpy as np

from . import memory
from .inference.align import empty_tallies
from .inference.devices import gathered
from .inference.gram import scan_gram
from .inference.rows import MANY_ROWS, is_many
from .inference.search.climb import Search, Strategy, begin, climb, widen
from .inference.search.edit import Directions
from .inference.search.spectral import RESTART, principal_directions
from .inference.state import Problem, State, resized
from .models.likelihood import Units
from .models.model import Model, Searched
from .observations import Axes
from .run import LADDER, Run, settling_of
from .sampling import check_finite, sweeps

STRIDE = 10
"""Steps or sweeps between two looks at the truncation."""

LONG_SEARCH = 6e8
"""Unoptimised, steps over this many cells and columns take about as long as optimising does."""


def directions_for(model: Model, problem: Problem) -> Directions | None:
    """The data's principal directions, if the model's search starts from them."""
    if RESTART not in _strategy(model, problem).cycle:
        return None
    return principal_directions(problem, model.max_features or LADDER[-1])


def start(
    model: Model,
    problem: Problem,
    directions: Directions | None,
    *,
    axes: Axes,
    units: Units,
    seed: int,
    chains: int,
    warmup: int,
    ceiling: int,
) -> Run:
    """A run that has not begun. Its truncation has room for the data's strong directions."""
    assert model.likelihood is not None
    # Only in a linear model is each strong direction a feature.
    strong = int(directions.strong) if directions and model.likelihood.quadratic else 0
    # With many rows, a spare column costs more than compiling for another size does.
    sizes = range(LADDER[0], ceiling, 8) if problem.data.n >= MANY_ROWS else LADDER
    size = model.max_features or min([ceiling, *(n for n in sizes if not _crowded(strong, n))])
    states, *search = begin(_strategy(model, problem), problem, size, chains)
    limit = None if model.max_features else ceiling
    return Run(model, axes, units, seed, warmup, limit, "loose", states).but(
        search=search, spare=problem.data.spare
    )


def warm_up(run: Run, problem: Problem, directions: Directions | None) -> Iterator[Run]:
    """Carry a run to the end of its warm-up, and yield it after each stride."""
    while run.phase != "sample":
        run = _settle(run, problem) if run.phase == "settle" else _search(run, problem, directions)
        yield run


def search_at_once(
    model: Model, problem: Problem, directions: Directions | None, seeds: jax.Array, warmup: int
) -> State:
    """The search of a warm-up at a fixed truncation. It never waits, so it can be traced."""
    assert model.likelihood is not None
    assert model.max_features is not None
    strategy, done = _strategy(model, problem), 0
    search = begin(strategy, problem, model.max_features, len(seeds))
    for strict, end in enumerate(_ends(model, warmup - settling_of(warmup, supervised=False))):
        if end > done:
            search = search._replace(failures=0 * search.failures)
            given = strategy, problem, directions, seeds, search, np.bool_(strict), done, end - done
            long = _is_long(strategy, problem, model.max_features, warmup // 4)
            search, done = climb(*given, repeated=long)[0], end
    return resized(problem, search.state, model.max_features)


def progress_of(run: Run) -> int:
    """How many of the warm-up's steps are done or were not needed."""
    if run.phase in ("loose", "strict"):
        return run.steps
    return run.warmup - run.settling + run.sweeps


def _strategy(model: Model, problem: Problem) -> Strategy:
    assert isinstance(model, Searched)
    return model.strategy(problem)


def _search(run: Run, problem: Problem, directions: Directions | None) -> Run:
    ends, size = _ends(run.model, run.warmup - run.settling), run.states.size
    again = run.phase == "loose" and len(ends) > 1
    end = ends[0 if again else -1]
    search, count, finished = Search(run.states, *run.search), min(STRIDE, end - run.steps), False
    if count > 0:
        strategy, strict = _strategy(run.model, problem), np.bool_(run.phase == "strict")
        given = strategy, problem, directions, run.seeds, search, strict, run.steps, count
        search, done = climb(*given, repeated=_is_long(strategy, problem, size, run.steps))
        if is_many(problem.data.padded):
            memory.release()
        finished, state = bool(np.asarray(done).all()), search.state
        found = {**state.params, "features": state.features, "the likelihood": state.statistics}
        found = {name: np.asarray(values)[:, None] for name, values in found.items()}
        check_finite(found, "or before search step", run.steps + count - 1)
    run = run.but(steps=run.steps + count, states=search.state, search=search[1:])
    over = finished or run.steps >= end
    used = gathered(problem.data.mesh, np.asarray(search.state.z).any(-1)).any(0).sum(-1)
    # A search passes through surplus features, so until it is over every chain must be full.
    if (_crowded(used.max(), size) if over else used.min() == size) and _can_grow(run):
        search = widen(problem, search, _larger(run))
        return run.but(states=search.state, search=search[1:])
    if not over:
        return run
    if again:
        return run.but(phase="strict", search=(search.costs, np.zeros_like(search.failures)))
    states = resized(problem, search.state, size)
    return run.but(
        phase="settle",
        states=states,
        search=None,
        searched_out=finished,
        tallies=empty_tallies(problem, states),
    )


def _is_long(strategy: Strategy, problem: Problem, size: int, steps: int) -> bool:
    """Whether a search has come so far, or has such dear steps, that it is worth optimising."""
    step = (
        problem.data.padded * problem.data.pixels * size * (1 if strategy.scan is scan_gram else 5)
    )
    return step * max(steps, 300) >= LONG_SEARCH


def _ends(model: Model, budget: int) -> tuple[int, ...]:
    """A model that fixes hyperparameters is searched without that first, and then with it."""
    assert model.likelihood is not None
    return (budget * 3 // 4, budget) if model.likelihood.constrained else (budget,)


def _settle(run: Run, problem: Problem) -> Run:
    left = run.settling - run.sweeps
    if left <= 0:
        return run.but(phase="sample", tallies=empty_tallies(problem, run.states))
    goal, most = run.sweeps + min(STRIDE, left), 0.0
    while run.sweeps < goal:
        run, records = sweeps(run, problem, goal - run.sweeps)
        most = max(most, float(records.n_active.mean(1).max()))
    if left > STRIDE and _crowded(most, run.states.size) and _can_grow(run):
        states = resized(problem, jax.device_get(run.states), _larger(run))
        return run.but(states=states, tallies=empty_tallies(problem, states))
    return run


def _crowded(used: float, size: int) -> bool:
    """Whether too few columns are left for the small features that come and go."""
    return used > size - max(4, size // 8)


def _larger(run: Run) -> int:
    return min(2 * run.states.size, run.ceiling or 0)


def _can_grow(run: Run) -> bool:
    return run.ceiling is not None and run.states.size < run.ceiling
