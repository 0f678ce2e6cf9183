"""Warm-up: search for the main mode, grow the truncation, and burn in.

Each chain searches by itself. The truncation's size is all that they share.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.data.tiling import has_missing
from ibpzoo.inference.interfaces.state import Problem, State, resized
from ibpzoo.inference.kernels.align import empty_means
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.numerics.chains import MANY_ROWS, is_many
from ibpzoo.inference.occlusion.scans import OpaquePrior
from ibpzoo.inference.occlusion.search import object_search
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.factors import factor_search
from ibpzoo.inference.search.ica import ICA_START, principal_directions
from ibpzoo.inference.search.local_search import Search, Strategy, begin, local_search, widen
from ibpzoo.inference.search.proposal import Directions
from ibpzoo.models.model import Model
from ibpzoo.sampler.footprint import affordable
from ibpzoo.sampler.run import LADDER, Run, Searching, Setup, Sweeping
from ibpzoo.sampler.sampling import check_finite, sweeps
from ibpzoo.sampler.sharding import pooled_moments
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError

STRIDE = 10
"""Steps or sweeps between two looks at the truncation."""

LONG_SEARCH = 6e8
"""Unoptimised, steps over this many cells and features take about as long as optimising does."""


def prepare(
    model: Model,
    values: Any,
    axes: Axes,
    given: dict[str, Any],
    seed: int,
    chains: int,
    draws: int,
    mesh: Mesh | None,
) -> Setup:
    """Resolve a model from the data, and refuse it if the memory would not hold the fit."""
    if any(argument is not None for argument in given.values()):
        raise InputError(
            f"{type(model).__name__} takes no labels, triplets or base_codes. Use "
            "SupervisedProbitIBP or SupervisedGaussianIBP, or leave them out."
        )
    values = values if model._discounted is None else model.screened(values)
    moments = pooled_moments(mesh, model.pooled(values), axes, model.heavy_tails)
    stored = values.nnz if scipy.sparse.issparse(values) else None
    model = model.resolved(moments, axes.shape[1:])
    largest = affordable(model, axes.shape, has_missing(values), chains, draws, 0, stored, mesh)
    ceiling = None if model.max_features else int(gathered(mesh, largest).min())
    return Setup(model, axes, model.units(moments), seed, ceiling=ceiling)


def directions_for(model: Model, problem: Problem) -> Directions | None:
    """The data's principal directions, if the model's search starts from them."""
    if ICA_START not in model.strategy(problem).cycle:
        return None
    return principal_directions(problem, model.max_features or LADDER[-1])


def start(setup: Setup, problem: Problem, directions: Directions | None, chains: int) -> Run:
    """A run that has not begun. Its truncation has room for the data's strong directions."""
    model, ceiling = setup.model, setup.ceiling or 0
    # Only in a linear model is each strong direction a feature.
    strong = int(directions.strong) if directions and model.resolved_likelihood.quadratic else 0
    strong = min(strong, LADDER[0] // 2) if problem.link else strong  # levels make their own
    # With many rows, a spare feature costs more than compiling for another size does.
    sizes = range(LADDER[0], ceiling, 8) if problem.data.n >= MANY_ROWS else LADDER
    size = model.max_features or min([ceiling, *(n for n in sizes if not _crowded(strong, n))])
    states, costs, failures = begin(model.strategy(problem), problem, size, chains)
    return Searching(setup, states, 0, problem.data.spare, costs, failures)


def start_for_kernel(setup: Setup, problem: Problem, given: dict[str, Any]) -> None:
    """Under ``Kernel`` the chains share no start. Each makes its own, by ``search_at_once``."""


def search(run: Run, problem: Problem, directions: Directions | None) -> Iterator[Run]:
    """Carry a run to the end of its search, and yield it after each stride."""
    while isinstance(run, Searching):
        yield (run := _search(run, problem, directions))


def burn_in(run: Run, problem: Problem) -> Iterator[Run]:
    """Carry a run whose search has ended through its burn-in, and yield it after each stride."""
    while isinstance(run, Sweeping) and run.sweeps < run.setup.burn_in:
        yield (run := _burn_in(run, problem))


def search_at_once(
    setup: Setup, problem: Problem, directions: Directions | None, seeds: jax.Array, size: int
) -> State:
    """The search of a warm-up at a fixed truncation. It never waits, so it can be traced."""
    strategy, done = setup.model.strategy(problem), 0
    search = begin(strategy, problem, size, len(seeds))
    for strict, end in enumerate(_ends(setup)):
        if end > done:
            search = search._replace(failures=0 * search.failures)
            given = strategy, problem, directions, seeds, search, np.bool_(strict), done, end - done
            long = _is_long(strategy, problem, size, setup.warmup // 4)
            search, done = _searcher(problem)(*given, repeated=long)[0], end
    return resized(problem, _at(setup.model._temperature, search.state), size)


def _at(temperature: float, states: State) -> State:
    """Every chain at one temperature, so that they share a posterior."""
    if states.temperature is None:
        return states
    every: Any = np.full(states.temperature.shape, temperature, np.float32)
    return states._replace(temperature=every)


def _search(run: Searching, problem: Problem, directions: Directions | None) -> Run:
    ends, size, finished = _ends(run.setup), run.states.size, False
    again = not run.strict and len(ends) > 1
    end = ends[0 if again else -1]
    search, count = Search(run.states, run.costs, run.failures), min(STRIDE, end - run.steps)
    if count > 0:
        strategy, strict = run.model.strategy(problem), np.bool_(run.strict)
        # A checkpoint from an earlier release may count the failures of other proposals.
        if (more := (len(strategy.proposals) or 1) - run.failures.shape[1]) != 0:
            failures: Any = widened(np.asarray(run.failures).swapaxes(1, 2), more).swapaxes(1, 2)
            search = search._replace(failures=failures)
        given = strategy, problem, directions, run.seeds, search, strict, run.steps, count
        search, done = _searcher(problem)(
            *given, repeated=_is_long(strategy, problem, size, run.steps)
        )
        if is_many(problem.data.padded):
            memory.release()
        finished, state = bool(np.asarray(done).all()), search.state
        found = {**state.params, "features": state.features, "the likelihood": state.statistics}
        found = {name: np.asarray(values)[:, None] for name, values in found.items()}
        check_finite(found, "or before search step", run.steps + count - 1)
    steps = run.steps + count
    # Where the noise is not white no set of features is final, so that search stops half way.
    over = finished or steps >= end or (run.temperature > 1 and 2 * steps >= end)
    used = gathered(problem.data.mesh, np.asarray(search.state.z).any(-1)).any(0).sum(-1)
    # A search passes through surplus features, so until it is over every chain must be full.
    if (_crowded(used.max(), size) if over else used.min() == size) and _larger(run) > size:
        search, over = widen(problem, search, _larger(run)), False
    run = run.replace(
        steps=steps, states=search.state, costs=search.costs, failures=search.failures
    )
    if not over:
        return run
    if again:
        return run.replace(strict=True, failures=np.zeros_like(search.failures))
    states = resized(problem, _at(run.temperature, search.state), size)
    return Sweeping(run.setup, states, steps, run.spare, 0, finished, empty_means(problem, states))


def _searcher(problem: Problem) -> Any:
    if isinstance(problem.prior, OpaquePrior):
        return object_search
    return factor_search if problem.amplitudes and not problem.lists else local_search


def _is_long(strategy: Strategy, problem: Problem, size: int, steps: int) -> bool:
    """Whether a search has come so far, or has such dear steps, that it is worth optimising."""
    if strategy.sweep or problem.lists:
        return True
    cells = problem.data.padded * problem.data.pixels * size
    return cells * (1 if strategy.scan is scan_gram else 5) * max(steps, 300) >= LONG_SEARCH


def _ends(setup: Setup) -> tuple[int, ...]:
    """A model that fixes hyperparameters is searched without that first, and then with it."""
    budget = setup.warmup - setup.burn_in
    return (budget * 3 // 4, budget) if setup.model.resolved_likelihood.constrained else (budget,)


def _burn_in(run: Sweeping, problem: Problem) -> Sweeping:
    left, size = run.setup.burn_in - run.sweeps, run.states.size
    goal, most = run.sweeps + min(STRIDE, left), 0.0
    while run.sweeps < goal:
        run, records = sweeps(run, problem, goal - run.sweeps)
        most = max(most, float(records.n_active.mean(1).max()))
    if left > STRIDE and _crowded(most, size) and _larger(run) > size:
        states = resized(problem, jax.device_get(run.states), _larger(run))
        return run.replace(states=states, running_means=empty_means(problem, states))
    return run


def _crowded(used: float, size: int) -> bool:
    """Whether the truncation leaves too little room for the small features that come and go."""
    return used > size - max(4, size // 8)


def _larger(run: Run) -> int:
    return min(2 * run.states.size, run.setup.ceiling or 0)
